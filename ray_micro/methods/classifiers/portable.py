"""``portable``: a contrast of up- against down-regulated genes, for cross-platform transfer.

Another platform adds an unknown offset to every gene, and retains an unknown fraction of the
training samples' mean expression profile. The weights are therefore simple and spread over many
genes, so that offsets cancel; orthogonal to the profile; and computed at prediction time, from
the genes that the sample has.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from ray_micro.arrays import Bools, Floats, Ints, drop_duplicates
from ray_micro.methods.classifiers.portable_effects import (
    CohortStatistics,
    pool_cohort_effects,
    shrink_effects,
)
from ray_micro.methods.preprocessing.normalization import (
    MIN_ARRAY_GENES,
    make_safe_divisor,
)

# Effects and standard deviations (SD) are in units of the median gene's within-class SD.
CONTRAST_SIZES = (3, 10, 30, 100)  # genes on each side of the contrasts that are blended
MIN_CONTRAST_GENES = 3  # removing the mean and the profile costs two degrees of freedom
PLATFORM_OFFSET_SD = 4.0  # of a gene's offset on another platform
NOISE_DAMPING = 2.5  # added in quadrature to a gene's noise when genes are ranked and weighted
SHARED_NOISE_FRACTION = 0.03  # variance common to a contrast's genes, over its squared separation
LOGIT_GAIN = 0.38  # log odds per SD of a score, when `skill` is 1
EVIDENCE_SCALE = 1.5  # the `Contrast.evidence` below which the log odds shrink towards 0
LOW_EXPRESSION_PREFERENCE = 0.2  # such a gene's low state is background on every platform


@dataclass(frozen=True)
class Contrast:
    """`weights` (n_classes, n_genes), scaled so that each class's effects score 1.

    Attributes
    ----------
    evidence
        That score in standard deviations of noise and platform offsets, averaged over classes.
    """

    weights: Floats
    evidence: float


@dataclass(frozen=True, eq=False)
class PortableClassifier:
    """Per-gene statistics pooled over cohorts, from which a `Contrast` is computed per sample.

    Attributes
    ----------
    effects
        The shrunken class effects: (n_classes, n_genes).
    noise, profile
        Each gene's within-class standard deviation, and its standardized mean expression.
    skill
        The classes' separability within a platform: 0 is chance, and 1 is perfect.
    relative_standard_error
        The standard error of an effect, divided by its gene's `noise`.
    """

    effects: Floats
    noise: Floats
    profile: Floats
    skill: float
    relative_standard_error: float

    @classmethod
    def fit(
        cls, cohorts: Sequence[CohortStatistics], n_genes: int, skill: float
    ) -> PortableClassifier:
        """Pool `cohorts`, whose genes are indices below `n_genes`, and shrink the effects."""
        n_classes = len(cohorts[0].information)
        units = np.array([compute_median_sd(cohort.sd) for cohort in cohorts])
        # Rescale only halfway: a noisy platform's effects are larger too, but not in proportion.
        units = np.sqrt(units * np.exp(np.log(units).mean()))
        sums = np.zeros((len(cohorts), n_classes, n_genes))
        sd = np.zeros((len(cohorts), n_genes))
        for i, cohort in enumerate(cohorts):
            sums[i][:, cohort.genes] = cohort.sums * (cohort.sd > 0) / units[i]
            sd[i, cohort.genes] = cohort.sd / units[i]
        information = np.array([cohort.information for cohort in cohorts])
        raw_effects, variances, noise = pool_cohort_effects(information, sums, sd)
        effects = shrink_effects(raw_effects, variances, int(np.count_nonzero(noise)))
        # Shrinkage moves each class towards the mean of all samples, so a small class moves most.
        # The midpoint must follow: otherwise that class's noise biases calls to the large class.
        center_shifts = [
            unit * cohort.class_fractions @ (raw_effects - effects)
            for cohort, unit in zip(cohorts, units, strict=True)
        ]
        measured_mask = noise > 0
        standard_errors = np.sqrt(variances.mean(axis=0))[measured_mask]
        median_noise = compute_median_sd(noise)
        return cls(
            effects=effects / median_noise,
            noise=noise / median_noise,
            profile=_pool_profiles(cohorts, np.array(center_shifts)),
            skill=skill,
            relative_standard_error=compute_median_sd(standard_errors / noise[measured_mask]),
        )

    def restrict_to_genes(self, genes: Ints) -> PortableClassifier:
        """Return a copy whose effects are 0 outside `genes`."""
        effects = np.zeros_like(self.effects)
        effects[:, genes] = self.effects[:, genes]
        return replace(self, effects=effects)

    def rank_genes(self, coverage: Floats) -> Ints:
        """Return the genes with an effect, interleaving each class's up and down rankings.

        A gene's score is weighted by `coverage`, the fraction of cohorts that measure it.
        """
        scores = np.vstack([self._gene_scores, -self._gene_scores]) * coverage
        rankings = np.argsort(-scores, axis=1, kind="stable")
        ranking_order = np.argsort(-scores.max(axis=1), kind="stable")
        genes = drop_duplicates(rankings[ranking_order].T.ravel())
        return genes[self.effects[:, genes].any(axis=0)]

    def compute_contrast(self, present_mask: Bools, offset_sd: float | None = None) -> Contrast:
        """Return the contrast of the genes in `present_mask`, for offsets of `offset_sd`.

        The default is `PLATFORM_OFFSET_SD`.
        """
        offset_sd = PLATFORM_OFFSET_SD if offset_sd is None else offset_sd
        return self._cached_contrast(np.packbits(present_mask).tobytes(), offset_sd)

    def compute_prototype(self, present_mask: Bools) -> Floats:
        """Return the weights of a contrast that depends on no offset model: (n_classes, n_genes).

        Genes are weighted by effect over noise plus the median noise, and the contrasts of all
        sizes have equal lengths.
        """
        return self._cached_prototype(np.packbits(present_mask).tobytes())

    def compute_evidence_fraction(self, present_mask: Bools) -> float:
        """Return the evidence of `present_mask` over that of all genes, both net of the null."""
        present_evidence = self._compute_excess_evidence(present_mask)
        all_genes_mask = np.ones_like(present_mask)
        total_evidence = self._compute_excess_evidence(all_genes_mask)
        if total_evidence > self._null_classifier.compute_contrast(all_genes_mask).evidence:
            return present_evidence / total_evidence
        # Without any signal, all genes are equally useful, so only their number matters.
        return float(np.count_nonzero(present_mask) >= min(MIN_ARRAY_GENES, len(present_mask)))

    def compute_terms(self, values: Floats, weights: Floats) -> tuple[Floats, float]:
        """Apply `weights` (n_classes, n_genes) to the residuals of one sample on `profile`.

        Return each gene's terms, whose sum is in standard deviations of the sample's offsets, and
        the fraction of the sample's variance that those offsets account for.
        """
        residuals, unexplained_fraction = compute_profile_residuals(values, self.profile)
        residual_variance = residuals @ residuals / np.count_nonzero(~np.isnan(values))
        variance = np.vdot(weights, weights) / len(weights) * residual_variance
        return weights * (residuals / np.sqrt(variance or 1)), unexplained_fraction

    def compute_gain(self, contrast: Contrast) -> float:
        """Return the log odds per unit of `compute_terms`, for the weights of `contrast`."""
        return LOGIT_GAIN * self.skill * float(np.tanh(contrast.evidence / EVIDENCE_SCALE))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    @cached_property
    def _null_classifier(self) -> PortableClassifier:
        """A classifier with effects simulated under the null hypothesis of identical classes."""
        standard_errors = self.relative_standard_error * self.noise * self.effects.any(axis=0)
        effects = standard_errors * np.random.default_rng(0).standard_normal(self.effects.shape)
        n_genes = int(np.count_nonzero(self.noise))
        return replace(self, effects=shrink_effects(effects, standard_errors**2, n_genes))

    @cached_property
    def _gene_scores(self) -> Floats:
        scores: Floats = self.effects / np.hypot(self.noise, NOISE_DAMPING)
        return scores * (1 - LOW_EXPRESSION_PREFERENCE * np.tanh(self.profile))

    @cached_property
    def _cached_contrast(self) -> Callable[[bytes, float], Contrast]:
        return lru_cache(maxsize=8)(self._build_contrast)

    @cached_property
    def _cached_prototype(self) -> Callable[[bytes], Floats]:
        return lru_cache(maxsize=8)(self._build_prototype)

    def _compute_excess_evidence(self, present_mask: Bools) -> float:
        null_evidence = self._null_classifier.compute_contrast(present_mask).evidence
        return self.compute_contrast(present_mask).evidence - null_evidence

    def _build_contrast(self, packed_mask: bytes, offset_sd: float) -> Contrast:
        """Blend the contrasts by the inverse square of their variance under `offset_sd`."""
        gene_variances = self.noise**2 + offset_sd**2
        weights = np.zeros_like(self.effects)
        totals = np.zeros((len(weights), 1))
        divisors = np.hypot(self.noise, NOISE_DAMPING)
        for row, genes, contrast in self._iterate_contrasts(
            packed_mask, self._gene_scores, divisors
        ):
            variance = contrast**2 @ gene_variances[genes] + SHARED_NOISE_FRACTION
            weights[row, genes] += contrast / variance**2
            totals[row] += 1 / variance**2
        weights /= make_safe_divisor(totals)
        variances = weights**2 @ gene_variances
        evidence = np.mean(weights.any(axis=1) / np.sqrt(make_safe_divisor(variances)))
        return Contrast(weights, float(evidence))

    def _build_prototype(self, packed_mask: bytes) -> Floats:
        weights = np.zeros_like(self.effects)
        totals = np.zeros((len(weights), 1))
        scores = self.effects / (self.noise + 1)
        divisors = np.ones_like(self.noise)
        for row, genes, contrast in self._iterate_contrasts(packed_mask, scores, divisors):
            length = np.linalg.norm(contrast)
            weights[row, genes] += contrast / length
            totals[row] += 1 / length
        return weights / make_safe_divisor(totals)

    def _iterate_contrasts(
        self, packed_mask: bytes, scores: Floats, divisors: Floats
    ) -> Iterator[tuple[int, Ints, Floats]]:
        """Yield a class index, genes and weights for each class and each of `CONTRAST_SIZES`.

        The genes have the most extreme `scores`. Their weights are `scores` over `divisors`, made
        orthogonal to a constant and to `profile`, and scaled so that the class's effects score 1.
        """
        present_mask = np.unpackbits(np.frombuffer(packed_mask, np.uint8))[: len(self.noise)] > 0
        usable_genes = np.flatnonzero(present_mask & self.effects.any(axis=0))
        if len(usable_genes) < MIN_CONTRAST_GENES:
            return
        for class_index, class_scores in enumerate(scores):
            sorted_genes = _sort_extreme_genes(class_scores, usable_genes, CONTRAST_SIZES[-1])
            for size in CONTRAST_SIZES:
                is_subset = len(usable_genes) > 2 * size
                genes = sorted_genes
                if is_subset:
                    genes = np.concatenate([sorted_genes[:size], sorted_genes[-size:]])
                weights = class_scores[genes] / divisors[genes]
                # A whole panel may shift in one direction, so it is not centered: its reference
                # is the sample's other genes.
                if is_subset:
                    profile = self.profile[genes] - self.profile[genes].mean()
                    projection = profile * (weights @ profile) / (profile @ profile + 1e-9)
                    weights -= weights.mean() + projection
                if (separation := weights @ self.effects[class_index, genes]) > 0:
                    yield class_index, genes, weights / separation


def _sort_extreme_genes(scores: Floats, genes: Ints, count: int) -> Ints:
    """Sort `genes` by `scores`, omitting any that are not within `count` of either end."""
    scores = scores[genes]
    if len(genes) > 2 * count:
        lower_limit, upper_limit = np.partition(scores, [count, -count])[[count, -count]]
        extreme_mask = (scores <= lower_limit) | (scores >= upper_limit)
        genes = genes[extreme_mask]
        scores = scores[extreme_mask]
    return genes.take(np.argsort(scores, kind="stable"))


def compute_profile_residuals(values: Floats, profile: Floats) -> tuple[Floats, float]:
    """Regress one sample's `values` on `profile`.

    Return the residuals, with 0 for a missing value, and their fraction of the variance.
    """
    missing_mask = np.isnan(values)
    centered = np.where(missing_mask, 0, [values, profile])
    centered -= centered.sum(axis=1, keepdims=True) / np.count_nonzero(~missing_mask)
    centered *= ~missing_mask
    centered_values, centered_profile = centered
    cross_product, sum_of_squares = np.einsum("ig,g->i", centered, centered_profile)
    residuals = centered_values - centered_profile * (cross_product / (sum_of_squares or 1))
    return residuals, float(residuals @ residuals / (centered_values @ centered_values or 1))


def compute_median_sd(sd: Floats) -> float:
    """Return the median of the positive values of `sd`, or 1 if there are none."""
    return float(np.median(sd[sd > 0])) if sd.any() else 1.0


def _pool_profiles(cohorts: Sequence[CohortStatistics], center_shifts: Floats) -> Floats:
    """Return the standardized, weighted mean of the centers of `cohorts`: (n_genes,).

    `center_shifts` (n_cohorts, n_genes) is added to them. A cohort's weight is its between-gene
    over its within-class SD. Without gene levels it is 0, as the centers are then mostly class
    effects, which the contrast must not ignore.
    """
    centers = np.zeros_like(center_shifts)
    for center, shift, cohort in zip(centers, center_shifts, cohorts, strict=True):
        center[cohort.genes] = cohort.center + shift[cohort.genes] * (cohort.sd > 0)
    center_sds = np.array([cohort.center.std() for cohort in cohorts])
    sd_ratios = center_sds / [compute_median_sd(cohort.sd) for cohort in cohorts]
    sd_ratios *= [cohort.has_gene_levels for cohort in cohorts]
    weights = (centers != 0) * sd_ratios[:, None]
    profile: Floats = (weights * centers).sum(axis=0) / make_safe_divisor(weights.sum(axis=0))
    return (profile - profile.mean()) / (center_sds.mean() or 1.0)
