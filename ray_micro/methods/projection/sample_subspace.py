"""Coordinates in the subspace that the training samples span, to fit on all genes cheaply.

The coordinates preserve inner products, so a rotation-invariant classifier has the same decision
boundary there as on the genes.
"""

from functools import partial
from operator import add

import numpy as np

from ray_micro.arrays import Floats
from ray_micro.methods.folds import Fold, FoldSet
from ray_micro.methods.matrix import Tile
from ray_micro.methods.preprocessing.scaling import Scaling
from ray_micro.methods.projection.pca import Components

_PIVOT_TOLERANCE = 1e-5  # relative to the mean squared norm; above float32 rounding error


def compute_sample_subspaces(fold_set: FoldSet, scaling: Scaling) -> list[Components]:
    """Return, for each fold, the coordinates of its outer fold's samples. Other rows are 0."""
    outer_folds = [nested.outer_fold for nested in fold_set.nested_folds]
    functions = [partial(_compute_tile_gram, fold, scaling) for fold in outer_folds]
    fold_grams = zip(outer_folds, fold_set.data.reduce_many(functions, add), strict=True)
    subspaces = fold_set.map(_factorize_gram, fold_set.data.n_samples, fold_grams)
    return [
        subspace
        for nested, subspace in zip(fold_set.nested_folds, subspaces, strict=True)
        for _ in nested.folds
    ]


def _compute_tile_gram(fold: Fold, scaling: Scaling, tile: Tile) -> Floats:
    """Return the Gram matrix of the scaled ``fold.rows`` of `tile`, in float32.

    That is twice as fast as float64, and a penalized fit is insensitive to the lost precision.
    """
    from ray_micro.methods.jit import as_readonly
    from ray_micro.methods.kernels import scale_rows

    values = tile.features
    scaler = fold.fit_scaler(values, scaling)
    scaled = scale_rows(*as_readonly(values, fold.rows, scaler.mean, scaler.factor))
    return scaled @ scaled.T


def _factorize_gram(n_samples: int, fold_gram: tuple[Fold, Floats]) -> Components:
    """Return coordinates from a pivoted Cholesky factor, the cheapest orthonormal basis."""
    from scipy.linalg.lapack import dpstrf, dtrtri

    fold, float32_gram = fold_gram
    gram = float32_gram.astype(np.float64)
    factor, pivots, rank, _ = dpstrf(gram.T, tol=_PIVOT_TOLERANCE * gram.diagonal().mean())
    scores = np.zeros((n_samples, max(rank, 1)))
    dual_weights = np.zeros((len(fold.rows), max(rank, 1)))
    if rank:
        factor = np.triu(factor[:rank])
        scores[fold.rows[pivots - 1]] = factor.T  # LAPACK's pivots are 1-based
        dual_weights[pivots[:rank] - 1] = dtrtri(factor[:, :rank])[0]
    return Components(scores, dual_weights - dual_weights.mean(axis=0))
