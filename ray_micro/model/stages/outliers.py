"""Detect single values that are implausible, so that harmonization can mask them."""

import numpy as np

from ray_micro.arrays import Bools, Floats
from ray_micro.methods.preprocessing.normalization import MIN_ARRAY_GENES
from ray_micro.model.domain.domain_model import DomainModel

# With more out-of-range values, the sample is out of distribution.
MAX_OUTLIER_FRACTION = 0.02
MIN_INFLUENCE = 0.01  # the fraction of the score variation above which a value matters
# Outliers distort the normalization if they hold this fraction of the sample's total.
MIN_DISTORTING_FRACTION = 0.02
MIN_RELATIVE_MAGNITUDE = 0.8  # of the largest outlier, to be removed in the same pass
MAX_RENORMALIZATIONS = 3
MIN_OUTLIER_PANEL_SIZE = 3  # of two genes that disagree, either may be the outlier
EXTREME_EXCESS_SD = 0.5  # standard deviations beyond the training range


def get_max_outlier_count(domain: DomainModel) -> float:
    """Return the number of out-of-range values in one sample that can be treated as outliers.

    A small table is allowed as many as the smallest array.
    """
    return MAX_OUTLIER_FRACTION * max(len(domain.columns), MIN_ARRAY_GENES)


def find_outliers(domain: DomainModel, values: Floats) -> Bools:
    """Return the mask of normalized `values` that are out of range and could affect the scores."""
    outlier_mask = domain.ranges.find_out_of_range(values)
    if outlier_mask.any():
        outlier_mask[np.count_nonzero(outlier_mask, axis=1) > get_max_outlier_count(domain)] = False
        rows, genes = np.divmod(np.flatnonzero(outlier_mask), outlier_mask.shape[1])
        influence = domain.compute_influence(values[rows, genes], genes)
        is_top_gene = domain.importance[genes] >= domain.importance[domain.top_genes[-1]]
        outlier_mask[rows, genes] = is_top_gene | (influence > MIN_INFLUENCE)
    return outlier_mask


def normalize_without_outliers(domain: DomainModel, raw_values: Floats) -> tuple[Floats, Bools]:
    """Return the normalized values, with NaN for outliers, and the outlier mask.

    A sample is normalized again without any outliers that distort its other values.
    """
    values = domain.preprocessor.normalize_samples(raw_values)
    removed_mask = np.zeros(raw_values.shape, bool)
    is_panel = domain.preprocessor.normalization.log == "panel"
    find_distorting = _find_panel_outliers if is_panel else _find_distorting_outliers
    for _ in range(1 if is_panel else MAX_RENORMALIZATIONS):
        distorting_mask = find_distorting(domain, raw_values, values)
        if not distorting_mask.any():
            break
        removed_mask |= distorting_mask
        raw_values = np.where(distorting_mask, np.nan, raw_values)
        row_mask = distorting_mask.any(axis=1)
        values[row_mask] = domain.preprocessor.normalize_samples(raw_values[row_mask])
    outlier_mask = find_outliers(domain, values) | removed_mask
    values[outlier_mask] = np.nan
    return values, outlier_mask


def _find_panel_outliers(domain: DomainModel, raw_values: Floats, values: Floats) -> Bools:
    """Return the mask of each sample's one value, if any, without which the others are in range.

    A panel's outlier shifts all its normalized values, so each gene is left out in turn.
    """
    preprocessor = domain.preprocessor
    genes = np.arange(values.shape[1])[preprocessor.reference_columns]
    outlier_mask = np.zeros(values.shape, bool)
    if len(genes) < MIN_OUTLIER_PANEL_SIZE:
        return outlier_mask
    for row in np.flatnonzero(domain.ranges.find_out_of_range(values).any(axis=1)):
        variants = np.tile(raw_values[row], (len(genes), 1))
        variants[np.arange(len(genes)), genes] = np.nan
        variants = preprocessor.normalize_samples(variants)
        errors = np.square((variants - preprocessor.mean) / domain.ranges.margin)
        best = np.nansum(errors, axis=1).argmin()
        outlier_mask[row, genes[best]] = not domain.ranges.find_out_of_range(variants[best]).any()
    return outlier_mask & ~np.isnan(raw_values)


def _find_distorting_outliers(domain: DomainModel, raw_values: Floats, values: Floats) -> Bools:
    """Return the mask of the largest outliers, in samples whose size factor or SD they affect."""
    normalization = domain.preprocessor.normalization
    columns = domain.preprocessor.reference_columns
    distorting_mask = np.zeros(raw_values.shape, bool)
    if not normalization.depends_on_other_genes:
        return distorting_mask
    out_of_range = domain.ranges.find_out_of_range(values)
    for row in np.flatnonzero(out_of_range.any(axis=1)):
        gene_mask = out_of_range[row, columns]
        magnitudes = np.abs(values[row, columns])
        fraction = _compute_masked_fraction(np.square(magnitudes), gene_mask)
        if normalization.log == "sample":
            fraction += _compute_masked_fraction(np.abs(raw_values[row, columns]), gene_mask)
        if fraction > MIN_DISTORTING_FRACTION:
            min_magnitude = MIN_RELATIVE_MAGNITUDE * magnitudes[gene_mask].max()
            largest_mask = gene_mask & (magnitudes >= min_magnitude)
            if largest_mask.sum() <= get_max_outlier_count(domain):
                distorting_mask[row, columns] = largest_mask
    return distorting_mask


def _compute_masked_fraction(values: Floats, mask: Bools) -> float:
    return float(values[mask].sum() / (np.nansum(values) or 1))
