"""The effect of a model's fixed score in a regression that adjusts for covariates.

On external samples its Wald test is valid, and has far more power than a gain in AUC.
"""

from dataclasses import dataclass

import numpy as np

from ray_micro.arrays import Floats, Ints
from ray_micro.metrics.calibration import Coefficient, fit_cox_slope, fit_linear, fit_logistic
from ray_micro.metrics.intervals import FOLD_DEPENDENCE, Interval
from ray_micro.tasks.base import Target, Task
from ray_micro.tasks.classification import ClassificationTask
from ray_micro.tasks.threshold import compute_margins

MIN_EVENTS_PER_COEFFICIENT = 5  # with fewer, a Wald test is unreliable
RANK_TOLERANCE = 1e-6
MAX_LOG_WIDTH = 40  # of a ratio's CI; a wider one means that the outcomes are separated


@dataclass(frozen=True)
class AdjustedEffect:
    """The `value` of the measure `name` for one standard deviation of the score, and its 95% CI."""

    name: str
    value: float
    interval: Interval
    is_positive: bool


def estimate_adjusted_effect(
    task: Task,
    scores: Floats,
    features: Floats,
    y: Target,
    groups: Ints,
    *,
    cross_validated: bool = False,
) -> AdjustedEffect | None:
    """Regress `y` on `features` and `scores`, without the refused samples, whose scores are NaN.

    Return None for several classes without a positive one, too few events or an infinite effect.
    """
    mask = ~np.isnan(scores[:, 0])
    y = y[mask]
    groups = groups[mask]
    score = scores[mask, 0]
    if isinstance(task, ClassificationTask):
        if not task.threshold and len(task.classes) > 2:
            return None
        positive_index = task.threshold.positive_index if task.threshold else 1
        score = compute_margins(scores[mask], positive_index)
        y = y == positive_index
    # An orthogonal basis drops the constant and collinear features.
    basis, singular_values, _ = np.linalg.svd(features[mask] - features[mask].mean(axis=0), False)
    basis = basis[:, singular_values > RANK_TOLERANCE] * np.sqrt(len(y))
    X = np.column_stack([basis, (score - score.mean()) / (score.std() or 1)])
    if np.linalg.matrix_rank(X, RANK_TOLERANCE) < X.shape[1]:
        return None
    min_count = MIN_EVENTS_PER_COEFFICIENT * X.shape[1]
    ones = np.ones((len(y), 1))
    coefficient: Coefficient = (None, None)
    if isinstance(task, ClassificationTask):
        name = "odds_ratio"
        if min(y.sum(), (~y).sum()) >= min_count:
            coefficient = fit_logistic(np.hstack([ones, X]), y, np.zeros(len(y)), groups)
    elif task.name == "survival":
        name = "hazard_ratio"
        if y["event"].sum() >= min_count:
            coefficient = fit_cox_slope(X, y, groups)
    else:
        name = "coefficient"
        if len(y) >= min_count:
            coefficient = fit_linear(np.hstack([ones, X]), y, groups)
    if coefficient[0] is None or (name != "coefficient" and np.ptp(coefficient[1]) > MAX_LOG_WIDTH):
        return None
    limits = np.array([coefficient[0], *coefficient[1]])
    if cross_validated:
        limits = limits[0] + (limits - limits[0]) * FOLD_DEPENDENCE**0.5
    value, low, high = (limits if name == "coefficient" else np.exp(limits)).tolist()
    return AdjustedEffect(name, value, (low, high), bool(limits[1] > 0))
