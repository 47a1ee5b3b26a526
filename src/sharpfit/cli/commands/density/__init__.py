"""`sharpfit density`. Only `options` is imported for `--help`."""
