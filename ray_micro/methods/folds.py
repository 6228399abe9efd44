"""Training folds, grouped so that they share passes over a `NormalizedMatrix`."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ray_micro.arrays import Bools, Floats, Ints
from ray_micro.methods.classes import count_groups_per_class, pool_small_classes
from ray_micro.methods.matrix import NormalizedMatrix, Tile, select_sketch_genes
from ray_micro.methods.moments import Moments
from ray_micro.methods.preprocessing.normalization import NormalizationSpec, SampleFactors
from ray_micro.methods.preprocessing.scaling import Scaler, Scaling
from ray_micro.methods.serial import InMemoryShards, create_serial_pool, map_items_serially
from ray_micro.protocols import MapFunction, PoolFactory

MAX_GRAM_SAMPLES = 2000  # no (n_samples, n_samples) matrix is formed for a larger fold


@dataclass(frozen=True)
class Fold:
    """The training samples of one fit.

    Attributes
    ----------
    rows
        Row indices in the matrix.
    y, groups
        The class or other stratum, numbered from 0, and the group (patient) of each row.
    median_sd
        The median, over the non-constant sketch genes, of the standard deviation in `rows`.
    is_inner
        Whether this is an inner fold of the preceding outer fold. The inner folds of one outer
        fold hold out disjoint samples.
    target, residuals
        What the final step is fitted to, and what genes are scored against if not the classes.
    housekeeping_genes
        The columns that a panel model has besides its markers.
    """

    rows: Ints
    y: Ints
    groups: Ints
    median_sd: float
    is_inner: bool = False
    target: NDArray[Any] | None = None
    residuals: Floats | None = None
    housekeeping_genes: Ints = field(default_factory=lambda: np.empty(0, int))

    @classmethod
    def from_sketch(
        cls, sketch: Tile, rows: Ints, y: Ints, groups: Ints, is_inner: bool = False
    ) -> Fold:
        """Create a fold, with `median_sd` estimated from `rows` of `sketch`."""
        sds = Moments.from_columns(sketch.values, rows).compute_sd()[sketch.get_variable_mask(rows)]
        return cls(rows, y, groups, float(np.median(sds)) if len(sds) else 0.0, is_inner)

    @cached_property
    def class_group_counts(self) -> Ints:
        """The number of groups (patients) in each class."""
        return count_groups_per_class(self.y, self.groups)

    @cached_property
    def pooled_y(self) -> Ints:
        """The result of `pool_small_classes`."""
        return pool_small_classes(self.y, self.groups)

    @property
    def n_classes(self) -> int:
        """The number of classes in `y`."""
        return int(self.y.max()) + 1

    def pad_weights(self, weights: Floats, n_samples: int) -> Floats:
        """Transpose `weights` (len(rows), k) to (k, n_samples), with zeros outside `rows`.

        Multiplying the whole matrix by the result avoids a copy of the fold's rows.
        """
        padded = np.zeros((weights.shape[1], n_samples))
        padded[:, self.rows] = weights.T
        return padded

    def fit_scaler(self, values: Floats, scaling: Scaling) -> Scaler:
        """Fit a `Scaler` to the fold's `rows` of `values` (n_samples, n_genes)."""
        return Scaler.fit(values, self.rows, scaling, self.median_sd)


@dataclass(frozen=True)
class NestedFolds:
    """An outer fold followed by its inner folds, which share sums and unsupervised results.

    Attributes
    ----------
    holdout_fold_indices
        For each row of the outer fold, the index in `folds` of the fold that holds it out, or 0.
    has_class
        Whether a fold contains a class of the outer fold: (n_folds, n_classes).
    """

    folds: Sequence[Fold]
    holdout_fold_indices: Ints
    has_class: Bools

    @classmethod
    def from_folds(cls, folds: Sequence[Fold]) -> NestedFolds:
        """Group the outer fold ``folds[0]`` with its inner folds ``folds[1:]``."""
        outer_fold = folds[0]
        row_masks = np.array([np.isin(outer_fold.rows, fold.rows, kind="table") for fold in folds])
        class_indicators = np.eye(outer_fold.n_classes, dtype=bool)[outer_fold.y]
        return cls(folds, np.argmin(row_masks, axis=0), row_masks @ class_indicators)

    @property
    def outer_fold(self) -> Fold:
        """The fold that the inner folds are subsets of."""
        return self.folds[0]

    def compute_class_moments(self, values: Floats) -> Moments:
        """Return the per-class moments of `values` in all folds: (n_classes, n_folds * n_genes)."""
        outer_fold = self.outer_fold
        return Moments.from_strata(values, outer_fold.rows, outer_fold.y, self.holdout_fold_indices)


class GeneScorer(Protocol):
    """Scores genes against one type of outcome, under the settings of the step `ranker`."""

    def __call__(
        self, ranker: Any, nested_folds: NestedFolds, tile: Tile, /, *, moderate: bool
    ) -> Floats:
        """Return the scores of the genes of `tile`, as `Ranker.score_tile` does for classes."""


def _score_by_class(
    ranker: Any, nested_folds: NestedFolds, tile: Tile, *, moderate: bool
) -> Floats:
    """Score the genes of `tile` against the folds' classes: the default `GeneScorer`."""
    scores: Floats = ranker.score_tile(nested_folds, tile, moderate=moderate)
    return scores


@dataclass(frozen=True)
class FoldSet:
    """The input of a selector or a projection, which returns a list with one result per fold.

    Attributes
    ----------
    platforms
        The platform of each row of `data`, numbered from 0, or None if there is one.
    cache
        Results that several steps reuse, keyed by their settings. Neither the constructor nor
        `dataclasses.replace` accepts or copies it, so it cannot leak to other folds.
    """

    data: NormalizedMatrix
    folds: tuple[Fold, ...]
    seed: int
    workers: PoolFactory = create_serial_pool
    map: MapFunction = map_items_serially
    score_genes: GeneScorer = field(default=_score_by_class, kw_only=True)
    platforms: Ints | None = field(default=None, kw_only=True)
    cache: dict[Hashable, Any] = field(default_factory=dict, init=False)

    @property
    def sample_platforms(self) -> Ints:
        """`platforms`, with zeros for a single platform."""
        return np.zeros(self.data.n_samples, int) if self.platforms is None else self.platforms

    @cached_property
    def nested_folds(self) -> list[NestedFolds]:
        """`folds`, grouped by outer fold."""
        starts = [index for index, fold in enumerate(self.folds) if not fold.is_inner]
        bounds = pairwise([*starts, len(self.folds)])
        return [NestedFolds.from_folds(self.folds[start:stop]) for start, stop in bounds]

    @classmethod
    def from_matrix(cls, values: Floats, rows: Ints, y: Ints, seed: int) -> FoldSet:
        """Create a single fold of `rows` over the in-memory `values`, without normalization."""
        ones = np.ones(len(values))
        sketch_genes = select_sketch_genes(values.shape[1])
        sketch_values = values.take(sketch_genes, axis=1)
        data = NormalizedMatrix(
            InMemoryShards(values),
            values.shape[1],
            SampleFactors(NormalizationSpec(), ones, ones, ones),
            Tile(sketch_genes, sketch_values, sketch_values),
            is_complete=not np.isnan(values).any(),
            mixed_units=False,
        )
        return cls(data, (Fold.from_sketch(data.sketch, rows, y, rows),), seed)


def compute_weighted_sums(
    fold_weights: Sequence[tuple[Fold, Floats]], values: Floats
) -> Sequence[Floats]:
    """Return ``weights.T @ values[fold.rows]`` for each of `fold_weights`.

    Every column of weights must sum to 0, which centers the genes. Missing values are imputed
    with the fold's mean.
    """
    float64_values = values.astype(np.float64, copy=False)
    sums = []
    # One stacked product would make each fold's rounding depend on the other folds in its batch.
    for fold, weights in fold_weights:
        padded_weights = fold.pad_weights(weights, len(values))
        fold_sums = padded_weights @ float64_values
        incomplete_mask = np.isnan(fold_sums[:1]).any(axis=0)
        if incomplete_mask.any():
            incomplete_values = values[:, incomplete_mask]
            centered = fold.fit_scaler(incomplete_values, "none").transform(incomplete_values)
            fold_sums[:, incomplete_mask] = padded_weights @ centered
        sums.append(fold_sums)
    return sums
