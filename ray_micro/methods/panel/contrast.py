"""Select a panel, and its weights, for the separation that survives another platform's offsets.

Values are in units of the median gene's within-class standard deviation on their platform.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ray_micro.arrays import Floats, Ints, merge_indices
from ray_micro.methods.classifiers.linear import Linear
from ray_micro.methods.folds import Fold, FoldSet, NestedFolds
from ray_micro.methods.matrix import NormalizedMatrix, Tile
from ray_micro.methods.moments import Moments
from ray_micro.methods.panel.design import ClassStatistics, Design
from ray_micro.methods.panel.discriminant import (
    compute_precision,
    eliminate_genes,
    fit_discriminant,
    shrink_covariance,
)
from ray_micro.methods.preprocessing.normalization import SampleFactors
from ray_micro.methods.preprocessing.reference_genes import ReferenceGenes
from ray_micro.methods.selection.top_genes import TopGenes, reduce_top_genes
from ray_micro.methods.steps import Selection, Selector

MAX_PANEL_SIZE = 200  # the cost of elimination is quadratic in it
COVERAGE_EXPONENT = 4  # on a gene's measured fraction, averaged over the platforms
MIN_GENES_PER_CLASS = 2  # a smaller panel cannot afford to ignore a sample's scale
MIN_INVARIANT_FRACTION = 0.25  # of the separation, that must remain if a sample's scale is ignored
_MIN_UNIT = 1e-3
_MIN_SD = 1e-12


@dataclass(frozen=True)
class _ScaledFold:
    """A fold, its `design`, and the unit of each of that design's platforms."""

    fold: Fold
    design: Design
    units: Floats


class _Candidates(NamedTuple):
    """Each fold's ranked candidate `genes`, and every sample's `raw` values of `all_genes`."""

    folds: Sequence[_ScaledFold]
    genes: Sequence[Ints]
    all_genes: Ints
    raw: Floats
    coverage: Floats


class Contrast(Selector):
    """Backward elimination from the genes with the largest effects.

    Attributes
    ----------
    offset_sd
        The standard deviation, between platforms, of the level of a gene with the median noise.
        Other genes' offset variances are proportional to their standard deviations.
    shrinkage
        The fraction by which covariances between genes are reduced.
    background_sd
        Of an offset that genes share in proportion to how weakly they are expressed. An array
        raises them to its background, and sequencing does not.
    damping
        Candidates are ranked by ``effect / hypot(sd, damping)``.
    extra_candidates
        The number of candidates beyond the panel's size.
    """

    name = "contrast"
    title = "backward elimination for the separation that remains under per-gene offsets"
    has_nested_panels = False
    offset_sd: float = 2.0
    shrinkage: float = 0.6
    background_sd: float = 8.0
    damping: float = 1.5
    extra_candidates: int = 45

    @property
    def sizes(self) -> Sequence[int]:
        return (MAX_PANEL_SIZE,)

    def select(self, fold_set: FoldSet, n_genes: int) -> list[Selection]:
        depth = n_genes + self.extra_candidates
        cache_key = (self.name, self.damping)
        if fold_set.cache.get(cache_key, (0,))[0] < depth:
            fold_set.cache[cache_key] = (depth, self._find_candidates(fold_set, depth))
        shared = (fold_set.cache[cache_key][1], fold_set.data.factors)
        select_panel = partial(self._select_panel, n_genes)
        return list(fold_set.map(select_panel, shared, range(len(fold_set.folds))))

    def search_panel(
        self, effects: Floats, precision: Floats, n_candidates: int, size: int
    ) -> Ints:
        """Return the best `size` candidates. The ``panel`` benchmark tries the swarm here."""
        return eliminate_genes(effects, precision, n_candidates, size)

    def _find_candidates(self, fold_set: FoldSet, depth: int) -> _Candidates:
        data = fold_set.data
        platforms = fold_set.sample_platforms
        nested_folds = fold_set.nested_folds
        nested_sets = [list(_scale_folds(data, platforms, nested)) for nested in nested_folds]
        damping = 0.0 if data.mixed_units else self.damping
        rankers = [
            partial(_rank_tile, damping, platforms, nested, scaled_folds)
            for nested, scaled_folds in zip(nested_folds, nested_sets, strict=True)
        ]
        genes = [selection.genes for selection in reduce_top_genes(data, rankers, depth)]
        all_genes = merge_indices([*genes, *(fold.housekeeping_genes for fold in fold_set.folds)])
        raw = data.shards.gather_genes(all_genes)
        folds = [scaled for scaled_folds in nested_sets for scaled in scaled_folds]
        return _Candidates(folds, genes, all_genes, raw, _compute_coverage(raw, platforms))

    def _select_panel(
        self, size: int, shared: tuple[_Candidates, SampleFactors], fold_index: int
    ) -> Selection:
        candidates, factors = shared
        scaled = candidates.folds[fold_index]
        fold = scaled.fold
        housekeeping = fold.housekeeping_genes
        markers = candidates.genes[fold_index][: size + self.extra_candidates]
        genes = np.concatenate([markers, housekeeping])
        columns = np.searchsorted(candidates.all_genes, genes)
        raw = candidates.raw[np.ix_(fold.rows, columns)]
        factors = factors.take_samples(fold.rows)
        platforms = scaled.design.sample_platforms
        values = factors.normalize_values(raw, genes) / scaled.units[platforms, None]
        statistics = scaled.design.compute_statistics(values)
        # The distance of each gene below its sample's mean, in that sample's standard deviations.
        background = np.maximum(-(statistics.profiles * scaled.units[:, None]).mean(axis=0), 0)

        size = min(size, len(markers))
        is_relative = factors.normalization.depends_on_other_genes
        # A sample's level costs one degree of freedom, and its scale another.
        constraint_count = int(is_relative and size + len(housekeeping) > 1)
        precision = self._compute_precision(
            statistics, constraint_count, background, len(housekeeping)
        )
        coverage = candidates.coverage[columns] * (~np.isnan(raw)).mean(axis=0) ** 2
        effects = statistics.effects * coverage
        if is_relative and size > MIN_GENES_PER_CLASS * len(effects):
            invariant = self._compute_precision(statistics, 2, background, len(housekeeping))
            # If genes were centered, the profile is a multiple of the effects, and must be kept.
            distances = [np.vdot(effects @ matrix, effects) for matrix in (invariant, precision)]
            if distances[0] > MIN_INVARIANT_FRACTION * distances[1]:
                constraint_count = 2
                precision = invariant
        kept = self.search_panel(effects, precision, len(markers), size)
        panel = markers[kept]
        if not is_relative:
            return Selection(panel)
        if not constraint_count:
            return Selection(panel, reference_genes=ReferenceGenes.from_single_gene(panel, factors))

        kept = np.concatenate([kept, np.arange(len(markers), len(genes))])
        reference = ReferenceGenes.fit(genes[kept], raw[:, kept], factors)
        # The weights are fitted to what the model will see: these genes, without the others.
        sample_sd = np.bincount(platforms, factors.sd) / np.bincount(platforms)
        units = (scaled.units * sample_sd)[platforms, None]
        statistics = scaled.design.compute_statistics(
            reference.normalize_values(raw[:, kept]) / units
        )
        precision = self._compute_precision(
            statistics, constraint_count, background[kept], len(housekeeping)
        )
        weights, bias = fit_discriminant(
            statistics, precision, is_scale_invariant=constraint_count == 2
        )
        formula = Linear(weights[:, None] / units.mean(), bias[None])
        return Selection(panel, reference_genes=reference, formula=formula)

    def _compute_precision(
        self,
        statistics: ClassStatistics,
        constraint_count: int,
        background: Floats,
        housekeeping_count: int,
    ) -> Floats:
        """Invert the covariance of noise and offsets. The housekeeping genes are the last."""
        covariance = shrink_covariance(statistics, self.shrinkage)
        sd = np.sqrt(covariance.diagonal())
        profiles = statistics.profiles - statistics.profiles.mean(axis=1, keepdims=True)
        profile = profiles.mean(axis=0)
        if constraint_count:
            offset_variance = self.offset_sd**2 * sd
            # Together they get the weight of one gene, so that none can decide a call.
            offset_variance[len(sd) - housekeeping_count :] = self.offset_sd**2 * housekeeping_count
            covariance += np.diag(offset_variance)
            covariance += self.background_sd**2 * np.outer(background, background)
            covariance += (profiles - profile).T @ (profiles - profile) / len(profiles)
        constraints = np.array([np.ones_like(profile), profile])
        return compute_precision(covariance, constraints[:constraint_count])


def _scale_folds(
    data: NormalizedMatrix, platforms: Ints, nested: NestedFolds
) -> Iterator[_ScaledFold]:
    """Yield each of `nested.folds`, with the cells of the outer fold."""
    outer = nested.outer_fold
    codes, cells = np.unique(platforms[outer.rows] * outer.n_classes + outer.y, return_inverse=True)
    all_cells = np.zeros(len(platforms), int)
    all_cells[outer.rows] = cells
    fold_moments = _compute_fold_moments(data.sketch, nested, cells)
    for fold, moments in zip(nested.folds, fold_moments, strict=True):
        design = Design.from_cells(all_cells[fold.rows], *np.divmod(codes, outer.n_classes))
        sds = design.compute_platform_sd(moments) * data.sketch.get_variable_mask(fold.rows)
        # A platform with one sample of each class has no deviation but rounding errors.
        default = fold.median_sd or 1.0
        units = [np.median(sd[sd > 0]) if sd.any() else 0.0 for sd in sds]
        yield _ScaledFold(
            fold, design, np.where(np.greater(units, _MIN_UNIT * default), units, default)
        )


def _compute_fold_moments(tile: Tile, nested: NestedFolds, cells: Ints) -> Iterator[Moments]:
    """Yield each fold's moments (n_cells, n_genes). `cells` are those of the outer fold."""
    rows = nested.outer_fold.rows
    moments = Moments.from_strata(tile.values, rows, cells, nested.holdout_fold_indices)
    for start in range(0, moments.count.shape[1], len(tile.genes)):
        block = slice(start, start + len(tile.genes))
        yield Moments(moments.count[:, block], moments.mean[:, block], moments.m2[:, block])


def _compute_coverage(raw: Floats, platforms: Ints) -> Floats:
    """Return a factor for each column of `raw`, which is 1 if no platform lacks a value."""
    if not platforms.any():
        return np.ones(raw.shape[1])
    counts = Moments.from_labels(np.ascontiguousarray(raw), platforms).count
    fractions = counts / np.bincount(platforms)[:, None]
    coverage: Floats = fractions.mean(axis=0) ** COVERAGE_EXPONENT
    return coverage


def _rank_tile(
    damping: float,
    platforms: Ints,
    nested: NestedFolds,
    scaled_folds: Sequence[_ScaledFold],
    tile: Tile,
) -> TopGenes:
    """Rank the genes that are high in each class, and those that are low, for every fold."""
    coverage = _compute_coverage(tile.raw, platforms)
    fold_moments = _compute_fold_moments(tile, nested, scaled_folds[0].design.cells)
    all_scores = []
    for scaled, moments in zip(scaled_folds, fold_moments, strict=True):
        fold = scaled.fold
        design = scaled.design
        factors = (design.platform_indicators @ (1 / scaled.units))[:, None]
        moments = replace(moments, mean=moments.mean * factors, m2=moments.m2 * factors**2)
        scores = design.estimate_effects(moments.count, moments.mean)
        noise = np.sqrt(moments.compute_within_sd() ** 2 + damping**2) + _MIN_SD
        scores *= coverage * moments.count.sum(axis=0) / len(fold.rows) / noise
        eligible_mask = tile.get_eligible_mask(fold.rows)
        if len(fold.housekeeping_genes):
            eligible_mask &= ~np.isin(tile.genes, fold.housekeeping_genes)
        eligible_mask = eligible_mask & design.class_indicators.any(axis=0)[:, None]
        signs = (1, -1) if len(scores) > 2 else (1,)
        all_scores.append(
            np.vstack([np.where(eligible_mask, sign * scores, -np.inf) for sign in signs])
        )
    return TopGenes.from_scores(tile.genes, np.array(all_scores))
