"""Prediction limits, which derive the limits of a domain from two false alarm rates."""

import numpy as np

from ray_micro.arrays import Floats

FALSE_ALARM_RATE = 0.01  # beyond a limit
TAIL_FRACTION = 0.05  # beyond a typical range
PRIOR_SAMPLE_COUNT = 4  # the weight of a prior standard deviation
_MAD_TO_SD = 1.4826  # for a normal distribution


def compute_t_multiplier(n_samples: int, rate: float = FALSE_ALARM_RATE) -> float:
    """Return the half-width of a prediction interval, in standard deviations of `n_samples`."""
    from scipy.special import stdtrit

    quantile = stdtrit(max(n_samples - 1, 1), 1 - rate / 2)
    return float(quantile * np.sqrt(1 + 1 / n_samples))


def compute_prediction_interval(
    values: Floats, rate: float, prior_sd: float | None = None
) -> tuple[float, float]:
    """Return the interval that a new value is outside of at this `rate`.

    It uses the median and the median absolute deviation of `values`, which a few corrupt samples
    do not change. That deviation is shrunk towards `prior_sd`, if there is one.
    """
    median = float(np.median(values))
    variance = (_MAD_TO_SD * np.median(np.abs(values - median))) ** 2
    if prior_sd is not None:
        variance = np.average([variance, prior_sd**2], weights=[len(values), PRIOR_SAMPLE_COUNT])
    half_width = compute_t_multiplier(len(values), rate) * float(np.sqrt(variance))
    return median - half_width, median + half_width
