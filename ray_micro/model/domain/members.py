"""The fitted ensemble members, whose weighted scores sum to the scores of a domain."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ray_micro.arrays import Floats, Ints, merge_indices
from ray_micro.methods.classifiers.linear import Linear
from ray_micro.methods.preprocessing.scaling import apply_feature_map
from ray_micro.methods.steps import Predictor


@dataclass(frozen=True)
class Member:
    """One fitted predictor, and the map from genes to its features.

    Attributes
    ----------
    mapping
        From centered `genes` to features: shape (n_genes,) to scale, or (n_genes, n_features).
    weights
        One for each hyperparameter setting of `predictor`.
    """

    genes: Ints
    mapping: Floats
    predictor: Predictor
    weights: Floats

    def compute_scores(self, centered_values: Floats) -> Floats:
        """Return the weighted scores, shape (n_samples, n_outputs), given all domain genes."""
        features = apply_feature_map(centered_values.take(self.genes, axis=1), self.mapping)
        return self.weights @ self.predictor.compute_scores(features)

    def compute_coefficients(self) -> Floats:
        """Return shape (n_genes, n_outputs) if linear, and otherwise (n_genes, n_features)."""
        if not isinstance(self.predictor, Linear):
            return self.mapping.reshape(len(self.genes), -1)
        feature_coefficients = self.weights @ self.predictor.weights
        if self.mapping.ndim == 1:
            return self.mapping[:, None] * feature_coefficients
        return self.mapping @ feature_coefficients

    def compute_importance(self, sd: Floats) -> Floats:
        """Return each domain gene's fraction of the score variation, given each gene's `sd`."""
        effects = np.linalg.norm(self.compute_coefficients(), axis=1) * sd[self.genes]
        importance = np.zeros(len(sd))
        uniform_fraction = 1 / max(len(effects), 1)
        importance[self.genes] = effects / effects.sum() if effects.any() else uniform_fraction
        return importance


def merge_linear_members(members: Sequence[Member]) -> tuple[Member, ...]:
    """Replace the linear `members` by their sum, which needs only one matrix product."""
    linear_members = []
    nonlinear_members = []
    biases = []
    for member in members:
        if isinstance(member.predictor, Linear):
            linear_members.append(member)
            biases.append(member.weights @ member.predictor.bias)
        else:
            nonlinear_members.append(member)
    if not linear_members:
        return tuple(nonlinear_members)
    genes = merge_indices([member.genes for member in linear_members])
    bias = np.sum(biases, axis=0)
    coefficients = np.zeros((len(genes), len(bias)))
    for member in linear_members:
        coefficients[np.searchsorted(genes, member.genes)] += member.compute_coefficients()
    predictor = Linear(coefficients[:, None], bias[None])
    return (Member(genes, np.ones(len(genes)), predictor, np.ones(1)), *nonlinear_members)
