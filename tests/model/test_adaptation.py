import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import balanced_accuracy_score

from ray_micro import InputError
from ray_micro.model.domain.score_alignment import align_scores
from ray_micro.model.serialization import deserialize_model, serialize_model


@pytest.fixture(scope="module")
def three_class_model(fit_model, simulate):
    return fit_model(*simulate(classes=3))


def simulate_biased_lab(lab_samples, **options):
    """Return linear-scale samples from a lab whose gene offsets resemble class B."""
    X, y = lab_samples(2, **options)
    X[:, :60] += 1.5 * np.repeat([1, -1], 30)
    return 2**X, y


@pytest.mark.parametrize("mixed", [False, True])
@pytest.mark.parametrize(
    "options",
    [{}, {"max_genes": 20}, {"method": "ttest+svm"}, {"max_genes": 20, "reference_genes": 10}],
    ids=str,
)
def test_adapted_lab_is_in_distribution_and_accurate(fit_model, lab_samples, options, mixed):
    model = fit_model(*lab_samples(1), **options)
    X, y = simulate_biased_lab(lab_samples, n=12)
    X_test, y_test = simulate_biased_lab(lab_samples, seed=1, n=60)
    columns = [int(gene[1:]) for gene in model.genes]
    adapted_model = model.adapt(X[:, columns], None if mixed else y, mixed=mixed)
    loaded_model = deserialize_model(serialize_model(adapted_model), "file")
    predictions = loaded_model.classify(X_test[:, columns])
    assert balanced_accuracy_score(y_test, predictions.predicted) > 0.95
    assert predictions.status.count("ok") >= 48
    assert "ok" not in model.classify(X_test[:, columns]).status


def test_adapt_preserves_original_model_and_original_lab_predictions(lab_model, lab_samples):
    original_bytes = serialize_model(lab_model)
    X, _ = lab_samples(1, seed=1)
    adapted_model = lab_model.adapt(*simulate_biased_lab(lab_samples))
    assert serialize_model(lab_model) == original_bytes
    assert adapted_model.classify(X).predicted == lab_model.classify(X).predicted


def test_reference_samples_are_recorded_and_recognized(lab_model, lab_samples):
    X, y = simulate_biased_lab(lab_samples)
    adapted_model = lab_model.adapt(X[:10], y[:10])
    expected = {"n_samples": 10, "n_genes": 600, "mixed": False, "classes": {"A": 5, "B": 5}}
    assert adapted_model.describe()["adapted"] == [expected]
    assert_array_equal(
        adapted_model.find_fitted_samples(np.log2(X))["reference"], np.arange(40) < 10
    )


def test_single_class_is_rejected_as_mixture_and_accepted_with_labels(lab_model, lab_samples):
    X, y = lab_samples(2, labels="A")
    X_test, y_test = lab_samples(2, seed=1)
    with pytest.raises(InputError, match="do not look like a mixture"):
        lab_model.adapt(X, mixed=True)
    assert balanced_accuracy_score(y_test, lab_model.adapt(X, y).predict(X_test)) > 0.9


def test_invalid_reference_samples_are_rejected(lab_model, lab_samples, expression):
    X, y = lab_samples(2)
    for values, labels, mixed, pattern in [
        (X, None, False, "One of the two"),
        (X, y, True, "not both"),
        (X[:4], y[:4], False, "at least 5"),
        (X[[0, 1, 2, 3, 3]], y[[0, 1, 2, 3, 3]], False, "has 4 distinct"),
        (X[:6], None, True, "at least 8"),
        (X, np.where(y == "A", "A", "Z"), False, "no class Z"),
        (expression(X), y, False, "vary in 0 of"),
    ]:
        with pytest.raises(InputError, match=pattern):
            lab_model.adapt(values, labels, mixed=mixed)


@pytest.mark.parametrize("wrong_classes", ["BAC", "ACB", "BCA", "CAB"])
def test_permuted_labels_are_rejected(three_class_model, simulate, wrong_classes):
    X, y = simulate(n=15, classes=3, seed=1)
    X += np.random.default_rng(0).normal(size=X.shape[1])
    three_class_model.adapt(X, y)
    with pytest.raises(InputError, match="labels contradict the model"):
        three_class_model.adapt(X, [wrong_classes["ABC".index(label)] for label in y])


def test_one_wrong_label_is_accepted_and_swapped_labels_are_not(lab_model, lab_samples):
    X, y = simulate_biased_lab(lab_samples, n=10)
    lab_model.adapt(X, ["B", *y[1:]])
    with pytest.raises(InputError, match="labelled A resemble B"):
        lab_model.adapt(X, y[::-1])


@pytest.mark.parametrize("mixed", [False, True])
@pytest.mark.parametrize(
    "code",
    ["inverted_values", "low_depth", "constant_values", "infinite_values", "insufficient_evidence"],
)
def test_defective_reference_sample_is_rejected_with_cause(lab_model, lab_samples, code, mixed):
    X, y = lab_samples(2, n=12)
    X[3] = {
        "inverted_values": 38 - X[3],
        "low_depth": np.random.default_rng(0).multinomial(100, 2 ** X[3] / (2 ** X[3]).sum()),
        "constant_values": 7,
        "infinite_values": np.append(X[3, 1:], -np.inf),
        "insufficient_evidence": np.where(np.arange(600) < 500, np.nan, X[3]),
    }[code]
    with pytest.raises(InputError, match=r"refused: 1 \(3\)") as error:
        lab_model.adapt(X, None if mixed else y, mixed=mixed)
    assert error.value.code == code


def test_overlapping_adaptations_are_rejected(lab_model, lab_samples):
    X, y = lab_samples(2)
    with pytest.raises(InputError, match="already has 10 of these"):
        lab_model.adapt(X[:10], y[:10]).adapt(X[:11], y[:11])


def test_real_lab_is_familiar_after_adaptation_on_ten_samples(fit_model, real_cohort):
    model = fit_model(real_cohort("all_lineage", 0), "label")
    data = real_cohort("all_lineage", 2)
    labels = np.array(data.fields["label"])
    rows = np.concatenate([np.flatnonzero(labels == label)[:5] for label in model.classes])
    statuses = model.adapt(data.take(rows), "label").classify(data).status
    assert statuses.count("unfamiliar") <= 0.1 * len(statuses)


@pytest.mark.parametrize("is_labelled", [True, False])
def test_aligned_log_odds_match_lda_with_equal_priors(is_labelled):
    rng = np.random.default_rng(0)
    y = (rng.random(4000) < 0.3).astype(int)
    margins = rng.normal(5 + 1.5 * y, 0.5)
    scores = np.column_stack([-margins, margins]) / 2
    alignment = align_scores(scores, np.array([[1.0, -1], [-1, 1]]) / 2, y if is_labelled else None)
    lda = LinearDiscriminantAnalysis(priors=[0.5, 0.5]).fit(margins[:, None], y)
    log_odds = np.diff(alignment.gain * (scores - alignment.offset))[:, 0]
    assert np.abs(log_odds - lda.decision_function(margins[:, None])).mean() < 0.3
    assert alignment.class_fractions[1] == pytest.approx(0.3, abs=0.02)


def test_incomplete_sample_of_adapted_lab_is_not_biased_by_its_offsets(lab_model, lab_samples):
    adapted_model = lab_model.adapt(*simulate_biased_lab(lab_samples))
    X, y = simulate_biased_lab(lab_samples, seed=1)
    X[:, :60:4] = np.nan
    assert adapted_model.classify(X).predicted == y.tolist()
