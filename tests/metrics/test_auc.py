import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm
from sklearn.metrics import roc_auc_score

from ray_micro.metrics.auc import AucEstimate


@given(st.integers(0, 99))
def test_auc_matches_scikit_learn_and_variance_matches_delong(seed):
    y = np.arange(40) % 2
    scores = np.random.default_rng(seed).normal(y).round(1)
    estimate = AucEstimate.from_scores(np.column_stack([-scores, scores]), y, np.arange(40), [0, 1])
    assert estimate.auc == pytest.approx(roc_auc_score(y, scores))
    comparisons = np.sign(scores[y == 1, None] - scores[y == 0]) / 2
    delong_variance = sum(comparisons.mean(axis=axis).var(ddof=1) for axis in (0, 1)) / 20
    assert estimate.influence @ estimate.influence == pytest.approx(delong_variance)

    repeated_scores = np.tile(scores, 2)[:, None] * [-1, 1]
    repeated = AucEstimate.from_scores(repeated_scores, np.tile(y, 2), np.arange(80) % 40, [1])
    assert repeated.influence @ repeated.influence == pytest.approx(delong_variance)


def test_variance_and_paired_difference_match_proc():
    y = np.arange(30) % 3 // 2
    first = np.sin(np.arange(30)) + y
    second = np.cos(2 * np.arange(30)) + 0.5 * y
    estimate, other = (
        AucEstimate.from_scores(scores[:, None] * [-1, 1], y, np.arange(30), [1])
        for scores in (first, second)
    )
    # pROC 1.18.0: var(roc(y, first)), and roc.test(roc(y, first), roc(y, second))$conf.int.
    assert estimate.influence @ estimate.influence == pytest.approx(0.00868274854)
    assert estimate.compute_difference(other)[1] == pytest.approx((0.2762737, 0.8137263), abs=1e-6)


@pytest.mark.parametrize("shift", [1.5, 3.5])
def test_interval_for_many_classes_covers_true_auc_and_is_narrow(shift):
    rng = np.random.default_rng(0)
    y = np.repeat(np.arange(12), 6)
    groups = np.arange(len(y))
    intervals = []
    for _ in range(60):
        scores = rng.normal(shift * np.eye(12)[y])
        estimate = AucEstimate.from_scores(scores, y, groups, np.arange(12))
        intervals.append(estimate.compute_interval(y, groups, cross_validated=False))
    low, high = np.transpose(intervals)
    true_auc = norm.cdf(shift / np.sqrt(2))
    assert np.mean((low <= true_auc) & (true_auc <= high)) >= 0.9
    assert np.mean(high - low) < (0.12 if shift < 2 else 0.04)
