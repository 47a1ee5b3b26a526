"""`sharpfit regress`. Only `options` is imported for `--help`."""
