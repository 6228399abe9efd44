"""Outer cross-validation: drawing the splits, running them, and pooling their predictions."""
