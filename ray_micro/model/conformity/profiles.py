"""The expression profile of each class, and a sample's uncalibrated scores against the nearest."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from ray_micro.arrays import Floats, Ints, merge_indices
from ray_micro.methods.classes import MIN_PATIENTS
from ray_micro.methods.gene_statistics import PRIOR_SAMPLE_COUNT
from ray_micro.methods.preprocessing.normalization import MIN_ARRAY_GENES

MARKER_COUNT = 30  # for each class
MAX_COMPONENTS = 5
ITERATION_COUNT = 2
TOP_RESIDUAL_COUNT = 5
EPSILON = 1e-6


class ProfileScores(NamedTuple):
    """The result of `ClassProfiles.compute_scores`, with a row for each sample.

    Attributes
    ----------
    nearest, second
        The index of the nearest class, and of the other class with the largest `position`.
    nonconformity
        Shape (n_samples, 4): the log error on the markers, the log error on all genes after the
        principal components, the log sum of the highest residuals, and the negated marker cosine.
    position
        On the markers of `second`, from 0 at the mean of `nearest` to 1 at that of `second`.
    marker_fraction
        The fraction of all markers that is present.
    """

    nearest: Ints
    second: Ints
    nonconformity: Floats
    position: Floats
    marker_fraction: Floats


class _ScoreTerms(NamedTuple):
    """The parts of the scores that do not depend on the sample.

    Attributes
    ----------
    gene_factor, class_factors
        The reciprocals of the damped standard deviations: pooled, and of each class.
    markers, class_markers
        The union of the markers, and each class's indices into it.
    center, effects
        The mean of the scaled class means on `markers`, and each class's difference from it.
    axes
        ``axes[i, j]`` is the effect of class j minus that of class i, on the markers of class j.
    """

    gene_factor: Floats
    class_factors: Floats
    markers: Ints
    class_markers: Ints
    marker_factor: Floats
    center: Floats
    effects: Floats
    squared_effects: Floats
    axes: Floats


@dataclass(frozen=True)
class ClassProfiles:
    """The normalized expression of two or more classes, over one list of genes.

    Attributes
    ----------
    mean, sd
        Shape (n_classes, n_genes).
    markers
        Each class's up-regulated genes: indices of shape (n_classes, n_markers).
    basis
        The within-class principal components of the scaled genes: (n_components, n_genes).
    """

    mean: Floats
    sd: Floats
    markers: Ints
    basis: Floats

    @classmethod
    def fit(cls, values: Floats, y: Ints, n_classes: int) -> Self:
        """Fit to complete `values`, with shrunken standard deviations as in `GeneProfile`."""
        indicators = np.eye(n_classes, dtype=values.dtype)[:, y]
        counts = np.maximum(indicators.sum(axis=1, keepdims=True), 1)
        mean = indicators @ values / counts
        residuals = values - mean[y]
        squares = indicators @ np.square(residuals)
        prior = squares.sum(axis=0) * (PRIOR_SAMPLE_COUNT / max(len(y) - n_classes, 1))
        sd = np.sqrt((squares + prior) / (counts - 1 + PRIOR_SAMPLE_COUNT))
        return cls.from_moments(mean, sd, residuals, y)

    @classmethod
    def from_moments(cls, mean: Floats, sd: Floats, residuals: Floats, y: Ints) -> Self:
        """Select markers, and fit components to the within-class `residuals`, which it rescales."""
        scale = compute_gene_scale(sd)
        residuals *= 1 / scale
        markers = select_markers(mean, scale, MARKER_COUNT)
        return cls(mean, sd, markers, _compute_basis(residuals, y))

    def transfer_to_lab(self, genes: Ints, mean: Floats, sd: Floats, y: Ints) -> Self:
        """Map the profiles of `genes` to a lab whose samples of class `y` have `mean` and `sd`."""
        fractions = np.bincount(y, minlength=len(self.mean)) / len(y)
        effects = self.mean[:, genes] - fractions @ self.mean[:, genes]
        expected_sd = np.sqrt(fractions @ (effects**2 + self.sd[:, genes] ** 2))
        scale = compute_gene_scale(sd[None])
        ratio = np.where(np.isinf(scale), 0, scale) / compute_gene_scale(expected_sd[None])
        class_mean = (mean + ratio * effects).astype(np.float32)
        class_sd = (ratio * self.sd[:, genes]).astype(np.float32)
        markers = select_markers(class_mean, compute_gene_scale(class_sd), MARKER_COUNT)
        basis = _extract_components(self.basis[:, genes], len(self.basis))
        return type(self)(class_mean, class_sd, markers, basis)

    def compute_scores(self, values: Floats) -> ProfileScores:
        """Score each row of normalized `values` independently. NaN is missing."""
        rows = np.arange(len(values))
        terms = self._terms
        values = values.astype(np.float32, copy=False)
        deviations = values.take(terms.markers, axis=1) * terms.marker_factor - terms.center
        missing_mask = np.isnan(deviations)
        deviations[missing_mask] = 0
        presence = (~missing_mask).astype(np.float32)
        marker_counts = presence.sum(axis=1) + EPSILON
        products = np.matvec(terms.effects, deviations)
        effect_norms = np.matvec(terms.squared_effects, presence)
        nearest = (effect_norms - 2 * products).argmin(axis=1)
        norm_products = np.vecdot(deviations, deviations) * effect_norms[rows, nearest]
        cosine = products[rows, nearest] / np.sqrt(norm_products + EPSILON)
        deviations -= terms.effects[nearest] * presence
        marker_error = np.vecdot(deviations, deviations) / marker_counts
        axes = terms.axes[nearest] * presence.take(terms.class_markers, axis=1)
        projections = np.vecdot(axes, deviations.take(terms.class_markers, axis=1))
        positions = projections / (np.vecdot(axes, axes) + EPSILON)
        positions[rows, nearest] = -np.inf
        second = positions.argmax(axis=1)

        residuals = values - self.mean[nearest]
        missing_mask = np.isnan(residuals)
        residuals[missing_mask] = 0
        standardized = residuals * terms.class_factors[nearest]
        standardized.partition(-min(TOP_RESIDUAL_COUNT, values.shape[1]))
        top_residuals = np.maximum(standardized[:, -TOP_RESIDUAL_COUNT:], 0).sum(axis=1)
        residuals *= terms.gene_factor
        components = np.matvec(self.basis, residuals)
        gene_counts = values.shape[1] + EPSILON - np.count_nonzero(missing_mask, axis=1)
        # Component scores shrink in proportion to the fraction of genes that are present.
        explained = np.vecdot(components, components) * (values.shape[1] / gene_counts)
        error = np.maximum(np.vecdot(residuals, residuals) - explained, 0) / gene_counts

        scores = np.array([marker_error, error, top_residuals, -cosine])
        scores[:-1] = np.log(scores[:-1] + EPSILON)
        marker_fraction = marker_counts / len(terms.markers)
        return ProfileScores(nearest, second, scores.T, positions[rows, second], marker_fraction)

    @cached_property
    def _terms(self) -> _ScoreTerms:
        scale = compute_gene_scale(self.sd)
        gene_factor = 1 / scale
        markers = merge_indices([self.markers.ravel()])
        class_markers = np.searchsorted(markers, self.markers)
        scaled_mean = self.mean.take(markers, axis=1) * gene_factor[markers]
        center = scaled_mean.mean(axis=0)
        effects = scaled_mean - center
        return _ScoreTerms(
            gene_factor=gene_factor,
            class_factors=1 / (self.sd + (scale - _pool_deviations(self.sd))),
            markers=markers,
            class_markers=class_markers,
            marker_factor=gene_factor[markers],
            center=center,
            effects=effects,
            squared_effects=effects * effects,
            axes=np.take_along_axis(effects, class_markers, 1) - effects.take(class_markers, 1),
        )


def compute_gene_scale(sd: Floats) -> Floats:
    """Pool `sd`, shape (n_classes, n_genes), over the classes, and add its median to damp it.

    Few genes may each have their own unit, so `sd` is then doubled. A constant gene gets infinity.
    """
    pooled_sd = _pool_deviations(sd)
    middle = len(pooled_sd) // 2
    has_one_unit = len(pooled_sd) >= MIN_ARRAY_GENES
    scale = pooled_sd + (np.partition(pooled_sd, middle)[middle] if has_one_unit else pooled_sd)
    return np.where(scale > EPSILON, scale, np.inf)


def select_markers(mean: Floats, scale: Floats, count: int) -> Ints:
    """Return up to `count` genes for each class, those furthest above every other class `mean`."""
    count = min(count, max(mean.shape[1] // len(mean), 1))
    highest = np.full_like(mean[0], -np.inf)
    runner_up = highest
    for row in mean:  # many times faster than a partition along the classes
        runner_up = np.maximum(runner_up, np.minimum(highest, row))
        highest = np.maximum(highest, row)
    margins = mean - np.where(mean == highest, runner_up, highest)
    return np.sort(np.argpartition(-margins / scale, count - 1)[:, :count])


def _compute_basis(residuals: Floats, y: Ints) -> Floats:
    """Return the leading components of the means of clusters of similar `residuals`.

    A cluster has at least `MIN_PATIENTS` rows of one class, so no component describes fewer.
    """
    class_sizes = np.bincount(y)
    cluster_counts = np.maximum(class_sizes // MIN_PATIENTS, 1)
    rank = min(MAX_COMPONENTS, (cluster_counts - 1).sum(), residuals.shape[1] // MIN_PATIENTS)
    if not rank:
        return residuals[:0].copy()
    row_factors = 1 / np.sqrt(np.vecdot(residuals, residuals) + EPSILON)  # to limit any outlier
    # Subspace iteration from a pseudorandom start that is equal on every machine.
    angles = np.outer(np.square(np.arange(len(y))), np.arange(1, rank + 1))
    scores = np.cos(angles).astype(np.float32)
    for _ in range(ITERATION_COUNT):
        products = residuals @ ((scores.T * row_factors) @ residuals).T
        scores = np.linalg.svd(products * row_factors[:, None], full_matrices=False).U

    # Rows are sorted by class, and then by the signs of their scores.
    order = np.lexsort([*(scores * np.sign(scores[0]) > 0).T[::-1], y])
    ranks = np.argsort(order) - (np.cumsum(class_sizes) - class_sizes)[y]
    clusters = (np.cumsum(cluster_counts) - cluster_counts)[y]
    clusters += ranks * cluster_counts[y] // class_sizes[y]
    indicators = np.eye(cluster_counts.sum(), dtype=np.float32)[:, clusters]
    return _extract_components((indicators * row_factors) @ residuals, rank)


def _extract_components(vectors: Floats, rank: int) -> Floats:
    """Return orthonormal rows for the `rank` leading right singular vectors of `vectors`."""
    eigenvalues, eigenvectors = np.linalg.eigh(vectors @ vectors.T)
    dual_weights = eigenvectors / np.sqrt(np.abs(eigenvalues) + EPSILON)
    basis: Floats = dual_weights.T[len(vectors) - rank :] @ vectors
    return basis


def _pool_deviations(sd: Floats) -> Floats:
    pooled_sd: Floats = np.sqrt((sd * sd).sum(axis=0) / len(sd))
    return pooled_sd
