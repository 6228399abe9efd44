"""Diagnostics of a study: batches, permutations, label noise, covariates, genes and the verdict."""
