"""The fitted model: a kernel mixture and the probability distribution built on it."""
