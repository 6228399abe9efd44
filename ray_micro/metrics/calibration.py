"""Calibration and net benefit of the predictions for external samples, for any kind of outcome."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ray_micro.arrays import Bools, Floats, Ints
from ray_micro.methods.survival.target import SurvivalTarget
from ray_micro.metrics.curves import MAX_BINS, MIN_SAMPLES_PER_BIN
from ray_micro.metrics.intervals import Z_95, Interval, compute_wilson_interval
from ray_micro.metrics.survival.hazard_ratio import compute_hazard_ratio

MAX_NEWTON_STEPS = 100
NEWTON_TOLERANCE = 1e-8
MAX_LOG_ODDS_STEP = 4.0  # so that Newton's method does not diverge from a distant start
RISK_THRESHOLDS = np.arange(1, 100) / 100

type Coefficient = tuple[float, Interval] | tuple[None, None]
"""An estimate and its 95% CI, which are None if it is undefined or infinite."""

type Observer = Callable[[Bools], tuple[float, Interval]]
"""Returns the observed risk or mean outcome of the samples in a mask, with its 95% CI."""


@dataclass(frozen=True)
class CalibrationBin:
    """The mean `predicted` and the `observed` outcome of `n` samples, with the latter's 95% CI."""

    n: int
    predicted: float
    observed: float
    interval: Interval


@dataclass(frozen=True)
class Calibration:
    """The agreement of predictions with `outcome`. The field names are keys of ``metrics.json``.

    Attributes
    ----------
    slope
        Of the regression of the outcome on the linear predictor. Below 1, predictions are too
        extreme.
    intercept
        Calibration-in-the-large, with the slope fixed at 1. Above 0, predictions are too low.
    overall, bins
        All samples that have a predicted risk or number, if any, and their quantile bins.
    prior, prior_intercept
        The prevalence that a classifier's probabilities assume, and the intercept that results
        only from its difference from the observed one.
    """

    outcome: str
    slope: float | None
    slope_interval: Interval | None
    intercept: float | None
    intercept_interval: Interval | None
    overall: CalibrationBin | None
    bins: list[CalibrationBin]
    prior: float | None = None
    prior_intercept: float | None = None

    @classmethod
    def from_predictions(
        cls,
        outcome: str,
        predicted: Floats,
        observe: Observer,
        slope: Coefficient,
        intercept: Coefficient,
    ) -> Calibration:
        """Bin the samples by quantiles of `predicted`. Tied samples share a bin."""

        def summarize_samples(mask: Bools) -> CalibrationBin:
            return CalibrationBin(int(mask.sum()), float(predicted[mask].mean()), *observe(mask))

        bin_count = np.clip(len(predicted) // MIN_SAMPLES_PER_BIN, 2, MAX_BINS)
        edges = np.quantile(predicted, np.arange(1, bin_count) / bin_count)
        bin_indices = np.searchsorted(edges, predicted)
        bins = [summarize_samples(bin_indices == index) for index in np.unique(bin_indices)]
        overall = summarize_samples(np.ones(len(predicted), bool))
        return cls(outcome, slope[0], slope[1], intercept[0], intercept[1], overall, bins)


@dataclass(frozen=True)
class DecisionCurve:
    """The net benefit of treating `outcome` at `RISK_THRESHOLDS` (Vickers and Elkin, 2006).

    `model` treats the samples whose predicted risk is at least the threshold.
    """

    outcome: str
    prevalence: float
    model: Floats
    treat_all: Floats

    @classmethod
    def from_fractions(
        cls, outcome: str, prevalence: float, true_positives: Floats, false_positives: Floats
    ) -> DecisionCurve:
        """Weigh the fractions of all samples that are treated with and without `outcome`."""
        odds = RISK_THRESHOLDS / (1 - RISK_THRESHOLDS)
        treat_all = prevalence - (1 - prevalence) * odds
        return cls(outcome, prevalence, true_positives - false_positives * odds, treat_all)

    def find_useful_range(self) -> Interval | None:
        """Return the longest run of thresholds at which `model` beats treating all and none."""
        is_useful = self.model > np.maximum(self.treat_all, 0) + NEWTON_TOLERANCE
        starts, stops = np.flatnonzero(np.diff(is_useful, prepend=0, append=0)).reshape(-1, 2).T
        if not len(starts):
            return None
        index = np.argmax(stops - starts)
        return float(RISK_THRESHOLDS[starts[index]]), float(RISK_THRESHOLDS[stops[index] - 1])


def compute_design_effect(groups: Ints) -> float:
    """Return Kish's factor on a variance, if the samples of one of `groups` are duplicates."""
    return float(np.square(np.bincount(groups)).sum() / len(groups))


def create_coefficient(
    value: float, variance: float, groups: Ints, quantile: float = Z_95
) -> tuple[float, Interval]:
    """Return `value` with its Wald CI. `variance` assumes that the samples are independent."""
    half_width = quantile * float(np.sqrt(variance * compute_design_effect(groups)))
    return float(value), (float(value) - half_width, float(value) + half_width)


def calibrate_binary(outcome: str, log_odds: Floats, is_case: Bools, groups: Ints) -> Calibration:
    """Assess `log_odds` by logistic recalibration. `is_case` must have both values."""
    from scipy.special import expit

    def observe_fraction(mask: Bools) -> tuple[float, Interval]:
        fraction = is_case[mask].mean(keepdims=True)
        size = mask.sum(keepdims=True) / compute_design_effect(groups[mask])
        low, high = compute_wilson_interval(fraction, size)
        return float(fraction[0]), (float(low[0]), float(high[0]))

    cases = log_odds[is_case]
    controls = log_odds[~is_case]
    ones = np.ones((len(log_odds), 1))
    slope: Coefficient = (None, None)
    if cases.min() < controls.max() and controls.min() < cases.max():  # else it is infinite
        X = np.column_stack([ones, log_odds - log_odds.mean()])
        slope = fit_logistic(X, is_case, np.zeros_like(log_odds), groups)
    intercept = fit_logistic(ones, is_case, log_odds, groups)
    return Calibration.from_predictions(
        outcome, expit(log_odds), observe_fraction, slope, intercept
    )


def compute_binary_decision_curve(
    outcome: str, risks: Floats, is_case: Bools, prevalence: float | None
) -> DecisionCurve:
    """Return the curve at `prevalence`, or else the observed one. A NaN risk is an error."""
    prevalence = prevalence or float(is_case.mean())
    treated_masks = np.where(np.isnan(risks), ~is_case, risks) >= RISK_THRESHOLDS[:, None]
    return DecisionCurve.from_fractions(
        outcome,
        prevalence,
        prevalence * treated_masks[:, is_case].mean(axis=1),
        (1 - prevalence) * treated_masks[:, ~is_case].mean(axis=1),
    )


def fit_logistic(X: Floats, is_case: Bools, offset: Floats, groups: Ints) -> Coefficient:
    """Return the maximum likelihood coefficient of the last column of `X`."""
    from scipy.special import expit

    coefficients = np.zeros(X.shape[1])
    for _ in range(MAX_NEWTON_STEPS):
        log_odds = X @ coefficients + offset
        covariance = np.linalg.pinv(X.T * expit(log_odds) * expit(-log_odds) @ X)
        gradient = X.T @ np.where(is_case, expit(-log_odds), -expit(log_odds))
        step = covariance @ gradient
        # Another coefficient may diverge, as that of a category with one outcome does.
        if max(abs(step[-1]), step @ gradient) < NEWTON_TOLERANCE:
            if not 0 < covariance[-1, -1] < np.inf:
                break
            return create_coefficient(coefficients[-1], covariance[-1, -1], groups)
        max_change = MAX_LOG_ODDS_STEP + np.abs(X @ coefficients).max() / 2
        coefficients += step * min(1, max_change / np.abs(X @ step).max())
    return None, None


def fit_linear(X: Floats, y: Floats, groups: Ints) -> tuple[float, Interval]:
    """Return the least-squares coefficient of the last column of `X`, with Student's CI."""
    from scipy.special import stdtrit

    pseudoinverse = np.linalg.pinv(X)
    coefficients = pseudoinverse @ y
    degrees_of_freedom = max(len(y) - X.shape[1], 1)
    variance = np.square(y - X @ coefficients).sum() / degrees_of_freedom
    variance *= pseudoinverse[-1] @ pseudoinverse[-1]
    quantile = float(stdtrit(degrees_of_freedom, 0.975))
    return create_coefficient(coefficients[-1], variance, groups, quantile)


def fit_cox_slope(X: Floats, y: SurvivalTarget, groups: Ints) -> Coefficient:
    """Return the Cox coefficient of the last column of `X`."""
    if not (ratio := compute_hazard_ratio(X[:, ::-1], y)):
        return None, None
    variance = (np.log(ratio.interval[1] / ratio.value) / Z_95) ** 2
    return create_coefficient(np.log(ratio.value), variance, groups)
