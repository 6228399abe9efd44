"""Novelty detection by the PCA reconstruction error of a sample."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ray_micro.arrays import Floats, Ints, drop_duplicates
from ray_micro.methods.classes import MIN_PATIENTS, pool_small_classes
from ray_micro.methods.preprocessing.normalization import make_safe_divisor
from ray_micro.methods.preprocessing.scaling import SD_DAMPING, Scaler
from ray_micro.methods.projection.pca import GramProducts
from ray_micro.model.domain.limits import (
    FALSE_ALARM_RATE,
    TAIL_FRACTION,
    compute_prediction_interval,
)

MAX_FIT_SAMPLES = 200
MAX_COMPONENTS = 10
PRIOR_LOG_ERROR_SD = 0.5  # above most cohorts' 0.35, as the errors have a heavy upper tail
EPSILON = 1e-6


@dataclass(frozen=True)
class NoveltyDetector:
    """The subspace of the leading principal components of means of similar training patients.

    Attributes
    ----------
    basis
        Shape (n_genes, n_components).
    limits
        On the absolute error (the mean squared residual) and on the relative error (its fraction
        of the sample's variation). The second detects permuted genes where genes have no typical
        level, as with log ratios.
    """

    scaler: Scaler
    basis: Floats
    limits: Floats

    @classmethod
    def fit(cls, values: Floats, y: Ints, groups: Ints, median_sd: float, seed: int) -> Self:
        """Fit to normalized `values` of classes `y` and patients `groups`.

        The limits are prediction limits on the leave-one-out reconstruction errors.
        """
        rng = np.random.default_rng(seed)
        n_samples = len(values)
        scaler = Scaler.fit(values, np.arange(n_samples), "damped", median_sd)
        rows = rng.permutation(n_samples)[:MAX_FIT_SAMPLES]
        values = values[rows]
        Z = scaler.transform(values)
        dual_weights = _compute_dual_weights(Z, y[rows], groups[rows])
        detector = cls(scaler, Z.T @ dual_weights, np.ones(2))

        damping = SD_DAMPING * median_sd * scaler.factor
        residuals, factor_ratios = _compute_held_out_residuals(
            Z, dual_weights, detector.basis, damping, n_samples
        )
        held_out_values = values
        if n_samples * np.square(scaler.mean * scaler.factor).mean() < np.square(Z).mean():
            # Means within their standard errors, as of z-scores, are noise. Without them, a
            # left-out sample's variation grows as its residual does.
            detector = replace(detector, scaler=replace(scaler, mean=np.zeros_like(scaler.mean)))
            held_out_values = values * n_samples / max(n_samples - 1, 1)
        errors = _compute_errors(held_out_values, scaler.factor * factor_ratios, residuals)
        permuted_errors = detector._compute_reconstruction_errors(rng.permuted(values, axis=1))
        return replace(detector, limits=_compute_limits(errors, permuted_errors))

    def compute_novelty_scores(self, values: Floats) -> Floats:
        """Return each sample's larger ratio of error to limit. NaN in `values` is missing."""
        return np.asarray((self._compute_reconstruction_errors(values) / self.limits).max(axis=1))

    def _compute_reconstruction_errors(self, values: Floats) -> Floats:
        present_mask = ~np.isnan(values)
        residuals = self.scaler.transform(values)
        # Component scores shrink in proportion to the fraction of genes that are present.
        present_fraction = np.maximum(present_mask.sum(axis=1, keepdims=True), 1) / values.shape[1]
        residuals -= (residuals @ self.basis / present_fraction) @ self.basis.T
        residuals *= present_mask
        squared_residuals = np.einsum("ij,ij->i", residuals, residuals)
        return _compute_errors(values, self.scaler.factor, squared_residuals)


def _compute_errors(values: Floats, factor: Floats, squared_residuals: Floats) -> Floats:
    """Return the absolute and relative errors of `values` under `factor`: (n_samples, 2)."""
    present_mask = ~np.isnan(values)
    factor = factor * present_mask
    scaled = np.where(present_mask, values * factor, 0)
    mean_term = np.vecdot(scaled, factor) ** 2 / make_safe_divisor(np.vecdot(factor, factor))
    variation = make_safe_divisor(np.vecdot(scaled, scaled) - mean_term)
    present_counts = np.maximum(present_mask.sum(axis=1), 1)
    return np.column_stack([squared_residuals / present_counts, squared_residuals / variation])


def _compute_limits(held_out_errors: Floats, permuted_errors: Floats) -> Floats:
    """Return the limits on the absolute and relative errors. Both inputs are (n_samples, 2)."""
    absolute_errors, relative_errors = np.log(np.maximum(held_out_errors, EPSILON)).T
    rate = FALSE_ALARM_RATE / 2  # for each limit
    _, absolute_limit = compute_prediction_interval(absolute_errors, rate, PRIOR_LOG_ERROR_SD)
    _, relative_limit = compute_prediction_interval(relative_errors, rate)
    permuted = np.log(permuted_errors[:, 1] + EPSILON)
    # The relative limit excludes permuted genes, unless it would exclude typical samples too.
    held_out_high = np.quantile(relative_errors, 1 - TAIL_FRACTION)
    if np.median(permuted) > held_out_high:  # otherwise permuted genes cannot be detected
        relative_limit, _ = compute_prediction_interval(permuted, rate)
    return np.exp([absolute_limit, max(relative_limit, held_out_high)])


def _compute_dual_weights(Z: Floats, y: Ints, groups: Ints) -> Floats:
    """Return the weights of the rows of `Z` in each component: (n_samples, n_components).

    A component of the samples themselves can be one unusual patient. These are components of
    cluster means, so no combination of them separates the patients of a cluster.
    """
    gram = Z @ Z.T
    clusters = _cluster_patients(gram, pool_small_classes(y, groups), groups)
    rank = min(MAX_COMPONENTS, int(clusters.max()), Z.shape[1] // MIN_PATIENTS)
    if not rank:
        return np.zeros((len(Z), 0))
    indicators = np.eye(clusters.max() + 1)[clusters]
    averaging = indicators / indicators.sum(axis=0)
    products = GramProducts(averaging.T @ gram @ averaging)
    return averaging @ products.compute_components(np.arange(clusters.max() + 1), rank).dual_weights


def _cluster_patients(gram: Floats, strata: Ints, groups: Ints) -> Ints:
    """Return each sample's cluster of at least `MIN_PATIENTS` similar patients of one stratum.

    This is microaggregation: the most distant patient that remains is joined by its neighbors.
    """
    squared_norms = gram.diagonal()
    clusters = np.full(len(gram), -1)
    for stratum in np.unique(strata):
        rows = np.flatnonzero(strata == stratum)
        while len(np.unique(groups[rows])) >= 2 * MIN_PATIENTS:
            center = rows[squared_norms[rows].argmax()]
            neighbors = rows[np.argsort(squared_norms[rows] - 2 * gram[center, rows], stable=True)]
            member_mask = np.isin(groups[rows], drop_duplicates(groups[neighbors])[:MIN_PATIENTS])
            clusters[rows[member_mask]] = clusters.max() + 1
            rows = rows[~member_mask]
        clusters[rows] = clusters.max() + 1
    return clusters


def _compute_held_out_residuals(
    Z: Floats, dual_weights: Floats, basis: Floats, damping: Floats, n_samples: int
) -> tuple[Floats, Floats]:
    """Return the squared residual of each row of `Z` when left out of the scaler and `basis`.

    Both are sums over samples, so one term is subtracted without refitting. The second array is
    the ratio of the scaler's factors without each row to those with it, in the shape of `Z`.
    """
    n_others = max(n_samples - 1, 1)
    squares = Z * Z
    sums_of_squares = (1 - damping) ** 2 * n_samples - squares * (n_samples / n_others)
    sd = np.sqrt(np.maximum(sums_of_squares, 0) / n_others)
    # A gene that is constant in the other samples is ignored, as in `Scaler`.
    factor_ratios = np.divide(1, sd + damping, out=np.zeros_like(Z), where=sd > EPSILON)
    held_out = Z * factor_ratios * (n_samples / n_others)
    included_norms = squares.sum(axis=1)
    scores = held_out @ basis - dual_weights * np.einsum("ij,ij->i", held_out, Z)[:, None]
    basis_norms = 1 - 2 * dual_weights * (Z @ basis) + dual_weights**2 * included_norms[:, None]
    explained = (scores**2 / np.maximum(basis_norms, EPSILON)).sum(axis=1)
    return np.maximum(np.vecdot(held_out, held_out) - explained, 0), factor_ratios
