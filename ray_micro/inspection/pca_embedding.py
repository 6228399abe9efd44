"""The projection of the samples on two principal components, for plotting."""

from dataclasses import dataclass

import numpy as np

from ray_micro.arrays import Floats
from ray_micro.methods.folds import Fold, FoldSet
from ray_micro.methods.projection.pca import compute_gram_products
from ray_micro.training.trainer import Trainer

COMPONENT_COUNT = 2
MAX_MISSING_FRACTION = 0.2  # of a gene; otherwise cohorts would separate by their missing values


@dataclass(frozen=True)
class PcaEmbedding:
    """The `coordinates`, of shape (n_samples, 2), from a PCA of `n_genes` evenly spaced genes."""

    coordinates: Floats
    explained_variance_ratio: tuple[float, float]
    n_genes: int


def compute_pca_embedding(trainer: Trainer) -> PcaEmbedding:
    """Project every sample, with the normalization that is chosen on the whole study."""
    matrix = trainer.normalized_matrix
    training_set = trainer.study.full_training_set
    values = matrix.sketch.values
    is_measured = np.isnan(values).mean(axis=0) < MAX_MISSING_FRACTION
    if is_measured.sum() >= COMPONENT_COUNT:
        values = values.compress(is_measured, axis=1)
    fold = Fold(training_set.rows, training_set.strata, training_set.groups, median_sd=0.0)
    values = fold.fit_scaler(values, matrix.distance_scaling).transform(values)
    fold_set = FoldSet.from_matrix(values, fold.rows, fold.y, seed=0)
    (products,) = compute_gram_products(fold_set, "none", COMPONENT_COUNT)
    scores = products.compute_components(fold.rows, COMPONENT_COUNT).scores
    scores = np.pad(scores, [(0, 0), (0, COMPONENT_COUNT - scores.shape[1])])
    first_ratio, second_ratio = np.square(scores).sum(axis=0) / (np.square(values).sum() or 1.0)
    return PcaEmbedding(scores, (float(first_ratio), float(second_ratio)), values.shape[1])
