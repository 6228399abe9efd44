"""The range of plausible values of each gene."""

from dataclasses import dataclass, replace
from functools import cached_property
from statistics import NormalDist
from typing import Self

import numpy as np

from ray_micro.arrays import Bools, Floats
from ray_micro.methods.gene_statistics import GeneProfile, mask_dominant_values
from ray_micro.methods.preprocessing.scaling import SD_DAMPING
from ray_micro.model.domain.limits import TAIL_FRACTION, compute_t_multiplier

RANGE_HALF_WIDTH_SD = NormalDist().inv_cdf(1 - TAIL_FRACTION / 2)
UNLIMITED_MARGIN = 1e30  # finite, because a model file stores only finite numbers
_ROUNDING_ERROR = 1e-5


@dataclass(frozen=True)
class GeneRanges:
    """The normalized range of each gene's classes. A value beyond its `margin` is an outlier."""

    low: Floats
    high: Floats
    margin: Floats

    @classmethod
    def from_statistics(cls, statistics: GeneProfile, median_sd: float, n_samples: int) -> Self:
        """Derive the ranges from moments, as an observed extreme is one patient's value."""
        means = statistics.class_mean.astype(float)
        sds = np.where(statistics.class_sd < 0, statistics.sd, statistics.class_sd)
        margin = compute_t_multiplier(n_samples) * (sds.max(axis=0) + SD_DAMPING * median_sd)
        # The classes of a nearly constant assay, such as a rare indicator, have no width.
        # No value in a sample of n lies beyond sqrt(n) standard deviations.
        fallback = np.where(statistics.sd > 0, n_samples**0.5 * statistics.sd, UNLIMITED_MARGIN)
        return cls(
            low=(means - RANGE_HALF_WIDTH_SD * sds).min(axis=0),
            high=(means + RANGE_HALF_WIDTH_SD * sds).max(axis=0),
            margin=np.where(margin > _ROUNDING_ERROR * statistics.sd, margin, fallback),
        )

    def widen_to_include(self, values: Floats) -> Self:
        """Double each gene's margin until it includes the training `values` (samples by genes).

        A skewed assay has valid values that are many standard deviations away.
        """
        values = mask_dominant_values(values)
        excess = np.fmax.reduce(np.fmax(self.low - values, values - self.high))
        doublings = np.ceil(np.log2(np.fmax(excess / self.margin, 1)))
        return replace(self, margin=self.margin * 2**doublings)

    def find_out_of_range(self, values: Floats) -> Bools:
        """Return the mask of `values` (samples by genes) that are beyond the margin."""
        lower_limit, upper_limit = self._limits
        return (values < lower_limit) | (values > upper_limit)

    def find_shifted_samples(self, values: Floats, tolerance: Floats) -> Bools:
        """Return the mask of samples with most `values` over `tolerance` past the same bound."""
        masks = [values < self.low - tolerance, values > self.high + tolerance]
        return np.asarray(np.mean(masks, axis=2).max(axis=0) > 1 / 2)

    def compute_excess(self, gene: int, value: float) -> float:
        """Return the distance of `value` beyond the range of `gene`, negative if within it."""
        return float(max(self.low[gene] - value, value - self.high[gene]))

    @cached_property
    def _limits(self) -> tuple[Floats, Floats]:
        return self.low - self.margin, self.high + self.margin


class UnboundedRanges(GeneRanges):
    """The ranges of a version 1 model, which stored none: every value is plausible."""

    @classmethod
    def from_gene_count(cls, n_genes: int) -> Self:
        """Create infinite ranges for `n_genes` genes."""
        return cls(np.full(n_genes, -np.inf), np.full(n_genes, np.inf), np.zeros(n_genes))
