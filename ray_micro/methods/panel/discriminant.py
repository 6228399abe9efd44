"""Linear discriminants that ignore given directions, and backward elimination for them."""

from collections.abc import Sequence

import numpy as np

from ray_micro.arrays import Floats, Ints
from ray_micro.methods.classifiers.linear import Linear
from ray_micro.methods.panel.design import ClassStatistics, Design
from ray_micro.methods.steps import Classifier, Grid

# A gene that is constant within classes keeps this fraction of its squared effect as variance.
_MIN_VARIANCE_FRACTION = 0.01
# Between 0.5, which equalizes the classes' score variances, and 1, which equalizes their means.
_SCORE_EXPONENT = 0.75
_RANK_TOLERANCE = 1e-10
_EPSILON = 1e-12


def shrink_covariance(statistics: ClassStatistics, shrinkage: float) -> Floats:
    """Return the covariance, with its off-diagonal entries reduced by the fraction `shrinkage`."""
    min_variance = _MIN_VARIANCE_FRACTION * np.square(statistics.effects).mean(axis=0)
    variance = np.maximum(statistics.covariance.diagonal(), min_variance)
    covariance = (1 - shrinkage) * statistics.covariance
    np.fill_diagonal(covariance, np.where(variance > 0, variance, 1))
    return covariance


def compute_precision(covariance: Floats, constraints: Floats) -> Floats:
    """Invert `covariance`, with infinite variance along each row of `constraints`."""
    precision: Floats = np.linalg.inv(covariance)
    if len(constraints):
        products = constraints @ precision
        inverse = np.linalg.pinv(products @ constraints.T, hermitian=True, rtol=_RANK_TOLERANCE)
        precision -= products.T @ inverse @ products
    return precision


def compute_separation(squared_distances: Floats) -> Floats:
    """Combine the squared Mahalanobis distances of all class pairs, on the first axis.

    The nearest pairs dominate, as they cause most errors. Higher is better.
    """
    separation: Floats = -(1 / (1 + np.maximum(squared_distances, 0))).sum(axis=0)
    return separation


def compute_pair_differences(effects: Floats) -> Floats:
    """Return the difference between the `effects` of each pair of classes: (n_pairs, n_genes)."""
    first, second = np.triu_indices(len(effects), 1)
    return effects[first] - effects[second]


def eliminate_genes(effects: Floats, precision: Floats, n_candidates: int, size: int) -> Ints:
    """Return the `size` genes that backward elimination leaves of the first `n_candidates`.

    Each step drops the gene whose removal costs the least separation, which is little if other
    genes carry the same signal and noise. Genes after the candidates are never dropped.
    """
    differences = compute_pair_differences(effects)
    weights = differences @ precision
    distances = np.vecdot(weights, differences)
    precision = precision.copy()
    min_diagonal = _RANK_TOLERANCE * np.abs(precision.diagonal()) + np.finfo(float).tiny
    dropped_mask = np.zeros(n_candidates, bool)
    for _ in range(n_candidates - size):
        diagonal = np.maximum(precision.diagonal(), min_diagonal)
        reduced = distances[:, None] - weights**2 / diagonal
        gene = np.where(dropped_mask, -np.inf, compute_separation(reduced)[:n_candidates]).argmax()
        dropped_mask[gene] = True
        distances = reduced[:, gene]
        regression = precision[gene] / diagonal[gene]
        weights -= weights[:, gene, None] * regression
        precision -= precision[:, gene, None] * regression
    return np.flatnonzero(~dropped_mask)


def fit_discriminant(
    statistics: ClassStatistics, precision: Floats, *, is_scale_invariant: bool = False
) -> tuple[Floats, Floats]:
    """Return the weights (n_genes, n_classes) and bias of the discriminant, with equal priors.

    An intercept would make a call depend on the sample's scale. If `is_scale_invariant`, the
    classes' scores are rescaled instead, and `precision` must ignore the mean profile.
    """
    weights = precision @ statistics.effects.T
    squared_distances = np.vecdot(weights.T, statistics.effects)
    if is_scale_invariant:
        weights = weights / np.maximum(squared_distances, _EPSILON) ** _SCORE_EXPONENT
        return weights - weights.mean(axis=1, keepdims=True), np.zeros(len(squared_distances))
    return weights, -statistics.profiles.mean(axis=0) @ weights - squared_distances / 2


class Discriminant(Classifier):
    """Linear discriminant analysis, with the covariance shrunk towards its diagonal."""

    name = "lda"
    title = "linear discriminant analysis"
    tuned = "shrinkage"
    is_linear = True
    shrinkage: Grid[float]

    def fit(self, X: Floats, y: Ints, grid: Sequence[float], seed: int) -> Linear:
        classes = np.arange(y.max() + 1)
        statistics = Design.from_cells(y, np.zeros_like(classes), classes).compute_statistics(X)
        precisions = (np.linalg.inv(shrink_covariance(statistics, value)) for value in grid)
        return Linear.stack([fit_discriminant(statistics, precision) for precision in precisions])
