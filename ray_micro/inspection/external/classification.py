"""The calibration, net benefit and discrimination of a classifier's external predictions."""

from dataclasses import replace

import numpy as np

from ray_micro.arrays import Floats, Ints
from ray_micro.inspection.external.samples import Diagnostics, ScoredSamples
from ray_micro.metrics.auc import CHANCE_AUC, AucEstimate
from ray_micro.metrics.calibration import (
    Calibration,
    DecisionCurve,
    calibrate_binary,
    compute_binary_decision_curve,
)
from ray_micro.tasks.base import Estimate
from ray_micro.tasks.classification import as_classification

TOP_CLASS_OUTCOME = "the most probable class"


def diagnose_classes(samples: ScoredSamples) -> Diagnostics:
    """Assess the probabilities. Refused samples count only in the decision curves, as errors."""
    called = samples.take_samples(~np.isnan(samples.outputs.probabilities[:, 0]))
    metrics = called.compute_metrics()
    if metrics.auc is None:
        return Diagnostics()
    task = as_classification(samples.task)
    positive_index = 1 if len(task.classes) == 2 else None
    if task.threshold:
        positive_index = task.threshold.positive_index
    return Diagnostics(
        discrimination=Estimate("auc", metrics.auc, metrics.auc_interval, CHANCE_AUC),
        calibration=_calibrate_probabilities(called, positive_index),
        decision_curves=_compute_decision_curves(samples, positive_index),
        centered_outputs=task.compute_outputs(_center_scores(samples) + task.score_shift),
        swapped_labels=_find_swapped_labels(called),
    )


def _compute_logarithms(probabilities: Floats) -> Floats:
    logarithms: Floats = np.log(np.maximum(probabilities, np.finfo(float).tiny))
    return logarithms


def _calibrate_probabilities(
    samples: ScoredSamples, positive_index: int | None
) -> Calibration | None:
    """Assess the class `positive_index` against the rest, or else each sample's top class."""
    task = as_classification(samples.task)
    probabilities = samples.outputs.probabilities
    indices = probabilities.argmax(axis=1) if positive_index is None else positive_index
    is_case = samples.y == indices
    if is_case.all() or not is_case.any():
        return None
    case_mask = np.eye(len(task.classes))[indices]
    log_odds = _compute_logarithms((probabilities * case_mask).sum(axis=1))
    log_odds -= _compute_logarithms((probabilities * (1 - case_mask)).sum(axis=1))
    if positive_index is None:
        return calibrate_binary(TOP_CLASS_OUTCOME, log_odds, is_case, samples.groups)
    calibration = calibrate_binary(
        str(task.classes[positive_index]), log_odds, is_case, samples.groups
    )
    prior = (task.threshold and task.threshold.prevalence) or 1 / len(task.classes)
    odds_ratio = is_case.sum() / (~is_case).sum() * (1 - prior) / prior
    return replace(calibration, prior=prior, prior_intercept=float(np.log(odds_ratio)))


def _compute_decision_curves(
    samples: ScoredSamples, positive_index: int | None
) -> list[DecisionCurve]:
    """Return the curve of the class `positive_index`, or else of each class that has samples."""
    task = as_classification(samples.task)
    return [
        compute_binary_decision_curve(
            str(task.classes[index]),
            samples.outputs.probabilities[:, index],
            samples.y == index,
            task.threshold.prevalence if task.threshold else None,
        )
        for index in np.unique(samples.y)
        if positive_index in (None, index)
    ]


def _center_scores(samples: ScoredSamples) -> Floats:
    """Return the log odds without the offsets that all classes share, which a lab can cause."""
    scores = _compute_logarithms(samples.outputs.balanced_probabilities)
    is_called = ~np.isnan(scores[:, 0])
    classes = np.unique(samples.y[is_called])
    class_means = [scores[is_called & (samples.y == index)].mean(axis=0) for index in classes]
    offsets = np.mean(class_means, axis=0)[classes]
    scores[:, classes] -= offsets - offsets.mean()
    return scores


def _find_swapped_labels(samples: ScoredSamples) -> dict[str, str]:
    """Map each label to another class whose probability detects it significantly better."""
    from scipy.optimize import linear_sum_assignment

    classes = np.unique(samples.y)
    probabilities = samples.outputs.balanced_probabilities

    def estimate_auc(label: int, column: int) -> tuple[AucEstimate, Ints]:
        is_case = (samples.y == label).astype(int)
        scores = probabilities[:, [column, column]]
        estimate = AucEstimate.from_scores(scores, is_case, samples.groups, np.array([1]))
        assert estimate
        return estimate, is_case

    ranks = probabilities[:, classes].argsort(axis=0).argsort(axis=0)
    mean_ranks = [ranks[samples.y == label].mean(axis=0) for label in classes]
    matches = {}
    for label, match in classes[np.transpose(linear_sum_assignment(mean_ranks, maximize=True))]:
        matched_auc, is_case = estimate_auc(label, match)
        _, (min_gain, _) = matched_auc.compute_difference(estimate_auc(label, label)[0])
        min_auc, _ = matched_auc.compute_interval(is_case, samples.groups, cross_validated=False)
        if min_gain > 0 and min_auc > CHANCE_AUC:
            matches[label] = match
    names = [str(name) for name in as_classification(samples.task).classes]
    return {names[label]: names[match] for label, match in matches.items() if match in matches}
