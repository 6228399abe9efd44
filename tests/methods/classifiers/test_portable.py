import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression

from ray_micro.methods.classes import compute_class_contrasts
from ray_micro.methods.classifiers.portable import PortableClassifier
from ray_micro.methods.classifiers.portable_effects import (
    CohortStatistics,
    compute_cohort_statistics,
)
from ray_micro.methods.folds import Fold
from ray_micro.methods.matrix import Tile


@pytest.fixture(scope="module")
def fitted_study():
    """Three classes, unevenly distributed over three batches that have per-gene offsets."""
    rng = np.random.default_rng(0)
    batches = np.arange(90) // 30
    y = np.where(rng.random(90) < 0.5, batches, rng.integers(3, size=90))
    gene_means = rng.uniform(4, 12, 400)
    effects, offsets = rng.normal(size=(2, 3, 400))
    X = rng.normal(gene_means + effects[y] + offsets[batches], 0.01)
    contrasts = compute_class_contrasts(y, batches, 3)
    cohort = CohortStatistics(
        genes=np.arange(400),
        information=contrasts.T @ contrasts,
        sums=contrasts.T @ X,
        class_fractions=np.bincount(y) / len(y),
        center=gene_means,
        sd=np.full(400, 0.01),
    )
    return X, y, batches, PortableClassifier.fit([cohort], 400, 1.0)


def test_effects_match_batch_adjusted_regression(fitted_study):
    X, y, batches, classifier = fitted_study
    reference = LinearRegression().fit(np.hstack([np.eye(3)[y, 1:], np.eye(3)[batches, 1:]]), X)
    differences = classifier.effects[1:] - classifier.effects[0]
    assert_allclose(0.01 * differences, reference.coef_.T[:2], atol=0.01)


@given(st.floats(-5, 5), st.floats(-1, 2), st.floats(0.1, 10), st.integers(0, 999))
def test_logits_are_invariant_to_shift_scale_and_profile(
    fitted_study, shift, profile_weight, scale, seed
):
    X, _, _, classifier = fitted_study
    values = np.where(np.random.default_rng(seed).random(400) < 0.3, np.nan, X[0])
    transformed = scale * values + shift + profile_weight * classifier.profile
    present_mask = ~np.isnan(values)
    contrast = classifier.compute_contrast(present_mask)
    for weights in (contrast.weights, classifier.compute_prototype(present_mask)):
        expected, _ = classifier.compute_terms(values, weights)
        assert_allclose(classifier.compute_terms(transformed, weights)[0], expected, atol=1e-6)


def test_midpoint_is_not_biased_by_noise_of_small_class():
    """The genes are selected for the noise in six samples, which new samples do not share."""
    rng = np.random.default_rng(0)
    effect = np.repeat([0.7, -0.7, 0], [40, 40, 3920])
    gene_means = rng.normal(0, 3, 4000)
    y = np.repeat([0, 1], [74, 6])
    X = rng.normal(gene_means + np.outer(y, effect))
    contrasts = compute_class_contrasts(y, np.zeros(80, int), 2)
    fold = Fold(np.arange(80), y, np.arange(80), 0.0)
    cohorts = compute_cohort_statistics([(fold, contrasts)], Tile(np.arange(4000), X, X))
    classifier = PortableClassifier.fit(cohorts, 4000, 1.0)
    weights = classifier.compute_prototype(np.ones(4000, bool))
    large_score, small_score = (
        classifier.compute_terms(rng.normal(gene_means + label * effect, 0.3), weights)[0][1].sum()
        for label in (0, 1)
    )
    assert large_score < 0 < small_score
