"""Sensitivity, specificity and predictive values for the positive class."""

from dataclasses import dataclass

import numpy as np

from ray_micro.arrays import Ints
from ray_micro.metrics.classification import average_by_sample
from ray_micro.metrics.intervals import Interval, compute_sensitivity_intervals


@dataclass(frozen=True)
class OperatingPoint:
    """One-vs-rest metrics of the class `positive`. A refusal counts as an error in both rates.

    Attributes
    ----------
    prevalence
        The specified prevalence, or else the observed one.
    ppv, npv
        The positive and negative predictive values at `prevalence`.
    target
        The requested sensitivity or specificity, by name.
    threshold, equal_prior_threshold
        The minimum probability at which the final model calls `positive`: as the model reports
        probabilities, and under equal priors. They differ if a prevalence was specified.
    """

    positive: str
    sensitivity: float
    sensitivity_interval: Interval
    specificity: float
    specificity_interval: Interval
    prevalence: float
    ppv: float | None
    ppv_interval: Interval | None
    npv: float | None
    npv_interval: Interval | None
    target: dict[str, float] | None = None
    threshold: float | None = None
    equal_prior_threshold: float | None = None


def compute_operating_point(
    name: str,
    positive_index: int,
    calls: Ints,
    rows: Ints,
    y: Ints,
    groups: Ints,
    prevalence: float | None,
    cross_validated: bool,
) -> OperatingPoint | None:
    """Score `calls` (-1 if refused) of the samples `rows`, which index `y` and `groups`.

    Return None if `rows` has no positive or no negative sample.
    """
    is_case = y == positive_index
    is_correct = (calls >= 0) & ((calls == positive_index) == is_case[rows])
    tested_rows, correct = average_by_sample(is_correct, rows)
    is_case = is_case[tested_rows]
    if is_case.all() or not is_case.any():
        return None
    rates = compute_sensitivity_intervals(
        correct, is_case.astype(int), groups[tested_rows], cross_validated=cross_validated
    )
    specificity, sensitivity = np.transpose(rates).tolist()  # [estimate, low, high]
    prevalence = prevalence or float(is_case.mean())
    ppv, ppv_interval = _compute_predictive_value(sensitivity, specificity, prevalence)
    npv, npv_interval = _compute_predictive_value(specificity, sensitivity, 1 - prevalence)
    return OperatingPoint(
        positive=name,
        sensitivity=sensitivity[0],
        sensitivity_interval=(sensitivity[1], sensitivity[2]),
        specificity=specificity[0],
        specificity_interval=(specificity[1], specificity[2]),
        prevalence=prevalence,
        ppv=ppv,
        ppv_interval=ppv_interval,
        npv=npv,
        npv_interval=npv_interval,
    )


def _compute_predictive_value(
    recall: list[float], complement_recall: list[float], prevalence: float
) -> tuple[float | None, Interval | None]:
    """Apply Bayes' rule to a class's and its complement's recall, each [estimate, low, high].

    The CI is conservative, because it combines the limits of both rates.
    """
    true_rates = prevalence * np.array(recall)
    call_rates = true_rates + (1 - prevalence) * (1 - np.array(complement_recall))
    if not call_rates.all():
        return None, None
    value, low, high = (true_rates / call_rates).tolist()
    return value, (low, high)
