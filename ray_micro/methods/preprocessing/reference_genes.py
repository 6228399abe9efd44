"""The normalization of a panel model, which reads only its own genes."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ray_micro.arrays import MAX_LOG2_VALUE, Bools, Floats, Ints
from ray_micro.methods.moments import Moments
from ray_micro.methods.preprocessing.normalization import (
    LOG_OFFSET,
    NormalizationSpec,
    SampleFactors,
    SubsetCorrection,
    compute_size_factor_moments,
    find_linear_panels,
    make_safe_divisor,
    normalize_samples,
)

MAX_MISREAD_FRACTION = 0.01  # of the training samples, for the scale to be detected per sample
UNLIMITED_THRESHOLD = 1e30  # finite, because a model file stores only finite numbers


@dataclass(frozen=True)
class ReferenceGenes:
    """The `genes` that each sample is normalized by, and their mean normalized values."""

    genes: Ints
    normalization: NormalizationSpec
    profile: Floats

    @classmethod
    def fit(cls, genes: Ints, raw: Floats, factors: SampleFactors) -> Self:
        """Fit to the training samples' `raw` values of `genes`, and their whole-array `factors`."""
        reference = cls(genes, _choose_normalization(raw, factors), np.zeros(len(genes)))
        for _ in range(2):  # the second estimate allows for the levels of the missing genes
            values = reference.normalize_values(raw)
            profile = Moments.from_columns(values, np.arange(len(raw))).mean
            reference = replace(reference, profile=profile - profile.mean())
        return reference

    @classmethod
    def from_single_gene(cls, genes: Ints, factors: SampleFactors) -> Self:
        """Only log-transform the one of `genes`, which has no other to be compared with."""
        normalization = NormalizationSpec()
        if _find_linear_samples(factors).all():
            normalization = NormalizationSpec(
                "fixed", levels=(float(np.median(factors.size_factor)),)
            )
        return cls(genes, normalization, np.zeros(1))

    def compute_factors(self, raw: Floats) -> SampleFactors:
        """Return the factors of the samples whose values of `genes` are `raw`."""
        return self._normalize_samples(raw)[1]

    def normalize_values(self, raw: Floats) -> Floats:
        """Return the normalized form of `raw`, whose columns are `genes`."""
        return self._normalize_samples(raw)[0]

    def _normalize_samples(self, raw: Floats) -> tuple[Floats, SampleFactors]:
        present_mask = ~np.isnan(raw)
        mean = np.vecdot(present_mask, self.profile) / make_safe_divisor(present_mask.sum(axis=1))
        return normalize_samples(self.normalization, raw, correction=SubsetCorrection(mean=mean))


def _find_linear_samples(factors: SampleFactors) -> Bools:
    log = factors.normalization.log
    return factors.size_factor != 1 if log == "mixed" else np.full(len(factors.sd), log != "none")


def _choose_normalization(raw: Floats, factors: SampleFactors) -> NormalizationSpec:
    """Keep the pseudocount that the whole array has, but estimate it from the panel."""
    linear_mask = _find_linear_samples(factors)
    pseudocount = 0.0
    if linear_mask.any():
        panel_means = make_safe_divisor(compute_size_factor_moments(raw).mean)
        pseudocount = LOG_OFFSET * np.median((factors.size_factor / panel_means)[linear_mask])
    threshold: float = MAX_LOG2_VALUE
    misread_mask = find_linear_panels(raw, threshold) != linear_mask
    if factors.normalization.log != "mixed" and misread_mask.mean() > MAX_MISREAD_FRACTION:
        threshold = -UNLIMITED_THRESHOLD if linear_mask.all() else UNLIMITED_THRESHOLD
    return NormalizationSpec("panel", "centre", (), float(pseudocount), float(threshold))
