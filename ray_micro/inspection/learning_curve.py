"""The learning curve: the primary estimate when each outer fold trains on fewer patients."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import batched
from typing import Literal

import numpy as np

from ray_micro.arrays import Floats, Ints
from ray_micro.errors import InputError
from ray_micro.inspection.batches import make_batch_splits
from ray_micro.metrics.intervals import Z_95, Interval
from ray_micro.metrics.paired import Difference
from ray_micro.model_selection.cross_validation import run_cross_validation
from ray_micro.model_selection.evaluation import BaseEvaluation
from ray_micro.model_selection.splits import MIN_STRATUM_SIZE, Split
from ray_micro.tasks.base import Estimate, Population
from ray_micro.tasks.comparison import compare_outputs, estimate_outputs
from ray_micro.training.trainer import Trainer

TRAINING_FRACTIONS = (0.25, 0.5, 0.75)
MAX_SIZE_RATIO = 0.9  # of a point's training size to that of the next
MIN_RELEVANT_GAIN = 0.05  # in the primary metric, from twice the patients
LIKELY_Z = 1.281552  # "likely" is 90% confidence, one-sided
PROGRESS_STAGE = "Learning curve"

type Trend = Literal["rising", "flat", "unclear", "no_signal"]


@dataclass(frozen=True)
class LearningPoint:
    """The primary metric and its 95% CI, for a mean of `n_patients` in the training sets."""

    n_patients: float
    value: float
    interval: Interval


@dataclass(frozen=True)
class LearningCurve:
    """The field names are keys of ``metrics.json``.

    Attributes
    ----------
    points
        In ascending size. The last is the primary estimate itself.
    gain, gain_from
        The paired difference between the last point and that of about half its size, and that size.
    """

    population: Population
    points: list[LearningPoint]
    gain: Difference
    gain_from: float
    trend: Trend


def compute_learning_curve(
    trainer: Trainer, splits: Sequence[Split], evaluation: BaseEvaluation
) -> LearningCurve:
    """Rerun the cross-validation of the primary estimate, with the same test samples.

    `splits` are the outer splits that gave `evaluation`. Tuning is repeated at each size.
    """
    study = trainer.study
    task = study.task
    y = study.y
    estimate = evaluation.primary_estimate
    full_outputs = evaluation.outputs
    if estimate.population == "new_cohort":
        splits = make_batch_splits(trainer)
        full_outputs = evaluation.batch.left_out_outputs
    rows = np.concatenate([split.test for split in splits])
    batches = None if estimate.population == "pooled" else study.batches
    subsampled_splits = _subsample_splits(trainer, splits)
    report_progress = trainer.progress
    (fold_results,) = run_cross_validation(
        trainer.with_progress(lambda _, fraction: report_progress(PROGRESS_STAGE, fraction)),
        [split for entry in subsampled_splits for split in entry],
        stage=PROGRESS_STAGE,
    ).fold_results
    points = []
    outputs = []
    for entry, results in zip(
        subsampled_splits, batched(fold_results, len(splits), strict=True), strict=True
    ):
        outputs.append(task.concatenate_outputs([result.predictions for result in results]))
        point = estimate_outputs(
            task, outputs[-1], rows, y, study.groups, batches, cross_validated=True
        )
        assert point  # it is defined by the same test samples as `estimate`
        points.append(LearningPoint(_count_patients(entry), point.value, point.interval))
    full_size = _count_patients(splits)
    index = int(np.argmin([abs(point.n_patients - full_size / 2) for point in points]))
    gain = compare_outputs(
        task, full_outputs, outputs[index], rows, y, study.groups, batches, cross_validated=True
    )
    if gain is None:
        raise _create_size_error()
    return LearningCurve(
        population=estimate.population,
        points=[*points, LearningPoint(full_size, estimate.value, estimate.interval)],
        gain=gain,
        gain_from=points[index].n_patients,
        trend=_decide_trend(estimate, gain, evaluation.beats_chance),
    )


def _decide_trend(estimate: Estimate, gain: Difference, beats_chance: bool) -> Trend:
    if not (beats_chance and estimate.beats_chance):
        return "no_signal"
    if 1 - estimate.value < MIN_RELEVANT_GAIN:
        return "flat"
    margin = (gain.interval[1] - gain.value) * LIKELY_Z / Z_95
    if gain.value + margin < MIN_RELEVANT_GAIN:
        return "flat"
    return "rising" if gain.value > margin else "unclear"


def _count_patients(splits: Sequence[Split]) -> float:
    return float(np.mean([split.train.groups.max() + 1 for split in splits]))


def _subsample_splits(trainer: Trainer, splits: Sequence[Split]) -> list[list[Split]]:
    """Return `splits` with nested training subsets, for each fraction that gives a new size."""
    rng = np.random.default_rng(trainer.plan.seed)
    priorities = [_draw_priorities(trainer, split, rng) for split in splits]
    subsampled_splits: list[list[Split]] = []
    next_size = _count_patients(splits)
    for fraction in reversed(TRAINING_FRACTIONS):
        entry = [
            replace(
                split, train=trainer.study.take_training_set(split.train.rows[values < fraction])
            )
            for split, values in zip(splits, priorities, strict=True)
        ]
        if _count_patients(entry) <= MAX_SIZE_RATIO * next_size:
            subsampled_splits.insert(0, entry)
            next_size = _count_patients(entry)
    if not subsampled_splits:
        raise _create_size_error()
    return subsampled_splits


def _draw_priorities(trainer: Trainer, split: Split, rng: np.random.Generator) -> Floats:
    """Return the smallest fraction of the training set that includes each sample's patient.

    The values are evenly spaced within each stratum and batch. They are 0 for the fewest patients
    of each stratum and platform that tuning requires.
    """
    groups = split.train.groups
    rows = split.train.rows
    strata = trainer.study.strata[rows]
    patient_cells = np.zeros((groups.max() + 1, 2), int)
    patient_cells[groups] = np.column_stack([strata, trainer.study.batches[rows]])
    cells = np.unique(patient_cells, axis=0, return_inverse=True)[1]
    priorities = np.zeros(len(cells))
    for cell, size in enumerate(np.bincount(cells)):
        priorities[cells == cell] = (rng.permutation(size) + rng.random()) / size
    for platform in trainer.platforms:
        platform_mask = np.isin(rows, platform.rows)
        for stratum in np.unique(strata[platform_mask]):
            patients: Ints = np.unique(groups[platform_mask & (strata == stratum)])
            priorities[
                patients[np.argsort(priorities[patients], stable=True)[:MIN_STRATUM_SIZE]]
            ] = 0
    return priorities[groups]


def _create_size_error() -> InputError:
    return InputError(
        t"There are too few patients for `learning_curve`: a smaller training set must still have "
        t"{MIN_STRATUM_SIZE} with each outcome. Omit the option.",
        code="too_few_samples_for_learning_curve",
    )
