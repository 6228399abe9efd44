"""Balanced accuracy: the unweighted mean of the per-class sensitivities."""

import numpy as np

from ray_micro.arrays import Bools, Floats, Ints


def compute_class_means(values: Floats | Bools, y: Ints) -> Floats:
    """Average the last axis of `values` within each class that occurs in `y`."""
    class_masks = y[:, None] == np.flatnonzero(np.bincount(y))
    means: Floats = values @ class_masks.astype(float) / class_masks.sum(axis=0)
    return means


def compute_balanced_accuracy(correct: Floats | Bools, y: Ints) -> Floats:
    """Return the mean sensitivity. The last axis of `correct` has each sample's accuracy.

    >>> correct = np.array([True, True, False, True])
    >>> float(compute_balanced_accuracy(correct, np.array([0, 0, 0, 1])) * 6)
    5.0
    """
    accuracy: Floats = compute_class_means(correct, y).mean(axis=-1)
    return accuracy
