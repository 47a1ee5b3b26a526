"""Output files, summaries and messages."""
