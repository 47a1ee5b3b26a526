"""`sharpfit sample`. Only `options` is imported for `--help`."""
