"""The piecewise-constant part: fused-lasso regions, merged and refined."""
