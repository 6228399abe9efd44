"""Selectors: the steps that select genes."""
