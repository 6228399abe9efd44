import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy.spatial.distance import cdist
from scipy.stats import rankdata

from ray_micro.methods.selection.swarm.fitness import (
    compute_crisp_dependencies,
    compute_fuzzy_dependencies,
    encode_crisp_tables,
    encode_fuzzy_tables,
)


def compute_fuzzy_dependency(X, y, genes, max_genes=10):
    values, labels = encode_fuzzy_tables([(X, y)], max_genes)
    return compute_fuzzy_dependencies(values, labels, np.array([[[*genes, -1]]], np.int32)).item()


def compute_reference_dependency(X, y, genes, max_genes):
    """Compute the fuzzy dependency directly from its definition, in float64."""
    classes = np.unique(y)
    means = np.array([X[y == c].mean(axis=0) for c in classes])
    sd = (X - means[y]).std(axis=0)
    unit = np.maximum((sd + np.median(sd) / 2) / 1.5, np.ptp(means, axis=0) / 20)
    Z = (X / unit)[:, genes]
    relation = np.maximum(0, 1 - cdist(Z, Z, "sqeuclidean") / 16 / min(max_genes, len(sd))) ** 8
    membership = np.empty(len(y))
    for i, row in enumerate(relation):
        class_relations = [row[(y == c) & (np.arange(len(y)) != i)] for c in classes]
        votes = np.array([(r.sum() / max(len(r), 1) + 0.01) ** 4 for r in class_relations])
        membership[i] = votes[y[i]] / votes.sum()
    return np.mean([membership[y == c].mean() for c in classes])


@given(st.lists(st.integers(1, 40), min_size=2, max_size=6), st.integers(1, 14), st.integers(0, 99))
def test_fuzzy_dependency_matches_definition(class_sizes, n_genes, seed):
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.repeat(range(len(class_sizes)), class_sizes))
    X = 1000 + rng.normal(size=(len(y), 14)) + rng.normal(size=(len(class_sizes), 14))[y]
    genes = rng.choice(14, n_genes, replace=False)
    expected = compute_reference_dependency(X, y, genes, n_genes)
    # The kernel computes in float32, and raises its rounded values to the power of 32.
    assert compute_fuzzy_dependency(X, y, genes, n_genes) == pytest.approx(expected, abs=1e-3)


def test_noise_saturates_crisp_dependency_and_leaves_fuzzy_at_chance():
    X = np.random.default_rng(0).normal(size=(100, 15))
    y = (np.arange(100) < 20).astype(int)
    all_genes = np.arange(15, dtype=np.int32)
    values, labels = encode_crisp_tables([(X, y)], 3)
    assert compute_crisp_dependencies(values, labels, all_genes[None, None], 3) == 1
    assert compute_fuzzy_dependency(X, y, all_genes, 15) == pytest.approx(0.5, abs=0.05)


def test_fuzzy_dependency_increases_with_gene_count_for_separable_classes():
    y = np.arange(60) % 2
    X = np.random.default_rng(0).uniform(size=(60, 10)) + 1.1 * y[:, None]
    dependencies = [compute_fuzzy_dependency(X, y, range(size)) for size in range(1, 8)]
    assert (np.diff(dependencies) > 0).all()


@given(st.integers(1, 40), st.integers(1, 60), st.integers(2, 5), st.integers(0, 99))
def test_crisp_bins_use_mid_ranks_or_dense_ranks(n_samples, n_values, n_bins, seed):
    X = np.random.default_rng(seed).integers(n_values, size=(n_samples, 4)) ** 2 / 7
    values, _ = encode_crisp_tables([(X, np.zeros(n_samples, int))], n_bins)
    for codes, column in zip(values[0], X.T, strict=True):
        dense_ranks = rankdata(column, "dense") - 1
        quantile_bins = (rankdata(column) - 0.5) * n_bins // n_samples
        assert_array_equal(codes, dense_ranks if dense_ranks.max() < n_bins else quantile_bins)
