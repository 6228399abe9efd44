import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics

from ray_micro import InputError, evaluate


def evaluate_locally(X, y, method="ttest+ridge", **options):
    return evaluate(X, y, method=method, engine="local", **options)


@pytest.mark.parametrize("class_count", [2, 3])
def test_metrics_match_scikit_learn(simulate, class_count):
    X, y = simulate(n=70, classes=class_count, shift=0.8)
    y[:10] = "A"
    result = evaluate_locally(X, y, folds=5, repeats=2)
    y_true = y[result.rows]
    y_pred = np.array(result.predicted)
    probabilities = result.probabilities
    one_hot = y_true[:, None] == np.array(result.classes)
    assert result.accuracy == pytest.approx(metrics.accuracy_score(y_true, y_pred))
    assert result.balanced_accuracy == pytest.approx(
        metrics.balanced_accuracy_score(y_true, y_pred)
    )
    assert result.mcc == pytest.approx(metrics.matthews_corrcoef(y_true, y_pred))
    assert result.auc == pytest.approx(metrics.roc_auc_score(one_hot, probabilities))
    assert result.mae == pytest.approx(metrics.mean_absolute_error(one_hot, probabilities))
    assert result.rmse == pytest.approx(np.sqrt(metrics.mean_squared_error(one_hot, probabilities)))
    assert result.majority_rate == pytest.approx(np.mean(y == "A"))
    specificity = metrics.recall_score(y_true == "B", y_pred == "B", pos_label=False)
    assert result.per_class["B"].specificity == pytest.approx(specificity)
    assert result.per_class["B"].n == np.sum(y == "B")


def test_repeats_do_not_narrow_confidence_interval(simulate):
    X, y = simulate(shift=0.7)
    single_width = np.ptp(evaluate_locally(X, y, repeats=1).balanced_accuracy_interval)
    repeated_width = np.ptp(evaluate_locally(X, y, repeats=5).balanced_accuracy_interval)
    assert repeated_width == pytest.approx(single_width, rel=0.15)


def test_small_class_reduces_fold_count(simulate):
    X, _ = simulate(n=6)
    result = evaluate_locally(X, list("AAABBB"), "ensemble")
    assert result.fold.max() == 2
    assert "Used 3 folds instead of 10" in result.notes[0]
    assert_allclose(result.probabilities.sum(axis=1), 1)


def test_minority_class_is_predicted(simulate):
    X, y = simulate(n=200, shift=1.2)
    rows = np.concatenate([np.flatnonzero(y == "A"), np.flatnonzero(y == "B")[:8]])
    result = evaluate_locally(X[rows], y[rows], "ensemble", folds=4)
    assert result.per_class["B"].sensitivity >= 0.6


@pytest.mark.parametrize("method", ["ensemble", "snr+lpp+naive-bayes", "ttest+mlp", "fuzzy-knn"])
def test_constant_and_missing_genes_give_finite_probabilities(simulate, method):
    X, y = simulate(n=30, shift=4)
    X[:, 20:200] = 1
    X[:, 200] = np.nan
    X[1:, 201] = np.nan
    result = evaluate_locally(X, y, method, folds=3)
    assert np.isfinite(result.probabilities).all()
    assert result.balanced_accuracy > 0.8


def test_small_table_is_invariant_to_assay_units():
    rng = np.random.default_rng(0)
    y = np.arange(80) % 2
    X = np.exp(rng.normal(size=(80, 30)) + np.outer(y, np.arange(30) < 4))
    unit_factors = 2.0 ** rng.integers(-12, 12, 30)
    original = evaluate_locally(X, y, "ensemble", folds=3)
    rescaled = evaluate_locally(X * unit_factors, y, "ensemble", folds=3)
    assert original.balanced_accuracy > 0.7
    assert_allclose(original.probabilities, rescaled.probabilities, atol=1e-6)


def test_per_sample_normalization_is_disabled_if_it_removes_signal():
    y = np.arange(60) % 2
    X = np.random.default_rng(0).normal(size=(60, 200)) + 0.5 * y[:, None]
    config = {"preprocessing": {"per_sample": True}}
    assert evaluate_locally(X, y, "ensemble", folds=3, config=config).balanced_accuracy < 0.7
    assert evaluate_locally(X, y, "ensemble", folds=3).balanced_accuracy > 0.9


def test_label_series_is_joined_by_sample_id(simulate):
    X, y = simulate()
    frame = pd.DataFrame(X, index=[f"S{row}" for row in range(60)])
    frame = frame.astype("Float64").mask(np.eye(60, 300, dtype=bool))  # pandas.NA is missing
    reversed_labels = pd.Series(y, frame.index)[::-1]
    assert evaluate_locally(frame, reversed_labels, folds=3).balanced_accuracy > 0.95


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"y": ["A"] * 60}, "only one class, A"),
        ({"y": ["A"] * 30 + ["B"] * 29 + ["C"]}, r"C \(1\).*merge"),
        ({"y": ["A"] * 30 + ["B"] * 29 + [None]}, "no label: 59"),
        ({"y": np.linspace(0, 1, 60)}, "a continuous measurement"),
        ({"y": ["A", "B"]}, "60 samples"),
        ({"X": np.full((60, 200), -np.inf)}, "infinite"),
        ({"X": np.zeros((60, 200))}, "one value"),
        ({"X": [["high"]] * 60}, "numbers"),
        ({"method": "knn+pca"}, "not a method"),
        ({"method": "pca+nkn"}, "no step 'nkn'"),
        ({"folds": 1}, "at least 2"),
        ({"max_genes": 0}, "at least 1"),
        ({"reference_genes": 5}, "needs `max_genes`"),
        ({"config": {"steps": {"knn": {"kk": 3}}}}, "steps.knn.kk: no such setting"),
        ({"config": {"steps": {"svm": {"c": [1, -1]}}}}, "steps.svm.c.1: .*greater than 0"),
        ({"config": {"preprocesing": {}}}, "preprocesing: no such setting"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_input_error_names_cause(simulate, overrides, message):
    X, y = simulate()
    with pytest.raises(InputError, match=message):
        evaluate_locally(**{"X": X, "y": y} | overrides)
