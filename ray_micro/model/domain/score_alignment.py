"""Recalibrate class scores for a new domain, with one offset for each class and one gain."""

from dataclasses import dataclass

import numpy as np

from ray_micro.arrays import Floats, Ints
from ray_micro.methods.preprocessing.normalization import make_safe_divisor
from ray_micro.tasks.calibration import softmax

EM_ITERATIONS = 50
PRIOR_SAMPLES_PER_CLASS = 2  # shrinks the mixture proportions towards equality
SINGLE_CLASS_MARGIN = 2  # standard deviations from the only labelled class to the boundary
PRIOR_SCALE = 0.7  # the fraction of the training class separation that another lab retains
MIN_SCALE = 0.01


@dataclass(frozen=True)
class ScoreAlignment:
    """The calibrated log odds are ``gain * (scores - offset)``.

    Attributes
    ----------
    class_fractions
        The fraction of the samples in each class.
    relative_sd
        The standard deviation of the scores, divided by that expected of balanced classes.
    """

    offset: Floats
    gain: float
    class_fractions: Floats
    relative_sd: float


def compute_score_sd(scores: Floats) -> float:
    """Return the root mean square distance of the row-centered `scores` from their mean."""
    return float(np.sqrt((scores - scores.mean(axis=1, keepdims=True)).var(axis=0).sum()))


def align_scores(scores: Floats, expected: Floats | None, y: Ints | None) -> ScoreAlignment:
    """Fit ``scores = offset + scale * expected[y] + noise``.

    `scores` has shape (n_samples, n_classes), and `expected` (n_classes, n_classes) or None for
    equidistant classes. If `y` is None, a mixture is fitted by expectation-maximization.
    """
    n_samples, n_classes = scores.shape
    score_sd = compute_score_sd(scores)
    scores = scores - scores.mean(axis=1, keepdims=True)
    deviations = scores - scores.mean(axis=0)
    simplex = np.eye(n_classes) - 1 / n_classes
    expected = simplex * score_sd if expected is None else expected
    expected = expected - expected.mean(axis=1, keepdims=True)
    expected = expected - expected.mean(axis=0)
    expected_variance = float(make_safe_divisor(np.square(expected).sum(axis=1).mean()))
    expected_sd = expected_variance**0.5
    prior_scale = PRIOR_SCALE
    if y is None:
        memberships = softmax(deviations @ expected.T * 2 / (score_sd * expected_sd or 1))
    else:
        memberships = np.eye(n_classes)[y]
        if not np.ptp(y):  # the other classes are unobserved, so keep the boundary near this one
            prior_scale = min(prior_scale, SINGLE_CLASS_MARGIN * score_sd / expected_sd)
    for _ in range(EM_ITERATIONS if y is None else 1):
        sample_means = memberships @ expected
        sum_of_squares = memberships.sum(axis=0) @ np.square(expected).sum(axis=1)
        sum_of_squares -= n_samples * np.square(sample_means.mean(axis=0)).sum()
        sum_of_products = (deviations * sample_means).sum() + prior_scale * expected_variance
        scale = max(sum_of_products / (sum_of_squares + expected_variance), MIN_SCALE)
        offset = scores.mean(axis=0) - scale * sample_means.mean(axis=0)
        distances = np.square((scores - offset)[:, None] - scale * expected).sum(axis=2)
        residual_sum = (memberships * distances).sum() + scale**2 * expected_variance
        variance = residual_sum / (n_samples * (n_classes - 1))
        if y is None:
            class_counts = memberships.sum(axis=0) + PRIOR_SAMPLES_PER_CLASS
            memberships = softmax(np.log(class_counts) - distances / (2 * variance))
    gain = min(scale, 1) * (expected * simplex).sum() / (n_classes - 1) / variance
    return ScoreAlignment(offset, float(gain), memberships.mean(axis=0), score_sd / expected_sd)
