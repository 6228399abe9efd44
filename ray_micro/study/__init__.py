"""The validated samples: target, patients, batches, covariates, statistics and platforms."""
