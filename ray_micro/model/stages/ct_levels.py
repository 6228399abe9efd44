"""Give values that come from qPCR Ct values a level, as a cycle count has no absolute one."""

from collections.abc import Sequence

import numpy as np

from ray_micro.arrays import Floats
from ray_micro.model.domain.domain_model import DomainModel
from ray_micro.model.stages.harmonization import harmonize_to_domain


def compute_level_shifts(raw_values: Floats, domains: Sequence[DomainModel]) -> Floats:
    """Return for each sample the offset that puts it in the range of a domain that it resembles.

    It resembles one if its span is that of the training samples, and it is in distribution after
    the shift. The offset is 0 if there is none, or if the sample is in distribution as it is.
    """
    shifts = np.zeros(len(raw_values), np.float32)
    batches = [harmonize_to_domain(raw_values, domain) for domain in domains]
    pending_mask = ~np.any([batch.in_distribution_mask for batch in batches], axis=0)
    for domain in domains:
        scale = domain.scale
        if scale.is_linear or not domain.can_convert_units:
            continue
        values = raw_values.take(domain.columns[domain.checked_genes], axis=1)
        minima = np.fmin.reduce(values, axis=1)
        maxima = np.fmax.reduce(values, axis=1)
        lowest = np.fmax(scale.minimum_range[0] - minima, scale.maximum_range[0] - maxima)
        highest = np.fmin(scale.minimum_range[1] - minima, scale.maximum_range[1] - maxima)
        # The training ranges omit their tails, and so get a margin of their own width.
        margin = np.ptp(scale.minimum_range) + np.ptp(scale.maximum_range)
        rows = np.flatnonzero(pending_mask & (lowest <= highest + margin))
        if not len(rows):
            continue
        offsets = (lowest + highest)[rows] / 2
        if scale.minimum_range[0] >= 0:
            offsets = np.fmax(offsets, -minima[rows])
        mask = harmonize_to_domain(raw_values[rows] + offsets[:, None], domain).in_distribution_mask
        shifts[rows[mask]] = offsets[mask]
        pending_mask[rows[mask]] = False
    return shifts
