"""What users call: the Python API, the command, Ray clusters and the paper's experiments."""
