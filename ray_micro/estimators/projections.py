"""Projections as scikit-learn transformers."""

from typing import Any, Literal, Self

import numpy as np
from sklearn.base import (
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
)
from sklearn.utils.validation import check_is_fitted, validate_data

from ray_micro.arrays import Floats
from ray_micro.estimators.base import StepEstimator
from ray_micro.methods.folds import FoldSet, compute_weighted_sums
from ray_micro.methods.projection.pca import compute_gram_products
from ray_micro.methods.steps import Projection


class _Projection(ClassNamePrefixFeaturesOutMixin, TransformerMixin, StepEstimator):  # type: ignore[misc]
    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the projection to `X` (n_samples, n_genes). `y` is ignored."""
        X = validate_data(self, X, dtype=np.float64, order="C", ensure_min_samples=2)
        step: Projection
        step, seed = self._build_step()
        rows = np.arange(len(X))
        fold_set = FoldSet.from_matrix(X, rows, np.zeros_like(rows), seed)
        (products,) = compute_gram_products(fold_set, "none", step.rank)
        components = products.compute_components(rows, step.rank)
        rotation = step.rotate(components.scores)[:, : step.sizes[0]]
        dual_weights = components.dual_weights @ rotation
        (self.components_,) = compute_weighted_sums([(fold_set.folds[0], dual_weights)], X)
        self.mean_ = X.mean(axis=0)
        self._n_features_out = len(self.components_)
        return self

    def transform(self, X: Any) -> Floats:
        """Return ``(X - mean_) @ components_.T``."""
        check_is_fitted(self)
        scores: Floats = (validate_data(self, X, reset=False) - self.mean_) @ self.components_.T
        return scores


class GramPCA(_Projection):
    """Compute principal components from the (n_samples, n_samples) Gram matrix.

    Parameters
    ----------
    n_components
        The number of output dimensions.
    random_state
        The seed of the random number generator.

    Attributes
    ----------
    mean_, components_
        The projection is ``(X - mean_) @ components_.T``.
    """

    _step_name = "pca"

    def __init__(self, n_components: int = 10, *, random_state: Any = 0) -> None:
        self.n_components = n_components
        self.random_state = random_state


class LPP(_Projection):
    """Compute locality preserving projections (He and Niyogi 2003).

    Parameters
    ----------
    n_components
        The number of output dimensions.
    pca_components
        The number of principal components to project from.
    neighbours
        The number of neighbors per sample in the graph.
    weights
        The edge weights: a ``heat`` kernel of the edge's length, or ``binary``.
    random_state
        The seed of the random number generator.

    Attributes
    ----------
    mean_, components_
        The projection is ``(X - mean_) @ components_.T``.
    """

    _step_name = "lpp"

    def __init__(
        self,
        n_components: int = 10,
        *,
        pca_components: int = 30,
        neighbours: int = 5,
        weights: Literal["heat", "binary"] = "heat",
        random_state: Any = 0,
    ) -> None:
        self.n_components = n_components
        self.pca_components = pca_components
        self.neighbours = neighbours
        self.weights = weights
        self.random_state = random_state
