"""Adapters for the tools that sharpfit is measured against."""
