"""Training data: chunked input, the subsample, ties, support and domain."""
