"""``shrunken-centroids``: nearest shrunken centroids (Tibshirani et al. 2002), equal priors."""

from collections.abc import Sequence

import numpy as np
from pydantic import NonNegativeFloat

from ray_micro.arrays import Floats, Ints
from ray_micro.methods.classifiers.linear import Linear
from ray_micro.methods.moments import Moments
from ray_micro.methods.preprocessing.normalization import make_safe_divisor
from ray_micro.methods.steps import Classifier, Grid


class ShrunkenCentroids(Classifier):
    """Class means, soft-thresholded towards the overall mean by `threshold` standard errors."""

    name = "shrunken-centroids"
    title = "nearest shrunken centroids"
    tuned = "threshold"
    threshold: Grid[NonNegativeFloat] = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0)

    def fit(self, X: Floats, y: Ints, grid: Sequence[float], seed: int) -> Linear:
        moments = Moments.from_labels(X, y)
        overall_mean = moments.pool_strata().mean
        within_sd = moments.compute_within_sd()
        sd = make_safe_divisor(within_sd + np.median(within_sd))
        standard_errors = np.sqrt(1 / moments.count - 1 / len(X)) * sd
        offsets = moments.mean - overall_mean
        fits = []
        for threshold in grid:
            magnitudes = np.maximum(np.abs(offsets) - threshold * standard_errors, 0)
            shrunken_offsets = np.sign(offsets) * magnitudes
            coefficients = shrunken_offsets / sd**2
            bias = -(coefficients * (overall_mean + shrunken_offsets / 2)).sum(axis=1)
            fits.append((coefficients.T, bias))
        return Linear.stack(fits)
