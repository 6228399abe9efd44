from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from ray_micro.methods.folds import FoldSet
from ray_micro.methods.moments import Moments
from ray_micro.methods.selection.ranking import (
    TTest,
    compute_root_f_statistic,
    compute_signal_to_noise,
    compute_t_statistics,
)
from ray_micro.methods.selection.top_genes import TopGenes

SEEDS = st.integers(0, 2**32 - 1)


def make_incomplete_dataset(seed, n_classes):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(30, 40))
    X[12:][rng.random((18, 40)) < 0.2] = np.nan
    return X, np.arange(30) % n_classes


@given(SEEDS)
def test_t_statistic_matches_scipy_with_missing_values(seed):
    X, y = make_incomplete_dataset(seed, n_classes=2)
    expected = stats.ttest_ind(X[y == 0], X[y == 1], nan_policy="omit").statistic
    assert_allclose(compute_t_statistics(Moments.from_labels(X, y))[0], expected, atol=1e-12)


@given(SEEDS)
def test_f_statistic_matches_scipy_with_missing_values(seed):
    X, y = make_incomplete_dataset(seed, n_classes=3)
    expected = stats.f_oneway(*(X[y == label] for label in range(3)), nan_policy="omit").statistic
    assert_allclose(compute_root_f_statistic(Moments.from_labels(X, y)) ** 2, expected, atol=1e-12)


@given(SEEDS)
def test_signal_to_noise_is_one_vs_rest(seed):
    X, y = make_incomplete_dataset(seed, n_classes=3)
    ratios = compute_signal_to_noise(Moments.from_labels(X, y))
    for label in range(3):
        X_class = X[y == label]
        X_rest = X[y != label]
        difference = np.nanmean(X_class, axis=0) - np.nanmean(X_rest, axis=0)
        noise = np.nanstd(X_class, axis=0, ddof=1) + np.nanstd(X_rest, axis=0, ddof=1)
        assert_allclose(ratios[label], difference / noise, atol=1e-10)


def test_t_statistic_is_precise_with_large_offset():
    X = np.random.default_rng(0).normal(10_000, 5, (40, 50)).astype(np.float32).astype(float)
    y = np.arange(40) % 2
    expected = stats.ttest_ind(X[y == 0], X[y == 1]).statistic
    assert_allclose(compute_t_statistics(Moments.from_labels(X, y))[0], expected, atol=1e-9)


@given(st.lists(st.integers(0, 5), min_size=2, max_size=60), st.integers(1, 20), st.data())
def test_merged_top_genes_match_stable_sort_for_any_split(values, depth, data):
    scores = np.array([values], float)
    genes = np.arange(len(values))
    split = data.draw(st.integers(1, len(genes) - 1))
    left = TopGenes.from_scores(genes[:split], scores[:, :split])
    right = TopGenes.from_scores(genes[split:], scores[:, split:])
    ranking = left.merge_with(right, depth).keep_top_genes(depth).interleave_rankings()
    assert ranking.tolist() == np.argsort(-scores[0], kind="stable")[:depth].tolist()


def test_ranker_uses_gene_scorer_of_fold_set():
    def score_by_index(ranker, nested_folds, tile, *, moderate):
        return tile.genes.astype(float)[None, None]

    X, y = make_incomplete_dataset(0, n_classes=2)
    fold_set = replace(FoldSet.from_matrix(X, np.arange(30), y, 0), score_genes=score_by_index)
    (selection,) = TTest().select(fold_set, 3)
    assert selection.genes.tolist() == [39, 38, 37]
