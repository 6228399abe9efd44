import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.metrics import confusion_matrix, matthews_corrcoef, roc_auc_score

from ray_micro.metrics.classification import compute_calls, compute_metrics


@given(st.integers(2, 4), st.integers(0, 999))
def test_metrics_match_scikit_learn_with_repeats_and_refusals(n_classes, seed):
    rng = np.random.default_rng(seed)
    classes = list(range(n_classes))
    y = np.arange(24) % n_classes
    rows = np.concatenate([np.arange(24), rng.integers(0, 24, 10)])
    probabilities = rng.dirichlet(np.ones(n_classes), len(rows)).round(1)
    probabilities[rng.integers(0, len(rows), 3)] = np.nan

    metrics = compute_metrics(
        probabilities, rows, y, np.arange(24), classes, 0.5, cross_validated=True
    )

    y_true = y[rows]
    calls = compute_calls(probabilities)
    weights = 1 / np.bincount(rows)[rows]
    expected_confusion = confusion_matrix(y_true, calls, labels=classes, sample_weight=weights)
    assert_allclose(metrics.confusion, expected_confusion, atol=1e-6)  # rounded to 6 decimals
    assert metrics.mcc == pytest.approx(matthews_corrcoef(y_true, calls, sample_weight=weights))
    is_called = calls >= 0
    expected_aucs = [
        roc_auc_score(y_true[is_called] == label, probabilities[is_called, label])
        for label in classes
    ]
    assert_allclose(metrics.auc, np.mean(expected_aucs))
    assert_allclose([entry.auc for entry in metrics.per_class.values()], expected_aucs)
