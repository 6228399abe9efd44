"""Classifiers: the final step of every pipeline."""
