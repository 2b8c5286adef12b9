"""Training networks from scratch, and fitting surrogates to the user's classes."""
