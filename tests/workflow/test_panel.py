"""The default panel: one linear formula of its own genes, and its housekeeping genes."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from ray_micro import ExpressionClassifier, InputError, train


def fit_panel(X, y, max_genes=10, method="ensemble", **options):
    classifier = ExpressionClassifier(method, max_genes=max_genes, engine="local", **options)
    return classifier.fit(X, y).model_


def get_columns(gene_ids):
    return [int(gene[1:]) for gene in gene_ids]


@pytest.mark.parametrize("training_transform", [np.asarray, np.exp2], ids=["log", "linear"])
def test_panel_needs_only_its_genes_in_any_unit(lab_samples, training_transform):
    X, y = lab_samples(1)
    model = fit_panel(training_transform(X), y)
    X_test, y_test = lab_samples(1, seed=1)
    X_panel = X_test[:, get_columns(model.genes)]
    assert X_panel.shape[1] == 10
    expected = model.predict_proba(X_test)
    for values in X_panel, X_panel - 20, 2**X_panel, 1000 * 2**X_panel:
        predictions = model.classify(values)
        assert_allclose(predictions.probabilities, expected, atol=1e-4)
        assert predictions.status.count("ok") >= 32
    for values in X_panel, X_panel * np.log10(2):
        assert np.mean(model.predict(values) == y_test) >= 0.95


def test_panel_prefers_independent_genes_to_copies():
    rng = np.random.default_rng(0)
    y = np.arange(200) % 2
    X = rng.normal(size=(200, 30))
    X[:, 1:5] = X[:, :1] + rng.normal(0, 0.05, (200, 4))
    X[:, :5] += 1.3 * y[:, None]
    X[:, 5:7] += 1.1 * y[:, None]
    assert get_columns(fit_panel(X, y, 3).genes)[1:] == [5, 6]


@pytest.mark.parametrize("max_genes", [1, 2, 3])
def test_tiny_panel_of_clinical_table_ignores_units(simulate, max_genes):
    X, y = simulate(n=90, genes=12, classes=3, planted=1, shift=0)
    X[:, 4] += 4 * np.unique(y, return_inverse=True)[1]
    units = 10.0 ** np.arange(-6, 6)
    model = fit_panel(X * units, y, max_genes)
    assert len(model.genes) == max_genes
    assert np.mean(model.predict(X * units) == y) > 0.9
    assert_allclose(
        model.predict_proba(X * units), fit_panel(X, y, max_genes).predict_proba(X), atol=1e-3
    )


def test_auto_selects_small_panel_with_all_markers(simulate):
    model = fit_panel(*simulate(n=80, planted=3, shift=4), "auto")
    assert {"x0", "x1", "x2"} <= set(model.genes)
    assert len(model.genes) <= 10


def test_centered_genes_with_unbalanced_classes_keep_their_signal(lab_samples):
    """The mean of the class means is then a multiple of the class effects."""
    X, y = lab_samples(1, n=60, labels="AAAB")
    X_test, y_test = lab_samples(1, seed=1)
    means = X.mean(axis=0)
    assert np.mean(fit_panel(X - means, y).predict(X_test - means) == y_test) >= 0.95


def test_labelled_adaptation_discounts_gene_that_lab_measures_poorly(lab_samples):
    model = fit_panel(*lab_samples(1))
    X, y = lab_samples(2, n=60)
    X = X[:, get_columns(model.genes)]
    gene = model.importance.argmax()
    X[:, gene] = np.random.default_rng(0).normal(9, 1, len(y))
    domain = model.adapt(X, y).domains[-1]
    weights = np.abs(domain.members[0].compute_coefficients()[:, 0])
    assert weights.argmin() == gene


def test_housekeeping_genes_are_expressed_and_stable_in_every_cohort(lab_samples, expression):
    cohorts = [lab_samples(lab, offsets=1) for lab in (1, 2)]
    rng = np.random.default_rng(0)
    for index, (X, _) in enumerate(cohorts):
        X[:, 100:105] = rng.normal(3, 0.01, (40, 5))  # background
        X[:, 105:110] = rng.normal(13, [0.01, 1][index], (40, 5))
        X[:, 110:115] = rng.normal(13, 0.2, (40, 5))
    X, y = map(np.concatenate, zip(*cohorts, strict=True))
    data = expression(X, label=y, cohort=np.repeat(["first", "second"], 40))
    model = fit_panel(data, "label", reference_genes=5)
    assert get_columns(model.metadata.housekeeping) == list(range(110, 115))


@pytest.mark.parametrize("method", ["ensemble", "ttest+svm"])
@pytest.mark.parametrize("value", [0, 30])
def test_faulty_housekeeping_gene_changes_no_call(lab_samples, method, value):
    model = fit_panel(*lab_samples(1), method=method, reference_genes=5)
    X, _ = lab_samples(1, seed=1)
    expected = model.predict(X).tolist()
    for column in get_columns(model.metadata.housekeeping):
        assert model.predict(np.where(np.arange(600) == column, value, X)).tolist() == expected


def test_named_housekeeping_genes_are_listed_with_full_names(lab_samples, expression, tmp_path):
    X, y = lab_samples(1)
    symbols = ["ESR1", "GATA3", "FOXA1", "ERBB2", "GAPDH", "ACTB"]
    data = replace(expression(X[:, [0, 1, 30, 31, 100, 101]], label=y), genes=symbols)
    path = tmp_path / "housekeeping.txt"
    path.write_text("GAPDH\nACTB\n")
    results = train(data, "label", max_genes=4, housekeeping=path, folds=2, engine="local")
    genes = results.genes.set_index("gene")
    assert genes.index[genes["role"] == "housekeeping"].tolist() == ["GAPDH", "ACTB"]
    assert genes.loc["ESR1", "name"] == "estrogen receptor 1"
    assert genes.loc["ACTB", "name"] == "actin beta"
    model = results.model
    assert_allclose(model.predict_proba(data.values + 3), model.predict_proba(data), atol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_genes": None, "housekeeping": ["x1"]}, "needs `max_genes`"),
        ({"housekeeping": ["x1"], "reference_genes": 3}, "replaces `reference_genes`"),
        ({"housekeeping": ["ACTB"]}, "matches nothing"),
        ({"housekeeping": ["x1"], "genes": ["x1"]}, "leaves no gene"),
        ({"reference_genes": 3, "config": {"preprocessing": {"per_sample": False}}}, "per_sample"),
        ({"max_genes": None, "method": "formula"}, "needs `max_genes`"),
    ],
)
def test_invalid_panel_options_are_rejected(simulate, options, message):
    with pytest.raises(InputError, match=message):
        fit_panel(*simulate(), **options)


def test_zero_below_training_floor_is_not_ok(lab_samples):
    X, y = lab_samples(1, shift=0)
    X = np.maximum(2 ** (X - 6), 10)
    X[y == "B", :20] *= 30
    model = fit_panel(X, y)
    X_panel = X[y == "B"][:, get_columns(model.genes)]
    X_panel[:, model.importance.argmax()] = 0
    assert "ok" not in model.classify(X_panel).status


def test_formula_lists_its_genes_by_descending_weight(simulate, expression):
    X, y = simulate(shift=1.5)
    run = train(expression(X, label=y), "label", max_genes=8, folds=2, engine="local")
    weights = run.genes["weight"].tolist()
    assert len(weights) == 8
    assert weights == sorted(weights, reverse=True)
