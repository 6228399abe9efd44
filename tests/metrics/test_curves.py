import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.calibration import calibration_curve
from sklearn.metrics import roc_curve

from ray_micro.metrics.curves import compute_calibration_bins, compute_roc_curve


@given(st.lists(st.integers(0, 6), min_size=2, max_size=40), st.integers(0, 99))
def test_roc_curve_matches_scikit_learn_with_ties(integer_scores, seed):
    scores = np.array(integer_scores) / 6
    is_positive = np.random.default_rng(seed).permutation(len(scores)) % 2 == 0
    assert_allclose(compute_roc_curve(scores, is_positive), roc_curve(is_positive, scores))


def test_calibration_bins_match_scikit_learn_for_balanced_classes():
    probabilities = np.random.default_rng(0).dirichlet([1, 1, 1], 300)
    y_true = np.arange(300) % 3
    correct = probabilities.argmax(axis=1) == y_true
    expected = calibration_curve(correct, probabilities.max(axis=1), n_bins=10, strategy="quantile")
    bins = compute_calibration_bins(probabilities, y_true, 300)
    assert_allclose(np.transpose([[entry.accuracy, entry.probability] for entry in bins]), expected)
