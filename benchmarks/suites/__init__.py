"""One module a suite, each with a function `run(quick)` that yields tables."""
