"""Estimation of the class effects that the portable classifier uses, pooled over cohorts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ray_micro.arrays import Floats, Ints
from ray_micro.methods.folds import Fold, compute_weighted_sums
from ray_micro.methods.matrix import Tile
from ray_micro.methods.moments import Moments
from ray_micro.methods.preprocessing.normalization import make_safe_divisor

_MIN_RETAINED_FRACTION = 0.01  # of an effect, after shrinkage
_UNMEASURED_WEIGHT = 0.5  # over the cohort count: the weight of a cohort that lacks the gene
_RANK_TOLERANCE = 1e-9


@dataclass(frozen=True)
class CohortStatistics:
    """One platform's sufficient statistics for the columns `genes`, in normal scores.

    Attributes
    ----------
    information, sums
        The normal equations of the within-batch class effects: ``C.T @ C`` and ``C.T @ X``, where
        ``C`` is the result of `compute_class_contrasts`.
    class_fractions
        The fraction of the contrasted samples in each class.
    center
        The mean of the class means.
    sd
        The within-class standard deviation, or 0 for an uninformative gene.
    has_gene_levels
        Whether `center` reflects typical levels of the genes, as decided by the platform's domain.
    """

    genes: Ints
    information: Floats
    sums: Floats
    class_fractions: Floats
    center: Floats
    sd: Floats
    has_gene_levels: bool = True

    @classmethod
    def from_tiles(cls, tiles: Sequence[Self]) -> Self:
        """Concatenate the statistics of consecutive `tiles` along the gene axis."""
        return cls(
            genes=np.hstack([tile.genes for tile in tiles]),
            information=tiles[0].information,
            sums=np.hstack([tile.sums for tile in tiles]),
            class_fractions=tiles[0].class_fractions,
            center=np.hstack([tile.center for tile in tiles]),
            sd=np.hstack([tile.sd for tile in tiles]),
        )


def compute_cohort_statistics(
    fold_contrasts: Sequence[tuple[Fold, Floats]], tile: Tile
) -> list[CohortStatistics]:
    """Summarize `tile` for each pair of a fold and its `compute_class_contrasts`."""
    all_sums = compute_weighted_sums(fold_contrasts, tile.values)
    statistics = []
    for (fold, contrasts), sums in zip(fold_contrasts, all_sums, strict=True):
        moments = Moments.from_strata(tile.values, fold.rows, fold.y)
        center = moments.mean.sum(axis=0) / np.maximum((moments.count > 0).sum(axis=0), 1)
        sd = moments.compute_within_sd() * tile.get_variable_mask(fold.rows)
        class_counts = np.count_nonzero(contrasts > 0, axis=0)
        fractions = class_counts / (class_counts.sum() or 1)
        information = contrasts.T @ contrasts
        statistics.append(CohortStatistics(tile.genes, information, sums, fractions, center, sd))
    return statistics


def pool_cohort_effects(
    information: Floats, sums: Floats, sd: Floats
) -> tuple[Floats, Floats, Floats]:
    """Return the effects and their variances, both (n_classes, n_genes), and the pooled `sd`.

    The arguments are `CohortStatistics` fields, with cohorts as the first axis. A cohort's weight
    is the square root of its size. A gene that few cohorts measure is shrunk, and heterogeneity
    between cohorts adds to its variance.
    """
    n_cohorts, n_genes = sd.shape
    sizes = np.trace(information, axis1=1, axis2=2)
    weights = (sizes > _RANK_TOLERANCE) / np.sqrt(make_safe_divisor(sizes))
    weighted_sizes = weights * sizes
    measured_mask = sd > 0
    gene_weights = measured_mask * weighted_sizes[:, None]
    cohort_fractions = gene_weights / make_safe_divisor(gene_weights.sum(axis=0))

    # Genes that the same cohorts measure share their normal equations.
    pattern_ids = np.zeros(n_genes, int)
    for cohort_mask in measured_mask:
        pattern_ids = np.unique(2 * pattern_ids + cohort_mask, return_inverse=True)[1]

    effects = np.zeros(sums.shape[1:])
    variances = np.zeros(sums.shape[1:])
    for pattern_id in range(pattern_ids.max() + 1):
        genes = np.flatnonzero(pattern_ids == pattern_id)
        is_measured = measured_mask[:, genes[0]]
        inverse = _invert_information(np.tensordot(weights * is_measured, information, 1))
        estimates = inverse @ np.tensordot(weights, sums[:, :, genes], 1)
        variance = np.zeros_like(estimates)
        for i in np.flatnonzero(is_measured).tolist():
            variance_factors = np.diag(inverse @ information[i] @ inverse) * weights[i] ** 2
            residuals = sums[i][:, genes] - information[i] @ estimates
            deviations = _invert_information(information[i]) @ residuals
            heterogeneity = (cohort_fractions[i, genes] * deviations) ** 2
            variance += variance_factors[:, None] * sd[i, genes] ** 2 + heterogeneity
        # A cohort that lacks the gene counts, with a small weight, as an effect of 0.
        total_weight = np.where(is_measured, 1, _UNMEASURED_WEIGHT / n_cohorts) @ weighted_sizes
        retained_fraction = is_measured @ weighted_sizes / make_safe_divisor(total_weight)
        effects[:, genes] = retained_fraction * estimates
        variances[:, genes] = retained_fraction**2 * variance
    return effects, variances, (cohort_fractions * sd).sum(axis=0)


def shrink_effects(effects: Floats, variances: Floats, n_genes: int) -> Floats:
    """Shrink `effects` (n_classes, n_genes) by the null expectation at each z-score's rank.

    `n_genes` counts only the genes that were tested.
    """
    squared_z = effects**2 / make_safe_divisor(variances)
    ranks = np.argsort(np.argsort(-squared_z, axis=1, kind="stable"), axis=1) + 1
    threshold = 2 * np.log(np.maximum(n_genes / ranks, 1))
    retained_fraction = 1 - threshold / np.maximum(squared_z, 1e-12)
    shrunken_effects: Floats = effects * np.maximum(_MIN_RETAINED_FRACTION, retained_fraction)
    return shrunken_effects


def _invert_information(information: Floats) -> Floats:
    return np.linalg.pinv(information, hermitian=True, rtol=_RANK_TOLERANCE)
