"""``ttest`` and ``snr``: univariate rankings of genes by their differences between classes."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import ClassVar

import numpy as np
from pydantic import NonNegativeFloat, PositiveInt

from ray_micro.arrays import Floats
from ray_micro.methods.folds import FoldSet, NestedFolds
from ray_micro.methods.matrix import Tile
from ray_micro.methods.moments import Moments
from ray_micro.methods.preprocessing.scaling import SD_DAMPING
from ray_micro.methods.selection.top_genes import select_top_genes
from ray_micro.methods.steps import Grid, Selection, Selector

_SD_EPSILON = 1e-150  # gives a gene with zero within-class variance a high score instead of NaN


def compute_t_statistics(moments: Moments, sd_offset: Floats | float = 0.0) -> Floats:
    """Return one-vs-rest t statistics (n_classes, n_genes); Student's t for two classes.

    `sd_offset` is added to the pooled within-class standard deviation.
    """
    rest = moments.pool_complements()
    effective_count = moments.count * rest.count / np.maximum(moments.count + rest.count, 1)
    sd = moments.compute_within_sd() + sd_offset + _SD_EPSILON
    return (moments.mean - rest.mean) * np.sqrt(effective_count) / sd


def compute_root_f_statistic(moments: Moments, sd_offset: Floats | float = 0.0) -> Floats:
    """Return the square root of each gene's ANOVA F, which equals |t| for two classes.

    `sd_offset` is added to the pooled within-class standard deviation.
    """
    between_m2 = (moments.count * (moments.mean - moments.pool_strata().mean) ** 2).sum(axis=0)
    between_sd: Floats = np.sqrt(between_m2 / max(len(moments.count) - 1, 1))
    return between_sd / (moments.compute_within_sd() + sd_offset + _SD_EPSILON)


def compute_signal_to_noise(moments: Moments) -> Floats:
    """Return Golub's one-vs-rest ``(mean1 - mean2) / (sd1 + sd2)``: (n_classes, n_genes)."""
    rest = moments.pool_complements()
    noise = moments.compute_sd(ddof=1) + rest.compute_sd(ddof=1) + _SD_EPSILON
    return np.where((moments.count > 0) & (rest.count > 0), (moments.mean - rest.mean) / noise, 0.0)


class Ranker(Selector):
    """A univariate selector. It never selects a gene that is constant in the training samples."""

    n_genes: Grid[PositiveInt] = (30, 50, 100, 200, 500)

    @property
    def sizes(self) -> Sequence[int]:
        return self.n_genes

    @abstractmethod
    def score(self, moments: Moments, median_sd: Floats) -> Floats:
        """Return signed scores (n_rankings, n_columns) from per-class `moments`.

        `median_sd` is the standard deviation of the median gene in each column's fold.
        """

    def select(self, fold_set: FoldSet, n_genes: int) -> list[Selection]:
        cache_key = self.model_copy(update={"n_genes": ()})
        cached_depth, rankings = fold_set.cache.get(cache_key, (0, []))
        if cached_depth < n_genes:
            scorer = partial(fold_set.score_genes, self, moderate=not fold_set.data.mixed_units)
            rankings = select_top_genes(fold_set, scorer, n_genes)
            fold_set.cache[cache_key] = (n_genes, rankings)
        return [Selection(ranking.genes[:n_genes]) for ranking in rankings]

    def score_tile(self, nested_folds: NestedFolds, tile: Tile, *, moderate: bool = True) -> Floats:
        """Return the absolute `score` of the genes of `tile`, as a `TileScorer`.

        Unless `moderate` is set, ``median_sd`` is 0, so that no variance is shared across genes.
        """
        folds = nested_folds.folds
        median_sds = [fold.median_sd if moderate else 0.0 for fold in folds]
        moments = nested_folds.compute_class_moments(tile.values)
        scores = self.score(moments, np.repeat(median_sds, len(tile.genes)))
        if nested_folds.outer_fold.n_classes == 2:
            scores = scores[:1]  # the second class has the same absolute scores
        eligible_mask = np.array([tile.get_eligible_mask(fold.rows) for fold in folds])[:, None]
        if len(scores) > 1:  # an inner fold has no ranking for a class that it lacks
            eligible_mask = eligible_mask & nested_folds.has_class[:, :, None]
        fold_scores = np.abs(scores).reshape(-1, len(folds), len(tile.genes)).swapaxes(0, 1)
        return np.where(eligible_mask, fold_scores, -np.inf)


class TTest(Ranker):
    """Ranking by the moderated t statistic.

    Attributes
    ----------
    moderation
        The fraction of the median gene's standard deviation that is added to each gene's, so that
        a small variance alone cannot rank a gene first. 0 gives the ordinary t-test.
    per_class
        With more than two classes, interleave the one-vs-rest rankings. Otherwise rank by F,
        which one well-separated class can dominate.
    """

    name = "ttest"
    title = "ranking by moderated t"
    moderation: NonNegativeFloat = SD_DAMPING
    per_class: bool = True

    def score(self, moments: Moments, median_sd: Floats) -> Floats:
        if self.per_class:
            return compute_t_statistics(moments, self.moderation * median_sd)
        return compute_root_f_statistic(moments, self.moderation * median_sd)[None]


class ResidualTest(TTest):
    """``ttest`` for a target without classes, which `ScalarTask.score_genes` computes."""

    title = "ranking by moderated correlation with the outcome"
    is_signed: ClassVar[bool] = False  # whether positive and negative ones are ranked separately


class SignalToNoise(Ranker):
    """Ranking by Golub's ratio: the difference of means over the sum of standard deviations."""

    name = "snr"
    title = "ranking by signal-to-noise ratio"

    def score(self, moments: Moments, median_sd: Floats) -> Floats:
        return compute_signal_to_noise(moments)
