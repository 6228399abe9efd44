"""``knn`` and ``fuzzy-knn``. One neighbor search serves every k of the grid."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import Field, PositiveInt

from ray_micro.arrays import Floats, Ints
from ray_micro.methods.classes import (
    MIN_PATIENTS,
    POOLED,
    compute_balanced_weights,
    pool_small_classes,
)
from ray_micro.methods.neighbor_search import find_nearest_neighbors
from ray_micro.methods.steps import Classifier, Grid

# One patient's fraction of the squared sample weights of any stored direction, as in a mean.
MAX_PATIENT_LEVERAGE = 1 / MIN_PATIENTS
_RANK_TOLERANCE = 1e-6
_TIE_BREAK_WEIGHT = 1e-7  # small enough to reorder only tied votes
_LABEL_MEMBERSHIP = 0.51
_NEIGHBOR_MEMBERSHIP = 0.49


def compute_prototypes(X: Floats, y: Ints, groups: Ints) -> tuple[Floats, Ints]:
    """Return means of at least `MIN_PATIENTS` similar patients (`groups`), and their classes.

    Each class that `pool_small_classes` pools as a whole gets the mean of the pooled samples.
    """
    pooled_mask = pool_small_classes(y, groups) == POOLED
    if not pooled_mask.any():
        return _average_bins(X, y, groups)
    pooled_classes = np.setdiff1d(y, y[~pooled_mask])
    pooled_means = np.tile(X[pooled_mask].mean(axis=0), (len(pooled_classes), 1))
    if pooled_mask.all():
        return pooled_means, pooled_classes
    classes, class_indices = np.unique(y[~pooled_mask], return_inverse=True)
    means, labels = _average_bins(X[~pooled_mask], class_indices, groups[~pooled_mask])
    return np.vstack([means, pooled_means]), np.concatenate([classes[labels], pooled_classes])


def compute_row_basis(X: Floats) -> Floats:
    """Return an orthonormal basis of the rows of `X`: (n_features, rank), or one zero column."""
    _, singular_values, directions = np.linalg.svd(X, full_matrices=False)
    rank = np.count_nonzero(singular_values > _RANK_TOLERANCE * singular_values[0])
    return directions[:rank].T if rank else np.zeros((X.shape[1], 1))


def _find_anonymous_subspace(X: Floats, basis: Floats) -> Floats:
    """Return the part of `basis` in which no direction exceeds `MAX_PATIENT_LEVERAGE`.

    `X` has principal component scores, and a component can be one unusual patient's profile.
    """
    sample_weights = np.linalg.pinv(X, rtol=_RANK_TOLERANCE).T
    while basis.any():
        weights = sample_weights @ basis
        leverages = np.square(np.linalg.qr(weights).Q).sum(axis=1)
        if leverages.max() <= MAX_PATIENT_LEVERAGE:
            break
        null_space = np.linalg.svd(weights[[leverages.argmax()]]).Vh[1:]
        basis = basis @ null_space.T
    return basis


def _average_bins(X: Floats, y: Ints, groups: Ints) -> tuple[Floats, Ints]:
    """Bin patients within their class by the first, most informative column of `X`."""
    sample_patients = np.unique(groups * (y.max() + 1) + y, return_inverse=True)[1]
    sample_counts = np.bincount(sample_patients)
    patient_labels = np.zeros(len(sample_counts), int)
    patient_labels[sample_patients] = y
    first_feature = (np.bincount(sample_patients, X[:, 0]) / sample_counts).round(9)
    order = np.lexsort((first_feature, patient_labels))

    patient_counts = np.bincount(patient_labels)
    prototype_counts = np.maximum(patient_counts // MIN_PATIENTS, 1)
    labels = patient_labels[order]
    ranks_in_class = np.arange(len(order)) - (patient_counts.cumsum() - patient_counts)[labels]
    bins_in_class = ranks_in_class * prototype_counts[labels] // patient_counts[labels]
    first_prototypes = prototype_counts.cumsum() - prototype_counts
    patient_prototypes = np.empty_like(patient_labels)
    patient_prototypes[order] = first_prototypes[labels] + bins_in_class

    sample_prototypes = patient_prototypes[sample_patients]
    rows = np.argsort(sample_prototypes, kind="stable")
    starts = np.searchsorted(sample_prototypes[rows], np.arange(prototype_counts.sum()))
    sums = np.add.reduceat(X[rows] / sample_counts[sample_patients[rows], None], starts)
    prototype_labels = np.repeat(np.arange(len(prototype_counts)), prototype_counts)
    return sums / np.bincount(patient_prototypes)[:, None], prototype_labels


@dataclass(frozen=True)
class KnnPredictor:
    """Training samples with their `votes` (n_train, n_classes), and one `k` per setting."""

    train_samples: Floats
    votes: Floats
    k: Ints

    def compute_scores(self, X: Floats) -> Floats:
        """Return vote fractions. A tie goes to the smaller distance sum, then to the last class."""
        neighbors, distances = find_nearest_neighbors(self.train_samples, X, int(self.k.max()))
        votes = self.votes[neighbors]
        last_neighbors = np.minimum(self.k, neighbors.shape[1]) - 1
        vote_sums = votes.cumsum(axis=1)[:, last_neighbors]
        distance_sums = ((votes > 0) * distances[:, :, None]).cumsum(axis=1)[:, last_neighbors]
        proximity_ranks = np.argsort(np.argsort(-distance_sums, kind="stable"))
        vote_fractions: Floats = vote_sums / vote_sums.sum(axis=2, keepdims=True)
        return vote_fractions + _TIE_BREAK_WEIGHT * proximity_ranks


@dataclass(frozen=True)
class FuzzyKnnPredictor:
    """Training samples with their `memberships` (n_train, n_classes), and one `k` per setting."""

    train_samples: Floats
    memberships: Floats
    k: Ints
    power: float

    def compute_scores(self, X: Floats) -> Floats:
        """Return the mean of the neighbors' `memberships`, weighted by ``distance ** -power``."""
        neighbors, distances = find_nearest_neighbors(self.train_samples, X, int(self.k.max()))
        distances = np.maximum(distances, 1e-300)
        weights = (distances[:, :1] / distances) ** self.power
        last_neighbors = np.minimum(self.k, neighbors.shape[1]) - 1
        sums = (self.memberships[neighbors] * weights[:, :, None]).cumsum(axis=1)[:, last_neighbors]
        memberships: Floats = sums / sums.sum(axis=2, keepdims=True)
        return memberships


class Knn(Classifier):
    """k nearest neighbors. `balanced` weights each vote by the inverse of its class's size."""

    name = "knn"
    title = "k nearest neighbours"
    tuned = "k"
    stores_samples = True
    supports_sample_subspace = True
    k: Grid[PositiveInt] = (1, 3, 5, 7, 9)
    balanced: bool = False

    def fit(self, X: Floats, y: Ints, grid: Sequence[float], seed: int) -> KnnPredictor:
        votes = np.eye(y.max() + 1)[y]
        if self.balanced:
            votes *= compute_balanced_weights(y)[:, None]
        return KnnPredictor(X, votes, np.array(grid, int))

    def fit_anonymized_predictor(
        self, X: Floats, y: Ints, groups: Ints, grid: Sequence[float], seed: int
    ) -> KnnPredictor:
        prototypes, labels = compute_prototypes(X, y, groups)
        basis = _find_anonymous_subspace(X, compute_row_basis(prototypes))
        return self.fit(prototypes @ basis @ basis.T, labels, grid, seed)


class FuzzyKnn(Classifier):
    """Fuzzy k nearest neighbors (Keller, Gray and Givens 1985).

    A training sample has a membership of 0.51 in its class, and 0.49 distributed over the classes
    of its `membership_k` neighbors. A neighbor's weight is ``distance ** (-2 / (fuzziness - 1))``,
    which by default is the inverse distance.
    """

    name = "fuzzy-knn"
    title = "fuzzy k nearest neighbours"
    tuned = "k"
    stores_samples = True
    supports_sample_subspace = True
    k: Grid[PositiveInt] = (1, 3, 5, 7, 9)
    membership_k: int = Field(default=5, ge=0)
    fuzziness: float = Field(default=3.0, gt=1)

    def fit(self, X: Floats, y: Ints, grid: Sequence[float], seed: int) -> FuzzyKnnPredictor:
        memberships = np.eye(y.max() + 1)[y]
        if self.membership_k:
            neighbors, _ = find_nearest_neighbors(X, None, self.membership_k)
            class_fractions = memberships[neighbors].mean(axis=1)
            memberships = _LABEL_MEMBERSHIP * memberships + _NEIGHBOR_MEMBERSHIP * class_fractions
        return FuzzyKnnPredictor(X, memberships, np.array(grid, int), 2 / (self.fuzziness - 1))
