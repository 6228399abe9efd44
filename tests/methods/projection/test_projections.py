from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import eigh, subspace_angles
from sklearn.decomposition import PCA
from sklearn.neighbors import kneighbors_graph
from sklearn.preprocessing import StandardScaler

from ray_micro.estimators import LPP, GramPCA
from ray_micro.methods.folds import Fold, FoldSet
from ray_micro.methods.projection import pca
from ray_micro.methods.projection.sample_subspace import compute_sample_subspaces


@pytest.mark.parametrize("weights", ["binary", "heat"])
def test_lpp_solves_generalized_eigenproblem(weights):
    X = np.random.default_rng(0).normal(size=(50, 200))
    Z = PCA(12, svd_solver="full").fit_transform(X)
    W = kneighbors_graph(Z, 5, mode="distance")
    W.data = np.exp(-(W.data**2) / np.mean(W.data**2)) if weights == "heat" else W.data**0
    W = np.maximum(W.toarray(), W.toarray().T)
    D = np.diag(W.sum(axis=1))
    expected = Z @ eigh(Z.T @ (D - W) @ Z, Z.T @ D @ Z)[1][:, :4]
    actual = LPP(4, pca_components=12, weights=weights).fit(X).transform(X)
    assert_allclose(np.abs(actual), np.abs(expected), atol=1e-5)  # distances are float32


def test_randomized_pca_approximates_leading_components(monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 5)) @ rng.normal(size=(5, 400)) + rng.normal(size=(300, 400)) + 9
    monkeypatch.setattr(pca, "MAX_GRAM_SAMPLES", 100)
    estimator = GramPCA(5).fit(X)
    reference = PCA(5, svd_solver="full").fit(X)
    assert subspace_angles(estimator.components_.T, reference.components_.T).max() < 1e-3
    assert_allclose(np.abs(estimator.transform(X)), np.abs(reference.transform(X)), atol=0.01)


def test_pca_is_exact_with_few_features():
    X = np.random.default_rng(0).normal(size=(200, 6))
    assert_allclose(np.abs(GramPCA(4).fit_transform(X)), np.abs(PCA(4).fit_transform(X)), atol=1e-8)


def test_randomized_pca_fits_each_inner_fold_separately(monkeypatch):
    monkeypatch.setattr(pca, "MAX_GRAM_SAMPLES", 50)
    rng = np.random.default_rng(0)
    signal = (rng.normal(size=(120, 3)) * [5, 3, 2]) @ rng.normal(size=(3, 300))
    X = signal + rng.normal(size=(120, 300))
    rows = np.arange(100)
    row_subsets = [rows, rows[:80], rows[20:], rows[[*range(20), *range(80, 100)]]]
    folds = tuple(
        Fold(fold_rows, np.zeros_like(fold_rows), fold_rows, 0.0, is_inner=index > 0)
        for index, fold_rows in enumerate(row_subsets)
    )
    fold_set = replace(FoldSet.from_matrix(X, rows, np.zeros_like(rows), 0), folds=folds)
    for fold, products in zip(folds, pca.compute_gram_products(fold_set, "none", 3), strict=True):
        expected = PCA(3, svd_solver="full").fit(X[fold.rows]).transform(X)
        scores = products.compute_components(fold.rows, 3).scores
        # The method is approximate, and the scores are of the order of 50.
        assert_allclose(np.abs(scores), np.abs(expected), atol=0.3)


@pytest.mark.parametrize("distinct_count", [1, 2, 12, 30])
def test_sample_subspace_preserves_inner_products_with_duplicate_samples(distinct_count):
    rng = np.random.default_rng(0)
    rows = np.arange(30)
    X = rng.normal(1000, rng.uniform(1, 5, 1500), (40, 1500))
    X[rows] = X[rows % distinct_count]
    (subspace,) = compute_sample_subspaces(FoldSet.from_matrix(X, rows, rows % 2, 0), "standard")
    Z = StandardScaler().fit_transform(X[rows])
    scores = subspace.scores[rows]
    assert scores.shape[1] == max(distinct_count - 1, 1)
    assert_allclose(scores @ scores.T, Z @ Z.T, rtol=1e-6, atol=0.005)
    assert_allclose(Z @ (Z.T @ subspace.dual_weights), scores, atol=1e-3)
    assert_allclose(subspace.dual_weights.sum(axis=0), 0, atol=1e-9)
