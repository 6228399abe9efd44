"""The points of ROC curves and calibration curves."""

from dataclasses import dataclass

import numpy as np

from ray_micro.arrays import Bools, Floats, Ints
from ray_micro.methods.classes import compute_balanced_weights

MIN_SAMPLES_PER_BIN = 15
MAX_BINS = 10


@dataclass(frozen=True)
class CalibrationBin:
    """The mean `probability` of a class in one bin, and the fraction that it is correct for."""

    probability: float
    accuracy: float
    call_count: int


def compute_roc_curve(scores: Floats, is_positive: Bools) -> tuple[Floats, Floats, Floats]:
    """Return the false positive rate, true positive rate and threshold at each vertex."""
    negated_thresholds, threshold_indices = np.unique(-scores, return_inverse=True)
    steps = np.array([np.bincount(threshold_indices, mask) for mask in (~is_positive, is_positive)])
    is_vertex = np.ones(len(negated_thresholds), bool)
    is_vertex[1:-1] = np.diff(steps[:, 1:]).any(axis=0)
    false_positives, true_positives = np.pad(steps.cumsum(axis=1)[:, is_vertex], [(0, 0), (1, 0)])
    return (
        false_positives / false_positives[-1],
        true_positives / true_positives[-1],
        np.append(np.inf, -negated_thresholds[is_vertex]),
    )


def compute_calibration_bins(
    probabilities: Floats, y_true: Ints, n_samples: int, class_index: int | None = None
) -> list[CalibrationBin]:
    """Bin predictions by quantiles of their probability of `class_index`, or of the top class.

    Ties share a bin. `n_samples` counts distinct samples, and sets the number of bins. The means
    are class-balanced, as `probabilities` are.
    """
    classes = probabilities.argmax(axis=1) if class_index is None else class_index
    predicted = probabilities[np.arange(len(y_true)), classes]
    correct = y_true == classes
    bin_count = np.clip(n_samples // MIN_SAMPLES_PER_BIN, 1, MAX_BINS)
    edges = np.quantile(predicted, np.linspace(0, 1, bin_count + 1)[1:-1])
    bin_indices = np.searchsorted(edges, predicted)
    weights = compute_balanced_weights(y_true)
    return [
        CalibrationBin(
            probability=float(np.average(predicted[mask], weights=weights[mask])),
            accuracy=float(np.average(correct[mask], weights=weights[mask])),
            call_count=int(mask.sum()),
        )
        for mask in np.unique(bin_indices)[:, None] == bin_indices
    ]
