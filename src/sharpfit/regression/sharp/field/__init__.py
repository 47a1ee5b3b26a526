"""The smooth field: local kriging with a covariance fitted by likelihood."""
