"""Classification metrics of a set of predictions, in which a sample may occur once per repeat."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ray_micro.arrays import Bools, Floats, Ints, build_contingency_table
from ray_micro.metrics.auc import MIN_VARIANCE, AucEstimate
from ray_micro.metrics.balanced_accuracy import compute_class_means
from ray_micro.metrics.intervals import (
    Interval,
    compute_sensitivity_intervals,
    estimate_balanced_accuracy,
    extrapolate_accuracy,
)

MIN_PROBABILITY = 1e-15  # keeps the log loss finite


@dataclass(frozen=True)
class ClassMetrics:
    """One-vs-rest metrics of a class with `n` distinct samples. An undefined metric is None."""

    n: int
    sensitivity: float | None = None
    sensitivity_interval: Interval | None = None
    specificity: float | None = None
    precision: float | None = None
    auc: float | None = None


@dataclass(frozen=True)
class ClassificationMetrics:
    """Metrics pooled over folds and repeats. Balanced metrics average the tested classes.

    The field names are keys of ``metrics.json``.

    Attributes
    ----------
    chance
        The balanced accuracy of a constant classifier.
    auc
        The mean one-vs-rest AUC.
    mae, rmse
        Errors of the probabilities, against the one-hot encoded labels.
    log_loss
        Class-balanced, in nats.
    confident_coverage, confident_accuracy
        The fraction of calls that are not ``uncertain``, and their accuracy.
    refused
        The fraction of predictions that were refused. They count as errors, and are excluded from
        `confusion` and from the metrics of probabilities.
    confusion
        True classes by predicted classes. Each sample has a total weight of 1.
    """

    accuracy: float
    balanced_accuracy: float
    balanced_accuracy_interval: Interval
    chance: float
    majority_rate: float
    auc: float | None
    auc_interval: Interval | None
    mcc: float
    mae: float | None
    rmse: float | None
    log_loss: float | None
    refused: float
    uncertain_below: float
    confident_coverage: float
    confident_accuracy: float | None
    per_class: dict[str, ClassMetrics]
    confusion: list[list[float]]

    @property
    def beats_chance(self) -> bool:
        """Whether the lower confidence limit of the balanced accuracy exceeds `chance`."""
        return self.balanced_accuracy_interval[0] > self.chance


def compute_calls(probabilities: Floats) -> Ints:
    """Return the argmax of each row of `probabilities`, or -1 for a refusal (a row of NaN)."""
    return np.where(np.isnan(probabilities[:, 0]), -1, probabilities.argmax(axis=1))


def average_by_sample(values: Floats | Bools, rows: Ints) -> tuple[Ints, Floats]:
    """Return the unique `rows`, and the mean of `values` (first axis) over each one's repeats."""
    unique_rows, inverse, counts = np.unique(rows, return_inverse=True, return_counts=True)
    sums = np.zeros((len(unique_rows), *values.shape[1:]))
    np.add.at(sums, inverse, values)
    return unique_rows, (sums.T / counts).T


def compute_metrics(
    probabilities: Floats,
    rows: Ints,
    y: Ints,
    groups: Ints,
    classes: Sequence[Any],
    uncertain_below: float,
    *,
    cross_validated: bool,
    training_size_ratio: float = 1.0,
    decision_scores: Floats | None = None,
) -> ClassificationMetrics:
    """Score `probabilities`, of shape (n_predictions, n_classes), with NaN rows for refusals.

    `rows` has each prediction's index into `y` and `groups`. `training_size_ratio` is the final
    model's training size over that of the scored models. For models with a decision threshold,
    the calls are the argmax of `decision_scores`.
    """
    if decision_scores is None:
        decision_scores = probabilities
    n_classes = len(classes)
    y_true = y[rows]
    calls = compute_calls(decision_scores)
    tested_rows, correct = average_by_sample(calls == y_true, rows)
    tested_y = y[tested_rows]
    tested_groups = groups[tested_rows]
    class_sizes = np.bincount(tested_y, minlength=n_classes)
    tested_classes = np.flatnonzero(class_sizes).tolist()
    chance = 1 / len(tested_classes)
    balanced_accuracy, (low, high) = estimate_balanced_accuracy(
        correct, tested_y, tested_groups, cross_validated=cross_validated
    )
    sensitivities = compute_sensitivity_intervals(
        correct, tested_y, tested_groups, cross_validated=cross_validated
    )
    # The last column counts refusals, whose call is -1.
    table = build_contingency_table(
        y_true, calls, (n_classes + 1, n_classes + 1), 1 / np.bincount(rows)[rows]
    )
    confusion = table[:-1, :-1]
    is_called = calls >= 0
    called_probabilities = probabilities[is_called]
    called_y = y_true[is_called]
    called_groups = groups[rows][is_called]

    def estimate_auc(class_indices: Ints) -> AucEstimate | None:
        return AucEstimate.from_scores(called_probabilities, called_y, called_groups, class_indices)

    per_class = {str(name): ClassMetrics(n=0) for name in classes}
    for index, rates in zip(tested_classes, np.transpose(sensitivities).tolist(), strict=True):
        specificity, precision = _compute_specificity_and_precision(confusion, class_sizes, index)
        class_auc = estimate_auc(np.array([index]))
        per_class[str(classes[index])] = ClassMetrics(
            n=int(class_sizes[index]),
            sensitivity=rates[0],
            sensitivity_interval=(rates[1], rates[2]),
            specificity=specificity,
            precision=precision,
            auc=class_auc.auc if class_auc else None,
        )
    auc = estimate_auc(np.arange(n_classes))
    is_confident = decision_scores.max(axis=1) >= uncertain_below
    confident_correct = (calls == y_true)[is_confident]
    return ClassificationMetrics(
        accuracy=float(correct.mean()),
        balanced_accuracy=balanced_accuracy,
        balanced_accuracy_interval=(low, extrapolate_accuracy(high, chance, training_size_ratio)),
        chance=chance,
        majority_rate=float(class_sizes.max() / len(tested_rows)),
        auc=auc.auc if auc else None,
        auc_interval=auc.compute_interval(tested_y, tested_groups, cross_validated)
        if auc
        else None,
        mcc=_compute_mcc(table) if auc else 0.0,
        **_compute_losses(called_probabilities, called_y),
        refused=float(1 - is_called.mean()),
        uncertain_below=uncertain_below,
        confident_coverage=float(is_confident.mean()),
        confident_accuracy=float(confident_correct.mean()) if is_confident.any() else None,
        per_class=per_class,
        confusion=confusion.round(6).tolist(),
    )


def _compute_specificity_and_precision(
    confusion: Floats, class_sizes: Ints, class_index: int
) -> tuple[float | None, float | None]:
    """Return both for one class. `class_sizes` includes refused samples; `confusion` does not."""
    is_negative = np.arange(len(confusion)) != class_index
    negative_count = class_sizes[is_negative].sum()
    if not negative_count:
        return None, None
    call_count = confusion[:, class_index].sum()
    return (
        float(confusion[is_negative][:, is_negative].sum() / negative_count),
        float(confusion[class_index, class_index] / call_count) if call_count else None,
    )


def _compute_mcc(table: Floats) -> float:
    """Return the Matthews correlation coefficient of a square contingency `table`."""
    joint = table / table.sum()
    true_marginal = joint.sum(axis=1)
    call_marginal = joint.sum(axis=0)
    variance = (1 - true_marginal @ true_marginal) * (1 - call_marginal @ call_marginal)
    if variance <= MIN_VARIANCE:
        return 0.0
    return float((joint.trace() - true_marginal @ call_marginal) / np.sqrt(variance))


def _compute_losses(probabilities: Floats, y_true: Ints) -> dict[str, Any]:
    if not len(y_true):
        return dict.fromkeys(("mae", "rmse", "log_loss"))
    residuals = probabilities - np.eye(probabilities.shape[1])[y_true]
    log_losses = -np.log(np.maximum(probabilities[np.arange(len(y_true)), y_true], MIN_PROBABILITY))
    return {
        "mae": float(np.abs(residuals).mean()),
        "rmse": float(np.sqrt(np.square(residuals).mean())),
        "log_loss": float(compute_class_means(log_losses, y_true).mean()),
    }
