"""``hknnsvm`` and ``knnsvm`` (Mei, Shen and Ye 2009): k-NN if unanimous, otherwise an SVM."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from pydantic import PositiveInt

from ray_micro.arrays import Bools, Floats, Ints
from ray_micro.methods.classifiers.linear import Linear
from ray_micro.methods.classifiers.neighbors import compute_prototypes
from ray_micro.methods.classifiers.svm import Svm
from ray_micro.methods.neighbor_search import find_nearest_neighbors


def find_minority_label_samples(X: Floats, y: Ints, k: int) -> Bools:
    """Return a mask of the samples whose label has fewer votes than another among `k` neighbors.

    If every sample of a class is outvoted, none of them is marked.
    """
    neighbors, _ = find_nearest_neighbors(X, None, k)
    votes = np.eye(y.max() + 1)[y[neighbors]].sum(axis=1)
    is_outvoted = votes[np.arange(len(y)), y] < votes.max(axis=1)
    has_remaining_samples = np.bincount(y, weights=~is_outvoted) > 0
    outvoted_mask: Bools = is_outvoted & has_remaining_samples[y]
    return outvoted_mask


@dataclass(frozen=True)
class HybridPredictor:
    """An SVM that the `k` nearest `train_samples` override when their labels `y` are unanimous."""

    train_samples: Floats  # after pruning
    y: Ints
    k: int
    svm: Linear
    pruned_indices: Ints  # rows of the training matrix before pruning

    def compute_scores(self, X: Floats) -> Floats:
        """Return the SVM's scores, with a unanimous class raised to lead by at least 1."""
        scores = self.svm.compute_scores(X)
        neighbor_labels = self.y[find_nearest_neighbors(self.train_samples, X, self.k)[0]]
        rows = np.flatnonzero((neighbor_labels == neighbor_labels[:, :1]).all(axis=1))
        labels = neighbor_labels[rows, 0]
        label_scores = scores[rows, :, labels]
        scores[rows, :, labels] = -np.inf
        scores[rows, :, labels] = np.maximum(label_scores, scores[rows].max(axis=2) + 1)
        return scores


class KnnSvm(Svm):
    """``knnsvm``: the class of the `k` nearest neighbors if unanimous, otherwise the SVM's."""

    name = "knnsvm"
    title = "a hybrid of nearest neighbours and a support vector machine"
    stores_samples = True
    is_linear = False
    k: PositiveInt = 5

    def find_pruned_samples(self, X: Floats, y: Ints) -> Bools:
        """Return a mask of the rows of `X` to exclude from training."""
        return np.zeros(len(y), bool)

    def fit(self, X: Floats, y: Ints, grid: Sequence[float], seed: int) -> HybridPredictor:
        pruned_mask = self.find_pruned_samples(X, y)
        X = X[~pruned_mask]
        y = y[~pruned_mask]
        svm = self.fit_hyperplanes(X, y, grid)
        return HybridPredictor(X, y, self.k, svm, np.flatnonzero(pruned_mask))

    def fit_anonymized_predictor(
        self, X: Floats, y: Ints, groups: Ints, grid: Sequence[float], seed: int
    ) -> HybridPredictor:
        predictor = self.fit(X, y, grid, seed)
        # Pruned samples are included, or the class means would give their sum.
        prototypes, labels = compute_prototypes(X, y, groups)
        return replace(predictor, train_samples=prototypes, y=labels, k=(self.k + 1) // 2)


class PrunedKnnSvm(KnnSvm):
    """``hknnsvm``: ``knnsvm``, trained without the samples that their neighbors outvote."""

    name = "hknnsvm"
    title = "a hybrid of nearest-neighbour pruning and a support vector machine"

    def find_pruned_samples(self, X: Floats, y: Ints) -> Bools:
        return find_minority_label_samples(X, y, self.k)
