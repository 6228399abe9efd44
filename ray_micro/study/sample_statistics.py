"""Per-sample statistics from the first pass over a matrix, and the normalization they imply."""

import zlib
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from ray_micro.arrays import Bools, Floats, Ints
from ray_micro.expression import Matrix
from ray_micro.inputs import take_genes
from ray_micro.methods.matrix import NormalizedMatrix, Tile, select_sketch_genes
from ray_micro.methods.moments import Moments
from ray_micro.methods.preprocessing.normalization import (
    MIN_ARRAY_GENES,
    NormalizationSpec,
    SampleDistribution,
    SampleFactors,
    Scale,
    compute_mixed_size_factors,
    compute_size_factor_moments,
    detect_scale,
    make_safe_divisor,
)
from ray_micro.methods.preprocessing.ranks import NormalScoreMap
from ray_micro.protocols import Shards
from ray_micro.study.preprocessing_config import PreprocessingConfig

MIN_COUNT_PANEL_GENES = 12  # fewer integer features may be clinical measurements
MIN_SKEWNESS_TO_LOG = 1  # of one assay in a small table
SAMPLES_PER_STRAY_LOG_SAMPLE = 20  # rarer log-scale samples do not affect a linear study


def has_mixed_units(gene_count: int) -> bool:
    """Return whether a matrix has so few features that each may have a different unit."""
    return gene_count < MIN_ARRAY_GENES


@dataclass(frozen=True)
class SampleStatistics:
    """Statistics that each depend on one sample only, so that any fold may use them.

    Attributes
    ----------
    raw_moments
        The moments of each sample's raw values, with negative values clipped to zero.
    infinite_mask
        The samples that have an infinite value.
    sketch
        Every sample's raw values for the genes of `select_sketch_genes`.
    checksum
        A checksum of the whole matrix.
    allowed_mask
        The genes that a model may use as features, or None for all.
    """

    shards: Shards
    n_genes: int
    raw_moments: Moments
    infinite_mask: Bools
    sketch: Floats
    distribution: SampleDistribution
    checksum: int
    allowed_mask: Bools | None
    _gram_cache: dict[NormalizationSpec, Floats] = field(default_factory=dict)
    _factor_cache: dict[NormalizationSpec, SampleFactors] = field(default_factory=dict)
    # Its entries hold `shards`, so `replace` must not copy it.
    _matrix_cache: dict[NormalizationSpec, NormalizedMatrix] = field(
        default_factory=dict, init=False
    )

    @classmethod
    def from_shards(
        cls, shards: Shards, n_genes: int, allowed_mask: Bools | None = None
    ) -> SampleStatistics:
        """Summarize every sample, in one pass."""
        summarize = partial(_summarize_tile, select_sketch_genes(n_genes))
        total = shards.reduce(summarize, _merge_tile_statistics)
        sketch = np.hstack(total.sketch_blocks)
        return cls(
            shards=shards,
            n_genes=n_genes,
            raw_moments=total.moments,
            infinite_mask=total.infinite_mask,
            sketch=sketch,
            distribution=SampleDistribution.from_matrix(sketch),
            checksum=total.checksum,
            allowed_mask=allowed_mask,
        )

    @cached_property
    def normal_score_map(self) -> NormalScoreMap:
        """The map that only the portable classifier needs."""
        return NormalScoreMap.from_sketch(self.sketch)

    @property
    def n_samples(self) -> int:
        """The number of rows in the matrix."""
        return len(self.sketch)

    @property
    def is_complete(self) -> bool:
        """Whether no value is missing."""
        return bool((self.raw_moments.count == self.n_genes).all())

    @property
    def missing_fractions(self) -> Floats:
        """The fraction of each sample's values that are missing."""
        return 1 - self.raw_moments.count / self.n_genes

    @property
    def mixed_units(self) -> bool:
        """`has_mixed_units` for this matrix, which may be one platform's part of a study."""
        return has_mixed_units(self.n_genes)

    def detect_scale(self, rows: Ints | None = None) -> Scale:
        """Return the scale of the samples at `rows`, by default all."""
        return detect_scale(self.distribution, np.arange(self.n_samples) if rows is None else rows)

    def choose_normalization(self, rows: Ints, config: PreprocessingConfig) -> NormalizationSpec:
        """Resolve the ``auto`` settings of `config` from the training samples at `rows`."""
        scale = self.detect_scale(rows)
        per_sample = not self.mixed_units if config.per_sample == "auto" else config.per_sample
        unlogged = NormalizationSpec(per_sample="standardise" if per_sample else "none")
        may_log_small_table = self.mixed_units and config.log is not False
        if may_log_small_table and self.is_count_panel(rows):
            is_centered = config.per_sample == "auto"
            return NormalizationSpec("sample", "centre" if is_centered else unlogged.per_sample)
        if per_sample and config.log == "auto" and self._has_mixed_scales(rows):
            return replace(unlogged, log="mixed")
        if may_log_small_table and not per_sample:
            # Each assay is tested and divided separately, so its unit does not matter.
            assays = SampleDistribution.from_matrix(self.sketch[rows].T)
            skewed_mask = assays.skewness > MIN_SKEWNESS_TO_LOG
            log_mask = (assays.minimum >= 0) & (skewed_mask | (config.log is True))
            divisors = np.where(log_mask, assays.mean, 0)
            return NormalizationSpec("fixed", levels=tuple(divisors.tolist()))
        if config.log is False or (config.log == "auto" and scale in ("log", "signed")):
            return unlogged
        if per_sample or scale == "counts":
            return replace(unlogged, log="sample")
        # A power of two, so that most folds agree on it and share their passes.
        divisor = 2 ** np.round(np.log2(np.median(make_safe_divisor(self.raw_moments.mean[rows]))))
        return NormalizationSpec("fixed", levels=(float(divisor),))

    def normalize_matrix(self, normalization: NormalizationSpec) -> NormalizedMatrix:
        """Return the matrix under `normalization`. The first call may take a pass."""
        if normalization not in self._factor_cache:
            self._factor_cache[normalization] = self._compute_factors(normalization)
        if normalization not in self._matrix_cache:
            factors = self._factor_cache[normalization]
            genes = select_sketch_genes(self.n_genes)
            sketch = Tile(
                genes, self.sketch, factors.normalize_values(self.sketch, genes), self.allowed_mask
            )
            self._matrix_cache[normalization] = NormalizedMatrix(
                self.shards,
                self.n_genes,
                factors,
                sketch,
                self.is_complete,
                self.mixed_units,
                self._gram_cache,
            )
        return self._matrix_cache[normalization]

    def normalize_all_samples(self, config: PreprocessingConfig) -> NormalizedMatrix:
        """Return the matrix under the normalization that is chosen from all its samples."""
        return self.normalize_matrix(self.choose_normalization(np.arange(self.n_samples), config))

    def _compute_factors(self, normalization: NormalizationSpec) -> SampleFactors:
        size_factors = make_safe_divisor(self.raw_moments.mean)
        if normalization.log == "mixed":
            size_factors = compute_mixed_size_factors(self.distribution)
        moments = self.raw_moments
        if normalization.per_sample != "none":
            compute_moments = partial(_compute_transformed_moments, normalization, size_factors)
            moments = self.shards.reduce(compute_moments, Moments.merge_with)
        return SampleFactors.from_moments(normalization, size_factors, moments)

    def _has_mixed_scales(self, rows: Ints) -> bool:
        linear_count = np.count_nonzero(self.distribution.is_certainly_linear()[rows])
        log_count = np.count_nonzero(self.distribution.is_certainly_log()[rows])
        return bool(linear_count and log_count > len(rows) / SAMPLES_PER_STRAY_LOG_SAMPLE)

    def is_count_panel(self, rows: Ints) -> bool:
        """Return whether a small table holds only counts, which share each sample's depth."""
        is_counts = self.distribution.is_integer[rows].all() and self.detect_scale(rows) == "counts"
        return bool(is_counts and self.n_genes >= MIN_COUNT_PANEL_GENES)


def detect_matrix_scale(matrix: Matrix) -> Scale:
    """Return the scale that training would detect for all of `matrix`, without an engine."""
    sample_count, gene_count = matrix.shape
    genes = select_sketch_genes(gene_count)
    sketch = np.ascontiguousarray(take_genes(matrix, genes).read(0, len(genes)))
    return detect_scale(SampleDistribution.from_matrix(sketch), np.arange(sample_count))


class _TileStatistics(NamedTuple):
    moments: Moments
    infinite_mask: Bools
    sketch_blocks: list[Floats]
    checksum: int


def _summarize_tile(sketch_genes: Ints, raw: Floats, start: int) -> _TileStatistics:
    raw = np.ascontiguousarray(raw)
    checksum = zlib.crc32(raw.data, start)
    infinite_mask = np.asarray(np.isinf(raw).any(axis=1))
    if infinite_mask.any():
        raw = np.nan_to_num(raw, posinf=0, neginf=0)
    first, stop = np.searchsorted(sketch_genes, [start, start + raw.shape[1]])
    sketch = raw.take(sketch_genes[first:stop] - start, axis=1)
    return _TileStatistics(compute_size_factor_moments(raw), infinite_mask, [sketch], checksum)


def _merge_tile_statistics(left: _TileStatistics, right: _TileStatistics) -> _TileStatistics:
    return _TileStatistics(
        left.moments.merge_with(right.moments),
        left.infinite_mask | right.infinite_mask,
        left.sketch_blocks + right.sketch_blocks,
        left.checksum + right.checksum,
    )


def _compute_transformed_moments(
    normalization: NormalizationSpec, size_factors: Floats, raw: Floats, start: int
) -> Moments:
    genes = slice(start, start + raw.shape[1])
    return Moments.from_rows(normalization.transform(raw, size_factors, genes))
