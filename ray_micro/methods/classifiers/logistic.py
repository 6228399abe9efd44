"""``logistic``: class-balanced multinomial logistic regression."""

from collections.abc import Sequence

import numpy as np
from pydantic import PositiveFloat

from ray_micro.arrays import Floats, Ints
from ray_micro.methods.classes import compute_balanced_weights
from ray_micro.methods.classifiers.linear import Linear
from ray_micro.methods.steps import Classifier, Grid

_INVERSE_CURVATURE = 10  # of the log loss: 1 / (p (1 - p)) at a typical fitted probability


class Logistic(Classifier):
    """Class-balanced multinomial regression. `c` is the inverse strength of the L2 penalty."""

    name = "logistic"
    title = "penalised logistic regression"
    tuned = "c"
    supports_sample_subspace = True
    is_linear = True
    c: Grid[PositiveFloat] = (0.01, 0.1, 1.0)

    def fit(self, X: Floats, y: Ints, grid: Sequence[float], seed: int) -> Linear:
        from ray_micro.methods.classifiers.solvers import minimize_log_loss

        y = y.copy()  # a read-only array from Ray would trigger another compilation
        weights = compute_balanced_weights(y) / len(y)
        n_classes = int(y.max()) + 1
        mean = weights @ X
        design = np.column_stack([X - mean, np.ones(len(y))])
        mean_squares = np.einsum("i,ij,ij->j", weights, design, design)
        # Two classes split one coefficient vector in half, so each half has twice the penalty.
        # The intercept, in the last column, has none.
        strength = np.append(np.full(len(mean), 2 if n_classes == 2 else 1), 0) / len(y)
        coefficients = np.zeros((n_classes, len(mean_squares)))
        fits = {}
        for c in sorted(grid):  # each fit is warm-started from the previous one
            # A diagonal preconditioner, which gives the loss a similar curvature in all columns.
            scale = (mean_squares / _INVERSE_CURVATURE + strength / c) ** -0.5
            penalties = strength / c * scale**2
            initial = coefficients / scale
            coefficients = scale * minimize_log_loss(design * scale, y, weights, penalties, initial)
            slopes = coefficients[:, :-1]
            fits[c] = (slopes.T, coefficients[:, -1] - slopes @ mean)
        return Linear.stack([fits[c] for c in grid])
