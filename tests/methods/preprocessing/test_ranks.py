import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from ray_micro.methods.preprocessing.ranks import (
    NormalScoreMap,
    assign_by_rank,
    compute_normal_scores,
)

FLOAT32_VALUES = st.floats(-(2.0**60), 2.0**60, width=32)


@given(st.lists(FLOAT32_VALUES | st.sampled_from([0.0, -0.0, 1.0, np.nan]), min_size=1))
def test_ranks_match_scipy(values):
    raw = np.array(values, np.float32)
    ranks = np.arange(1.0, np.count_nonzero(~np.isnan(raw)) + 1)
    assert_allclose(assign_by_rank(raw, ranks), stats.rankdata(raw, nan_policy="omit"))


def test_normal_scores_approximate_scipy_quantiles():
    raw = np.random.default_rng(0).lognormal(size=2000)
    expected = stats.norm.ppf((stats.rankdata(raw) - 0.5) / 2000)
    assert_allclose(compute_normal_scores(raw), expected, atol=0.12)


@pytest.mark.parametrize("floor_quantile", [0, 0.4])
def test_map_from_sketch_approximates_exact_normal_scores(floor_quantile):
    X = np.random.default_rng(0).lognormal(0, 2, (3, 10_000))
    X = np.maximum(X, np.quantile(X, floor_quantile))
    X[0, ::7] = np.nan
    expected = stats.norm.ppf(
        (stats.rankdata(X, axis=1, nan_policy="omit") - 0.5)
        / (~np.isnan(X)).sum(axis=1, keepdims=True)
    )
    scores = NormalScoreMap.from_sketch(X[:, ::5]).transform(X)
    assert (np.isnan(scores) == np.isnan(X)).all()
    # The sketch's quantiles have sampling error, and tied values get the mean score.
    assert np.nanmedian(np.abs(scores - expected)) < 0.15
    assert np.corrcoef(scores[1], expected[1])[0, 1] > 0.99
