"""Differential expression between classes: an F test on patient means, adjusted for batch."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from operator import add

import numpy as np

from ray_micro.arrays import Floats, Ints
from ray_micro.methods.matrix import NormalizedMatrix, Tile
from ray_micro.methods.moments import Moments
from ray_micro.methods.preprocessing.scaling import center_and_impute
from ray_micro.study.platforms import Platform
from ray_micro.study.stratification import encode_by_first_occurrence
from ray_micro.study.study import Study

RANK_TOLERANCE = 1e-8


@dataclass(frozen=True)
class _AnovaDesign:
    """A design whose units are the distinct combinations of patient, class and batch.

    Attributes
    ----------
    unit_indices
        The unit of each sample.
    batches
        The batch of each unit.
    class_basis
        An orthonormal basis of the class effects within batches, of shape (n_units, n_effects).
    """

    unit_indices: Ints
    batches: Ints
    class_basis: Floats

    @classmethod
    def from_study(cls, study: Study, rows: Ints) -> _AnovaDesign:
        keys = np.column_stack([study.groups, study.y, study.batches])[rows]
        units, unit_indices = np.unique(keys, axis=0, return_inverse=True)
        _, unit_classes, unit_batches = units.T
        batches = encode_by_first_occurrence(unit_batches)
        indicators = _center_within_batches(np.eye(len(study.classes))[unit_classes], batches)
        vectors, singular_values, _ = np.linalg.svd(indicators, full_matrices=False)
        return cls(unit_indices, batches, vectors[:, singular_values > RANK_TOLERANCE])

    def average_by_unit(self, values: Floats) -> Floats:
        """Return the mean of each unit's rows of `values`, or NaN where all are missing."""
        if len(self.batches) == len(values):  # fast path: one sample per unit
            return values[np.argsort(self.unit_indices)]
        moments = Moments.from_labels(values, self.unit_indices)
        return np.where(moments.count > 0, moments.mean, np.nan)


def compute_false_discovery_rates(
    study: Study, platforms: Sequence[Platform], matrices: Sequence[NormalizedMatrix]
) -> Floats:
    """Return each gene's FDR, or NaN if it is untestable. `matrices` has one entry per platform."""
    from scipy.special import fdtrc

    sums = np.zeros((4, len(study.data.genes)))
    for platform, matrix in zip(platforms, matrices, strict=True):
        design = _AnovaDesign.from_study(study, platform.rows)
        tile_sums = matrix.reduce(partial(_compute_sums_of_squares, design), add)
        sums[:, platform.columns] += np.hstack(tile_sums)
    class_squares, class_dof, residual_squares, residual_dof = sums
    with np.errstate(divide="ignore", invalid="ignore"):
        f_statistics = class_squares * residual_dof / (class_dof * residual_squares)
        p_values = fdtrc(class_dof, residual_dof, f_statistics)
    is_testable = (class_dof > 0) & (residual_dof > 0)
    rates = np.full(len(p_values), np.nan)
    rates[is_testable] = adjust_p_values(np.nan_to_num(p_values[is_testable], nan=1))
    return rates


def adjust_p_values(p_values: Floats) -> Floats:
    """Return the Benjamini-Hochberg adjusted `p_values`.

    This equals `scipy.stats.false_discovery_control`. Importing `scipy.stats` for it would add
    about half a second to the default ``train``, which does not otherwise load that module.
    """
    order = np.argsort(-p_values)
    ranks = np.arange(len(p_values), 0, -1)
    adjusted = np.empty_like(p_values)
    adjusted[order] = np.minimum.accumulate(p_values[order] * len(p_values) / ranks)
    return adjusted


def compute_class_differences(values: Floats, gene_classes: Ints, y: Ints, batches: Ints) -> Floats:
    """Return each gene's batch-adjusted mean difference between one class and the rest.

    `values` has shape (n_samples, n_genes), and `gene_classes` has that class for each gene.
    """
    indicators = np.where(np.isnan(values), np.nan, y[:, None] == gene_classes)
    indicators = _center_within_batches(indicators, batches)
    values = _center_within_batches(values, batches)
    with np.errstate(invalid="ignore"):
        differences: Floats = (indicators * values).sum(axis=0) / np.square(indicators).sum(axis=0)
    return differences


def _center_within_batches(values: Floats, batches: Ints) -> Floats:
    """Subtract each batch's mean from its rows of `values`. Missing values become 0."""
    means = Moments.from_labels(values, batches).mean
    return center_and_impute(values, means[batches] if batches.any() else means)


def _compute_sums_of_squares(design: _AnovaDesign, tile: Tile) -> list[Floats]:
    """Return one (4, n_genes) array in a list, so that addition concatenates the tiles.

    Its rows are the class sum of squares, its degrees of freedom, the residual sum of squares and
    its degrees of freedom. An untestable gene has zeros.
    """
    means = design.average_by_unit(tile.values)
    values = _center_within_batches(means, design.batches)
    class_squares = np.square(design.class_basis.T @ values).sum(axis=0)
    class_dof = design.class_basis.shape[1]
    residual_squares = np.maximum(np.einsum("ug,ug->g", values, values) - class_squares, 0)
    batch_count = design.batches.max() + 1
    residual_dof = len(means) - np.isnan(means).sum(axis=0) - batch_count - class_dof
    is_testable = tile.get_variable_mask(np.arange(len(tile.values))) & (residual_dof > 0)
    sums = [class_squares, np.full(len(residual_dof), class_dof), residual_squares, residual_dof]
    return [np.array(sums) * is_testable]
