"""The external samples that are scored, and what each kind of target measures on them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ray_micro.arrays import Bools, Ints
from ray_micro.metrics.calibration import Calibration, DecisionCurve
from ray_micro.metrics.paired import Difference
from ray_micro.study.stratification import encode_by_first_occurrence
from ray_micro.tasks.base import Estimate, Target, Task
from ray_micro.tasks.comparison import compare_outputs


@dataclass(frozen=True)
class ScoredSamples:
    """Some `rows` of the input, with the `outputs`, target `y` and patient of each."""

    task: Task
    outputs: Any
    y: Target
    groups: Ints
    rows: Ints

    def take_samples(self, mask: Bools) -> ScoredSamples:
        """Return the samples of `mask`, with their patients renumbered from 0."""
        return replace(
            self,
            outputs=self.task.take_outputs(self.outputs, mask),
            y=self.y[mask],
            groups=encode_by_first_occurrence(self.groups[mask]),
            rows=self.rows[mask],
        )

    @property
    def patient_count(self) -> int:
        """The number of distinct `groups`."""
        return len(np.unique(self.groups))

    def compute_metrics(self, uncertain_below: float = 0) -> Any:
        """Return all the metrics of the task."""
        return self.task.compute_metrics(
            self.outputs,
            np.arange(len(self.y)),
            self.y,
            self.groups,
            uncertain_below=uncertain_below,
            cross_validated=False,
        )

    def estimate_metric(self) -> Estimate | None:
        """Return the primary estimate, or None if it is undefined, as for one class."""
        indices = np.arange(len(self.y))
        return self.task.estimate_metric(
            self.outputs, indices, self.y, self.groups, cross_validated=False
        )

    def compare_with(self, reference_outputs: Any) -> Difference | None:
        """Return the primary metric of `outputs` minus that of `reference_outputs`."""
        rows = np.arange(len(self.y))
        return compare_outputs(
            self.task,
            self.outputs,
            reference_outputs,
            rows,
            self.y,
            self.groups,
            cross_validated=False,
        )


@dataclass(frozen=True)
class Diagnostics:
    """The analyses that depend on the kind of target. What the samples cannot support is None.

    Attributes
    ----------
    discrimination
        A metric that no shift of the scores changes.
    centered_outputs
        The outputs without the scores' mean error, if the primary metric depends on that.
    calibration_obstacle
        Why `calibration` is None or has only a slope, if so.
    swapped_labels
        The class that each label's samples resemble, if that is another.
    """

    discrimination: Estimate | None = None
    calibration: Calibration | None = None
    decision_curves: Sequence[DecisionCurve] = ()
    centered_outputs: Any = None
    calibration_obstacle: str = "the outcomes of the predicted samples are too few or do not vary"
    swapped_labels: Mapping[str, str] = field(default_factory=dict)
