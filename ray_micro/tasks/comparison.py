"""Estimate and compare the primary metric of any task, pooled or within cohorts."""

from typing import Any

import numpy as np

from ray_micro.arrays import Ints
from ray_micro.metrics.paired import Difference, estimate_paired_difference
from ray_micro.tasks.base import Estimate, Target, Task
from ray_micro.tasks.scalar import ScalarTask


def estimate_outputs(
    task: Task,
    outputs: Any,
    rows: Ints,
    y: Target,
    groups: Ints,
    batches: Ints | None = None,
    *,
    cross_validated: bool,
) -> Estimate | None:
    """Return the primary estimate of `outputs`, or None if it is undefined, as for one class.

    `rows` has each prediction's index into `y`, `groups` and any `batches`, within which the
    metric is then computed.
    """
    if batches is None:
        return task.estimate_metric(outputs, rows, y, groups, cross_validated=cross_validated)
    return task.estimate_within_batches(outputs, rows, y, groups, batches)


def compare_outputs(
    task: Task,
    outputs: Any,
    reference_outputs: Any,
    rows: Ints,
    y: Target,
    groups: Ints,
    batches: Ints | None = None,
    *,
    cross_validated: bool,
) -> Difference | None:
    """Return the primary metric of `outputs` minus that of `reference_outputs`, if it is defined.

    Both have the same samples in the same order. The other arguments are as for `estimate_outputs`.
    """
    # A scalar task combines the batches itself. For classes, their differences are averaged.
    is_scalar = isinstance(task, ScalarTask)

    def compute_metric(entry: Any, indices: Ints) -> float:
        subset = task.take_outputs(entry, indices)
        if is_scalar and batches is not None:
            estimate = task.estimate_within_batches(subset, rows[indices], y, groups, batches)
            return estimate.value if estimate else np.nan
        return task.compute_primary_metric(subset, y[rows[indices]])

    return estimate_paired_difference(
        lambda indices: (
            compute_metric(outputs, indices) - compute_metric(reference_outputs, indices)
        ),
        task.get_strata(y[rows]),
        groups[rows],
        None if is_scalar or batches is None else batches[rows],
        cross_validated=cross_validated,
    )
