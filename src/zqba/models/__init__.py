"""Classifiers in their two roles: surrogates give gradients, and targets give predictions."""
