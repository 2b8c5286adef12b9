"""The kinds of thing that IMAGES can be."""
