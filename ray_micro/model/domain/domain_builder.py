"""Build a `DomainModel` from fitted members and the statistics of its training samples."""

from dataclasses import dataclass
from functools import cached_property
from math import ceil

import numpy as np

from ray_micro.arrays import Floats, Ints
from ray_micro.methods.folds import Fold
from ray_micro.methods.gene_statistics import GeneProfile
from ray_micro.methods.preprocessing.normalization import MIN_ARRAY_GENES, NormalizationSpec
from ray_micro.model.domain.domain_model import ClassRanges, DomainModel
from ray_micro.model.domain.members import Member
from ray_micro.model.domain.novelty import NoveltyDetector
from ray_micro.model.domain.preprocessor import Conversion, Preprocessor
from ray_micro.model.domain.ranges import GeneRanges
from ray_micro.model.domain.scale import ScaleCheck

MAX_CHECKED_GENES = 1024
QUANTILE_COUNT = 2001
MAX_QUANTILE_SAMPLES = 20
TYPICAL_MISSING_QUANTILE = 0.75  # so that a few incomplete samples change no limit
MAX_TYPICAL_MISSING_FRACTION = 0.5


@dataclass(frozen=True)
class DomainTrainingData:
    """A summary of the training samples of one domain.

    Attributes
    ----------
    reference_genes, checked_genes
        Indices into the genes of `statistics`: those to normalize by (None for all), and the
        columns of `raw_values` and `normalized_values`.
    raw_values, normalized_values
        Shape (n_samples, len(checked_genes)).
    missing_fractions
        For each sample, the fraction of the reference genes that is missing.
    fold
        The samples' classes and patients.
    """

    normalization: NormalizationSpec
    statistics: GeneProfile
    reference_genes: Ints | None
    checked_genes: Ints
    raw_values: Floats
    normalized_values: Floats
    missing_fractions: Floats
    mixed_units: bool
    fold: Fold

    def build_domain(
        self,
        name: str,
        columns: Ints,
        members: tuple[Member, ...],
        bias: Floats,
        importance: Floats,
        seed: int,
    ) -> DomainModel:
        """Fit the preprocessor and quality limits, and return the domain with these `members`."""
        statistics = self.statistics
        median_sd = 0.0 if self.mixed_units else float(np.median(statistics.sd[self.checked_genes]))
        class_ranges = None
        if len(statistics.class_mean) == len(bias):
            class_ranges = ClassRanges(statistics.class_mean, statistics.class_sd)
        values = self.normalized_values
        ranges = GeneRanges.from_statistics(statistics, median_sd, len(values))
        if self.mixed_units and values.shape[1] == len(columns):
            ranges = ranges.widen_to_include(values)
        return DomainModel(
            name=name,
            columns=columns,
            preprocessor=self.preprocessor,
            members=members,
            bias=bias,
            importance=importance,
            checked_genes=self.checked_genes,
            scale=ScaleCheck.fit(self.raw_values),
            novelty=NoveltyDetector.fit(values, self.fold.y, self.fold.groups, median_sd, seed),
            ranges=ranges,
            class_ranges=class_ranges,
        )

    @cached_property
    def preprocessor(self) -> Preprocessor:
        """The preprocessor of the domain."""
        conversion = self._select_conversion()
        missing_fraction = np.quantile(
            self.missing_fractions, TYPICAL_MISSING_QUANTILE, method="lower"
        )
        return Preprocessor(
            normalization=self.normalization,
            mean=self.statistics.mean,
            sd=self.statistics.sd,
            abundance=self.statistics.abundance,
            reference_genes=self.reference_genes,
            typical_missing_fraction=min(float(missing_fraction), MAX_TYPICAL_MISSING_FRACTION),
            conversion=conversion,
            quantiles=self._compute_quantiles() if conversion == "ranks" else None,
        )

    def _select_conversion(self) -> Conversion:
        if self.normalization.per_sample == "none" or self.mixed_units:
            return "none"
        if self.reference_genes is None and len(self.statistics.genes) >= MIN_ARRAY_GENES:
            return "ranks"
        return "logarithm"

    def _compute_quantiles(self) -> Floats:
        stride = ceil(len(self.normalized_values) / MAX_QUANTILE_SAMPLES)
        values = self.normalized_values[::stride]
        values = np.sort(values[~np.isnan(values)])
        return values.take(np.linspace(0, len(values) - 1, QUANTILE_COUNT).astype(int))


def select_checked_genes(genes: Ints) -> Ints:
    """Return at most `MAX_CHECKED_GENES` evenly spaced `genes`."""
    return genes[:: ceil(len(genes) / MAX_CHECKED_GENES)]
