"""Samples in a unit, on a platform or at a depth that the training samples did not have."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.metrics import balanced_accuracy_score


@pytest.mark.parametrize("options", [{}, {"method": "ttest+svm"}, {"max_genes": 20}], ids=str)
@pytest.mark.parametrize("training_transform", [np.asarray, np.exp2], ids=["log", "linear"])
def test_inverted_values_are_refused(fit_model, lab_samples, options, training_transform):
    X, y = lab_samples(1)
    model = fit_model(training_transform(X), y, **options)
    # In a panel, the offsets of another lab can hide the correlation.
    X_test, _ = lab_samples(1 if "max_genes" in options else 2, n=10, seed=1)
    for inverted_values in (38 - X_test, -X_test, 2**-X_test):
        predictions = model.classify(inverted_values)
        assert set(predictions.status) == {"refused"}
        assert all("inverted" in reason for reason in predictions.reason)
    assert "refused" not in model.classify(X_test).status


def test_dye_swap_is_refused(fit_model, real_cohort):
    cohort = real_cohort("prostate_tumour", 1)
    model = fit_model(cohort.take(range(0, 103, 2)), "label")
    ratios = cohort.to_frame().iloc[1::2]
    assert all("dye swap" in reason for reason in model.classify(-ratios).reason)
    assert "refused" not in model.classify(ratios).status


@pytest.mark.parametrize("scale", ["counts", "per million", "log2"])
def test_low_depth_is_refused_with_its_cause(fit_model, lab_samples, scale):
    rng = np.random.default_rng(0)

    def sequence_samples(logs, read_count):
        counts = rng.multinomial(read_count, 2**logs / (2**logs).sum(axis=1, keepdims=True))
        scaled = {"counts": counts, "per million": 1e6 * counts / read_count}
        return scaled.get(scale, np.log2(counts + 1))

    X, y = lab_samples(1)
    model = fit_model(sequence_samples(X, 1_000_000), y)
    X_test, y_test = lab_samples(1, n=10, seed=1)
    for read_count in (100, 300):
        predictions = model.classify(sequence_samples(X_test, read_count))
        assert set(predictions.status) == {"refused"}
        assert all("too few reads" in reason for reason in predictions.reason)
    assert model.classify(sequence_samples(X_test, 20_000)).predicted == y_test.tolist()


def test_ensemble_does_not_outvote_portable_classifier(fit_model, real_cohort):
    """The training values are linear and floored, and the test values are log2."""
    training_cohort = real_cohort("all_lineage", 2)
    cohort = real_cohort("all_lineage", 0)
    ensemble_accuracy, portable_accuracy = (
        balanced_accuracy_score(
            cohort.fields["label"], fit_model(training_cohort, "label", method).predict(cohort)
        )
        for method in ("ensemble", "portable")
    )
    assert portable_accuracy > 0.9
    assert ensemble_accuracy >= portable_accuracy - 0.05


def test_model_of_log_ratios_transfers_to_intensities(fit_model, real_cohort):
    """The ratios have almost no gene levels, so the intensities seem near once standardized."""
    model = fit_model(real_cohort("breast_er", 6), "label")
    cohort = real_cohort("breast_er", 2)
    predictions = model.classify(cohort)
    assert balanced_accuracy_score(cohort.fields["label"], predictions.predicted) > 0.7
    assert predictions.probabilities.max() < 0.9
    assert "ok" not in predictions.status


def test_model_of_z_scores_gives_no_ok_call_on_log_values(fit_model, real_set):
    data = real_set("prostate")
    logs = np.log2(np.maximum(data.values, 10))
    logs = logs[:, logs[::2].std(axis=0) > 1e-3]
    z_scores = (logs - logs[::2].mean(axis=0)) / logs[::2].std(axis=0)
    model = fit_model(z_scores[::2], data.fields["label"][::2])
    predictions = model.classify(logs[1::2])
    assert set(predictions.status) == {"unfamiliar"}
    assert predictions.probabilities.max() < 0.9
    assert model.classify(z_scores[1::2]).status.count("ok") > 25


@given(st.floats(1, 30), st.integers(2, 50))
def test_transfer_probability_is_bounded_by_skill(lab_model, lab_samples, shift, lab):
    X, _ = lab_samples(lab, n=2, shift=shift)
    predictions = lab_model.classify(X, explain=True)
    assert predictions.probabilities.max() <= (1 + lab_model.portable.skill) / 2
    log_odds = [explanation.log_odds for explanation in predictions.why]
    assert_allclose(lab_model.contributions(X).sum(axis=1), log_odds)


def test_log_ratios_of_another_platform_are_not_confident(fit_model, real_cohort):
    """Only the gene set shows the platform. The reference sample biases all calls one way."""
    model = fit_model(real_cohort("prostate_tumour", 4), "label")
    frame = real_cohort("prostate_tumour", 0).to_frame()
    assert model.classify(frame.iloc[1:] - frame.iloc[0]).probabilities.max() < 0.9


def test_shallow_integer_counts_are_not_taken_for_log_values(fit_model, lab_samples):
    X, y = lab_samples(1)
    rng = np.random.default_rng(0)
    depths = rng.uniform(0.3, 0.9, (len(X), 1))
    abundances = 2 ** np.minimum(X, 13)
    counts = rng.poisson(depths * abundances / abundances.mean())
    assert counts.max() < 40
    assert fit_model(counts, y, "ttest+ridge").metadata.scale == "counts"
    assert fit_model(np.rint(X), y, "ttest+ridge").metadata.scale == "log"
