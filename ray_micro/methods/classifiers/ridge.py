"""``ridge``: class-balanced least squares on the class indicators, in closed form."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveFloat

from ray_micro.arrays import Floats, Ints
from ray_micro.methods.classes import compute_balanced_weights
from ray_micro.methods.classifiers.linear import Linear
from ray_micro.methods.steps import Classifier, Grid


class Ridge(Classifier):
    """The penalty is `alpha` times the samples' mean squared norm, so it scales with the panel."""

    name = "ridge"
    title = "a ridge classifier"
    tuned = "alpha"
    supports_sample_subspace = True
    is_linear = True
    alpha: Grid[PositiveFloat] = (10.0, 1.0, 0.1)

    def encode_target(self, y: NDArray[Any]) -> tuple[Floats, Floats, float]:
        """Return sample weights of mean 1, the centered (n_samples, n_scores) target, its mean."""
        n_classes = int(y.max()) + 1
        return compute_balanced_weights(y), np.eye(n_classes)[y] - 1 / n_classes, 1 / n_classes

    def fit(self, X: Floats, y: Ints, grid: Sequence[float], seed: int) -> Linear:
        return next(self.fit_column_prefixes(X, y, {X.shape[1]: grid}, seed))

    def fit_column_prefixes(
        self, X: Floats, y: Ints, grids: Mapping[int, Sequence[float]], seed: int
    ) -> Iterator[Linear]:
        """Fit every width of `grids`, multiplying each column of `X` once.

        Widths up to the sample count solve the primal problem, and larger ones the dual.
        """
        n_samples = len(X)
        weights, targets, target_mean = self.encode_target(y)
        n_scores = targets.shape[1]
        mean = weights @ X / n_samples
        root_weights = np.sqrt(weights)[:, None]
        targets = targets * root_weights
        Z = X - mean
        Z *= root_weights
        primal_columns = Z[:, : max((width for width in grids if width <= n_samples), default=0)]
        scatter = primal_columns.T @ primal_columns
        cross_products = primal_columns.T @ targets
        kernel = np.zeros(())
        kernel_width = 0
        for width, grid in grids.items():
            if width <= n_samples:
                coefficients = _solve_ridge(
                    scatter[:width, :width], cross_products[:width], grid, n_samples
                )
            else:
                kernel = kernel + Z[:, kernel_width:width] @ Z[:, kernel_width:width].T
                kernel_width = width
                coefficients = (_solve_ridge(kernel, targets, grid, n_samples).T @ Z[:, :width]).T
            bias = target_mean - mean[:width] @ coefficients
            coefficients = coefficients.reshape(len(coefficients), -1, n_scores)
            yield Linear(coefficients, bias.reshape(-1, n_scores))


class RidgeRegression(Ridge):
    """``ridge`` for a numeric target, with equal sample weights."""

    title = "ridge regression"
    alpha: Grid[PositiveFloat] = (1.0, 0.1, 0.01)

    def encode_target(self, y: NDArray[Any]) -> tuple[Floats, Floats, float]:
        return np.ones(len(y)), (y - y.mean())[:, None], float(y.mean())


def _solve_ridge(gram: Floats, targets: Floats, grid: Sequence[float], n_samples: int) -> Floats:
    """Solve ``(gram + penalty * I) x = targets`` for each alpha of `grid`, stacked by column."""
    from scipy.linalg.lapack import dpotrs

    penalized = gram.copy()
    diagonal = gram.diagonal()
    mean_squared_norm = diagonal.sum() / n_samples or 1.0
    solutions = []
    for alpha in grid:
        penalized.flat[:: len(penalized) + 1] = diagonal + alpha * mean_squared_norm
        # NumPy's Cholesky factorization releases the GIL, and SciPy's does not.
        factor: Any = np.linalg.cholesky(penalized.T).T
        solutions.append(dpotrs(factor, targets.astype(float, copy=False))[0])
    return np.hstack(solutions)
