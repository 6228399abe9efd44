"""Compiled solvers for the linear SVM and logistic regression.

A run makes thousands of small fits. Importing scikit-learn would take longer than a whole small
study, and its input validation longer than each fit. The tests compare the two implementations.
"""

import numpy as np

from ray_micro.arrays import Floats, Ints
from ray_micro.methods.jit import jit_compile

_MAX_SMO_ITERATIONS = 1_000_000  # with unscaled features, convergence can take hours
_SMO_TOLERANCE = 1e-3  # as in LIBSVM
_MIN_CURVATURE = 1e-12
_MIN_KEY = -(2**63)
_MAX_LBFGS_ITERATIONS = 300
_HISTORY_SIZE = 10
_GRADIENT_TOLERANCE = 2e-5
_ARMIJO_FACTOR = 1e-4
_MIN_STEP_LENGTH = 1e-10


@jit_compile()
def maximize_margin(kernel: Floats, signs: Floats, bounds: Floats, dual: Floats) -> float:
    """Optimize the SVM's signed `dual` coefficients in place, and return the intercept.

    `signs` are the labels, -1 or 1, and `bounds` is each sample's C. The algorithm is sequential
    minimal optimization, with the working set selection of Fan, Chen and Lin (2005).
    """
    n = len(signs)
    lower = np.empty(n)
    upper = np.empty(n)
    gradient = signs.copy()
    diagonal = np.empty(n)
    for k in range(n):
        lower[k] = min(signs[k] * bounds[k], 0.0)
        upper[k] = max(signs[k] * bounds[k], 0.0)
        diagonal[k] = kernel[k, k]
        if dual[k]:
            for m in range(n):
                gradient[m] -= dual[k] * kernel[k, m]
    i = 0
    j = 0
    step = 0.0
    min_index = 0
    for _ in range(_MAX_SMO_ITERATIONS):
        # Apply the previous step to the gradient, and find the maximal violating pair.
        up_key = _MIN_KEY
        down_key = _MIN_KEY
        row_i = kernel[i]
        row_j = kernel[j]
        for k in range(n):
            gradient[k] -= step * (np.float64(row_i[k]) - row_j[k])
            up_key = max(up_key, _pack_key(gradient[k], k) if dual[k] < upper[k] else _MIN_KEY)
            down_key = max(down_key, _pack_key(-gradient[k], k) if dual[k] > lower[k] else _MIN_KEY)
        i = up_key & 0xFFFFFFFF
        min_index = down_key & 0xFFFFFFFF
        max_gradient = gradient[i]
        row = kernel[i]
        diagonal_i = diagonal[i]
        if max_gradient - gradient[min_index] < _SMO_TOLERANCE:
            break
        # Pair `i` with the sample of the largest second-order gain.
        gain_key = _MIN_KEY
        for k in range(n):
            violation = max_gradient - gradient[k]
            curvature = max(diagonal_i + diagonal[k] - 2 * row[k], _MIN_CURVATURE)
            gain = np.float32(violation * abs(violation)) / np.float32(curvature)
            gain_key = max(gain_key, _pack_key(gain, k) if dual[k] > lower[k] else _MIN_KEY)
        j = gain_key & 0xFFFFFFFF
        slack_i = upper[i] - dual[i]
        slack_j = dual[j] - lower[j]
        pair_curvature = max(diagonal_i + diagonal[j] - 2 * row[j], _MIN_CURVATURE)
        step = min((max_gradient - gradient[j]) / pair_curvature, slack_i, slack_j)
        dual[i] = upper[i] if step == slack_i else dual[i] + step
        dual[j] = lower[j] if step == slack_j else dual[j] - step
    return float(gradient[i] + gradient[min_index]) / 2


@jit_compile(inline=True)
def _pack_key(value: float | np.float32, index: int) -> int:
    """Return an int64 that sorts as `value` does, with `index` in its low 32 bits.

    A maximum over such keys is an argmax that vectorizes.
    """
    bits = np.int64(np.float32(value).view(np.int32))
    return (bits ^ (bits >> 31 & 0x7FFFFFFF)) << 32 | index  # type: ignore[return-value]


@jit_compile()
def minimize_log_loss(
    X: Floats, y: Ints, weights: Floats, penalties: Floats, initial: Floats
) -> Floats:
    """Return softmax coefficients (n_classes, n_features), by L-BFGS from `initial`.

    The objective is the log loss under the sample `weights`, plus half of each feature's value of
    `penalties` times its squared coefficients.
    """
    point = initial.ravel()
    loss, gradient = _compute_log_loss(X, y, weights, penalties, point)
    point_deltas = np.empty((_HISTORY_SIZE, len(point)))
    gradient_deltas = np.empty((_HISTORY_SIZE, len(point)))
    curvatures = np.empty(_HISTORY_SIZE)
    alphas = np.empty(_HISTORY_SIZE)
    scale = 1.0
    for iteration in range(_MAX_LBFGS_ITERATIONS):
        if np.dot(gradient, gradient) < _GRADIENT_TOLERANCE**2 * len(point) / 10:
            break
        # The two-loop recursion, over a circular buffer of updates.
        direction = gradient.copy()
        oldest = max(iteration - _HISTORY_SIZE, 0)
        for update in range(iteration - 1, oldest - 1, -1):
            k = update % _HISTORY_SIZE
            alphas[k] = np.dot(point_deltas[k], direction) / curvatures[k]
            _add_scaled(direction, -alphas[k], gradient_deltas[k])
        _add_scaled(direction, scale - 1, direction)
        for update in range(oldest, iteration):
            k = update % _HISTORY_SIZE
            beta = np.dot(gradient_deltas[k], direction) / curvatures[k]
            _add_scaled(direction, alphas[k] - beta, point_deltas[k])
        # Backtracking line search.
        step_length = 1.0
        while True:
            trial = point.copy()
            _add_scaled(trial, -step_length, direction)
            trial_loss, trial_gradient = _compute_log_loss(X, y, weights, penalties, trial)
            min_decrease = _ARMIJO_FACTOR * step_length * np.dot(gradient, direction)
            if trial_loss <= loss - min_decrease or step_length < _MIN_STEP_LENGTH:
                break
            step_length /= 3
        k = iteration % _HISTORY_SIZE
        for m in range(len(point)):
            point_deltas[k, m] = trial[m] - point[m]
            gradient_deltas[k, m] = trial_gradient[m] - gradient[m]
        curvatures[k] = np.dot(point_deltas[k], gradient_deltas[k])
        if not curvatures[k] > 0:  # converged to within rounding error
            break
        point = trial
        loss = trial_loss
        gradient = trial_gradient
        scale = curvatures[k] / np.dot(gradient_deltas[k], gradient_deltas[k])
    return point.reshape(initial.shape)


@jit_compile()
def _compute_log_loss(
    X: Floats, y: Ints, weights: Floats, penalties: Floats, point: Floats
) -> tuple[float, Floats]:
    """Return the objective of `minimize_log_loss` at the flattened `point`, and its gradient."""
    coefficients = point.reshape(-1, X.shape[1])
    residuals = np.dot(X, coefficients.T)  # logits, until each row is overwritten
    loss = 0.0
    for i, row in enumerate(residuals):
        max_logit = row[0]
        label_logit = row[y[i]]
        total = 0.0
        for logit in row:
            max_logit = max(max_logit, logit)
        for k in range(len(row)):
            row[k] = np.exp(row[k] - max_logit)
            total += row[k]
        for k in range(len(row)):
            row[k] = weights[i] * (row[k] / total - (k == y[i]))
        loss += weights[i] * (np.log(total) + max_logit - label_logit)
    gradient = np.dot(residuals.T, X)
    for k in range(len(coefficients)):
        for m in range(len(penalties)):
            gradient[k, m] += penalties[m] * coefficients[k, m]
            loss += penalties[m] * coefficients[k, m] ** 2 / 2
    return loss, gradient.ravel()


@jit_compile()
def _add_scaled(target: Floats, factor: float, vector: Floats) -> None:
    for m in range(len(target)):
        target[m] += factor * vector[m]
