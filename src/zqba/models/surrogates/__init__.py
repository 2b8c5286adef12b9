"""Models that attacks take gradients from."""
