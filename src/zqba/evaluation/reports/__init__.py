"""Showing a run or a comparison in a terminal, a notebook or a page, and storing a run."""
