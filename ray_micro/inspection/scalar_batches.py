"""The batch check of a `ScalarTask`: its estimates within batches and in left-out batches."""

from dataclasses import dataclass

import numpy as np

from ray_micro.arrays import Ints
from ray_micro.inspection.batches import is_confounded, predict_left_out_batches
from ray_micro.metrics.heterogeneity import compute_prediction_interval
from ray_micro.metrics.intervals import Interval
from ray_micro.model_selection.evaluation import ScalarEvaluation
from ray_micro.study.study import Study
from ray_micro.tasks.base import Estimate
from ray_micro.tasks.scalar import Columns, ScalarTask
from ray_micro.training.trainer import Trainer

MIN_CONFOUNDED_FRACTION = 0.5  # of the variance: halfway from chance to 1, as for classes


@dataclass(frozen=True)
class BatchEstimate:
    """The `estimate` in one batch, by a model trained without it. None if it is undefined."""

    name: str
    n_samples: int
    estimate: Estimate | None


@dataclass(frozen=True)
class ScalarBatchCheck:
    """As `BatchCheck`, but `alone` is the fraction of the residuals' variance between batches."""

    name: str
    batches: list[BatchEstimate]
    p_value: float
    alone: float
    confounded: bool
    within: Estimate | None
    left_out: Estimate | None
    prediction_interval: Interval | None
    beats_chance: bool
    left_out_rows: Ints
    left_out_outputs: Columns


def check_scalar_batches(trainer: Trainer, evaluation: ScalarEvaluation) -> ScalarBatchCheck:
    """Test the association of the target with batch, and leave each batch out in turn."""
    study = trainer.study
    task = study.task
    assert study.batch
    assert isinstance(task, ScalarTask)
    y = study.y
    groups = study.groups
    batches = study.batches
    rows, outputs = predict_left_out_batches(trainer)
    entries = []
    for index, name in enumerate(np.unique(study.batch.values).tolist()):
        mask = batches[rows] == index
        batch_outputs = task.take_outputs(outputs, mask)
        estimate = task.estimate_metric(batch_outputs, rows[mask], y, groups, cross_validated=True)
        entries.append(BatchEstimate(name, int(np.sum(batches == index)), estimate))
    left_out = task.estimate_within_batches(outputs, rows, y, groups, batches)
    within = task.estimate_within_batches(evaluation.outputs, evaluation.rows, y, groups, batches)
    beats_chance = any(estimate.beats_chance for estimate in (within, left_out) if estimate)
    alone, p_value = _test_association(study, task)
    # If the target holds the batches, no metric compares samples of different ones.
    is_stratified = not np.array_equal(y, task.assign_cohorts(y, np.zeros_like(batches)))
    return ScalarBatchCheck(
        name=study.batch.name,
        batches=entries,
        p_value=p_value,
        alone=alone,
        confounded=not is_stratified
        and is_confounded(evaluation, p_value, alone >= MIN_CONFOUNDED_FRACTION, beats_chance),
        within=within,
        left_out=left_out,
        prediction_interval=compute_prediction_interval(
            [
                (entry.estimate.value, *entry.estimate.interval)
                for entry in entries
                if entry.estimate
            ],
            minimum=0 if evaluation.estimate.baseline else -np.inf,  # R² has no lower bound
        ),
        beats_chance=beats_chance,
        left_out_rows=rows,
        left_out_outputs=outputs,
    )


def _test_association(study: Study, task: ScalarTask) -> tuple[float, float]:
    """Return the fraction of variance and the p-value of a one-way ANOVA by batch."""
    from scipy.special import betaincc

    residuals = task.compute_residuals(task.assign_cohorts(study.y, np.zeros_like(study.batches)))
    sizes = np.bincount(study.batches)
    between_sum = (np.bincount(study.batches, residuals) ** 2 / sizes).sum()
    fraction = min(float(between_sum / (residuals @ residuals)), 1.0)
    residual_dof = max(len(residuals) - len(sizes), 1)
    return fraction, float(betaincc((len(sizes) - 1) / 2, residual_dof / 2, fraction))
