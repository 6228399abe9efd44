"""The incremental value of expression over clinical covariates, in training or in validation."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ray_micro.arrays import Bools, Floats, Ints
from ray_micro.errors import InputError
from ray_micro.methods.classes import count_groups_per_class
from ray_micro.methods.classifiers.logistic import Logistic
from ray_micro.metrics.auc import CHANCE_AUC, AucEstimate, count_below
from ray_micro.metrics.intervals import Interval
from ray_micro.model_selection.cross_validation import FoldResult
from ray_micro.model_selection.splits import MIN_STRATUM_SIZE, Split
from ray_micro.study.covariates import Covariates
from ray_micro.study.stratification import split_stratified
from ray_micro.study.study import Study
from ray_micro.tasks.adjusted_effect import AdjustedEffect, estimate_adjusted_effect
from ray_micro.tasks.base import Estimate, Target, Task
from ray_micro.tasks.calibration import softmax
from ray_micro.tasks.classification import ClassificationTask, as_classification
from ray_micro.tasks.comparison import compare_outputs, estimate_outputs
from ray_micro.tasks.scalar import ScalarTask

MODEL_NAMES = ("clinical", "expression", "both")
QUADRATIC_TERM_SCALE = 0.25  # below 1, so that the ridge penalty keeps a fit nearly linear
EXTERNAL_FOLD_COUNT = 10


@dataclass(frozen=True)
class IncrementalValue:
    """A comparison of three models on the same folds. The field names are keys of ``metrics.json``.

    Attributes
    ----------
    metric, baseline
        The AUC for classes and otherwise the primary metric, and its value without any signal.
    values, intervals
        The metric and its 95% CI for each of `MODEL_NAMES`, by batch if `within_batches`.
    gain
        The metric of the joint model minus that of the clinical model.
    adjusted_effect
        For external samples, where it decides `adds_value` instead of `gain`, and for survival.
    missing
        The number of missing values of each covariate.
    """

    metric: str
    baseline: float
    values: dict[str, float]
    intervals: dict[str, Interval]
    gain: float
    gain_interval: Interval
    adds_value: bool
    within_batches: bool
    missing: dict[str, int]
    adjusted_effect: AdjustedEffect | None = None


class _Predictions(NamedTuple):
    """The test `scores` of `MODEL_NAMES`, and the row and fold of each.

    If `is_external`, the expression model is fixed, and CIs are not widened for shared training.
    """

    scores: Floats
    rows: Ints
    y: Target
    groups: Ints
    folds: Ints
    is_external: bool = False


def compute_incremental_value(
    study: Study, splits: Sequence[Split], fold_results: Sequence[FoldResult]
) -> IncrementalValue | None:
    """Fit the clinical and the joint model on each split, and compare them on the test samples.

    The joint model is trained on the expression model's out-of-fold scores from the inner folds.
    The metric is pooled if it is undefined in every batch. Return None if it is still undefined.
    """
    task = study.task
    fold_scores = []
    for split, result in zip(splits, fold_results, strict=True):
        assert result.out_of_fold_scores is not None
        scores = np.zeros((len(study.y), task.score_count))
        scores[split.train.rows] = task.align_scores(result.out_of_fold_scores, split.train.task)
        scores[split.test] = task.recover_scores(result.predictions)
        fold_scores.append(
            _predict_fold(task, study.y, study.covariates, scores, split.train.rows, split.test)
        )
    rows = np.concatenate([split.test for split in splits])
    folds = np.repeat(np.arange(len(splits)), [len(split.test) for split in splits])
    predictions = _Predictions(np.hstack(fold_scores), rows, study.y, study.groups, folds)
    within_batches = study.batch and _compare_models(
        task, predictions, study.covariates, study.batches
    )
    value = within_batches or _compare_models(task, predictions, study.covariates, None)
    if value and task.name == "survival":
        return replace(value, adjusted_effect=_estimate_held_out_effect(study, predictions))
    return value


def _estimate_held_out_effect(study: Study, predictions: _Predictions) -> AdjustedEffect | None:
    """Adjust each sample's first held-out expression score for the covariates."""
    rows, indices = np.unique(predictions.rows, return_index=True)
    scores = predictions.scores[MODEL_NAMES.index("expression"), indices]
    features = np.column_stack(list(_encode_covariates(study.covariates, rows)))[rows]
    return estimate_adjusted_effect(
        study.task, scores, features, study.y[rows], study.groups[rows], cross_validated=True
    )


def compute_external_value(
    task: Task, outputs: Any, y: Target, groups: Ints, covariates: Covariates
) -> IncrementalValue | None:
    """Cross-validate the clinical and the joint model on external samples, with fixed `outputs`."""
    strata = np.unique(task.get_strata(y), return_inverse=True)[1]
    group_counts = np.sort(count_groups_per_class(strata, groups))
    if group_counts[-2:].min() < MIN_STRATUM_SIZE or len(np.unique(y)) < 2:
        raise InputError(
            t"`covariates` require at least {MIN_STRATUM_SIZE} scored patients with each of two "
            t"outcomes. Omit them, or add samples.",
            code="too_few_samples_for_covariates",
        )
    fold_count = min(EXTERNAL_FOLD_COUNT, int(group_counts[-2:].min()))
    folds = split_stratified(strata, groups, fold_count, np.random.RandomState(0))
    scores = task.recover_scores(outputs)
    fold_scores = [_predict_fold(task, y, covariates, scores, *fold) for fold in folds]
    rows = np.concatenate([test_rows for _, test_rows in folds])
    predictions = _Predictions(
        np.hstack(fold_scores), rows, y, groups, np.zeros_like(rows), is_external=True
    )
    value = _compare_models(task, predictions, covariates, None)
    features = np.column_stack(list(_encode_covariates(covariates, np.arange(len(y)))))
    if value and (effect := estimate_adjusted_effect(task, scores, features, y, groups)):
        return replace(value, adjusted_effect=effect, adds_value=effect.is_positive)
    return value


def _predict_fold(
    task: Task, y: Target, covariates: Covariates, scores: Floats, train: Ints, test: Ints
) -> Floats:
    """Return the `test` scores of `MODEL_NAMES`, of shape (3, n_test_samples, n_scores).

    `scores` are those of the expression model, for all samples. A refused sample has NaN.
    """
    train_task, train_y = task.restrict_to_samples(y[train])
    step = task.create_linear_step()
    features = scores
    if isinstance(task, ClassificationTask):
        step = Logistic()
        scores = np.nan_to_num(scores)  # uniform probabilities
        features = scores[:, task.find_subset_classes(train_task)]
        features = features - features.mean(axis=1, keepdims=True)
    features = np.nan_to_num(features - _compute_known_mean(features[train]))
    features /= np.linalg.norm(features[train].std(axis=0)) or 1
    clinical_features = np.column_stack(list(_encode_covariates(covariates, train)))

    def predict_scores(X: Floats) -> Floats:
        predictor = step.fit(X[train], train_y, [1.0], 0)
        return task.align_scores(predictor.compute_scores(X[test])[:, 0], train_task)

    joint_scores = predict_scores(np.hstack([clinical_features, features]))
    return np.array([predict_scores(clinical_features), scores[test], joint_scores])


def _compute_known_mean(values: Floats) -> Floats:
    """Return each column's mean without NaN, or 0 if it has only NaN."""
    mean: Floats = np.nansum(values, axis=0) / np.maximum(np.isfinite(values).sum(axis=0), 1)
    return mean


def _compare_models(
    task: Task, predictions: _Predictions, covariates: Covariates, batches: Ints | None
) -> IncrementalValue | None:
    """Compare the models, within `batches` if there are any."""
    if isinstance(task, ScalarTask):
        comparison = _compare_primary_metrics(task, predictions, batches)
    else:
        comparison = _compare_aucs(as_classification(task), predictions, batches)
    if comparison is None:
        return None
    estimates, gain, gain_interval = comparison
    named_estimates = dict(zip(MODEL_NAMES, estimates, strict=True))
    return IncrementalValue(
        metric=estimates[0].name,
        baseline=estimates[0].baseline,
        values={name: estimate.value for name, estimate in named_estimates.items()},
        intervals={name: estimate.interval for name, estimate in named_estimates.items()},
        gain=gain,
        gain_interval=gain_interval,
        # Cross-validation can put a useless covariate below chance, which inflates the gain.
        adds_value=gain_interval[0] > 0 and estimates[-1].beats_chance,
        within_batches=batches is not None,
        missing={name: int(_get_missing_mask(column).sum()) for name, column in covariates.items()},
    )


def _compare_aucs(
    task: ClassificationTask, predictions: _Predictions, batches: Ints | None
) -> tuple[list[Estimate], float, Interval] | None:
    """Compare by the AUC of the positive class, or else by the mean over the classes."""
    y = predictions.y[predictions.rows]
    groups = predictions.groups[predictions.rows]
    target = task.operating_target or task.threshold
    classes = np.array([target.positive_index]) if target else np.unique(y)
    cohorts = None if batches is None else batches[predictions.rows]
    aucs = [
        auc
        for scores in predictions.scores
        if (auc := AucEstimate.from_scores(softmax(scores), y, groups, classes, cohorts))
    ]
    if not aucs:
        return None
    estimates = [
        Estimate(
            "auc",
            auc.auc,
            auc.compute_interval(y, groups, cross_validated=not predictions.is_external),
            CHANCE_AUC,
        )
        for auc in aucs
    ]
    return estimates, *aucs[-1].compute_difference(aucs[0])


def _compare_primary_metrics(
    task: ScalarTask, predictions: _Predictions, batches: Ints | None
) -> tuple[list[Estimate], float, Interval] | None:
    scores, rows, y, groups, folds, _ = predictions
    outputs = [{task.score_column: entry[:, 0], "fold": folds} for entry in scores]
    estimates = [
        estimate
        for entry in outputs
        if (
            estimate := estimate_outputs(
                task, entry, rows, y, groups, batches, cross_validated=not predictions.is_external
            )
        )
    ]
    # As for the AUC, the CI of the gain is not widened for the dependence between folds.
    gain = compare_outputs(
        task, outputs[-1], outputs[0], rows, y, groups, batches, cross_validated=False
    )
    return (estimates, gain.value, gain.interval) if estimates and gain else None


def _get_missing_mask(column: Floats) -> Bools:
    return np.asarray(np.isnan(column) if column.dtype.kind == "f" else column == "")


def _encode_covariates(covariates: Covariates, train_rows: Ints) -> Iterator[Floats]:
    """Yield feature columns for all samples, with the encoding fitted on `train_rows`.

    Each covariate gives a missingness indicator, and either one-hot columns or, if it is numeric,
    its normal scores and their squares.
    """
    from scipy.special import ndtri

    for column in covariates.values():
        is_missing = _get_missing_mask(column)
        train_values = column[train_rows][~is_missing[train_rows]]
        yield is_missing.astype(float)
        if column.dtype.kind != "f":
            yield from ((column == category).astype(float) for category in np.unique(train_values))
            continue
        quantiles = (count_below(train_values, column) + 0.5) / (len(train_values) + 1)
        normal_scores = np.where(is_missing, 0, ndtri(quantiles))
        yield normal_scores
        yield QUADRATIC_TERM_SCALE * np.where(is_missing, 0, normal_scores**2 - 1)
