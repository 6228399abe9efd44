"""Compiled rough-set dependencies of many gene subsets in many decision tables.

The kernels take the result of `encode_crisp_tables` or `encode_fuzzy_tables`: `values` (n_tables,
n_genes, n_samples) and `labels` (n_tables, n_samples), where -1 is padding. `subsets` (n_subsets,
n_tables, max_genes) holds gene indices, padded with -1. The result is (n_subsets, n_tables), and
does not depend on the padding.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ray_micro.arrays import Floats, Ints
from ray_micro.methods.jit import jit_compile
from ray_micro.methods.selection.swarm.simd import (
    LANE_COUNT,
    clamp_lanes,
    fill_lanes,
    load_lanes,
    multiply_add,
    store_lanes,
    sum_lanes,
)

LabeledTable = tuple[Floats, Ints]
"""Values (n_samples, n_genes), and class indices that are consecutive from 0."""

_SIMILARITY_OFFSET = 0.01  # gives a sample that resembles no other a uniform membership
_MAX_CLASS_MEAN_RANGE = 20  # in a gene's units; it bounds genes without within-class variance


def encode_crisp_tables(tables: Sequence[LabeledTable], n_bins: int) -> tuple[Ints, Ints]:
    """Discretize each gene of `tables` into `n_bins` equal-frequency bins, by mid-rank.

    A gene with at most `n_bins` distinct values gets one bin per value.
    """
    values, labels = _allocate_tables(tables, max(len(y) for _, y in tables), np.int32)
    for table, (X, y) in enumerate(tables):
        n = len(y)
        order = np.argsort(X.T)
        is_edge = np.diff(np.take_along_axis(X.T, order, 1), prepend=-np.inf, append=np.inf) > 0
        edges = np.arange(n + 1)
        tie_start = np.maximum.accumulate(np.where(is_edge, edges, 0), axis=1)[:, :-1]
        tie_end = np.minimum.accumulate(np.where(is_edge, edges, n)[:, ::-1], axis=1)[:, -2::-1]
        dense_ranks = is_edge[:, :-1].cumsum(axis=1) - 1
        quantile_bins = (tie_start + tie_end) * n_bins // (2 * n)
        codes = np.where(dense_ranks[:, -1:] < n_bins, dense_ranks, quantile_bins)
        np.put_along_axis(values[table, : len(codes)], order, codes, 1)
        labels[table, :n] = y
    return values, labels


def encode_fuzzy_tables(tables: Sequence[LabeledTable], max_genes: int) -> tuple[Floats, Ints]:
    """Scale `tables` for subsets of up to `max_genes`, and pad each class to whole vectors.

    A gene's unit is proportional to its within-class standard deviation plus half the median
    gene's, as in the moderated t. In those units, the relation R of a full subset is close to
    ``exp(-mean squared difference / 2)``.
    """
    padded_sizes = [-(-np.bincount(y) // LANE_COUNT) * LANE_COUNT for _, y in tables]
    values, labels = _allocate_tables(tables, max(map(sum, padded_sizes)), np.float32)
    for table, (X, y) in enumerate(tables):
        order = np.argsort(y, kind="stable")
        class_sizes = np.bincount(y)
        X = X[order] - X[0]
        y = y[order]
        means = np.add.reduceat(X, class_sizes.cumsum() - class_sizes) / class_sizes[:, None]
        sd = np.sqrt(np.square(X - means[y]).mean(axis=0))
        moderated_sd = (sd + np.median(sd) / 2) / 1.5
        unit = np.maximum(moderated_sd, np.ptp(means, axis=0) / _MAX_CLASS_MEAN_RANGE)
        scale = np.where(unit > 0, unit, 1) * np.sqrt(8 * min(max_genes, len(unit)))
        padding = padded_sizes[table] - class_sizes
        columns = np.arange(len(y)) + (padding.cumsum() - padding)[y]
        values[table, : len(unit)].T[columns] = (X - means.mean(axis=0)) / scale
        labels[table, columns] = y
    return values, labels


def _allocate_tables(
    tables: Sequence[LabeledTable], width: int, dtype: type
) -> tuple[NDArray[Any], Ints]:
    n_genes = max(X.shape[1] for X, _ in tables)
    labels = np.full((len(tables), width), -1, np.int32)
    return np.zeros((len(tables), n_genes, width), dtype), labels


@jit_compile()
def compute_crisp_dependencies(values: Ints, labels: Ints, subsets: Ints, n_levels: int) -> Floats:
    """Return Pawlak's dependency: the fraction of samples discernible from all other classes.

    `values` are codes below `n_levels`.
    """
    dependencies = np.empty(subsets.shape[:2])
    n_slots = 8
    while n_slots < 8 * labels.shape[1]:
        n_slots *= 2
    slots = np.empty(n_slots, np.int32)
    for table in range(len(values)):
        y = labels[table]
        n = 0
        while n < len(y) and y[n] >= 0:
            n += 1
        keys = np.empty(n, np.int64)
        first_indices = np.empty(n, np.uint32)
        is_consistent = np.empty(n, np.bool_)
        for subset in range(len(subsets)):
            # A sample's codes are the digits of its key, which is renumbered before it overflows.
            keys[:] = 0
            key_bound = 1
            for gene in subsets[subset, table]:
                if gene < 0:
                    break
                if key_bound > 2**62 // n_levels:
                    _find_first_occurrences(keys, slots, first_indices)
                    for i in range(n):
                        keys[i] = first_indices[i]
                    key_bound = n
                for i in range(n):
                    keys[i] = keys[i] * n_levels + values[table, gene, i]
                key_bound *= n_levels
            _find_first_occurrences(keys, slots, first_indices)
            is_consistent[:] = True
            for i in range(n):
                is_consistent[first_indices[i]] &= y[i] == y[first_indices[i]]
            positive_count = 0
            for i in range(n):
                positive_count += is_consistent[first_indices[i]]
            dependencies[subset, table] = positive_count / n
    return dependencies


@jit_compile()
def _find_first_occurrences(keys: Ints, slots: Ints, first_indices: Ints) -> None:
    """Write the first index of each of `keys` to `first_indices`, using 2^k hash table `slots`."""
    slots[:] = -1
    slot_mask = len(slots) - 1
    for i in range(len(keys)):
        slot = (keys[i] * 0x2545F4914F6CDD1D >> 32) & slot_mask
        while slots[slot] >= 0 and keys[slots[slot]] != keys[i]:
            slot = (slot + 1) & slot_mask
        if slots[slot] < 0:
            slots[slot] = i
        first_indices[i] = slots[slot]


@jit_compile()
def compute_fuzzy_dependencies(values: Floats, labels: Ints, subsets: Ints) -> Floats:
    """Return the class-balanced mean of the samples' fuzzy rough memberships in their classes.

    Samples are indiscernible to the degree ``R(x, y) = max(0, 1 - |x - y|^2 / 2)^8``. With
    ``s(c)`` the mean of ``R(x, y)`` over the other samples ``y`` of class ``c``, plus 0.01, the
    membership of ``x`` in its class ``a`` is ``s(a)^4 / sum(s(c)^4)``.
    """
    dependencies = np.empty(subsets.shape[:2])
    width = labels.shape[1]
    subset_values = np.empty((subsets.shape[2], width), np.float32)
    offsets = np.empty(width, np.float32)
    partial_sums = np.empty((width, LANE_COUNT), np.float32)
    for table in range(len(values)):
        sample_mask, starts, sizes = _find_class_ranges(labels[table])
        sums = np.empty((len(sizes), width), np.float32)
        for subset in range(len(subsets)):
            n_genes = 0
            while n_genes < len(subset_values) and subsets[subset, table, n_genes] >= 0:
                n_genes += 1
            # 1 - |x - y|^2 / 2 = offset(x) + offset(y) + x.y, which is negative for padding.
            for i in range(0, starts[-1] + sizes[-1], LANE_COUNT):
                offset = multiply_add(load_lanes(sample_mask, i), fill_lanes(1.5), fill_lanes(-1.0))
                for g in range(n_genes):
                    gene = subsets[subset, table, g]
                    x = load_lanes(values, (table * values.shape[1] + gene) * width + i)
                    store_lanes(subset_values, g * width + i, x)
                    offset = multiply_add(x, x * fill_lanes(-0.5), offset)
                store_lanes(offsets, i, offset)
            _sum_class_relations(subset_values, n_genes, offsets, starts, sizes, partial_sums, sums)
            dependencies[subset, table] = _compute_mean_membership(sums, sample_mask, starts, sizes)
    return dependencies


@jit_compile()
def _find_class_ranges(y: Ints) -> tuple[Floats, Ints, Ints]:
    """Return a float mask that is 0 for the padding of `y`, and each class's start and size."""
    sample_mask = np.empty(len(y), np.float32)
    starts = np.empty(len(y), np.int64)
    sizes = np.empty(len(y), np.int64)
    n_classes = 0
    for i, label in enumerate(y):
        sample_mask[i] = label >= 0
        if label == n_classes:
            starts[label] = i
            n_classes += 1
        if label >= 0:
            sizes[label] = i - starts[label] + 1
    return sample_mask, starts[:n_classes], sizes[:n_classes]


@jit_compile(inline=True)
def _sum_class_relations(
    values: Floats,
    n_genes: int,
    offsets: Floats,
    starts: Ints,
    sizes: Ints,
    partial_sums: Floats,
    sums: Floats,
) -> None:
    """Set ``sums[c, i]`` to the sum of R between sample ``i`` and class ``c``, including itself.

    R is symmetric, so a vector of samples is compared only with itself and with later samples,
    whose terms accumulate in `partial_sums`.
    """
    width = len(offsets)
    end = starts[-1] + sizes[-1]
    for a in range(len(sizes)):
        partial_sums[starts[a] : end + LANE_COUNT] = 0
        for i in range(starts[a], starts[a] + sizes[a], LANE_COUNT):
            for j in range(i, i + LANE_COUNT):
                sums[a, np.uint64(j)] = sum_lanes(load_lanes(partial_sums, j * LANE_COUNT))
            for b in range(a, len(sizes)):
                start = max(i, starts[b])
                stop = starts[b] + sizes[b]
                total = _sum_relations(values, n_genes, offsets, i, start, stop, partial_sums)
                if a == b:
                    total = total + load_lanes(sums, a * width + i)
                store_lanes(sums, b * width + i, total)
        for j in range(i + LANE_COUNT, min(end + LANE_COUNT, width)):
            sums[a, np.uint64(j)] = sum_lanes(load_lanes(partial_sums, j * LANE_COUNT))


@jit_compile(inline=True)
def _sum_relations(
    values: Floats,
    n_genes: int,
    offsets: Floats,
    i: int,
    start: int,
    stop: int,
    partial_sums: Floats,
) -> Any:
    """Return the sums of R between the vector of samples at `i` and samples `start` to `stop`."""
    total = fill_lanes(0.0)
    offset = load_lanes(offsets, i)
    # Four independent accumulators hide the FMA latency. Unsigned indices skip the sign check.
    for first in range(start, stop, 4):
        j = np.uint64(first)
        k = np.uint64(first + 1)
        m = np.uint64(first + 2)
        n = np.uint64(first + 3)
        a = offset + fill_lanes(offsets[j])
        b = offset + fill_lanes(offsets[k])
        c = offset + fill_lanes(offsets[m])
        d = offset + fill_lanes(offsets[n])
        for g in range(n_genes):
            x = load_lanes(values, g * values.shape[1] + i)
            a = multiply_add(x, fill_lanes(values[g, j]), a)
            b = multiply_add(x, fill_lanes(values[g, k]), b)
            c = multiply_add(x, fill_lanes(values[g, m]), c)
            d = multiply_add(x, fill_lanes(values[g, n]), d)
        index = first * LANE_COUNT
        for base in (a, b, c, d):
            base = clamp_lanes(base, fill_lanes(0.0))
            fourth_power = (base * base) * (base * base)
            total = multiply_add(fourth_power, fourth_power, total)
            partial_sum = multiply_add(fourth_power, fourth_power, load_lanes(partial_sums, index))
            store_lanes(partial_sums, index, partial_sum)
            index += LANE_COUNT
    return total


@jit_compile(inline=True)
def _compute_mean_membership(sums: Floats, sample_mask: Floats, starts: Ints, sizes: Ints) -> float:
    total = 0.0
    for a in range(len(sizes)):
        memberships = fill_lanes(0.0)
        for i in range(starts[a], starts[a] + sizes[a], LANE_COUNT):
            class_vote = fill_lanes(0.0)
            total_vote = fill_lanes(0.0)
            for c in range(len(sizes)):
                self_count = int(c == a)
                relation_sum = load_lanes(sums, c * len(sample_mask) + i) - fill_lanes(self_count)
                relation_sum = clamp_lanes(relation_sum, fill_lanes(0.0))
                other_count = fill_lanes(max(sizes[c] - self_count, 1))
                similarity = relation_sum / other_count + fill_lanes(_SIMILARITY_OFFSET)
                vote = (similarity * similarity) * (similarity * similarity)
                class_vote = vote if self_count else class_vote
                total_vote = total_vote + vote
            mask = load_lanes(sample_mask, i)
            memberships = multiply_add(class_vote / total_vote, mask, memberships)
        total += sum_lanes(memberships) / sizes[a]
    return total / len(sizes)
