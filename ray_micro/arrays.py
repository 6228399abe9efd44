"""Array type aliases, the log-scale limit, and small operations on arrays and sequences."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]

MAX_LOG2_VALUE = 40
"""The upper bound on log2 expression values. Stored models depend on it."""


def drop_duplicates(values: Ints) -> Ints:
    """Return the unique `values` in order of first occurrence.

    >>> drop_duplicates(np.array([3, 1, 3, 2])).tolist()
    [3, 1, 2]
    """
    return values[np.sort(np.unique(values, return_index=True)[1])]


def merge_indices(index_arrays: Sequence[Ints]) -> Ints:
    """Return the sorted union of non-negative `index_arrays`, many times faster than `np.unique`.

    >>> merge_indices([np.array([3, 1]), np.array([1, 0])]).tolist()
    [0, 1, 3]
    """
    return np.flatnonzero(np.bincount(np.concatenate(index_arrays)))


def build_contingency_table(
    rows: Ints, columns: Ints, shape: tuple[int, int], weights: Any = 1.0
) -> Floats:
    """Return a table of `shape` with the sum of `weights` for each (`rows`, `columns`) pair."""
    table = np.zeros(shape)
    np.add.at(table, (rows, columns), weights)
    return table


def split_evenly[T](items: Sequence[T], count: int) -> list[Sequence[T]]:
    """Split `items` into at most `count` non-empty slices whose lengths differ by at most 1.

    >>> split_evenly("abcde", 2), split_evenly("ab", 5), split_evenly("", 2)
    (['ab', 'cde'], ['a', 'b'], [])
    """
    count = min(count, len(items))
    bounds = (len(items) * i // max(count, 1) for i in range(count + 1))
    return [items[start:stop] for start, stop in pairwise(bounds)]


def split_by_max_size[T](items: Sequence[T], size: int) -> list[Sequence[T]]:
    """Split `items` evenly into the minimum number of slices of at most `size` items."""
    return split_evenly(items, -(-len(items) // max(size, 1)))
