"""Samples of a class that was not in training, and samples between two classes."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ray_micro import ExpressionClassifier, read_expression
from ray_micro.model.conformity.detector import CalibrationSamples
from ray_micro.model.conformity.profiles import ClassProfiles

NO_MATCH = "no class matches"
BETWEEN = "lies between the classes"


def simulate_classes(labels, n_samples, seed=0, lab=0):
    """Return log2 (X, y) of 600 genes. Each class is higher in 30 genes of its own."""
    y = np.resize(list(labels), n_samples)
    means = np.random.default_rng(0).uniform(6, 12, 600)
    means += lab * np.random.default_rng(1).normal(size=600)
    X = np.random.default_rng([seed, lab, 2]).normal(means, 0.6, (n_samples, 600))
    for index, label in enumerate("ABCD"):
        X[y == label, 30 * index : 30 * (index + 1)] += 2
    return X, y


def get_reason_fraction(predictions, text):
    return np.mean([text in reason for reason in predictions.reason])


def get_status_fraction(predictions, status):
    return predictions.status.count(status) / len(predictions.status)


def assert_only_unseen_class_is_flagged(model, transform=np.asarray, lab=0):
    known = model.classify(transform(simulate_classes("AB", 200, 1, lab)[0]))
    unseen = model.classify(transform(simulate_classes("D", 40, 2, lab)[0]))
    assert get_status_fraction(known, "unfamiliar") <= 0.1
    assert get_status_fraction(known, "ok") >= 0.8
    assert get_status_fraction(unseen, "unfamiliar") >= 0.9
    assert get_reason_fraction(unseen, NO_MATCH) >= 0.8


def remove_genes(X):
    return np.where(np.arange(X.shape[1]) % 5, X, np.nan)


@pytest.fixture(scope="module")
def model(fit_model):
    return fit_model(*simulate_classes("AB", 60))


@pytest.mark.parametrize("transform", [np.asarray, np.exp2, remove_genes])
def test_unseen_class_is_flagged_in_any_unit_and_with_missing_genes(model, transform):
    assert_only_unseen_class_is_flagged(model, transform)


def test_named_method_flags_unseen_class(fit_model):
    assert_only_unseen_class_is_flagged(fit_model(*simulate_classes("ABC", 60), "pca+ridge"))


def test_panel_flags_unseen_class_from_its_own_genes(fit_model):
    model = fit_model(*simulate_classes("AB", 60), "ttest+ridge", max_genes=20, reference_genes=5)
    columns = [int(gene.lstrip("genx_")) for gene in model.genes]
    assert len(columns) <= 25
    assert_only_unseen_class_is_flagged(model, lambda X: X[:, columns])


@pytest.mark.parametrize("is_mixed", [False, True])
def test_adapted_model_flags_unseen_class(model, is_mixed):
    X, y = simulate_classes("AB", 20 if is_mixed else 10, lab=1)
    adapted_model = model.adapt(X, None if is_mixed else y, mixed=is_mixed)
    assert_only_unseen_class_is_flagged(adapted_model, lab=1)


@pytest.mark.parametrize("labels", ["AB", "AAAAAAAAAB"])
def test_every_platform_flags_unseen_class(labels):
    """With three patients of class B, the second platform takes the detector of the first."""
    X, y = simulate_classes("AB", 40)
    X_other, y_other = simulate_classes(labels, 30, lab=1)
    estimator = ExpressionClassifier(engine="local").fit(
        np.vstack([X, 2**X_other]), [*y, *y_other], batches=[0] * 40 + [1] * 30
    )
    assert_only_unseen_class_is_flagged(estimator.model_)
    assert_only_unseen_class_is_flagged(estimator.model_, np.exp2, lab=1)


def test_checks_change_no_probability_and_ignore_other_samples(model):
    X, _ = simulate_classes("ABD", 30, seed=3)
    predictions = model.classify(X)
    unchecked_model = replace(model, domains=(replace(model.domains[0], conformity=None),))
    assert_array_equal(predictions.probabilities, unchecked_model.classify(X).probabilities)
    assert predictions.reason == [model.classify(row[None]).reason[0] for row in X]


def test_known_class_from_other_lab_does_not_get_class_reason(model):
    X, _ = simulate_classes("AB", 40, seed=1)
    offsets = np.random.default_rng(5).normal(size=600)
    for offset_sd in (0.3, 0.5, 2):
        assert get_reason_fraction(model.classify(X + offset_sd * offsets), NO_MATCH) <= 0.2


def test_class_without_stored_statistics_is_not_flagged(fit_model):
    model = fit_model(*simulate_classes("AB" * 7 + "C", 60))
    assert model.domains[0].conformity.classes.tolist() == [0, 1]
    predictions = model.classify(simulate_classes("C", 20, seed=1)[0])
    assert get_reason_fraction(predictions, NO_MATCH) == 0


def test_replicates_do_not_tighten_limits():
    X, y = simulate_classes("AB", 60)
    noise = np.random.default_rng(0).normal(0, 0.1, (120, 600))
    estimator = ExpressionClassifier("ttest+ridge", engine="local")
    estimator.fit(X.repeat(2, axis=0) + noise, y.repeat(2), groups=np.arange(120) // 2)
    assert_only_unseen_class_is_flagged(estimator.model_)


def test_calibration_folds_keep_patients_together():
    X, _ = simulate_classes("AB", 24)
    samples = CalibrationSamples(X, np.arange(24) % 2, np.arange(24) // 2)
    held_out_rows = []

    def fit_profiles(rows):
        held_out_rows.extend(np.setdiff1d(np.arange(24), rows))
        assert set(np.bincount(samples.groups[rows])) <= {0, 2}
        return ClassProfiles.fit(X[rows], samples.y[rows], 2)

    samples.calibrate_limits(fit_profiles, 2, rate=0.05)
    assert sorted(held_out_rows) == list(range(24))


def test_position_is_fraction_of_distance_between_class_means():
    X, y = simulate_classes("AB", 40)
    profiles = ClassProfiles.fit(X, (y == "B").astype(int), 2)
    scores = profiles.compute_scores(np.array([[1, 0], [0.7, 0.3], [0.1, 0.9]]) @ profiles.mean)
    assert scores.nearest.tolist() == [0, 0, 1]
    assert_allclose(scores.position, [0, 0.3, 0.1], atol=1e-4)


def test_held_out_karyotype_matches_no_class(fit_model, real_cohort):
    data = real_cohort("aml_karyotype", 1)
    y = np.array(data.fields["label"])
    unseen_mask = y == "t(15;17)"
    model = fit_model(data.values[~unseen_mask], y[~unseen_mask])
    predictions = model.classify(data.values[unseen_mask])
    assert get_status_fraction(predictions, "ok") <= 0.1
    assert get_reason_fraction(predictions, NO_MATCH) >= 0.8


def test_other_tissue_matches_no_class(fit_model, real_cohort):
    data = real_cohort("tissue_of_origin", 2)
    y = np.array(data.fields["label"])
    known_mask = np.isin(y, np.unique(y)[:2])
    predictions = fit_model(data.values[known_mask], y[known_mask]).classify(
        data.values[~known_mask]
    )
    assert get_status_fraction(predictions, "unfamiliar") >= 0.9
    assert get_reason_fraction(predictions, NO_MATCH) >= 0.8


def test_diluted_tumour_is_not_ok_as_normal(fit_model, real_cohort):
    data = real_cohort("liver_tumour", 1)
    y = np.array(data.fields["label"])
    training_mask = np.arange(len(y)) % 4 < 2
    model = fit_model(data.values[training_mask], y[training_mask])
    tumours = 2 ** data.values[~training_mask & (y == "tumour")][:20]
    normals = 2 ** data.values[~training_mask & (y == "normal")][:20]
    tumours *= normals.sum(axis=1, keepdims=True) / tumours.sum(axis=1, keepdims=True)
    assert get_status_fraction(model.classify(np.log2(normals)), "ok") >= 0.8
    predictions = model.classify(np.log2(0.3 * tumours + 0.7 * normals))
    assert np.mean((np.array(predictions.status) == "ok") & (predictions.calls == "normal")) <= 0.2
    assert get_reason_fraction(predictions, BETWEEN) >= 0.7


def test_lab_is_familiar_after_adaptation_on_its_first_samples(fit_model, real_data):
    """Consecutive samples often share a batch, and so vary less than the rest of their lab."""
    training_data, data = (
        read_expression(directory / "expression.tsv.gz", samples=directory / "samples.tsv")
        for directory in (real_data / "cohorts/breast_er" / name for name in ("vdx", "expo"))
    )
    y = np.array(data.fields["label"])
    rows = np.concatenate([np.flatnonzero(y == label)[:5] for label in np.unique(y)])
    model = fit_model(training_data, "label").adapt(data.take(rows), "label")
    assert get_status_fraction(model.classify(data), "unfamiliar") <= 0.1
