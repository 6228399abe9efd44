"""Metrics of numeric predictions, with a 95% CI whose sample size is the number of patients."""

from dataclasses import dataclass

import numpy as np

from ray_micro.arrays import Floats, Ints
from ray_micro.metrics.intervals import FOLD_DEPENDENCE, Interval


@dataclass(frozen=True)
class RegressionMetrics:
    """The field names are keys of ``metrics.json``.

    Attributes
    ----------
    r2
        1 minus the ratio of the mean squared error to the variance of the observed values.
    baseline_mae
        The mean absolute error of predicting the observed median for every sample.
    correlation
        Pearson's, without the refused samples. The errors score those as the observed mean.
    interval_coverage, interval_width
        Of the 90% prediction intervals, among the predictions that have one.
    """

    r2: float
    r2_interval: Interval
    mae: float
    baseline_mae: float
    rmse: float
    correlation: float | None
    interval_coverage: float | None
    interval_width: float | None


def compute_errors(predicted: Floats, y: Floats) -> Floats:
    """Return `predicted` minus `y`. A refused sample's NaN is replaced by the mean of `y`."""
    errors: Floats = np.where(np.isnan(predicted), y.mean(), predicted) - y
    return errors


def estimate_r2(
    errors: Floats, deviations: Floats, groups: Ints, *, cross_validated: bool
) -> tuple[float, Interval]:
    """Return R² and its CI, from each prediction's error, and its target's deviation from the mean.

    The CI is the delta method's for the log ratio of the two sums of squares, clustered by
    `groups`, with Student's quantile.
    """
    from scipy.special import stdtrit

    error_sum = errors @ errors
    total_sum = deviations @ deviations
    influences = errors**2 / (error_sum or 1) - deviations**2 / total_sum
    patient_count = len(np.unique(groups))
    degrees_of_freedom = max(patient_count - 2, 1)
    variance = np.square(np.bincount(groups, influences)).sum() * patient_count / degrees_of_freedom
    # The mean is estimated too. That is all of the variance if the predictions are constant.
    variance += 2 / degrees_of_freedom**2
    standard_error = np.sqrt(variance * (FOLD_DEPENDENCE if cross_validated else 1))
    factor = float(np.exp(stdtrit(degrees_of_freedom, 0.975) * standard_error))
    ratio = float(error_sum / total_sum)
    return 1 - ratio, (1 - ratio * factor, 1 - ratio / factor)


def compute_regression_metrics(
    predicted: Floats, limits: Floats, y: Floats, groups: Ints, *, cross_validated: bool
) -> RegressionMetrics:
    """Evaluate `predicted` against a non-constant `y`. `limits` is (2, n), with NaN if withheld."""
    errors = compute_errors(predicted, y)
    pairs = np.array([predicted, y])[:, ~np.isnan(predicted)]
    has_correlation = pairs.size and np.ptp(pairs, axis=1).all()
    r2, interval = estimate_r2(errors, y - y.mean(), groups, cross_validated=cross_validated)
    low, high, observed = np.vstack([limits, y])[:, ~np.isnan(limits[0])]
    covered_mask = (low <= observed) & (observed <= high)
    return RegressionMetrics(
        r2=r2,
        r2_interval=interval,
        mae=float(np.abs(errors).mean()),
        baseline_mae=float(np.abs(y - np.median(y)).mean()),
        rmse=float(np.sqrt(np.square(errors).mean())),
        correlation=float(np.corrcoef(pairs)[0, 1]) if has_correlation else None,
        interval_coverage=float(covered_mask.mean()) if len(low) else None,
        interval_width=float((high - low).mean()) if len(low) else None,
    )
