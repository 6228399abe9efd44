"""Measure how far normalized samples are from a domain."""

import numpy as np

from ray_micro.arrays import Bools, Floats
from ray_micro.methods.preprocessing.normalization import MIN_ARRAY_GENES
from ray_micro.model.domain.domain_model import DomainModel
from ray_micro.model.stages.outliers import EXTREME_EXCESS_SD, get_max_outlier_count


def measure_distance(domain: DomainModel, values: Floats) -> tuple[Floats, Bools]:
    """Return each sample's distance, and the mask of the samples that are out of range as a whole.

    The distance is the reconstruction error divided by its limit, so 1 is the boundary. It is
    infinite if too few genes are valid to measure it.
    """
    out_of_range = domain.ranges.find_out_of_range(values)
    range_violation_mask = np.count_nonzero(out_of_range, axis=1) > get_max_outlier_count(domain)
    checked_values = values.take(domain.checked_genes, axis=1)
    isolated_mask = out_of_range.take(domain.checked_genes, axis=1) & ~range_violation_mask[:, None]
    checked_values[isolated_mask] = np.nan
    distance = domain.novelty.compute_novelty_scores(checked_values)

    min_valid_count = min(len(domain.checked_genes), MIN_ARRAY_GENES) / 2
    distance[np.count_nonzero(~np.isnan(checked_values), axis=1) < min_valid_count] = np.inf
    if not domain.can_convert_units and len(domain.columns) >= MIN_ARRAY_GENES:
        tolerance = EXTREME_EXCESS_SD * domain.preprocessor.sd
        range_violation_mask |= domain.ranges.find_shifted_samples(values, tolerance)
    return distance, range_violation_mask


def find_shared_gene_levels(domain: DomainModel, values: Floats) -> Bools:
    """Return the mask of the samples whose `values` follow the gene means of `domain`.

    Their regression slope on the means is nearer to 1, as in training, than to 0.
    """
    if not domain.preprocessor.has_gene_levels:
        return np.zeros(len(values), bool)
    values = values.take(domain.checked_genes, axis=1)
    means = domain.preprocessor.mean[domain.checked_genes]
    shared_mask: Bools = np.nansum(values * means, axis=1) > ~np.isnan(values) @ means**2 / 2
    return shared_mask
