"""The difference in any metric between two sets of predictions for the same patients."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ray_micro.arrays import Floats, Ints
from ray_micro.metrics.intervals import FOLD_DEPENDENCE, Interval

SIGNIFICANCE_LEVEL = 0.05
MAX_JACKKNIFE_BLOCKS = 300  # with more patients, each replicate omits a random block of them


@dataclass(frozen=True)
class Difference:
    """A paired difference, with its 95% CI and two-sided p-value."""

    value: float
    interval: Interval
    p_value: float

    @property
    def is_significant(self) -> bool:
        """Whether `interval` excludes 0."""
        return self.p_value < SIGNIFICANCE_LEVEL


def estimate_paired_difference(
    compute_difference: Callable[[Ints], float],
    strata: Ints,
    groups: Ints,
    cohorts: Ints | None = None,
    *,
    cross_validated: bool,
) -> Difference | None:
    """Return a difference with its leave-one-patient-out jackknife CI, or None if it is undefined.

    `compute_difference` takes indices into `strata`, `groups` and `cohorts`, which have one entry
    per prediction, and returns NaN if it is undefined. With `cohorts`, the result is their mean.
    """
    from scipy.special import stdtr, stdtrit

    if cohorts is None:
        cohorts = np.zeros_like(groups)
    values = []
    variances = []
    degrees_of_freedom = 0
    for cohort in np.unique(cohorts):
        indices = np.flatnonzero(cohorts == cohort)
        if np.isnan(value := compute_difference(indices)):
            continue
        replicates = _compute_replicates(compute_difference, indices, groups[indices])
        if len(replicates) < 2:
            continue
        values.append(value)
        variances.append(
            (len(replicates) - 1) * replicates.var()
            + _compute_pseudocount_variance(strata[indices], groups[indices])
        )
        degrees_of_freedom += len(replicates) - 1
    if not values:
        return None
    mean = float(np.mean(values))
    variance = sum(variances) / len(values) ** 2 * (FOLD_DEPENDENCE if cross_validated else 1)
    standard_error = float(np.sqrt(variance))
    half_width = float(stdtrit(degrees_of_freedom, 1 - SIGNIFICANCE_LEVEL / 2)) * standard_error
    p_value = float(2 * stdtr(degrees_of_freedom, -abs(mean) / standard_error))
    return Difference(mean, (mean - half_width, mean + half_width), p_value)


def _compute_replicates(
    compute_difference: Callable[[Ints], float], indices: Ints, groups: Ints
) -> Floats:
    """Return the defined differences without each block of patients in turn."""
    patients = np.unique(groups, return_inverse=True)[1]
    blocks = np.random.default_rng(0).permutation(patients.max() + 1) % MAX_JACKKNIFE_BLOCKS
    subsets = (indices[blocks[patients] != block] for block in np.unique(blocks))
    replicates = np.array([compute_difference(subset) for subset in subsets if len(subset)])
    defined: Floats = replicates[~np.isnan(replicates)]
    return defined


def _compute_pseudocount_variance(strata: Ints, groups: Ints) -> float:
    """Return the variance that one more discordant patient adds to a mean over `strata`.

    Without it, few discordant patients give too narrow a CI, and none give a width of 0.
    """
    patient_strata = np.unique(np.column_stack([strata, groups]), axis=0)[:, 0]
    patient_counts = np.unique(patient_strata, return_counts=True)[1]
    return float(np.mean(1 / patient_counts**2) / len(patient_counts) ** 2)
