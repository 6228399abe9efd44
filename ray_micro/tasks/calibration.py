"""Calibrate class scores and weigh an ensemble's candidates. Every loss is class-balanced."""

import numpy as np

from ray_micro.arrays import Floats, Ints
from ray_micro.methods.classes import compute_balanced_weights
from ray_micro.methods.preprocessing.normalization import make_safe_divisor
from ray_micro.metrics.balanced_accuracy import compute_balanced_accuracy, compute_class_means
from ray_micro.tasks.base import EnsembleWeights

MAX_NEWTON_STEPS = 30
NEWTON_TOLERANCE = 1e-4
MIN_CURVATURE = 1e-9
SCALE_RANGE = (0.01, 100)  # for scores of unit variance

# A candidate's weight falls by a factor of e as its Brier score exceeds the best by their sum.
RELATIVE_BRIER_TOLERANCE = 0.1
ABSOLUTE_BRIER_TOLERANCE = 0.01
MIN_RELATIVE_FRACTION = 0.1  # of a uniform weight; a candidate with less is dropped
MIN_SCORE_RANGE = 1e-5  # above the tie-breaking terms of the scores
TIE_DECIMALS = 9  # so that rounding errors do not select a candidate


def softmax(logits: Floats) -> Floats:
    """Convert log odds to probabilities along the last axis.

    SciPy's gives the same values, but is slower to import and on a single sample.
    """
    odds = np.exp(logits - logits.max(axis=-1, keepdims=True))
    probabilities: Floats = odds / odds.sum(axis=-1, keepdims=True)
    return probabilities


def compute_balanced_error(scores: Floats, y: Ints) -> Floats:
    """Return 1 minus the balanced accuracy of `scores`, of shape (..., n_samples, n_classes)."""
    return 1 - compute_balanced_accuracy(scores.argmax(axis=-1) == y, y)


def fit_inverse_temperatures(scores: Floats, y: Ints) -> Floats:
    """Return the factor on each candidate's scores that minimizes its log loss.

    `scores` has shape (n_candidates, n_samples, n_classes). As in Platt scaling, targets are
    smoothed by the rule of succession, so that a few samples without an error do not give
    probabilities of 1. A factor is positive, so it changes no call.
    """
    class_count = scores.shape[2]
    sample_weights = compute_balanced_weights(y) / len(y)
    smoothing = 1 / (len(y) + 2)
    one_hot = np.eye(class_count, dtype=bool)[y]
    targets = np.where(one_hot, 1 - smoothing, smoothing / (class_count - 1))
    # Classes come before samples, since summing over a short last axis is slow.
    scores = np.ascontiguousarray(scores.swapaxes(1, 2))
    score_sd = make_safe_divisor(np.sqrt(scores.var(axis=1).mean(axis=1)))
    scores = (scores - scores.max(axis=1, keepdims=True)) / score_sd[:, None, None]
    target_mean = (scores * targets.T).sum(axis=1) @ sample_weights
    scale = np.zeros(len(scores))
    for _ in range(MAX_NEWTON_STEPS):  # they converge from below
        odds = np.exp(scale[:, None, None] * scores)
        total = odds.sum(axis=1)
        mean = (odds * scores).sum(axis=1) / total
        curvature = ((odds * scores * scores).sum(axis=1) / total - mean**2) @ sample_weights
        step = (target_mean - mean @ sample_weights) / np.maximum(curvature, MIN_CURVATURE)
        previous_scale = scale
        scale = np.clip(scale + step, *SCALE_RANGE)
        if np.abs(scale - previous_scale).max() < NEWTON_TOLERANCE:
            break
    return scale / score_sd


def fit_ensemble_weights(scores: Floats, y: Ints, *, is_ensemble: bool) -> EnsembleWeights:
    """Weigh candidates by out-of-fold `scores`, of shape (n_candidates, n_samples, n_classes)."""
    candidate_count, sample_count, class_count = scores.shape
    if not sample_count:  # the training set is too small for inner folds
        uniform = np.full(candidate_count, 1 / candidate_count)
        fractions = uniform if is_ensemble else np.eye(candidate_count)[0]
        return EnsembleWeights(fractions, fractions, np.zeros(class_count), 0.0, 0.0, scores[0])
    # With more genes than samples, a fit favors the large classes on new samples despite class
    # weights. An ensemble subtracts that bias, as measured on the inner folds. A single method
    # keeps its calls.
    class_bias = np.zeros((candidate_count, class_count))
    if is_ensemble:
        class_bias = compute_balanced_weights(y) @ scores / sample_count
        scores = scores - class_bias[:, None]
    inverse_temperatures = fit_inverse_temperatures(scores, y)
    brier_scores = _compute_brier_scores(inverse_temperatures[:, None, None] * scores, y)
    if is_ensemble:
        # A constant candidate, as when too few patients form one prototype, has no valid scale.
        constant_mask = np.ptp(scores, axis=1).max(axis=1) < MIN_SCORE_RANGE
        brier_scores[constant_mask & ~constant_mask.all()] = np.inf
        fractions = compute_fractions(brier_scores)
    else:
        errors = compute_balanced_error(scores, y)
        ranking = np.lexsort((brier_scores.round(TIE_DECIMALS), errors.round(TIE_DECIMALS)))
        fractions = np.eye(candidate_count)[ranking[0]]  # the first of any tied candidates
    weights = fractions * inverse_temperatures
    combined_scores = np.tensordot(weights, scores, 1)
    if is_ensemble:
        weights = weights * fit_inverse_temperatures(combined_scores[None], y)
    return EnsembleWeights(
        fractions=fractions,
        weights=weights,
        bias=-weights @ class_bias,
        loss=float(compute_balanced_error(combined_scores, y)),
        standard_error=_estimate_standard_error(combined_scores, y),
        out_of_fold_scores=np.tensordot(weights, scores, 1),
    )


def _compute_brier_scores(logits: Floats, y: Ints) -> Floats:
    residuals = softmax(logits) - np.eye(logits.shape[2])[y]
    squared_errors: Floats = np.einsum("cnk,cnk->cn", residuals, residuals)
    return squared_errors @ compute_balanced_weights(y) / len(y)


def compute_fractions(brier_scores: Floats) -> Floats:
    """Return weights that sum to 1, from squared errors that are about 1 without any signal."""
    tolerance = RELATIVE_BRIER_TOLERANCE * brier_scores.min() + ABSOLUTE_BRIER_TOLERANCE
    fractions = softmax(-brier_scores / tolerance)
    fractions = np.where(fractions < MIN_RELATIVE_FRACTION / len(fractions), 0, fractions)
    fractions /= fractions.sum()
    return fractions


def _estimate_standard_error(scores: Floats, y: Ints) -> float:
    """Return the standard error of the balanced error of `scores`."""
    class_sizes = np.unique(y, return_counts=True)[1]
    error_counts = class_sizes * compute_class_means(scores.argmax(axis=1) != y, y)
    # Pseudocounts give a class without errors a positive variance.
    error_rates = (error_counts + 0.25) / (class_sizes + 0.5)
    return float(np.sqrt((error_rates * (1 - error_rates) / class_sizes).sum()) / len(class_sizes))
