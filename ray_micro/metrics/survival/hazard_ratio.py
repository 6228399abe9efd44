"""Hazard ratios from an unpenalized Cox model, with Wald CIs."""

from dataclasses import dataclass
from math import erfc

import numpy as np

from ray_micro.arrays import Floats
from ray_micro.methods.survival.cox import fit_cox
from ray_micro.methods.survival.target import SurvivalTarget
from ray_micro.metrics.intervals import FOLD_DEPENDENCE, Z_95, Interval

MIN_PENALTY = 1e-8  # lets the adjusting covariates be collinear
MAX_STANDARD_ERROR = 10  # of a log hazard ratio; above it, the likelihood has no finite maximum


@dataclass(frozen=True)
class HazardRatio:
    """A hazard ratio, its 95% CI and its two-sided p-value."""

    value: float
    interval: Interval
    p_value: float


def compute_hazard_ratio(
    X: Floats, y: SurvivalTarget, *, cross_validated: bool = False
) -> HazardRatio | None:
    """Return the ratio for one unit of ``X[:, 0]``, adjusted for any other columns.

    Each row must be a different patient. Return None if the ratio is 0, infinite or undefined.
    """
    fit = fit_cox(X, y, MIN_PENALTY * np.eye(X.shape[1]))
    variance = np.linalg.inv(fit.information)[0, 0]
    if not 0 < variance < MAX_STANDARD_ERROR**2:
        return None
    standard_error = np.sqrt(variance * (FOLD_DEPENDENCE if cross_validated else 1))
    log_ratio = fit.coefficients[0]
    low, value, high = np.exp(log_ratio + Z_95 * standard_error * np.array([-1, 0, 1])).tolist()
    return HazardRatio(value, (low, high), erfc(abs(log_ratio) / standard_error / 2**0.5))
