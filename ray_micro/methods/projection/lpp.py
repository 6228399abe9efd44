"""``lpp``: locality preserving projections (He and Niyogi 2003), with samples as graph nodes."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydantic import PositiveInt

from ray_micro.arrays import Floats
from ray_micro.methods.neighbor_search import find_nearest_neighbors
from ray_micro.methods.steps import Grid, Projection

_MIN_EDGE_WEIGHT = 1e-6  # keeps an outlier's degree positive, and so X'DX nonsingular


class Lpp(Projection):
    """The linear projection that best preserves the nearest-neighbor graph.

    Attributes
    ----------
    pca_components
        The number of principal components to project from, so that the problem is nonsingular.
    weights
        The edge weights. ``heat`` is exp(-d^2 / t), where t is the mean squared edge length.
    """

    name = "lpp"
    title = "locality preserving projections"
    n_components: Grid[PositiveInt] = (5, 10, 20)
    pca_components: PositiveInt = 30
    neighbours: PositiveInt = 5
    weights: Literal["heat", "binary"] = "heat"

    @property
    def sizes(self) -> Sequence[int]:
        return self.n_components

    @property
    def rank(self) -> int:
        return max(self.pca_components, *self.n_components)

    def rotate(self, scores: Floats) -> Floats:
        """Solve X'LX a = lambda X'DX a for X = `scores`, in ascending order of eigenvalue."""
        from scipy.linalg import eigh

        if not scores.any():
            return np.eye(scores.shape[1])
        n_samples = len(scores)
        neighbors, distances = find_nearest_neighbors(scores, None, self.neighbours)
        squared_distances = distances**2
        weights = np.ones_like(squared_distances)
        if self.weights == "heat" and squared_distances.any():
            heat_kernel = np.exp(-squared_distances / squared_distances.mean())
            weights = np.maximum(heat_kernel, _MIN_EDGE_WEIGHT)
        is_mutual = (neighbors[neighbors] == np.arange(n_samples)[:, None, None]).any(axis=2)
        weights[is_mutual] /= 2  # a mutual edge is listed at both of its nodes
        column_norms = np.linalg.norm(scores, axis=0)
        X = scores / column_norms  # unit columns make the problem well conditioned
        degrees = weights.sum(axis=1) + np.bincount(neighbors.ravel(), weights.ravel(), n_samples)
        degree_form = (X.T * degrees) @ X
        adjacency_form = X.T @ np.einsum("nk,nkd->nd", weights, X[neighbors])
        laplacian_form = degree_form - adjacency_form - adjacency_form.T
        eigenvectors = eigh(laplacian_form, degree_form, check_finite=False)[1]
        largest_rows = np.abs(eigenvectors).argmax(axis=0)
        signs = np.sign(eigenvectors[largest_rows, np.arange(len(eigenvectors))])
        rotation: Floats = eigenvectors * signs / column_norms[:, None]
        return rotation
