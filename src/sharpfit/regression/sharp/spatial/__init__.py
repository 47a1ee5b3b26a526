"""Areas and barriers, which constrain the graph of the regions and the field."""
