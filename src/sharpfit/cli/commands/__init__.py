"""One package for each command, with its options, its execution and its summary."""
