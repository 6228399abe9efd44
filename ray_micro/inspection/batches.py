"""Checks for batch effects: confounding, and accuracy within batches and in left-out batches."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ray_micro.arrays import Ints
from ray_micro.methods.classes import compute_balanced_weights
from ray_micro.metrics.by_batch import BalancedAccuracyEstimate, BatchCheck, BatchMetrics
from ray_micro.metrics.classification import compute_calls
from ray_micro.metrics.heterogeneity import compute_prediction_interval
from ray_micro.metrics.intervals import estimate_balanced_accuracy
from ray_micro.model_selection.cross_validation import run_cross_validation
from ray_micro.model_selection.evaluation import (
    BaseEvaluation,
    Evaluation,
    evaluate_operating_point,
)
from ray_micro.model_selection.splits import Split
from ray_micro.study.study import Study
from ray_micro.tasks.classification import ClassOutputs, as_classification
from ray_micro.tasks.scalar import ScalarTask
from ray_micro.training.trainer import Trainer

MAX_BATCH_FOLDS = 12  # with more batches than this, a fold leaves out several
MAX_CONFOUNDING_P_VALUE = 0.01
PROGRESS_STAGE = "Leave-one-cohort-out CV"


def check_batches(trainer: Trainer, splits: Sequence[Split], evaluation: Evaluation) -> BatchCheck:
    """Test the association of class with batch, and run leave-one-cohort-out cross-validation.

    `splits` are the outer splits that gave `evaluation`.
    """
    from scipy.stats import contingency

    study = trainer.study
    assert study.batch
    counts = study.count_by_batch().astype(int)
    p_value = float(contingency.chi2_contingency(counts).pvalue)
    batch_only_accuracy = _score_batch_only_classifier(study, splits, evaluation.y_true)

    rows, outputs = predict_left_out_batches(trainer)
    left_out = _estimate_within_batches(study, rows, outputs)
    within = _estimate_within_batches(study, evaluation.rows, evaluation.outputs)
    if within is None and len(np.unique(study.y[rows])) > 1:
        beats_chance = _is_above_chance_across_batches(study, rows, outputs)
    else:
        beats_chance = any(estimate.beats_chance for estimate in (within, left_out) if estimate)

    is_batch_predictive = batch_only_accuracy >= (1 + evaluation.chance) / 2
    positive = _get_positive_class(study)
    batches = []
    for index, name in enumerate(np.unique(study.batch.values).tolist()):
        mask = study.batches[rows] == index
        metrics = None
        if mask.any():
            batch_outputs = study.task.take_outputs(outputs, mask)
            metrics = study.task.compute_metrics(
                batch_outputs, rows[mask], study.y, study.groups, cross_validated=True
            )
        batches.append(BatchMetrics.from_metrics(name, counts[index].tolist(), metrics, positive))
    left_out_calls = compute_calls(outputs.decision_probabilities)
    return BatchCheck(
        name=study.batch.name,
        batches=batches,
        cramers_v=float(contingency.association(counts)),
        p_value=p_value,
        alone=batch_only_accuracy,
        confounded=is_confounded(evaluation, p_value, is_batch_predictive, beats_chance),
        within=within,
        left_out=left_out,
        prediction_interval=compute_prediction_interval(
            [(entry.balanced_accuracy or 0, *entry.interval) for entry in batches if entry.interval]
        ),
        beats_chance=beats_chance,
        positive=positive,
        left_out_operating_point=evaluate_operating_point(study, left_out_calls, rows)
        if len(rows)
        else None,
        left_out_rows=rows,
        left_out_outputs=outputs,
    )


def is_confounded(
    evaluation: BaseEvaluation, p_value: float, is_batch_predictive: bool, beats_chance: bool
) -> bool:
    """Return `BatchCheck.confounded`, for its `p_value` and `beats_chance`."""
    is_signal_only_pooled = evaluation.beats_chance and not beats_chance
    return p_value < MAX_CONFOUNDING_P_VALUE and (is_batch_predictive or is_signal_only_pooled)


def _get_positive_class(study: Study) -> str | None:
    if target := as_classification(study.task).operating_target:
        return str(study.classes[target.positive_index])
    return str(study.classes[1]) if len(study.classes) == 2 else None


def _score_batch_only_classifier(study: Study, splits: Sequence[Split], y_true: Ints) -> float:
    """Return the balanced accuracy of predicting each batch's weighted majority class."""
    scores = []
    for split in splits:
        counts = study.count_by_batch(split.train.rows, compute_balanced_weights(split.train.y))
        scores.append(counts[study.batches[split.test]])
    return 1 - float(study.task.compute_loss(np.vstack(scores), y_true))


def make_batch_splits(trainer: Trainer) -> list[Split]:
    """Leave out each batch and its patients. Test the samples whose class remains in training."""
    study = trainer.study
    strata = study.strata
    fold_indices = study.batches % MAX_BATCH_FOLDS
    splits = []
    for fold_index in np.unique(fold_indices):
        is_left_out = fold_indices == fold_index
        train_rows = np.flatnonzero(~np.isin(study.groups, study.groups[is_left_out]))
        test_rows = np.flatnonzero(is_left_out & np.isin(strata, strata[train_rows]))
        if isinstance(study.task, ScalarTask):
            test_rows = np.flatnonzero(is_left_out)
        is_trainable = any(
            len(np.unique(strata[np.intersect1d(train_rows, platform.rows)])) > 1
            for platform in trainer.platforms
        )
        if len(test_rows) and is_trainable:
            splits.append(Split(study.take_training_set(train_rows), test_rows))
    return splits


def predict_left_out_batches(trainer: Trainer) -> tuple[Ints, Any]:
    """Return the rows that leave-one-cohort-out cross-validation tests, and their outputs."""
    splits = make_batch_splits(trainer)
    report_progress = trainer.progress
    trainer = trainer.with_progress(lambda _, fraction: report_progress(PROGRESS_STAGE, fraction))
    (fold_results,) = run_cross_validation(trainer, splits, stage=PROGRESS_STAGE).fold_results
    rows = np.concatenate([np.empty(0, int), *(split.test for split in splits)])
    predictions = [fold_result.predictions for fold_result in fold_results]
    return rows, trainer.study.task.concatenate_outputs(predictions)


def _estimate_within_batches(
    study: Study, rows: Ints, outputs: ClassOutputs
) -> BalancedAccuracyEstimate | None:
    mean = study.task.estimate_within_batches(outputs, rows, study.y, study.groups, study.batches)
    return BalancedAccuracyEstimate(mean.value, mean.interval, mean.baseline) if mean else None


def _is_above_chance_across_batches(study: Study, rows: Ints, outputs: ClassOutputs) -> bool:
    """Test the pooled balanced accuracy of `outputs`, with each batch as one independent unit."""
    y_true = study.y[rows]
    correct = (compute_calls(outputs.decision_probabilities) == y_true).astype(float)
    _, (low, _) = estimate_balanced_accuracy(correct, y_true, study.batches[rows])
    return low > 1 / len(np.unique(y_true))
