from functools import reduce

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from ray_micro.methods.kernels import compute_column_ranges
from ray_micro.methods.moments import Moments

SEEDS = st.integers(0, 2**32 - 1)


def make_incomplete_matrix(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(30, 40))
    X[12:][rng.random((18, 40)) < 0.2] = np.nan
    return X


@given(SEEDS, st.integers(1, 7))
def test_merged_row_moments_match_numpy(seed, n_blocks):
    X = make_incomplete_matrix(seed)
    merged = reduce(Moments.merge_with, map(Moments.from_rows, np.array_split(X, n_blocks, axis=1)))
    assert_allclose(merged.mean, np.nanmean(X, axis=1), atol=1e-12)
    assert_allclose(merged.compute_sd(), np.nanstd(X, axis=1))


@given(SEEDS)
def test_column_ranges_match_numpy_with_missing_values(seed):
    X = make_incomplete_matrix(seed)
    expected = np.nanmax(X, axis=0) - np.nanmin(X, axis=0)
    assert_allclose(compute_column_ranges(X, np.arange(30)), expected)


@given(st.integers(0, 999))
def test_inner_fold_moments_exclude_held_out_rows(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(100, 1, (30, 9))
    rows = rng.permutation(30)[:24]
    X[rng.random(X.shape) < 0.3] = np.nan
    y = rng.permutation(24) % 3
    holdout_fold_indices = rng.permutation(24) % 5
    y[holdout_fold_indices == 1] = 3  # a class that fold 1 lacks
    moments = Moments.from_strata(X, rows, y, holdout_fold_indices)
    for fold, label in np.ndindex(5, 4):
        fold_mask = (holdout_fold_indices != fold) | (fold == 0)
        values = np.ma.masked_invalid(X[rows[(y == label) & fold_mask]])
        count = values.count(axis=0)
        mean = values.sum(axis=0).filled(0) / np.maximum(count, 1)
        m2 = ((values - mean) ** 2).sum(axis=0).filled(0)
        columns = slice(9 * fold, 9 * (fold + 1))
        assert_allclose(moments.count[label, columns], count, atol=1e-9)
        assert_allclose(moments.mean[label, columns], mean, atol=1e-9)
        assert_allclose(moments.m2[label, columns], m2, atol=1e-9)
