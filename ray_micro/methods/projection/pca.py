"""``pca``: principal components from inner products of samples, summed over tiles.

With Z the scaled matrix and T its training rows, a pass computes ``Z T' Q``. Normally Q is the
identity, which gives the Gram matrix and exact components. With many samples, Q is a low-rank
random basis, refined by power iterations (Halko, Martinsson and Tropp 2011). An inner fold starts
from its outer fold's refined basis.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from operator import add

import numpy as np
from pydantic import PositiveInt

from ray_micro.arrays import Floats, Ints
from ray_micro.methods.folds import MAX_GRAM_SAMPLES, Fold, FoldSet
from ray_micro.methods.matrix import Tile
from ray_micro.methods.preprocessing.scaling import Scaling
from ray_micro.methods.steps import Grid, Projection

_OVERSAMPLING = 15  # basis columns beyond the requested rank
_POWER_ITERATION_COUNT = 3
_MIN_RELATIVE_VARIANCE = 1e-10  # of a component, relative to the first
_MIN_PARTIAL_EIGH_RATIO = 10  # of matrix size to rank; below it, a full decomposition is faster


class Pca(Projection):
    """The leading principal components."""

    name = "pca"
    title = "principal components"
    n_components: Grid[PositiveInt] = (2, 5, 8, 10, 15)

    @property
    def sizes(self) -> Sequence[int]:
        return self.n_components

    @property
    def rank(self) -> int:
        return max(self.n_components)

    def rotate(self, scores: Floats) -> Floats:
        return np.eye(scores.shape[1])


@dataclass(frozen=True)
class Components:
    """Components in dual form. The loadings (n_genes, n_components) are ``T' dual_weights``."""

    scores: Floats  # (n_samples, n_components)
    dual_weights: Floats  # (n_training_samples, n_components)


@dataclass(frozen=True)
class GramProducts:
    """One fold's uncentered `products`: ``Z T' basis``, or ``Z Z'`` if `basis` is None."""

    products: Floats
    basis: Floats | None = None

    def compute_components(self, rows: Ints, rank: int) -> Components:
        """Return up to `rank` components of the training `rows`; one of zeros if none varies."""
        if self.basis is None:
            products = self.products[:, rows]
            products -= products.mean(axis=1, keepdims=True)
            products -= products[rows].mean(axis=0)
            dual_weights = _compute_whitening_matrix(products[rows], rank)
            scores = products @ dual_weights
        else:
            products = self.products - self.products[rows].mean(axis=0)
            whitening = _compute_whitening_matrix(self.basis.T @ products[rows], products.shape[1])
            coordinates = products @ whitening
            eigenvectors = np.linalg.eigh(coordinates[rows].T @ coordinates[rows])[1]
            rotation = eigenvectors[:, ::-1][:, :rank]
            scores = coordinates @ rotation
            dual_weights = self.basis @ whitening @ rotation
        train_scores = scores[rows]
        largest_rows = np.abs(train_scores).argmax(axis=0)
        signs = np.sign(train_scores[largest_rows, np.arange(train_scores.shape[1])])
        return Components(scores * signs, dual_weights * signs)


def _compute_whitening_matrix(kernel: Floats, rank: int) -> Floats:
    """Return up to `rank` leading eigenvectors of `kernel`, each over its eigenvalue's root."""
    from scipy.linalg import eigh

    size = len(kernel)
    eigenvalues: Floats
    eigenvectors: Floats
    if size < _MIN_PARTIAL_EIGH_RATIO * rank:
        eigenvalues, eigenvectors = np.linalg.eigh(kernel)
    else:
        index_range = (size - rank, size - 1)
        eigenvalues, eigenvectors = eigh(kernel, subset_by_index=index_range, check_finite=False)
    eigenvalues = eigenvalues[::-1][:rank]
    eigenvectors = eigenvectors[:, ::-1][:, :rank]
    keep_mask = eigenvalues > max(_MIN_RELATIVE_VARIANCE * eigenvalues[0], 0)
    if not keep_mask.any():
        return np.zeros((size, 1))
    return eigenvectors[:, keep_mask] / np.sqrt(eigenvalues[keep_mask])


def can_share_gram(scaling: Scaling, is_complete: bool) -> bool:
    """Return whether all folds can use one Gram matrix, as they differ only in centering."""
    return scaling == "none" and is_complete


def compute_gram_products(fold_set: FoldSet, scaling: Scaling, rank: int) -> list[GramProducts]:
    """Return, for each fold of `fold_set`, the products that yield `rank` components."""
    bases = _compute_randomized_bases(fold_set, scaling, rank + _OVERSAMPLING)
    shares_gram = can_share_gram(scaling, fold_set.data.is_complete)
    fold_groups = {
        index: nested.folds
        for index, nested in enumerate(fold_set.nested_folds)
        if index in bases or not shares_gram
    }
    products = _reduce_products(fold_set, scaling, fold_groups, bases)
    return [
        GramProducts(
            products[index][k] if index in products else fold_set.data.compute_gram_matrix(),
            bases[index][k] if index in bases else None,
        )
        for index, nested in enumerate(fold_set.nested_folds)
        for k in range(len(nested.folds))
    ]


def _compute_randomized_bases(
    fold_set: FoldSet, scaling: Scaling, width: int
) -> dict[int, list[Floats]]:
    """Return a basis of `width` columns per fold, keyed by the index in `fold_set.nested_folds`.

    Only the outer folds with too many samples for a Gram matrix, or with so few genes that the
    basis is exact, have an entry.
    """
    outer_folds = {}
    range_estimates = {}
    for index, nested in enumerate(fold_set.nested_folds):
        rows = nested.outer_fold.rows
        if len(rows) > MAX_GRAM_SAMPLES or fold_set.data.n_genes <= width < len(rows) - 1:
            rng = np.random.default_rng(fold_set.seed)
            outer_folds[index] = [nested.outer_fold]
            range_estimates[index] = np.zeros((fold_set.data.n_samples, width))
            range_estimates[index][rows] = rng.normal(size=(len(rows), width))

    def compute_bases(index: int, folds: Sequence[Fold]) -> list[Floats]:
        return [_compute_centered_basis(range_estimates[index][fold.rows]) for fold in folds]

    for _ in range(_POWER_ITERATION_COUNT):
        bases = {index: compute_bases(index, folds) for index, folds in outer_folds.items()}
        for index, products in _reduce_products(fold_set, scaling, outer_folds, bases).items():
            range_estimates[index] = products[0]
    return {
        index: compute_bases(index, fold_set.nested_folds[index].folds) for index in outer_folds
    }


def _compute_centered_basis(columns: Floats) -> Floats:
    """Return an orthonormal basis of the centered `columns`; multiplying by it centers genes."""
    constant = np.ones((len(columns), 1))
    basis = np.linalg.qr(np.hstack([constant, columns]))[0][:, 1:]
    return np.pad(basis, [(0, 0), (0, columns.shape[1] - basis.shape[1])])


def _reduce_products(
    fold_set: FoldSet,
    scaling: Scaling,
    fold_groups: Mapping[int, Sequence[Fold]],
    bases: Mapping[int, Sequence[Floats]],
) -> dict[int, Floats]:
    """Sum `_compute_tile_products` over the matrix for each of `fold_groups`, in one pass."""
    if not fold_groups:
        return {}
    shares_gram = can_share_gram(scaling, fold_set.data.is_complete)
    functions = [
        partial(_compute_tile_products, folds, bases.get(index, []), scaling, shares_gram)
        for index, folds in fold_groups.items()
    ]
    return dict(zip(fold_groups, fold_set.data.reduce_many(functions, add), strict=True))


def _compute_tile_products(
    folds: Sequence[Fold], bases: Sequence[Floats], scaling: Scaling, shares_gram: bool, tile: Tile
) -> Floats:
    """Return the term of `tile` in each fold's products: (n_folds, n_samples, width).

    If `bases` is empty, the width is n_samples.
    """
    values = tile.features
    if shares_gram and bases:
        return _multiply_bases(values, folds, bases)
    products = np.empty((len(folds), len(values), bases[0].shape[1] if bases else len(values)))
    for k, fold in enumerate(folds):
        scaled = fold.fit_scaler(values, scaling).transform(values)
        if bases:
            products[k] = _multiply_bases(scaled, [fold], [bases[k]])[0]
        else:
            np.matmul(scaled, scaled.T, out=products[k])
    return products


def _multiply_bases(values: Floats, folds: Sequence[Fold], bases: Sequence[Floats]) -> Floats:
    """Return ``values @ values[fold.rows].T @ basis`` for all `folds`, batched for speed."""
    padded_bases = np.array(
        [fold.pad_weights(basis, len(values)) for fold, basis in zip(folds, bases, strict=True)]
    )
    products = (padded_bases.reshape(-1, len(values)) @ values) @ values.T
    return products.reshape(padded_bases.shape).swapaxes(1, 2)
