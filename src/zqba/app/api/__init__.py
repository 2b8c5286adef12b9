"""The public functions. Each turns its options into the parts below `app`, and runs them."""
