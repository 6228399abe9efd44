"""Projections: the steps that reduce the genes to a few dimensions."""
