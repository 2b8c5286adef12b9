"""The paper's experiments: every table and figure, beside the figures that it prints."""
