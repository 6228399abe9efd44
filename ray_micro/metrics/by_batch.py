"""Metrics stratified by batch, which a batch effect cannot inflate."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ray_micro.arrays import Ints
from ray_micro.metrics.classification import ClassificationMetrics
from ray_micro.metrics.intervals import Interval
from ray_micro.metrics.operating_point import OperatingPoint


@dataclass(frozen=True)
class BalancedAccuracyEstimate:
    """A balanced accuracy, its 95% CI, and the `chance` level of a constant classifier."""

    balanced_accuracy: float
    interval: Interval
    chance: float

    @property
    def value(self) -> float:
        """`balanced_accuracy`, under the name that the estimates of all tasks share."""
        return self.balanced_accuracy

    @property
    def baseline(self) -> float:
        """`chance`, under the name that the estimates of all tasks share."""
        return self.chance

    @property
    def beats_chance(self) -> bool:
        """Whether the lower confidence limit exceeds `chance`."""
        return self.interval[0] > self.chance


@dataclass(frozen=True)
class BatchMetrics:
    """The metrics of one batch, predicted by a model that was trained on the other batches.

    Attributes
    ----------
    counts
        The number of samples of each class.
    sensitivity, specificity
        Of `BatchCheck.positive`. Without one, the means over the classes in the batch.
    unscored
        The reason why `balanced_accuracy` is None, or an empty string.
    """

    name: str
    counts: list[int]
    accuracy: float | None = None
    balanced_accuracy: float | None = None
    interval: Interval | None = None
    sensitivity: float | None = None
    specificity: float | None = None
    auc: float | None = None
    unscored: str = ""

    @classmethod
    def from_metrics(
        cls,
        name: str,
        counts: list[int],
        metrics: ClassificationMetrics | None,
        positive: str | None,
    ) -> BatchMetrics:
        """Summarise `metrics`, which is None if no sample of the batch could be predicted."""
        if metrics is None:
            return cls(
                name, counts, unscored="no other patients are available for training on its classes"
            )
        entries = [entry for entry in metrics.per_class.values() if entry.n]
        if positive is not None:
            entries = [metrics.per_class[positive]]
        sensitivity = _average_rates([entry.sensitivity for entry in entries])
        specificity = _average_rates([entry.specificity for entry in entries])
        if metrics.chance == 1:
            return cls(
                name,
                counts,
                metrics.accuracy,
                sensitivity=sensitivity,
                specificity=specificity,
                unscored="it has one class",
            )
        return cls(
            name=name,
            counts=counts,
            accuracy=metrics.accuracy,
            balanced_accuracy=metrics.balanced_accuracy,
            interval=metrics.balanced_accuracy_interval,
            sensitivity=sensitivity,
            specificity=specificity,
            auc=metrics.auc,
        )


@dataclass(frozen=True)
class BatchCheck:
    """The association between class and batch, and the accuracy within batches.

    The field names, except the last two, are keys of ``metrics.json``.

    Attributes
    ----------
    name
        The annotation column that defines the batches.
    alone
        The cross-validated balanced accuracy of a classifier whose only feature is the batch.
    confounded
        Class and batch are associated (chi-squared p < 0.01), and either `alone` is at least
        halfway from chance to 1, or only the pooled estimate exceeds chance.
    within
        The mean over batches of the cross-validated estimate in each. It applies to a training lab.
    left_out
        The same for leave-one-cohort-out cross-validation. It applies to a new lab.
    prediction_interval
        The 95% range of the balanced accuracy in one new cohort. None without two scored batches.
    beats_chance
        Whether `within` or `left_out` exceeds chance. If every batch has one class, whether the
        leave-one-cohort-out predictions do, with each batch counted as one patient.
    positive
        The class that the user named, or else the second of two.
    left_out_operating_point
        That of all leave-one-cohort-out predictions together, if the user named a class.
    left_out_rows, left_out_outputs
        The samples that leave-one-cohort-out cross-validation tested, and their outputs.
    """

    name: str
    batches: list[BatchMetrics]
    cramers_v: float
    p_value: float
    alone: float
    confounded: bool
    within: BalancedAccuracyEstimate | None
    left_out: BalancedAccuracyEstimate | None
    prediction_interval: Interval | None
    beats_chance: bool
    positive: str | None
    left_out_operating_point: OperatingPoint | None
    left_out_rows: Ints = field(repr=False, compare=False)
    left_out_outputs: Any = field(repr=False, compare=False)


def _average_rates(rates: Sequence[float | None]) -> float | None:
    defined = [rate for rate in rates if rate is not None]
    return float(np.mean(defined)) if defined else None
