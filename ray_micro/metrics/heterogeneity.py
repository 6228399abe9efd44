"""The variation of a metric between independent sets of samples, such as cohorts or subgroups.

Each function takes `estimates`: the value, and its lower and upper 95% limits, for each set.
"""

from collections.abc import Sequence

import numpy as np

from ray_micro.metrics.intervals import Z_95, Interval

MIN_MARGIN = 1e-9
COMMON_VALUE_GRID_SIZE = 2001


def compute_prediction_interval(
    estimates: Sequence[Sequence[float]], minimum: float = 0.0
) -> Interval | None:
    """Return the 95% prediction interval of a new cohort's metric, or None for one cohort.

    It is Student's interval for a new observation, within `minimum` and 1. Cohorts that agree by
    chance cannot make it narrower than their sampling error implies.
    """
    from scipy.special import stdtrit

    count = len(estimates)
    if count < 2:
        return None
    values, low, high = np.transpose(estimates)
    between_margin = stdtrit(count - 1, 0.975) * values.std(ddof=1)
    within_margins = np.sqrt(np.square([values - low, high - values]).mean(axis=1))
    margins = np.maximum(within_margins, between_margin) * np.sqrt(1 + 1 / count)
    limits = np.clip(values.mean() + margins * [-1, 1], minimum, 1)
    return float(limits[0]), float(limits[1])


def compute_heterogeneity_p_value(estimates: Sequence[Sequence[float]]) -> float:
    """Test whether two or more `estimates` are of one common value, by Cochran's Q.

    Each standard error is from the margin on the side of the common value, as in a score test,
    because that of a proportion near 1 is too small on the other side.
    """
    from scipy.special import chdtrc

    values, low, high = np.transpose(estimates)
    common_values = np.linspace(values.min(), values.max(), COMMON_VALUE_GRID_SIZE)[:, None]
    margins = np.where(common_values < values, values - low, high - values)
    z_scores = Z_95 * (values - common_values) / np.maximum(margins, MIN_MARGIN)
    return float(chdtrc(len(values) - 1, np.square(z_scores).sum(axis=1).min()))
