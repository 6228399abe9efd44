"""Inference on samples in other units, from other labs, with missing genes or with outliers."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.metrics import balanced_accuracy_score

from ray_micro.model.stages.harmonization import harmonize_to_domain

UNIT_CONVERSIONS = {
    "log2": lambda X: X,
    "log10": lambda X: X * np.log10(2),
    "intensities": np.exp2,
    "per million": lambda X: 1e6 * 2**X / (2**X).sum(axis=1, keepdims=True),
    "counts": lambda X: np.rint(2**X),
    "z-scores": lambda X: (X - X.mean(axis=1, keepdims=True)) / X.std(axis=1, keepdims=True),
}
MARKER_SIGNS = np.repeat([1, -1], 30)  # of class B's effect in `lab_samples`


@pytest.mark.parametrize("training_unit", ["log2", "counts"])
@pytest.mark.parametrize("options", [{}, {"method": "ttest+svm"}], ids=str)
def test_predictions_do_not_depend_on_unit(fit_model, lab_samples, training_unit, options):
    X, y = lab_samples(1)
    X_test, y_test = lab_samples(1, seed=1)
    model = fit_model(UNIT_CONVERSIONS[training_unit](X), y, **options)
    for convert in UNIT_CONVERSIONS.values():
        predictions = model.classify(convert(X_test))
        assert predictions.predicted == y_test.tolist()
        assert predictions.status.count("ok") >= 34


def test_count_panel_is_invariant_to_sequencing_depth(fit_model, lab_samples):
    X, y = lab_samples(1, shift=0.3)
    X_test, _ = lab_samples(1, shift=0.3, seed=1)
    model = fit_model(np.rint(2 ** X[:, 5:55]), y)
    counts = np.rint(2 ** X_test[:, 5:55])
    assert_allclose(model.predict_proba(2 * counts), model.predict_proba(counts), atol=1e-9)


@pytest.mark.parametrize("method", ["ensemble", "portable"])
def test_other_lab_is_classified_from_half_of_genes(fit_model, lab_samples, method):
    model = fit_model(*lab_samples(1, offsets=0), method)
    columns = np.arange(0, 600, 2)
    for lab in (2, 3, 4):
        X, y = lab_samples(lab, offsets=1)
        predictions = model.classify(2 ** X[:, columns], genes=[model.genes[i] for i in columns])
        assert balanced_accuracy_score(y, predictions.predicted) > 0.9
        assert set(predictions.status) == {"unfamiliar"}


def test_in_distribution_samples_get_ensemble_scores(lab_model, lab_samples):
    X, _ = lab_samples(1, seed=1)
    domain = lab_model.domains[0]
    near_mask = harmonize_to_domain(X, domain).in_distribution_mask
    scores = domain.compute_scores(domain.preprocessor.normalize_samples(X.astype(np.float32)))
    expected = 1 / (1 + np.exp(-np.diff(scores)[near_mask, 0]))
    assert near_mask.sum() >= 10
    assert_allclose(lab_model.predict_proba(X)[near_mask, 1], expected, atol=1e-6)


def test_confidence_is_lower_for_other_lab(lab_model, lab_samples):
    def compute_mean_margin(lab):
        X, _ = lab_samples(lab, seed=1)
        return np.abs(np.diff(np.log(lab_model.predict_proba(X)))).mean()

    assert compute_mean_margin(2) < compute_mean_margin(1)


@given(st.integers(0, 2**32 - 1))
def test_out_of_distribution_result_is_independent_of_batch(lab_model, lab_samples, seed):
    rng = np.random.default_rng(seed)
    conversions = enumerate(UNIT_CONVERSIONS.values())
    X = np.vstack([convert(lab_samples(i % 3, n=1)[0]) for i, convert in conversions])
    X[rng.random(X.shape) < rng.uniform(0, 0.8, (len(X), 1))] = np.nan
    X[rng.integers(len(X)), rng.integers(60)] = -99
    row = rng.integers(len(X))
    batch = lab_model.classify(X)
    single = lab_model.classify(X[[row]])
    assert (single.status[0], single.reason[0]) == (batch.status[row], batch.reason[row])
    assert_allclose(single.probabilities[0], batch.probabilities[row], atol=1e-9)


def test_sample_without_marker_genes_is_refused(lab_model, lab_samples):
    predictions = lab_model.classify(lab_samples(2)[0][:, 60:], genes=lab_model.genes[60:])
    assert set(predictions.status) == {"refused"}
    assert "too little evidence" in predictions.reason[0]


def test_reason_reports_both_novelty_and_low_confidence(lab_model, lab_samples):
    X, _ = lab_samples(2)
    X[:, :60] += np.linspace(-3, 3, 40)[:, None] * MARKER_SIGNS
    predictions = lab_model.classify(X)
    rows = np.flatnonzero(predictions.probabilities.max(axis=1) < lab_model.uncertain_below)
    assert len(rows)
    for row in rows:
        assert predictions.status[row] == "unfamiliar"
        assert "unlike the training" in predictions.reason[row]
        assert "probability is below" in predictions.reason[row]


@pytest.mark.parametrize("value", [0, -99, 1e6])
@pytest.mark.parametrize("options", [{}, {"max_genes": 10}, {"method": "pca+knn"}], ids=str)
def test_outlier_is_reported_and_does_not_change_prediction(fit_model, lab_samples, options, value):
    model = fit_model(*lab_samples(1, offsets=0), **options)
    X, y = lab_samples(1, offsets=0, seed=1)
    gene = model.importance.argmax()
    X[:, int(model.genes[gene][1:])] = value
    predictions = model.classify(X)
    assert predictions.predicted == y.tolist()
    assert all(f"range: {model.genes[gene]} " in reason for reason in predictions.reason)


@pytest.mark.parametrize("max_genes", [None, 10])
def test_corrupt_gene_adds_no_confident_errors_on_real_data(fit_model, real_set, max_genes):
    """In this data set, zero is only slightly below the lowest training value."""
    X = real_set("prostate").values
    y = np.array(real_set("prostate").fields["label"])
    model = fit_model(X[::2], y[::2], max_genes=max_genes)
    X_test = X[1::2]

    def count_confident_errors(values):
        predictions = model.classify(values)
        return np.sum((predictions.calls != y[1::2]) & (np.array(predictions.status) == "ok"))

    baseline_count = count_confident_errors(X_test)
    for gene in np.argsort(-model.importance)[:10]:
        for factor in (0, 100):
            corrupted = X_test.copy()
            corrupted[:, gene] *= factor
            assert count_confident_errors(corrupted) <= baseline_count + 1


@pytest.mark.parametrize("defect", ["missing values", "outliers", "permuted genes"])
def test_corrupt_training_sample_does_not_relax_limits(fit_model, lab_samples, defect):
    X, y = lab_samples(1)
    X_test, _ = lab_samples(1, seed=1)
    rng = np.random.default_rng(0)
    if defect == "missing values":
        X[0, rng.permutation(600)[:450]] = np.nan
        X_test[:, :51] = np.nan
    elif defect == "outliers":
        X[0, :3] = -30
        X_test[:, :3] = -30
    else:
        X[0] = rng.permutation(X[0])
        X_test, _ = lab_samples(2)
    predictions = fit_model(X, y, "ttest+svm").classify(X_test)
    assert "" not in predictions.reason
    assert defect == "outliers" or "ok" not in predictions.status


def test_default_model_stores_no_training_samples(fit_model, lab_samples):
    """Every stored row is compared with the features of every training sample."""
    X, y = lab_samples(1, shift=0.4)

    def get_neighbor_members(model):
        members = model.domains[0].members
        return [member for member in members if hasattr(member.predictor, "train_samples")]

    def count_stored_samples(model):
        (domain,) = model.domains
        preprocessor = domain.preprocessor
        centered_values = preprocessor.normalize_samples(X.astype(np.float32)) - preprocessor.mean
        count = 0
        for member in get_neighbor_members(model):
            values = centered_values[:, member.genes]
            is_diagonal = member.mapping.ndim == 1
            features = values * member.mapping if is_diagonal else values @ member.mapping
            stored_rows = member.predictor.train_samples
            differences = np.abs(features[:, None, : stored_rows.shape[1]] - stored_rows)
            count += (differences.max(axis=2) < 1e-3).sum()
        return count

    default_models = [fit_model(X, y, random_state=seed) for seed in range(5)]
    assert any(map(get_neighbor_members, default_models))
    for model in default_models:
        assert count_stored_samples(model) == 0
        assert model.metadata.keeps_samples is False
    knn_model = fit_model(X, y, "ttest+knn")
    assert count_stored_samples(knn_model) >= len(X)
    assert knn_model.metadata.keeps_samples


@pytest.mark.parametrize("training_index", [0, 1])
def test_model_transfers_between_real_cohorts(fit_model, real_cohort, training_index):
    """Cohort 0 has seven MSI samples, whose noise must not bias other platforms' calls to MSS."""
    model = fit_model(real_cohort("colorectal_msi", training_index), "label")
    for index in (1 - training_index, 2):
        cohort = real_cohort("colorectal_msi", index)
        assert balanced_accuracy_score(cohort.fields["label"], model.predict(cohort)) > 0.8


def test_log_ratio_model_classifies_intensities(fit_model, real_cohort):
    model = fit_model(real_cohort("sex", 6), "label")
    for index in (1, 2):
        cohort = real_cohort("sex", index)
        assert balanced_accuracy_score(cohort.fields["label"], model.predict(cohort)) > 0.85


@pytest.mark.parametrize("sign", [1, -1])
def test_log_ratio_reference_does_not_bias_other_labs(fit_model, lab_samples, sign):
    X, y = lab_samples(1)
    X_test, y_test = lab_samples(2, n=80, offsets=0.3)
    gene_means = np.random.default_rng(1).normal(0, 2, 600)
    gene_means[:60] = sign * 2 * MARKER_SIGNS  # the reference RNA resembles one class
    # Ratios do not show which class is at the baseline levels, so center the test classes too.
    X_test[:, :60] -= 0.75 * MARKER_SIGNS
    model = fit_model(X - X.mean(axis=0) + gene_means, y)
    predictions = model.classify(X_test, explain=True)
    assert np.mean(predictions.calls == y_test) > 0.9
    expected = [explanation.log_odds for explanation in predictions.why]
    assert_allclose(model.contributions(X_test).sum(axis=1), expected)


def test_model_without_per_sample_normalization_transfers(fit_model, lab_samples):
    X, y = lab_samples(1, n=100, shift=0.2, offsets=0)
    model = fit_model(X + (y == "B")[:, None], y)
    assert model.domains[0].preprocessor.normalization.per_sample == "none"
    X_test, y_test = lab_samples(2, shift=1.5, offsets=0.2)
    X_test[:, :60] -= 0.65 * MARKER_SIGNS  # symmetric about the training classes
    for values in (2**X_test, X_test + 3):
        predictions = model.classify(values)
        assert set(predictions.status) == {"unfamiliar"}
        assert balanced_accuracy_score(y_test, predictions.predicted) > 0.8
    assert (model.adapt(2**X_test, y_test).predict(2**X_test) == y_test).mean() > 0.9


def test_assays_in_another_unit_are_refused(fit_model, simulate):
    X, y = simulate(genes=30)
    predictions = fit_model(2**X, y).classify(X)
    assert set(predictions.status) == {"refused"}
    assert "appear log-transformed, but the training values ranged from" in predictions.reason[0]


def test_panel_of_only_upregulated_genes_transfers(fit_model, lab_samples):
    def simulate_upregulation(lab, offsets):
        X, y = lab_samples(lab, shift=0, offsets=offsets)
        X[y == "B", :20] += 2
        return X, y

    model = fit_model(*simulate_upregulation(1, 0), max_genes=20)
    labs = [simulate_upregulation(lab, 1) for lab in range(2, 12)]
    X, y = map(np.concatenate, zip(*labs, strict=True))
    assert balanced_accuracy_score(y, model.predict(2**X)) > 0.9
