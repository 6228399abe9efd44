"""Stage 1: transform samples to the scale of each domain, and find the nearest domain."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ray_micro.arrays import Bools, Floats
from ray_micro.methods.classifiers.portable import PortableClassifier
from ray_micro.methods.preprocessing.ranks import compute_normal_scores
from ray_micro.model.conformity.detector import Conformity
from ray_micro.model.domain.domain_model import DomainModel
from ray_micro.model.stages.context import InferenceContext
from ray_micro.model.stages.coverage import (
    Missingness,
    compute_missingness,
    has_sufficient_evidence,
)
from ray_micro.model.stages.distance import find_shared_gene_levels, measure_distance
from ray_micro.model.stages.outliers import find_outliers, normalize_without_outliers

# Rank conversion loses information, so a sample in the training unit is converted only if that
# reduces its distance to less than this fraction.
MAX_CONVERTED_RATIO = 0.9


@dataclass(frozen=True)
class DomainBatch:
    """A batch of samples on the scale of `domain`. Every array has one row for each sample.

    Attributes
    ----------
    values
        Normalized, over the domain's genes. NaN where `missing_mask` or `outlier_mask` is set.
    distance
        The reconstruction error divided by its limit.
    in_range_mask
        The samples that are within the training ranges as a whole.
    converted_mask, unit_mismatch_mask
        The samples in another unit that were converted, and those that the domain cannot convert.
    """

    domain: DomainModel
    values: Floats
    missing_mask: Bools
    outlier_mask: Bools
    distance: Floats
    in_range_mask: Bools
    converted_mask: Bools
    unit_mismatch_mask: Bools

    @cached_property
    def in_distribution_mask(self) -> Bools:
        """The samples that are in range, and within the limit of the distance."""
        return self.in_range_mask & (self.distance <= 1)

    @cached_property
    def conformity(self) -> Sequence[Conformity | None]:
        """Each sample's class conformity, or None if it cannot be assessed."""
        if detector := self.domain.conformity:
            return detector.assess_samples(self.values.take(detector.genes, axis=1))
        return [None] * len(self.values)

    def compute_missingness(self, row: int) -> Missingness:
        """Return the missingness of one sample, in which masked outliers count as missing."""
        return compute_missingness(self.domain, self.missing_mask[row] | self.outlier_mask[row])


class HarmonizedSample:
    """One sample on the scale of its nearest domain. This is all that a quality check sees.

    Attributes
    ----------
    raw_values
        Over the model's genes, with NaN in place of infinite values.
    values, missing_mask, outlier_mask, distance, is_in_range, is_in_distribution, is_converted
        Its `row` of the nearest of `domain_batches`.
    """

    def __init__(
        self,
        domain_batches: Sequence[DomainBatch],
        portable: PortableClassifier | None,
        *,
        row: int,
        domain_index: int,
        raw_values: Floats,
        has_infinite_values: bool,
    ) -> None:
        nearest = domain_batches[domain_index]
        self.domain_batches = domain_batches
        self.row = row
        self.domain_index = domain_index
        self.domain = nearest.domain
        self.raw_values = raw_values
        self.has_infinite_values = has_infinite_values
        self.values: Floats = nearest.values[row]
        self.missing_mask: Bools = nearest.missing_mask[row]
        self.outlier_mask: Bools = nearest.outlier_mask[row]
        self.distance = float(nearest.distance[row])
        self.is_in_distribution = bool(nearest.in_distribution_mask[row])
        self.is_in_range = bool(nearest.in_range_mask[row])
        self.is_converted = bool(nearest.converted_mask[row])
        self.has_unit_mismatch = bool(nearest.unit_mismatch_mask[row])
        self.missingness = nearest.compute_missingness(row)
        self._portable = portable

    @cached_property
    def portable_values(self) -> Floats | None:
        """The input of the portable classifier, or None if there is none or it lacks evidence.

        It is computed on demand, because ranking every gene is slow.
        """
        if self._portable is None:
            return None
        if self.domain.preprocessor.conversion == "logarithm":  # too few genes to rank
            values = np.full(len(self.raw_values), np.nan)
            values[self.domain.columns] = self.values
        else:
            values = compute_normal_scores(self.raw_values)
            if self.is_in_distribution:  # otherwise the gene ranges do not apply
                values[self.domain.columns[self.outlier_mask]] = np.nan
        return values if has_sufficient_evidence(self._portable, ~np.isnan(values)) else None


def harmonize_samples(raw_values: Floats, context: InferenceContext) -> list[HarmonizedSample]:
    """Harmonize each row of `raw_values`, shape (n_samples, n_model_genes), independently."""
    infinite_mask = np.isinf(raw_values)
    infinite_rows = infinite_mask.any(axis=1)
    if infinite_rows.any():
        raw_values = np.where(infinite_mask, np.nan, raw_values)
    domain_batches = [harmonize_to_domain(raw_values, domain) for domain in context.domains]
    # Conversion brings any sample nearer, so a domain that accepts it unconverted comes first.
    sort_keys = [
        (
            batch.distance,
            batch.converted_mask & batch.in_distribution_mask,
            ~batch.in_distribution_mask,
        )
        for batch in domain_batches
    ]
    nearest_indices = np.lexsort(np.transpose(sort_keys, (1, 2, 0)))[:, 0]
    return [
        HarmonizedSample(
            domain_batches,
            context.portable,
            row=row,
            domain_index=domain_index,
            raw_values=raw_values[row],
            has_infinite_values=bool(infinite_rows[row]),
        )
        for row, domain_index in enumerate(nearest_indices.tolist())
    ]


def harmonize_to_domain(raw_values: Floats, domain: DomainModel) -> DomainBatch:
    """Normalize `raw_values` (samples by model genes), mask outliers and convert other units."""
    if raw_values.shape[1] != len(domain.columns):
        raw_values = raw_values.take(domain.columns, axis=1)
    values, outlier_mask = normalize_without_outliers(domain, raw_values)
    distance, range_violation_mask = measure_distance(domain, values)

    checked_values = raw_values.take(domain.checked_genes, axis=1)
    checked_values[outlier_mask.take(domain.checked_genes, axis=1)] = np.nan
    other_range_mask = domain.scale.find_out_of_range(checked_values)
    mismatch_mask = other_range_mask.copy()
    if mismatch_mask.any():
        mismatch_mask &= domain.scale.find_other_scale(checked_values)

    converted_mask = np.zeros(len(values), bool)
    uses_ranks = domain.preprocessor.conversion == "ranks"
    candidate_mask = mismatch_mask | (((distance > 1) | range_violation_mask) & uses_ranks)
    if domain.can_convert_units and len(rows := np.flatnonzero(candidate_mask)):
        new_values = domain.preprocessor.convert_units(raw_values[rows])
        new_outlier_mask = find_outliers(domain, new_values)
        new_values[new_outlier_mask] = np.nan
        new_distance, new_violation_mask = measure_distance(domain, new_values)
        accepted_mask = mismatch_mask[rows] | (new_distance < MAX_CONVERTED_RATIO * distance[rows])
        rows = rows[accepted_mask]
        values[rows] = new_values[accepted_mask]
        outlier_mask[rows] = new_outlier_mask[accepted_mask]
        distance[rows] = new_distance[accepted_mask]
        range_violation_mask[rows] = new_violation_mask[accepted_mask]
        converted_mask[rows] = True
        mismatch_mask[rows] = False

    if uses_ranks and other_range_mask.any():
        # Only shared gene levels show that values in another range are from the same platform.
        range_violation_mask |= other_range_mask & ~find_shared_gene_levels(domain, values)
    return DomainBatch(
        domain=domain,
        values=values,
        missing_mask=np.isnan(raw_values),
        outlier_mask=outlier_mask,
        distance=distance,
        in_range_mask=~range_violation_mask & ~mismatch_mask,
        converted_mask=converted_mask,
        unit_mismatch_mask=mismatch_mask,
    )
