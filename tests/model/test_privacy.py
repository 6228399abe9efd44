"""Try to solve for a patient from the arrays of a model file, and recognize fitted samples."""

import io
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ray_micro import ExpressionClassifier, InputError, validate
from ray_micro.methods.classes import MIN_PATIENTS, POOLED, pool_small_classes
from ray_micro.methods.classifiers.neighbors import compute_prototypes
from ray_micro.model.sample_hashes import SampleHashes
from ray_micro.model.serialization import deserialize_model, serialize_model

GENE_COUNT = 600
# A mean of two patients explains a half of each, and a mean of five a fifth.
MAX_EXPLAINED_FRACTION = 0.45


def read_gene_vectors(model):
    """Return every stored vector that has one value for each gene: (GENE_COUNT, n_vectors)."""
    with zipfile.ZipFile(io.BytesIO(serialize_model(model))) as archive:
        names = [name for name in archive.namelist() if name.endswith(".npy")]
        arrays = [np.load(io.BytesIO(archive.read(name))) for name in names]
    return np.hstack(
        [
            np.moveaxis(array, array.shape.index(GENE_COUNT), 0).reshape(GENE_COUNT, -1)
            for array in arrays
            if GENE_COUNT in array.shape
        ]
    )


def compute_explained_fraction(model, X, lab_samples, lab):
    """Return the largest fraction of a patient's own variation that stored vectors explain.

    The regression is given the patient's values, so no real attack on these vectors does better.
    """
    means = [lab_samples(lab, 500, seed=9, labels=label)[0].mean(axis=0) for label in "AB"]
    known = np.column_stack([np.ones(GENE_COUNT), *means])

    def compute_residuals(vectors):
        vectors = vectors / (np.linalg.norm(vectors, axis=0) + 1e-300)
        return np.square(X.T - vectors @ np.linalg.lstsq(vectors, X.T)[0]).sum(axis=0)

    stored = np.hstack([known, read_gene_vectors(model)])
    return np.max(1 - compute_residuals(stored) / compute_residuals(known))


@pytest.mark.parametrize("labels", ["AAAAAB", "AAAABBB", "AAAAAABBBBB", 14 * "A" + "B"])
def test_reference_patient_cannot_be_solved_for(lab_model, lab_samples, labels):
    X, y = lab_samples(2, len(labels), labels=labels)
    explained = compute_explained_fraction(lab_model.adapt(X, y), X, lab_samples, 2)
    assert explained < MAX_EXPLAINED_FRACTION


@pytest.mark.parametrize("labels", [14 * "A" + "B", "AAAAAB", "AAB", "B"])
def test_patient_of_small_cohort_cannot_be_solved_for(lab_samples, labels):
    X, y = lab_samples(1)
    X_small, y_small = lab_samples(2, len(labels), labels=labels)
    estimator = ExpressionClassifier(engine="local").fit(
        np.vstack([X, 2**X_small]), [*y, *y_small], batches=[1] * len(y) + [2] * len(labels)
    )
    explained = compute_explained_fraction(estimator.model_, X_small, lab_samples, 2)
    assert explained < MAX_EXPLAINED_FRACTION


@pytest.mark.parametrize("n_samples", [10, 24, 201])
def test_training_patient_cannot_be_solved_for(fit_model, lab_samples, n_samples):
    X, y = lab_samples(1, n_samples, shift=0.5)
    model = fit_model(X, y)
    assert compute_explained_fraction(model, X, lab_samples, 1) < MAX_EXPLAINED_FRACTION
    values = model.domains[0].preprocessor.normalize_samples(X.astype(np.float32))
    matches = np.isclose(read_gene_vectors(model), values[:, :, None], rtol=0, atol=1e-6)
    assert matches.any(axis=0).mean(axis=0).max() < 0.02  # no extreme or median is stored


def test_gene_measured_in_few_patients_has_no_statistics(fit_model, lab_samples):
    X, y = lab_samples(1)
    X[2:, :20] = np.nan
    domain = fit_model(X, y).domains[0]
    for array in (domain.preprocessor.mean, domain.novelty.scaler.mean, domain.importance):
        assert not array[..., :20].any()


def test_model_with_class_of_one_patient_is_not_saved(fit_model, lab_samples, tmp_path):
    model = fit_model(*lab_samples(1, 15, labels=14 * "A" + "B"))
    with pytest.raises(InputError, match="class of 1 would reveal"):
        model.save(tmp_path / "model.raymicro")


@given(st.lists(st.integers(1, 14), min_size=2, max_size=4), st.integers(1, 2))
def test_strata_and_prototypes_have_five_patients(class_sizes, replicate_count):
    y = np.repeat(np.arange(len(class_sizes)), class_sizes).repeat(replicate_count)
    groups = np.arange(len(y)) // replicate_count
    min_count = min(MIN_PATIENTS, sum(class_sizes)) * replicate_count
    strata = pool_small_classes(y, groups)
    assert np.unique(strata, return_counts=True)[1].min() >= min_count
    assert (POOLED in strata) == (min(class_sizes) < MIN_PATIENTS)
    sample_weights, labels = compute_prototypes(np.eye(len(y)), y, groups)
    assert np.count_nonzero(sample_weights, axis=1).min() >= min_count
    assert set(labels) == set(y)


@pytest.mark.parametrize("n_genes", [6, 30, 600])
def test_training_samples_are_recognized_after_resaving(fit_model, lab_samples, n_genes):
    X, y = lab_samples(1, 60)
    frame = pd.DataFrame(X[:, :n_genes]).add_prefix("G")
    model = deserialize_model(serialize_model(fit_model(frame[:40], y[:40], "ridge")), "file")
    resaved = pd.read_csv(io.StringIO(frame.to_csv(index=False, float_format="%.6g")))
    assert validate(model, resaved.iloc[::-1, ::-1], y[::-1]).metrics["n_samples"] == 20
    assert validate(model, frame.to_numpy(), y).metrics["n_samples"] == 20
    with pytest.raises(InputError, match="trained on these same samples"):
        validate(model, frame[:40], y[:40])


@pytest.mark.parametrize("n_genes", [1, 3, 6, 20, 200])
@pytest.mark.parametrize("kind", ["fixed order", "binary", "sparse counts", "two clusters"])
def test_hashes_of_new_samples_do_not_collide(n_genes, kind):
    rng = np.random.default_rng(0)
    shape = (2000, n_genes)
    values = {
        "fixed order": 1.2 ** np.arange(n_genes) * rng.uniform(1, 1.1, shape),
        "binary": rng.integers(2, size=shape),
        "sparse counts": rng.poisson(0.3, shape),
        "two clusters": rng.normal(10 * (np.arange(2000)[:, None] % 2), 0.5, shape),
    }[kind]
    hashes = SampleHashes.fit("training", values[:500], np.arange(n_genes))
    assert not hashes.find_matches(values[500:]).any()


def test_refused_samples_count_as_errors_in_validation(lab_model, lab_samples):
    X, y = lab_samples(1, seed=1)
    X[:10] = 1
    assert validate(lab_model, X, y).metrics["accuracy"] == 0.75
