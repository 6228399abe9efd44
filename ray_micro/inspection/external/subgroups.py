"""The primary estimate within the subgroups of an annotation, and a test of heterogeneity."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ray_micro.arrays import Bools
from ray_micro.errors import InputError
from ray_micro.inspection.external.samples import ScoredSamples
from ray_micro.methods.classes import MIN_PATIENTS
from ray_micro.metrics.heterogeneity import compute_heterogeneity_p_value
from ray_micro.metrics.intervals import Interval
from ray_micro.tasks.base import Estimate

MAX_NUMERIC_LEVELS = 10  # a column with more distinct numbers is split at its median
MISSING_LEVEL = "(missing)"


@dataclass(frozen=True)
class Subgroup:
    """The primary metric of `n` samples. The field names are keys of ``metrics.json``.

    `exclusion` is the reason why the test of heterogeneity omits it, or an empty string.
    """

    name: str
    n: int
    value: float | None = None
    interval: Interval | None = None
    exclusion: str = ""


@dataclass(frozen=True)
class SubgroupAnalysis:
    """The `levels` of one annotation. `p_value` is None if fewer than two can be compared."""

    levels: list[Subgroup]
    p_value: float | None


def analyze_subgroups(
    samples: ScoredSamples, name: str, column: NDArray[Any], overall: Estimate
) -> SubgroupAnalysis:
    """Score `samples` by the annotation `name`, whose parsed `column` has one entry for each."""
    masks = _split_levels(column)
    if len(masks) < 2:
        raise InputError(
            t"The subgroup '{name}' is the same for all scored samples. Omit it.",
            code="constant_subgroup",
        )
    levels = [
        _score_subgroup(level, samples.take_samples(mask), overall.baseline)
        for level, mask in masks.items()
    ]
    tested = [
        (level.value, *level.interval)
        for level in levels
        if level.value is not None and level.interval and not level.exclusion
    ]
    p_value = compute_heterogeneity_p_value(tested) if len(tested) > 1 else None
    return SubgroupAnalysis(levels, p_value)


def _split_levels(column: NDArray[Any]) -> dict[str, Bools]:
    """Return the non-empty mask of each level, then that of the missing values."""
    is_numeric = column.dtype.kind == "f"
    missing_mask = np.isnan(column) if is_numeric else column == ""
    values = np.unique(column[~missing_mask]).tolist()
    if is_numeric and len(values) > MAX_NUMERIC_LEVELS:
        median = min(np.quantile(column[~missing_mask], 0.5, method="lower"), values[-2])
        masks = {f"\u2264 {median:.10g}": column <= median, f"> {median:.10g}": column > median}
    else:
        masks = {f"{value:.10g}" if is_numeric else value: column == value for value in values}
    return masks | ({MISSING_LEVEL: missing_mask} if missing_mask.any() else {})


def _score_subgroup(level: str, samples: ScoredSamples, baseline: float) -> Subgroup:
    sample_count = len(samples.y)
    if samples.patient_count < MIN_PATIENTS:
        return Subgroup(level, sample_count, exclusion=f"fewer than {MIN_PATIENTS} patients")
    if not (estimate := samples.estimate_metric()):
        return Subgroup(level, sample_count, exclusion="its outcomes do not vary")
    exclusion = ""
    if level == MISSING_LEVEL:
        exclusion = "its subgroup is unknown"
    elif estimate.baseline != baseline:  # the metric then averages other classes
        exclusion = "it lacks a class"
    return Subgroup(level, sample_count, estimate.value, estimate.interval, exclusion)
