"""Performance metrics and their confidence intervals."""
