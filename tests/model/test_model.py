import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.metrics import balanced_accuracy_score

from ray_micro import InputError
from ray_micro.workflow.validate import score_predictions

GENE_IDS = [f"ENSG{i:011d}.1" for i in range(400)]


@pytest.fixture(scope="module")
def frame(simulate):
    """Twelve held-out samples on a linear scale."""
    return pd.DataFrame(2 ** simulate(n=12, genes=400, classes=3, seed=1)[0], columns=GENE_IDS)


@pytest.fixture(scope="module")
def model(fit_model, simulate):
    X, y = simulate(genes=400, classes=3)
    return fit_model(pd.DataFrame(2**X, columns=GENE_IDS), y)


@given(st.integers(0, 2**32 - 1))
def test_result_is_independent_of_batch_and_gene_order(model, frame, seed):
    rng = np.random.default_rng(seed)
    incomplete = frame.mask(rng.random(frame.shape) < rng.uniform(0, 0.1, (12, 1)))
    row = rng.integers(12)
    batch = model.classify(incomplete)
    single = model.classify(incomplete.iloc[[row], rng.permutation(400)].assign(extra=1.0))
    assert (single.status[0], single.reason[0]) == (batch.status[row], batch.reason[row])
    assert_allclose(single.probabilities[0], batch.probabilities[row], atol=1e-9)


def test_probabilities_are_invariant_to_size_factor(model, frame):
    assert_allclose(model.predict_proba(frame * 8), model.predict_proba(frame), atol=1e-9)


def test_ensembl_versions_and_duplicate_genes_are_matched(model, frame):
    renamed = frame.rename(columns=lambda gene: gene.replace(".1", ".16"))
    duplicated = pd.concat([frame * 0.5, frame * 1.5], axis=1)
    assert_allclose(model.predict_proba(renamed), model.predict_proba(frame))
    assert_allclose(model.predict_proba(duplicated), model.predict_proba(frame), atol=1e-5)


def test_missing_gene_is_reported(model, frame):
    predictions = model.classify(frame.drop(columns=GENE_IDS[3]))
    assert "refused" not in predictions.status
    assert all(GENE_IDS[3] in reason for reason in predictions.reason)


def test_samples_missing_all_markers_are_refused(model, frame):
    predictions = model.classify(frame.drop(columns=GENE_IDS[:20]))
    assert set(predictions.status) == {"refused"}
    assert predictions.predicted == [None] * 12
    assert np.isnan(predictions.probabilities).all()


def test_id_mismatch_error_lists_model_and_input_ids(model, frame):
    renamed = frame.set_axis([f"TP{i}" for i in range(400)], axis=1)
    with pytest.raises(InputError, match=r"ENSG00000000000.*TP0.*gene map"):
        model.predict(renamed)


def test_normalization_corrects_for_missing_high_expression_genes(model, frame):
    preprocessor = model.domains[0].preprocessor
    raw_values = frame.to_numpy()
    present_mask = preprocessor.mean < np.quantile(preprocessor.mean, 0.7)
    expected = preprocessor.normalize_samples(raw_values)
    actual = preprocessor.normalize_samples(np.where(present_mask, raw_values, np.nan))
    assert np.abs(actual - expected)[:, present_mask].mean() < 0.05  # 0.5 without the correction


def test_invalid_samples_do_not_affect_other_samples(model, frame):
    corrupted = frame.copy()
    corrupted.iloc[0] = np.nan
    corrupted.iloc[1] = 0
    corrupted.iloc[2, 5] = np.inf
    with pytest.warns(UserWarning, match="3 in all"):
        probabilities = model.predict_proba(corrupted)
    assert np.isnan(probabilities[:3]).all()
    assert_allclose(probabilities[3:], model.predict_proba(frame)[3:], atol=1e-9)


def test_transposed_array_raises_input_error(model, frame):
    with pytest.raises(InputError, match="400 genes"):
        model.classify(frame.to_numpy().T)


def test_model_can_be_pickled_after_prediction(model, frame):
    expected = model.predict_proba(frame.iloc[:, ::-1])
    assert_allclose(pickle.loads(pickle.dumps(model)).predict_proba(frame), expected)


def test_validation_skips_missing_and_unknown_labels(model, frame):
    predictions = model.classify(frame)
    labels = [None, "Z", *(call.lower() for call in predictions.predicted[2:])]
    validation = score_predictions(model, predictions, labels)
    assert (len(validation.rows), validation.metrics.accuracy) == (10, 1)
    assert "no label: 1 (0)" in validation.notes[0]
    assert "Z (1)" in validation.notes[1]
    with pytest.raises(InputError, match="their labels are Z"):
        score_predictions(model, predictions, ["Z"] * 12)


@pytest.mark.parametrize(
    ("source", "target", "min_accuracy"),
    [
        (("breast_vdx",), ("breast_expo",), 0.875),
        (("lcl_counts", "split=train"), ("lcl_counts", "split=test"), 0.97),
        (("leukemia", "split=train"), ("leukemia", "split=test"), 0.93),
    ],
    ids=lambda value: value[0] if isinstance(value, tuple) else "",
)
def test_model_transfers_to_another_lab(fit_model, real_set, source, target, min_accuracy):
    model = fit_model(real_set(*source), "label")
    cohort = real_set(*target)
    y = cohort.fields["label"]
    calls = [model.predict(cohort.take([row]))[0] for row in range(len(y))]
    accuracy = balanced_accuracy_score(y, calls)
    assert accuracy >= min_accuracy
    columns = np.random.default_rng(0).permutation(len(cohort.genes))[len(cohort.genes) // 10 :]
    gene_ids = [cohort.genes[column] for column in columns]
    subset_predictions = model.classify(cohort.values[:, columns], genes=gene_ids)
    assert "refused" not in subset_predictions.status
    assert balanced_accuracy_score(y, subset_predictions.predicted) >= accuracy - 0.03


@pytest.mark.parametrize("name", ["all_subtype", "breast_relapse", "breast_expo"])
def test_novelty_check_passes_held_out_and_flags_permuted_samples(fit_model, real_set, name):
    X = real_set(name).values
    y = np.array(real_set(name).fields["label"])
    rng = np.random.default_rng(0)
    held_out_statuses = []
    held_out_reasons = []
    permuted_statuses = []
    for rows in np.array_split(rng.permutation(len(y)), 3):
        model = fit_model(np.delete(X, rows, axis=0), np.delete(y, rows), "ttest+ridge")
        held_out = model.classify(X[rows])
        held_out_statuses += held_out.status
        held_out_reasons += held_out.reason
        permuted_statuses += model.classify(rng.permuted(X[rows], axis=1)).status
    assert "refused" not in held_out_statuses
    assert np.mean(["out of distribution" in reason for reason in held_out_reasons]) <= 0.05
    assert held_out_statuses.count("unfamiliar") <= 0.1 * len(y)  # with the class conformity check
    assert np.isin(permuted_statuses, ["unfamiliar", "refused"]).mean() >= 0.95
