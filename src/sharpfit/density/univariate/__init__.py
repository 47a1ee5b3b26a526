"""SharpDensity on one column: histogram, greedy search and model averaging."""
