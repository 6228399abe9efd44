"""95% confidence intervals (CIs) whose sample size is the number of patients, not of repeats."""

from statistics import NormalDist

import numpy as np

from ray_micro.arrays import Floats, Ints
from ray_micro.metrics.balanced_accuracy import compute_balanced_accuracy, compute_class_means

type Interval = tuple[float, float]

Z_95 = 1.959964
# The variance inflation factor of cross-validation: folds share most of their training samples,
# so their errors are correlated. `scripts/benchmark intervals` measures the coverage.
FOLD_DEPENDENCE = 2.0


def compute_effective_sample_sizes(
    y: Ints, groups: Ints, n_classes: int, cross_validated: bool
) -> Floats:
    """Return Kish's effective sample size of each class, for samples clustered by `groups`."""
    clusters, cluster_sizes = np.unique(np.column_stack([y, groups]), axis=0, return_counts=True)
    squared_sizes = np.bincount(clusters[:, 0], cluster_sizes**2, n_classes)
    sizes: Floats = np.bincount(y, minlength=n_classes) ** 2 / np.maximum(squared_sizes, 1)
    return sizes / FOLD_DEPENDENCE if cross_validated else sizes


def compute_wilson_interval(rates: Floats, n: Floats) -> tuple[Floats, Floats]:
    """Return the lower and upper Wilson limits of `rates`, for sample sizes `n`.

    The width is nonzero at a rate of 0 or 1. The upper limit has the continuity correction:
    without it, a few errors in a small class too often put the limit below a true rate near 1.
    """

    def compute_limit(p: Floats, z: float) -> Floats:
        half_width = z * np.sqrt(p * (1 - p) / n + z**2 / (4 * n**2))
        return (p + z**2 / (2 * n) + half_width) / (1 + z**2 / n)

    high = compute_limit(np.minimum(rates + 0.5 / n, 1), Z_95)
    return np.clip(compute_limit(rates, -Z_95), 0, rates), np.clip(high, rates, 1)


def combine_intervals(rates: Floats, low: Floats, high: Floats) -> Interval:
    """Return the CI of the mean of `rates`, by adding their margins in quadrature (Newcombe)."""
    lower_margin = float(np.linalg.norm(rates - low)) / len(rates)
    upper_margin = float(np.linalg.norm(rates - high)) / len(rates)
    return float(rates.mean()) - lower_margin, float(rates.mean()) + upper_margin


def compute_sensitivity_intervals(
    correct: Floats, y: Ints, groups: Ints, *, cross_validated: bool
) -> tuple[Floats, Floats, Floats]:
    """Return the sensitivities of the classes in `y`, and their lower and upper limits.

    `correct` has the fraction of each sample's predictions that are correct.
    """
    classes, y = np.unique(y, return_inverse=True)
    sensitivities = compute_class_means(correct, y)
    sizes = compute_effective_sample_sizes(y, groups, len(classes), cross_validated)
    return sensitivities, *compute_wilson_interval(sensitivities, sizes)


def estimate_balanced_accuracy(
    correct: Floats, y: Ints, groups: Ints, *, cross_validated: bool = True
) -> tuple[float, Interval]:
    """Return the balanced accuracy and its CI. `correct` has each sample's accuracy."""
    sensitivities, low, high = compute_sensitivity_intervals(
        correct, y, groups, cross_validated=cross_validated
    )
    return float(compute_balanced_accuracy(correct, y)), combine_intervals(sensitivities, low, high)


def extrapolate_accuracy(accuracy: float, chance: float, training_size_ratio: float) -> float:
    """Extrapolate `accuracy` to a training set that is `training_size_ratio` times as large.

    If genes far outnumber samples, class separation can grow as the square root of the sample
    size. The effect matters with three or four samples per class, of which a fold omits one.
    """
    if not chance < accuracy < 1:
        return accuracy
    normal = NormalDist()
    chance_z = normal.inv_cdf(chance)
    return normal.cdf(chance_z + (normal.inv_cdf(accuracy) - chance_z) * training_size_ratio**0.5)
