"""`SharpRegressor`: a smooth trend plus a fused lasso on a learned metric."""
