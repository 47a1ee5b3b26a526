"""The fixed-bandwidth problem, its active-set solver, and bandwidth selection."""
