"""`sharpfit example`. Only `options` is imported for `--help`."""
