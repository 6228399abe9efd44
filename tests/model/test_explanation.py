import numpy as np
import pytest
from numpy.testing import assert_allclose

from ray_micro.model.serialization import deserialize_model, serialize_model
from ray_micro.model.stages.harmonization import harmonize_to_domain

LINEAR_METHODS = ["ttest+ridge", "logistic", "lpp+svm"]
OTHER_METHODS = ["ensemble", "portable", "pca+knn", "ttest+hknnsvm", "ttest+mlp", "snr+naive-bayes"]


def compute_log_odds(predictions):
    """Return the log odds of each predicted class against the runner-up."""
    log_probabilities = np.sort(np.log(predictions.probabilities), axis=1)
    return log_probabilities[:, -1] - log_probabilities[:, -2]


def get_gene_indices(explanation):
    return np.array([int(contribution.gene[1:]) for contribution in explanation.genes])


@pytest.mark.parametrize("method", LINEAR_METHODS + OTHER_METHODS)
def test_contributions_and_baseline_sum_to_log_odds(fit_model, simulate, method):
    X, y = simulate(n=90, classes=3, shift=1.5)
    model = fit_model(X[:60], y[:60], method)
    contributions = model.contributions(X[60:])
    predictions = model.classify(X[60:], explain=True)
    assert_allclose(contributions.sum(axis=1), compute_log_odds(predictions), atol=1e-8)

    domain = model.domains[0]
    (mean_scores,) = domain.compute_scores(domain.preprocessor.mean[None])
    class_scores = dict(zip(model.classes, mean_scores, strict=True))
    near_mask = harmonize_to_domain(X[60:], domain).in_distribution_mask
    assert near_mask.mean() > 0.5
    expected = np.array(
        [class_scores[entry.called] - class_scores[entry.against] for entry in predictions.why]
    )
    assert_allclose(contributions["(baseline)"][near_mask], expected[near_mask], atol=1e-8)


def test_linear_contribution_equals_effect_of_removing_gene(fit_model, simulate):
    X, y = simulate()
    model = fit_model(X, y, "ridge", config={"preprocessing": {"per_sample": False}})
    ablated = np.where(np.eye(300)[:20] > 0, np.nan, X[0])
    expected = compute_log_odds(model.classify(X[:1])) - compute_log_odds(model.classify(ablated))
    assert_allclose(model.contributions(X[:1]).iloc[0, :20], expected, atol=1e-8)


def test_cross_platform_prediction_is_explained(lab_model, lab_samples):
    X, _ = lab_samples(2, n=10)
    contributions = lab_model.contributions(2**X)
    predictions = lab_model.classify(2**X, explain=True)
    assert set(predictions.status) == {"unfamiliar"}
    assert_allclose(contributions.sum(axis=1), compute_log_odds(predictions), atol=1e-8)
    gene_totals = np.abs(contributions.iloc[:, :-1]).sum(axis=1)
    assert np.abs(contributions["(baseline)"]).max() < 0.1 * gene_totals.min()
    gene_indices = np.concatenate([get_gene_indices(entry) for entry in predictions.why])
    assert np.mean(gene_indices < 60) > 0.9
    assert predictions.domain_names == [None] * 10
    for explanation in predictions.why:
        for index, gene in zip(get_gene_indices(explanation), explanation.genes, strict=True):
            assert not gene.ranges
            if index < 60:  # B is high in the first 30 genes, and low in the next 30.
                is_high = (index < 30) == (explanation.called == "B")
                assert gene.level == ("high" if is_high else "low")


@pytest.mark.parametrize("method", ["ridge", "pca+knn"])
def test_description_agrees_with_value_and_ranges(fit_model, simulate, method):
    X, y = simulate(n=200, classes=4, planted=3, shift=2.5)
    explanations = fit_model(X[:100], y[:100], method).classify(X[100:], explain=True).why
    phrases = set()
    for record in (explanation.to_dict() for explanation in explanations):
        for gene in record["genes"]:
            low, high = gene["ranges"][record["called"]]
            other_low, other_high = gene["ranges"][record["against"]]
            is_high = low + high > other_low + other_high
            if low <= gene["value"] <= high:
                expected = "high, as in" if is_high else "low, as in"
            else:
                assert not other_low <= gene["value"] <= other_high
                expected = "between the two classes, but nearer"
                if is_high == (gene["value"] > high):
                    expected = f"{'higher' if is_high else 'lower'} still than is typical of"
            assert gene["description"].startswith(f"{expected} {record['called']} (")
            phrases.add(expected)
    assert len(phrases) >= 4


@pytest.mark.parametrize("method", ["ensemble", "ttest+svm", "pca+knn"])
def test_at_least_four_of_five_explained_genes_are_markers(fit_model, simulate, method):
    X, y = simulate(n=120, genes=2000, planted=20)
    predictions = fit_model(X[:80], y[:80], method).classify(X[80:], explain=True)
    marker_counts = np.array([np.sum(get_gene_indices(entry) < 20) for entry in predictions.why])
    assert np.mean(marker_counts >= 4) >= 0.95


@pytest.mark.parametrize("convert", [lambda X: X, lambda X: 2**X], ids=["log", "linear"])
@pytest.mark.parametrize(
    ("n_genes", "options"), [(300, {}), (8, {}), (300, {"max_genes": 5, "reference_genes": 10})]
)
def test_class_ranges_are_in_input_unit(fit_model, simulate, convert, n_genes, options):
    X, y = simulate(n=400, genes=n_genes, planted=5, shift=3)
    X = convert(X)
    model = deserialize_model(serialize_model(fit_model(X, y, "ttest+ridge", **options)), "file")
    columns = [int(gene[1:]) for gene in model.genes]
    coverages = []
    for row, explanation in enumerate(model.classify(X[:30, columns], explain=True).why):
        for contribution in explanation.genes:
            values = X[:, int(contribution.gene[1:])]
            assert contribution.value == pytest.approx(values[row])
            for class_name, (low, high) in contribution.ranges.items():
                class_values = values[y == class_name]
                coverages.append(np.mean((class_values > low) & (class_values < high)))
    assert 0.88 < np.mean(coverages) < 0.99


def test_two_patient_class_has_no_range_and_refused_sample_no_explanation(fit_model, simulate):
    X, y = simulate(shift=4)
    rows = [*np.flatnonzero(y == "A"), *np.flatnonzero(y == "B")[:2]]
    explanations = fit_model(X[rows], y[rows]).classify([X[0], 0 * X[0]], explain=True).why
    assert explanations[1] is None
    assert [list(contribution.ranges) for contribution in explanations[0].genes] == [["A"]] * 5
