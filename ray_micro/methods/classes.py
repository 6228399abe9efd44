"""Statistics of class labels: group counts, balanced weights and within-batch contrasts."""

import numpy as np

from ray_micro.arrays import Floats, Ints, build_contingency_table

MIN_PATIENTS = 5  # that any statistic in a model file describes
POOLED = -1
_RANK_TOLERANCE = 1e-6


def count_groups_per_class(y: Ints, groups: Ints) -> Ints:
    """Return the number of distinct `groups` (patients) in each class of `y`."""
    n_classes = y.max() + 1
    return np.bincount(np.unique(groups * n_classes + y) % n_classes)


def pool_small_classes(y: Ints, groups: Ints) -> Ints:
    """Return `y`, with `POOLED` for the samples that no statistic of one class may describe.

    These are the classes of fewer than `MIN_PATIENTS` patients (`groups`). Their mean follows from
    the overall mean and those of the other classes, so patients of the largest class join them
    until they are as many. The whole of that class does, if too few would remain.
    """
    patient_counts = count_groups_per_class(y, groups)
    pooled_mask = patient_counts[y] < MIN_PATIENTS
    donor_count = MIN_PATIENTS - len(np.unique(groups[pooled_mask]))
    if pooled_mask.any() and donor_count > 0:
        largest_mask = y == patient_counts.argmax()
        donors = np.setdiff1d(groups[largest_mask], groups[pooled_mask])
        if len(donors) >= MIN_PATIENTS + donor_count:
            largest_mask &= np.isin(groups, donors[:donor_count])
        pooled_mask |= largest_mask
    return np.where(pooled_mask, POOLED, y)


def compute_balanced_weights(y: Ints) -> Floats:
    """Return sample weights with mean 1 and an equal total for every class of `y`."""
    class_counts = np.bincount(y)
    return len(y) / (np.count_nonzero(class_counts) * class_counts[y])


def compute_class_contrasts(y: Ints, batches: Ints, n_classes: int) -> Floats:
    """Return the class indicators of `y`, centered within `batches`: (n_samples, n_classes)."""
    counts = build_contingency_table(batches, y, (batches.max() + 1, n_classes))
    contrasts: Floats = np.eye(n_classes)[y] - counts[batches] / counts.sum(axis=1)[batches, None]
    return contrasts


def is_connected_design(information: Floats) -> bool:
    """Return whether every difference between classes is estimable within batches.

    `information` is ``C.T @ C`` for the result ``C`` of `compute_class_contrasts`.
    """
    return bool(np.linalg.matrix_rank(information, tol=_RANK_TOLERANCE) == len(information) - 1)
