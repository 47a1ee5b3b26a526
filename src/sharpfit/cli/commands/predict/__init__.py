"""`sharpfit predict`. Only `options` is imported for `--help`."""
