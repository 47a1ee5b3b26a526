"""Cross-validation, and the fit that combines the parts."""
