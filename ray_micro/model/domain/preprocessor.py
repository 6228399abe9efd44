"""The fitted preprocessing of a domain, which transforms each sample independently."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from ray_micro.arrays import MAX_LOG2_VALUE, Bools, Floats, Ints
from ray_micro.methods.preprocessing.normalization import (
    LOG_OFFSET,
    NO_CORRECTION,
    NormalizationSpec,
    SubsetCorrection,
    has_gene_levels,
    make_safe_divisor,
    normalize_samples,
)
from ray_micro.methods.preprocessing.ranks import assign_by_rank, compute_normal_scores

Conversion = Literal["none", "ranks", "logarithm"]

GOLDEN_RATIO = (1 + 5**0.5) / 2
MISSING_FRACTION_TOLERANCE = 0.01  # above the typical fraction, before normalization is corrected
MAX_INVERSE_FIT_GENES = 256
MAX_INVERSE_FIT_ERROR = 1e-3  # the unexplained fraction of variance


@dataclass(frozen=True)
class Preprocessor:
    """A normalization, and the statistics of the training samples under it.

    Attributes
    ----------
    mean, sd
        Of each gene's normalized training values.
    abundance
        Each gene's mean raw value, divided by its sample's size factor.
    reference_genes
        The indices of the genes that a sample is normalized by, or None for all genes.
    typical_missing_fraction
        The fraction of those genes that was typically missing in a training sample.
    conversion
        How a sample in another unit is converted: by ``ranks``, or by a ``logarithm`` or its
        inverse if there are too few genes to rank.
    quantiles
        For ``ranks``: evenly spaced quantiles of the normalized training values, from 0 to 1.
    """

    normalization: NormalizationSpec
    mean: Floats
    sd: Floats
    abundance: Floats
    reference_genes: Ints | None
    typical_missing_fraction: float
    conversion: Conversion = "none"
    quantiles: Floats | None = None

    @property
    def reference_columns(self) -> Ints | slice:
        """An index expression for the genes that a sample is normalized by."""
        return slice(None) if self.reference_genes is None else self.reference_genes

    @property
    def is_formula(self) -> bool:
        """Whether it belongs to a default panel, which is normalized by all of its few genes."""
        is_panel = self.normalization.log == "panel"
        return is_panel and len(self.mean[self.reference_columns]) == len(self.mean)

    @cached_property
    def has_gene_levels(self) -> bool:
        """Whether the gene means differ enough to identify the platform, unlike z-scores' means."""
        return has_gene_levels(self.mean, self.sd)

    def normalize_samples(self, raw_values: Floats) -> Floats:
        """Return the normalized values in float64, samples by genes. NaN stays NaN."""
        correction = self._compute_correction(raw_values)
        values, _ = normalize_samples(
            self.normalization, raw_values, self.reference_columns, correction
        )
        return values

    def convert_units(self, raw_values: Floats) -> Floats:
        """Return the normalized values of samples that are not in the training unit."""
        if self.quantiles is not None:
            gene_order, template = self.rank_template
            present_masks = ~np.isnan(raw_values).take(gene_order, axis=1)
            pairs = zip(raw_values, present_masks, strict=True)
            return np.array([assign_by_rank(row, template.compress(mask)) for row, mask in pairs])
        if self.normalization.log == "panel":  # it detects each sample's scale
            return self.normalize_samples(raw_values)
        if self.normalization.log == "sample":
            return self.normalize_samples(np.exp2(np.minimum(raw_values, MAX_LOG2_VALUE)))
        return self.normalize_samples(np.log2(np.maximum(raw_values, 0) + 1))

    def invert_normalization(
        self, values: Floats, genes: Ints, raw_sample: Floats, normalized_sample: Floats
    ) -> Floats:
        """Map normalized `values`, shape (..., len(genes)), to the unit of `raw_sample`.

        `normalized_sample` is the harmonized form of `raw_sample`. Both cover all domain genes.
        """
        if not self.normalization.depends_on_other_genes:
            levels = np.array(self.normalization.levels or (0,))
            levels = levels[genes] if len(levels) > 1 else levels
            return np.where(levels > 0, _invert_log(values, levels), values)
        present_genes = np.flatnonzero(~np.isnan(normalized_sample))
        if self.normalization.log == "panel":
            raw = np.where(np.isnan(normalized_sample), np.nan, raw_sample)[None]
            _, factors = normalize_samples(self.normalization, raw, self.reference_columns)
            center = np.nanmean(factors.transform_values(raw, slice(None)) - normalized_sample)
            return factors.invert_panel_transform(values + center)
        reference_values = np.maximum(raw_sample[self.reference_columns], 0)
        size_factor = float(make_safe_divisor(np.nanmean(reference_values, dtype=float)))
        fit_genes = present_genes[:: len(present_genes) // MAX_INVERSE_FIT_GENES + 1]
        x = normalized_sample[fit_genes]
        # The normalization is affine in the raw values or in their logarithms, or else rank-based.
        for uses_log in False, True:
            y = raw_sample[fit_genes].astype(float)
            if uses_log:
                y = np.log2(np.maximum(y, 0) / size_factor + LOG_OFFSET)
            slope = (y - y.mean()) @ x / (x.var() * len(x) or np.inf)
            if np.var(y - slope * x) <= MAX_INVERSE_FIT_ERROR * y.var():
                fitted: Floats = y.mean() + slope * (values - x.mean())
                return _invert_log(fitted, size_factor) if uses_log else fitted
        return np.interp(
            values, np.sort(normalized_sample[present_genes]), np.sort(raw_sample[present_genes])
        )

    @cached_property
    def rank_template(self) -> tuple[Ints, Floats]:
        """A synthetic typical sample: its genes in ascending order of value, and those values."""
        assert self.quantiles is not None
        indices = np.arange(len(self.mean))
        # A low-discrepancy sequence replaces random noise, to be identical on every machine.
        noise = compute_normal_scores(indices * GOLDEN_RATIO % 1)
        gene_order = np.argsort(self.mean + self.sd * noise, kind="stable")
        probabilities = (indices + 0.5) / len(indices)
        quantile_grid = np.linspace(0, 1, len(self.quantiles))
        return gene_order, np.interp(probabilities, quantile_grid, self.quantiles)

    def _compute_correction(self, raw_values: Floats) -> SubsetCorrection:
        """Return the training statistics of the genes present in each incomplete sample."""
        columns = self.reference_columns
        missing_mask = np.isnan(raw_values[:, columns])
        max_missing_fraction = self.typical_missing_fraction + MISSING_FRACTION_TOLERANCE
        if self.normalization.log == "panel":  # each gene is a large part of the mean
            max_missing_fraction = 0
        missing_counts = np.count_nonzero(missing_mask, axis=1)
        incomplete_mask = missing_counts > max_missing_fraction * missing_mask.shape[1]
        if not incomplete_mask.any():
            return NO_CORRECTION
        present_mask = ~missing_mask[incomplete_mask]
        abundance = _compute_masked_means(self.abundance[columns], present_mask)
        first_moment = _compute_masked_means(self.mean[columns], present_mask)
        second_moment = _compute_masked_means(
            self.mean[columns] ** 2 + self.sd[columns] ** 2, present_mask
        )
        size_factor = np.ones(len(raw_values))
        mean = np.zeros(len(raw_values))
        sd = np.ones(len(raw_values))
        size_factor[incomplete_mask] = make_safe_divisor(abundance)
        mean[incomplete_mask] = first_moment
        sd[incomplete_mask] = np.sqrt(make_safe_divisor(second_moment - first_moment**2))
        return SubsetCorrection(size_factor, mean, sd)


def _compute_masked_means(values: Floats, masks: Bools) -> Floats:
    means: Floats = masks @ values / np.maximum(masks.sum(axis=1), 1)
    return means


def _invert_log(log_values: Floats, size_factor: Floats | float) -> Floats:
    relative_values = np.exp2(np.minimum(log_values, MAX_LOG2_VALUE)) - LOG_OFFSET
    values: Floats = np.maximum(relative_values, 0) * size_factor
    return values
