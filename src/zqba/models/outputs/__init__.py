"""From what a network returns to scores for the classes of the data."""
