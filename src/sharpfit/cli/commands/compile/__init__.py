"""`sharpfit compile`. Only `options` is imported for `--help`."""
