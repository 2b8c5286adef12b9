"""The public verbs. Each turns what a user gave into the parts below, and runs them."""
