"""``svm``: one-vs-rest linear support vector machines."""

from collections.abc import Sequence

import numpy as np
from pydantic import PositiveFloat

from ray_micro.arrays import Floats, Ints
from ray_micro.methods.classes import compute_balanced_weights
from ray_micro.methods.classifiers.linear import Linear
from ray_micro.methods.classifiers.sklearn_context import use_sklearn_fit_settings
from ray_micro.methods.folds import MAX_GRAM_SAMPLES
from ray_micro.methods.steps import Classifier, Grid, Predictor


class Svm(Classifier):
    """A linear SVM. `balanced` gives every class the same total weight."""

    name = "svm"
    title = "a linear support vector machine"
    tuned = "c"
    supports_sample_subspace = True
    is_linear = True
    c: Grid[PositiveFloat] = (0.01, 0.1, 1.0)
    balanced: bool = True

    def fit(self, X: Floats, y: Ints, grid: Sequence[float], seed: int) -> Predictor:
        return self.fit_hyperplanes(X, y, grid)

    def fit_hyperplanes(self, X: Floats, y: Ints, grid: Sequence[float]) -> Linear:
        """Return the one-vs-rest hyperplanes for each C of `grid`."""
        weights = compute_balanced_weights(y) if self.balanced else np.ones(len(y))
        first_class = 1 if y.max() == 1 else 0  # two classes need only one hyperplane
        indicators = np.eye(y.max() + 1)[first_class:, y].copy()
        if len(X) > MAX_GRAM_SAMPLES:
            with use_sklearn_fit_settings():
                solutions = np.array([_solve_primal(X, row, weights, grid) for row in indicators])
            coefficients = solutions[:, :, :-1]
        else:
            centered = X - X.mean(axis=0)  # so that a float32 kernel is precise enough
            kernel = (centered @ centered.T).astype(np.float32)
            solutions = np.array([_solve_dual(kernel, row, weights, grid) for row in indicators])
            coefficients = np.tensordot(solutions[:, :, :-1], centered, 1)
            solutions[:, :, -1] -= coefficients @ X.mean(axis=0)
        return Linear.stack([(coefficients[:, i].T, solutions[:, i, -1]) for i in range(len(grid))])


def _solve_dual(kernel: Floats, y: Floats, weights: Floats, grid: Sequence[float]) -> Floats:
    """Return the dual coefficients, then the intercept: (len(grid), n_samples + 1)."""
    from ray_micro.methods.classifiers.solvers import maximize_margin

    solutions = {}
    solution = np.zeros(len(y) + 1)
    for c in sorted(grid):  # each fit is warm-started from the previous one
        solution[-1] = maximize_margin(kernel, 2 * y - 1, c * weights, solution[:-1])
        solutions[c] = solution.copy()
    return np.array([solutions[c] for c in grid])


def _solve_primal(X: Floats, y: Floats, weights: Floats, grid: Sequence[float]) -> Floats:
    """Return the coefficients, then the intercept: (len(grid), n_features + 1).

    This minimizes the squared hinge loss, in time linear in the number of samples.
    """
    from sklearn.svm import LinearSVC

    svms = [
        LinearSVC(C=c, dual=False, tol=1e-2, random_state=0).fit(X, y, sample_weight=weights)
        for c in grid
    ]
    return np.array([np.append(svm.coef_[0], svm.intercept_) for svm in svms])
