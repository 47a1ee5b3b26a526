"""Parsers that turn cells into numbers, dates and labels."""
