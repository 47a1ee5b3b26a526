"""The trend: additive terms and boosted interactions."""
