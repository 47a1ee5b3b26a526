"""Uncertainty of predictions."""
