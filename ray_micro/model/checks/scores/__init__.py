"""Checks of a `ScoredSample`."""
