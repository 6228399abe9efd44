"""``naive-bayes``: Gaussian naive Bayes, with equal priors."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import PositiveFloat

from ray_micro.arrays import Floats, Ints
from ray_micro.methods.moments import Moments
from ray_micro.methods.preprocessing.normalization import make_safe_divisor
from ray_micro.methods.steps import Classifier, Grid


@dataclass(frozen=True)
class GaussianPredictor:
    """Independent normal distributions. Both arrays are (n_settings, n_classes, n_features)."""

    means: Floats
    variances: Floats

    def compute_scores(self, X: Floats) -> Floats:
        """Return the log likelihoods of `X`, up to a constant."""
        distances = np.array([(np.square(x - self.means) / self.variances).sum(axis=2) for x in X])
        log_likelihoods: Floats = -0.5 * (distances + np.log(self.variances).sum(axis=2))
        return log_likelihoods


class NaiveBayes(Classifier):
    """Gaussian naive Bayes. `smoothing` times the largest variance is added to every variance."""

    name = "naive-bayes"
    title = "Gaussian naive Bayes"
    tuned = "smoothing"
    smoothing: Grid[PositiveFloat] = (1e-3,)

    def fit(self, X: Floats, y: Ints, grid: Sequence[float], seed: int) -> GaussianPredictor:
        moments = Moments.from_labels(X, y)
        max_variance = moments.pool_strata().compute_sd().max() ** 2
        variances = moments.compute_sd() ** 2 + np.array(grid)[:, None, None] * max_variance
        return GaussianPredictor(np.array([moments.mean] * len(grid)), make_safe_divisor(variances))
