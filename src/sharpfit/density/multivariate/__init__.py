"""SharpDensity on several columns: EM, split proposals and stacking."""
