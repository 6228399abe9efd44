"""The `Predictor` that every linear classifier returns."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ray_micro.arrays import Floats


@dataclass(frozen=True)
class Linear:
    """The affine map ``X @ weights + bias``, for every setting and class."""

    weights: Floats  # (n_features, n_settings, n_classes)
    bias: Floats  # (n_settings, n_classes)

    @classmethod
    def stack(cls, fits: Sequence[tuple[Floats, Floats]]) -> Linear:
        """Stack `fits`, one pair per setting: weights (n_features, n_classes) and bias.

        A single column is a binary decision function, and is split in half between two classes.
        """
        weights = np.stack([fit_weights for fit_weights, _ in fits], axis=1)
        bias = np.stack([fit_bias for _, fit_bias in fits])
        if bias.shape[1] == 1:
            return cls(weights * [-0.5, 0.5], bias * [-0.5, 0.5])
        return cls(weights, bias)

    def compute_scores(self, X: Floats) -> Floats:
        """Return the scores of `X`: (n_samples, n_settings, n_classes)."""
        flat_scores = X @ self.weights.reshape(len(self.weights), self.bias.size)
        return flat_scores.reshape(len(X), *self.bias.shape) + self.bias
