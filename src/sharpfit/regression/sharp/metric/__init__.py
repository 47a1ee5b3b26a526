"""The learned metric in which the field and the regions live."""
