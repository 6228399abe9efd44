"""Stratified k-fold splitting that keeps each group, such as a patient, in one fold."""

from typing import Any

import numpy as np

from ray_micro.arrays import Ints, build_contingency_table

type IndexPair = tuple[Ints, Ints]
"""The training indices and the test indices of one fold."""


def encode_by_first_occurrence(values: Any) -> Ints:
    """Number the distinct `values` from 0, in order of first occurrence.

    >>> encode_by_first_occurrence(["b", "a", "b"]).tolist()
    [0, 1, 0]
    """
    _, first_indices, inverse = np.unique(values, return_index=True, return_inverse=True)
    codes: Ints = np.argsort(np.argsort(first_indices))[inverse]
    return codes


def has_repeated_groups(groups: Ints) -> bool:
    """Return whether any of `groups`, numbered consecutively from 0, has several samples."""
    return bool(groups.max() + 1 < len(groups))


def split_stratified(
    strata: Ints, groups: Ints, fold_count: int, random_state: np.random.RandomState
) -> list[IndexPair]:
    """Return at most `fold_count` folds whose test indices partition the samples."""
    if has_repeated_groups(groups):
        fold_indices = _assign_grouped_folds(strata, groups, fold_count, random_state)
    else:
        fold_indices = _assign_sample_folds(strata, fold_count, random_state)
    return [
        (np.flatnonzero(fold_indices != fold), np.flatnonzero(fold_indices == fold))
        for fold in np.unique(fold_indices)
    ]


def _assign_sample_folds(
    strata: Ints, fold_count: int, random_state: np.random.RandomState
) -> Ints:
    """Return each sample's fold as `StratifiedKFold` does, which takes a second to import."""
    strata = encode_by_first_occurrence(strata)
    fold_indices = np.empty_like(strata)
    fold_indices[np.argsort(strata, kind="stable")] = np.arange(len(strata)) % fold_count
    for stratum in range(strata.max() + 1):
        stratum_mask = strata == stratum
        fold_indices[stratum_mask] = random_state.permutation(np.sort(fold_indices[stratum_mask]))
    return fold_indices


def _assign_grouped_folds(
    strata: Ints, groups: Ints, fold_count: int, random_state: np.random.RandomState
) -> Ints:
    """Greedily add each group to the fold with the least of its strata, or else the smallest.

    The groups that hold the largest fractions of their strata are assigned first.
    """
    counts = build_contingency_table(groups, strata, (groups.max() + 1, strata.max() + 1))
    weights = counts / np.maximum(counts.sum(axis=0), 1) ** 2
    shuffled_groups = random_state.permutation(len(counts))
    priorities = (counts * weights).sum(axis=1)[shuffled_groups]
    fold_counts = np.zeros((fold_count, counts.shape[1]))
    group_folds = np.empty_like(shuffled_groups)
    for group in shuffled_groups[np.argsort(-priorities, kind="stable")]:
        overlaps = (fold_counts * weights[group]).sum(axis=1)
        group_folds[group] = np.lexsort((fold_counts.sum(axis=1), overlaps))[0]
        fold_counts[group_folds[group]] += counts[group]
    return group_folds[groups]
