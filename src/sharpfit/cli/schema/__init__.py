"""Which columns of a table a model uses, and their kinds."""
