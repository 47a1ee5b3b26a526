"""Exact neighbours: distances, duplicate rows, search, and the graphs that lists of them make."""
