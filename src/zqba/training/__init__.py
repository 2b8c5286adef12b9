"""Training the paper's networks from scratch."""
