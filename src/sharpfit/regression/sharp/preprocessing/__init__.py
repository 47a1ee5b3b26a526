"""Encodes the features and the target for fitting."""
