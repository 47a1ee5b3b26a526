"""The rows of the input, in this process or on a cluster."""
