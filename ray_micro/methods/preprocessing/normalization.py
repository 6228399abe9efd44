"""Per-sample normalization: scale detection, the log transform and standardization."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from ray_micro.arrays import MAX_LOG2_VALUE, Bools, Floats, Ints
from ray_micro.methods.moments import Moments

Scale = Literal["log", "linear", "counts", "signed"]
PerSampleNormalization = Literal["none", "centre", "standardise"]

# The pseudocount, as a fraction of the sample's mean. It damps the noise of the lowest values,
# and is about one count per million in a table of 50,000 genes.
LOG_OFFSET = 0.05
MIN_PANEL_RATIO = 1e-4  # to the mean of a panel: the value of a zero, if there is no pseudocount
# A matrix with fewer features is a table of assays with different units.
MIN_ARRAY_GENES = 100

_MIN_LINEAR_MAXIMUM = 100  # a larger maximum indicates a linear scale, whatever the skewness
_MIN_INTENSITY_SKEWNESS = 1
_MIN_RATIO_SKEWNESS = 1.5
_MIN_PROPORTION_SKEWNESS = 5
_MAX_LOG_SKEWNESS = 2
_MIN_LARGE_VALUE_FRACTION = 0.01  # more than isolated outliers account for


@dataclass(frozen=True)
class SampleDistribution:
    """Summary statistics of each row: (n_samples,). An all-missing row has NaN extremes."""

    count: Floats
    minimum: Floats
    maximum: Floats
    mean: Floats
    sd: Floats
    skewness: Floats
    is_integer: Bools
    large_value_fraction: Floats  # of the values above `MAX_LOG2_VALUE`

    @classmethod
    def from_matrix(cls, values: Floats) -> SampleDistribution:
        """Compute the statistics of each row of `values`, ignoring NaN."""
        moments = Moments.from_rows(values)
        deviations = values - moments.mean[:, None]
        cubes = deviations * deviations * deviations
        cubes[np.isnan(cubes)] = 0
        large_value_count = np.count_nonzero(values > MAX_LOG2_VALUE, axis=1)
        return cls(
            count=moments.count,
            minimum=np.fmin.reduce(values, axis=1),
            maximum=np.fmax.reduce(values, axis=1),
            mean=moments.mean,
            sd=moments.compute_sd(),
            skewness=cubes.sum(axis=1) / np.maximum(moments.m2 * moments.compute_sd(), 1e-300),
            is_integer=np.count_nonzero(np.abs(values - np.rint(values)) > 0, axis=1) == 0,
            large_value_fraction=large_value_count / np.maximum(moments.count, 1),
        )

    def is_likely_linear(self) -> Bools:
        """Return a mask of the rows that resemble intensities, counts, ratios or proportions."""
        is_nonnegative = self.minimum >= 0
        # The integers of a small table may be clinical scores, and those up to 1 are indicators.
        is_count = is_nonnegative & self.is_integer & (self.maximum > 1)
        is_count &= self.count >= MIN_ARRAY_GENES
        is_intensity = (is_count | (self.maximum > MAX_LOG2_VALUE)) & (
            (self.skewness > _MIN_INTENSITY_SKEWNESS)
            | (is_nonnegative & (self.maximum > _MIN_LINEAR_MAXIMUM))
        )
        is_ratio = (self.minimum > 0) & (np.abs(self.mean - 1) < self.sd)  # 1 is a typical value
        is_ratio &= self.skewness > _MIN_RATIO_SKEWNESS
        is_proportion = (
            is_nonnegative & (self.maximum <= 1) & (self.skewness > _MIN_PROPORTION_SKEWNESS)
        )
        return is_intensity | is_ratio | is_proportion

    def is_certainly_linear(self) -> Bools:
        """Return a mask of the rows that are linear by many large values, not by an outlier."""
        return self.is_likely_linear() & (self.large_value_fraction >= _MIN_LARGE_VALUE_FRACTION)

    def is_certainly_log(self) -> Bools:
        """Return a mask of the log-scale rows that cannot be low intensities or shallow counts."""
        return (
            ~self.is_likely_linear()
            & ~self.is_integer
            & (self.maximum < MAX_LOG2_VALUE)
            & (self.skewness < _MAX_LOG_SKEWNESS)
        )


def detect_scale(distribution: SampleDistribution, rows: Ints) -> Scale:
    """Return the scale of the majority of `rows`. ``signed`` means large values of both signs."""
    if distribution.is_likely_linear()[rows].mean() <= 0.5:
        return "signed" if np.median(distribution.maximum[rows]) > _MIN_LINEAR_MAXIMUM else "log"
    is_count = distribution.is_integer & (distribution.minimum >= 0)
    return "counts" if is_count[rows].mean() > 0.5 else "linear"


@dataclass(frozen=True)
class NormalizationSpec:
    """The per-sample normalization that was chosen from the training samples.

    Attributes
    ----------
    log
        The divisor applied before the log transform: the ``sample`` mean (for counts, proportional
        to library size), or the ``fixed`` `levels`. With ``mixed``, a sample that is certainly
        linear becomes log2(x + 1) plus a constant, and any other is treated as log-scale.
        ``panel`` suits a few genes: see `transform_panel`.
    levels
        One divisor for all genes, or one per gene. A gene whose divisor is 0 is not transformed.
    pseudocount, linear_threshold
        For ``panel``: a fraction of the sample's mean, and the argument of `find_linear_panels`.
    """

    log: Literal["none", "sample", "fixed", "mixed", "panel"] = "none"
    per_sample: PerSampleNormalization = "none"
    levels: tuple[float, ...] = ()
    pseudocount: float = 0.0
    linear_threshold: float = MAX_LOG2_VALUE

    @property
    def depends_on_other_genes(self) -> bool:
        """Whether a gene's normalized value depends on the sample's other genes."""
        return self.log in ("sample", "mixed") or self.per_sample != "none"

    def transform(self, raw: Floats, size_factor: Floats, genes: Ints | slice) -> Floats:
        """Return a log-scale float64 copy of `raw`, which holds the matrix's columns `genes`.

        `size_factor` has one value per sample.
        """
        values = raw.astype(np.float64, order="C")
        if self.log == "none":
            return values
        if self.log == "sample":
            return _log_transform(values, size_factor[:, None])
        if self.log == "mixed":
            is_linear = size_factor != 1
            values[is_linear] = _log_transform(values[is_linear], size_factor[is_linear, None])
            return values
        levels = np.array(self.levels)
        if len(levels) == 1:
            return _log_transform(values, levels) if levels[0] else values
        log_mask = levels[genes] > 0
        values[:, log_mask] = _log_transform(values[:, log_mask], levels[genes][log_mask])
        return values

    def transform_panel(self, raw: Floats, size_factor: Floats, linear_mask: Bools) -> Floats:
        """Return ``log2(x / size_factor + pseudocount)``, where x is the linear form of `raw`.

        A model of log-scale values has no pseudocount, and leaves log-scale samples as they are.
        """
        ratios = _to_linear_scale(raw, linear_mask) / size_factor[:, None] + self.pseudocount
        values = np.log2(np.maximum(ratios, MIN_PANEL_RATIO))
        return values if self.pseudocount else np.where(linear_mask[:, None], values, raw)


def find_linear_panels(raw: Floats, threshold: float) -> Bools:
    """Return the mask of the rows with two values above `threshold`, as one may be an outlier."""
    value_counts = np.count_nonzero(~np.isnan(raw), axis=1)
    linear_mask: Bools = np.count_nonzero(raw > threshold, axis=1) >= np.clip(value_counts, 1, 2)
    return linear_mask


def _to_linear_scale(raw: Floats, linear_mask: Bools) -> Floats:
    values = raw.astype(np.float64, order="C")
    powers = np.exp2(np.minimum(values, MAX_LOG2_VALUE))
    return np.where(linear_mask[:, None], np.maximum(values, 0), powers)


def _log_transform(values: Floats, divisor: Floats) -> Floats:
    """Compute ``log2(max(values, 0) / divisor + LOG_OFFSET)`` in place."""
    np.maximum(values, 0, out=values)
    values *= 1 / divisor
    values += LOG_OFFSET
    log_values: Floats = np.log2(values, out=values)
    return log_values


def compute_size_factor_moments(raw: Floats) -> Moments:
    """Return each row's count and mean (its size factor), with negative values clipped to 0."""
    return Moments.from_rows(np.maximum(raw, 0), with_variance=False)


def compute_mixed_size_factors(distribution: SampleDistribution) -> Floats:
    """Return each sample's size factor for ``log="mixed"``, where 1 marks a log-scale sample."""
    return np.where(distribution.is_certainly_linear(), 1 / LOG_OFFSET, 1.0)


def has_gene_levels(means: Floats, sd: Floats) -> bool:
    """Return whether genes differ in `means` by more than their `sd`, unlike z-scores.

    The interquartile range ignores the few genes whose means reflect a class effect.
    """
    if not (variable_mask := sd > 0).any():
        return False
    lower_quartile, upper_quartile = np.quantile(means[variable_mask], [0.25, 0.75])
    return bool(upper_quartile - lower_quartile > np.median(sd[variable_mask]))


def make_safe_divisor(values: Floats) -> Floats:
    """Return `values` with 1 in place of every entry that is not positive."""
    return np.where(values > 0, values, 1.0)


class SubsetCorrection(NamedTuple):
    """The expected statistics of each sample's measured genes, relative to those of all genes.

    It corrects for a subset whose expression is lower, or less variable, than the whole array's.
    """

    size_factor: Floats | float = 1.0
    mean: Floats | float = 0.0
    sd: Floats | float = 1.0


NO_CORRECTION = SubsetCorrection()


@dataclass(frozen=True)
class SampleFactors:
    """A `NormalizationSpec` with its per-sample parameters, each (n_samples,).

    Only ``log="panel"`` has a `linear_mask`.
    """

    normalization: NormalizationSpec
    size_factor: Floats
    center: Floats
    sd: Floats
    linear_mask: Bools | None = None

    @classmethod
    def from_moments(
        cls,
        normalization: NormalizationSpec,
        size_factor: Floats,
        moments: Moments,
        correction: SubsetCorrection = NO_CORRECTION,
    ) -> SampleFactors:
        """Derive `center` and `sd` from the `moments` of each sample's log-scale values."""
        sd: Floats = np.ones_like(size_factor)
        if normalization.per_sample == "standardise":
            sd = make_safe_divisor(moments.compute_sd()) / correction.sd
        return cls(normalization, size_factor, moments.mean - sd * correction.mean, sd)

    def normalize_values(self, raw: Floats, genes: Ints | slice) -> Floats:
        """Normalize `raw`, which holds the matrix's columns `genes`, to float64. NaN is kept."""
        return self.standardize_rows(self.transform_values(raw, genes))

    def transform_values(self, raw: Floats, genes: Ints | slice) -> Floats:
        """Return the log-scale form of `raw`, which holds the matrix's columns `genes`."""
        if self.linear_mask is None:
            return self.normalization.transform(raw, self.size_factor, genes)
        return self.normalization.transform_panel(raw, self.size_factor, self.linear_mask)

    def invert_panel_transform(self, log_values: Floats) -> Floats:
        """Undo `NormalizationSpec.transform_panel`, given the factors of a single sample."""
        pseudocount = self.normalization.pseudocount
        ratios = np.exp2(np.minimum(log_values, MAX_LOG2_VALUE)) - pseudocount
        values: Floats = np.maximum(ratios, MIN_PANEL_RATIO) * self.size_factor
        if np.all(self.linear_mask):
            return values
        return np.log2(values) if pseudocount else log_values

    def take_samples(self, rows: Ints) -> SampleFactors:
        """Return the factors of the samples at `rows`."""
        linear_mask = None if self.linear_mask is None else self.linear_mask[rows]
        parameters = (self.size_factor[rows], self.center[rows], self.sd[rows], linear_mask)
        return SampleFactors(self.normalization, *parameters)

    def standardize_rows(self, log_values: Floats) -> Floats:
        """Center and scale each row of `log_values` in place, unless `per_sample` is ``none``."""
        if self.normalization.per_sample != "none":
            log_values -= self.center[:, None]
            log_values *= 1 / self.sd[:, None]
        return log_values


def normalize_samples(
    normalization: NormalizationSpec,
    raw: Floats,
    reference_columns: Ints | slice = slice(None),
    correction: SubsetCorrection = NO_CORRECTION,
) -> tuple[Floats, SampleFactors]:
    """Return `raw` normalized, and the factors estimated from each row's `reference_columns`."""
    size_factor: Floats = np.ones(len(raw))
    linear_mask = None
    if normalization.log == "sample":
        raw_mean = compute_size_factor_moments(raw[:, reference_columns]).mean
        size_factor = make_safe_divisor(raw_mean) / correction.size_factor
    elif normalization.log == "mixed":
        distribution = SampleDistribution.from_matrix(raw[:, reference_columns])
        size_factor = compute_mixed_size_factors(distribution)
    elif normalization.log == "panel":
        linear_mask = find_linear_panels(raw[:, reference_columns], normalization.linear_threshold)
        linear_values = _to_linear_scale(raw[:, reference_columns], linear_mask)
        size_factor = make_safe_divisor(compute_size_factor_moments(linear_values).mean)
    factors = SampleFactors(normalization, size_factor, size_factor, size_factor, linear_mask)
    log_values = factors.transform_values(raw, slice(None))
    if normalization.per_sample == "none":  # `center` and `sd` are then unused
        return log_values, factors
    moments = Moments.from_rows(log_values[:, reference_columns])
    factors = SampleFactors.from_moments(normalization, size_factor, moments, correction)
    return factors.standardize_rows(log_values), replace(factors, linear_mask=linear_mask)
