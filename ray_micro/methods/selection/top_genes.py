"""The top-scoring genes of each fold, by a mergeable reduction that suits any outcome type."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ray_micro.arrays import Floats, Ints, drop_duplicates
from ray_micro.methods.folds import FoldSet, NestedFolds
from ray_micro.methods.matrix import NormalizedMatrix, Tile
from ray_micro.methods.steps import Selection

type TileScorer = Callable[[NestedFolds, Tile], Floats]
"""Returns scores (n_folds, n_rankings, n_tile_genes): higher is better, and -inf is ineligible."""

_MAX_DEPTH_MULTIPLE = 3  # `merge` truncates only past this multiple of `depth`, to sort less often


@dataclass(frozen=True)
class TopGenes:
    """Candidate `genes` and their `scores` for several rankings. Genes ascend on the last axis."""

    genes: Ints
    scores: Floats

    @classmethod
    def from_scores(cls, genes: Ints, scores: Floats) -> TopGenes:
        """Create the rankings, with `genes` broadcast to the shape of `scores`."""
        return cls(np.broadcast_to(genes, scores.shape), scores)

    def merge_with(self, other: TopGenes, depth: int) -> TopGenes:
        """Append `other`, whose genes come later, keeping at least each ranking's top `depth`."""
        genes = np.concatenate([self.genes, other.genes], axis=-1)
        merged = TopGenes(genes, np.concatenate([self.scores, other.scores], axis=-1))
        return (
            merged.keep_top_genes(depth)
            if genes.shape[-1] > _MAX_DEPTH_MULTIPLE * depth
            else merged
        )

    def keep_top_genes(self, depth: int) -> TopGenes:
        """Return the top `depth` genes of each ranking. Ties go to the earlier gene."""
        scores = self.scores
        if scores.shape[-1] <= depth:
            return self
        cutoff = np.sort(scores)[..., -depth, None]  # `np.partition` is slow with many ties
        keep_mask = scores >= cutoff
        if np.count_nonzero(keep_mask) > cutoff.size * depth:
            keep_mask = scores > cutoff
            tie_mask = scores == cutoff
            remaining_count = depth - keep_mask.sum(axis=-1, keepdims=True)
            keep_mask |= tie_mask & (tie_mask.cumsum(axis=-1) <= remaining_count)
        shape = (*scores.shape[:-1], depth)
        indices = np.flatnonzero(keep_mask)
        top_genes = self.genes.take(indices).reshape(shape)
        return TopGenes(top_genes, scores.take(indices).reshape(shape))

    def to_selections(self, n_genes: int) -> list[Selection]:
        """Return up to `n_genes` per fold, from arrays of (n_folds, n_rankings, n_candidates)."""
        top = self.keep_top_genes(n_genes)
        return [
            Selection(TopGenes(genes, scores).interleave_rankings()[:n_genes])
            for genes, scores in zip(top.genes, top.scores, strict=True)
        ]

    def interleave_rankings(self) -> Ints:
        """Return the distinct genes of (n_rankings, n_candidates) arrays, by rank and then score.

        Genes that score -inf are omitted. If all do, the result is the first gene.
        """
        order = np.argsort(-self.scores, axis=1, kind="stable")
        scores = np.take_along_axis(self.scores, order, axis=1).T
        genes = np.take_along_axis(self.genes, order, axis=1).T
        order_within_rank = np.lexsort((genes, -scores))
        eligible_mask = np.take_along_axis(scores, order_within_rank, axis=1) > -np.inf
        genes = np.take_along_axis(genes, order_within_rank, axis=1)
        return drop_duplicates(genes[eligible_mask] if eligible_mask.any() else genes[0, :1])


def select_top_genes(fold_set: FoldSet, score_tile: TileScorer, n_genes: int) -> list[Selection]:
    """Return the top `n_genes` by `score_tile` for each fold of `fold_set`, in one pass."""
    rankers = [partial(_rank_tile, score_tile, nested) for nested in fold_set.nested_folds]
    return reduce_top_genes(fold_set.data, rankers, n_genes)


def reduce_top_genes(
    data: NormalizedMatrix, rankers: Sequence[Callable[[Tile], TopGenes]], n_genes: int
) -> list[Selection]:
    """Merge the results of `rankers`, one per outer fold, into up to `n_genes` for every fold."""
    results = data.reduce_many(rankers, partial(TopGenes.merge_with, depth=n_genes))
    return [selection for top_genes in results for selection in top_genes.to_selections(n_genes)]


def _rank_tile(score_tile: TileScorer, nested_folds: NestedFolds, tile: Tile) -> TopGenes:
    return TopGenes.from_scores(tile.genes, score_tile(nested_folds, tile))
