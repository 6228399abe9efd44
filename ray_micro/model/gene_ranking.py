"""The gene list of a model without a panel: its most important genes, covering every class."""

import numpy as np

from ray_micro.arrays import Floats, Ints, drop_duplicates
from ray_micro.methods.preprocessing.normalization import make_safe_divisor
from ray_micro.methods.selection.top_genes import TopGenes
from ray_micro.model.model import Model

IMPORTANCE_DECIMALS = 12  # so that rounding errors do not order the genes
MAX_CANDIDATE_GENES = 1000
MIN_GENES_PER_CLASS = 3


def select_important_genes(model: Model, size: int) -> Ints:
    """Return up to `size` indices into `model.genes`, in descending order of importance.

    One distinct class can account for all the most important genes, so up to half of the list is
    reserved for the most important markers of each class.
    """
    importance = model.importance.round(IMPORTANCE_DECIMALS)
    depth = min(max(size, MAX_CANDIDATE_GENES), max(int(np.count_nonzero(importance)), 1))
    top_genes = TopGenes.from_scores(np.arange(len(importance)), importance[None])
    ranking = top_genes.keep_top_genes(depth).interleave_rankings()
    if model.task.score_count <= 2:
        return ranking[:size]
    effects = np.abs(_sum_class_effects(model)[:, ranking])
    marker_mask = (effects == effects.max(axis=0)) & (effects > 0)
    ranks_in_class = (marker_mask.cumsum(axis=1) * marker_mask).max(axis=0)
    reserved = [np.flatnonzero(ranks_in_class == rank + 1) for rank in range(MIN_GENES_PER_CLASS)]
    indices = np.concatenate([np.concatenate(reserved)[: size // 2], np.arange(len(ranking))])
    return ranking[np.sort(drop_duplicates(indices)[:size])]


def _sum_class_effects(model: Model) -> Floats:
    """Return (n_classes, n_genes) standardized deviations from the mean of the class means."""
    effects = np.zeros((model.task.score_count, len(model.genes)))
    for domain in model.domains:
        if ranges := domain.class_ranges:
            deviations = ranges.mean - ranges.mean.mean(axis=0)
            effects[:, domain.columns] += deviations / make_safe_divisor(domain.preprocessor.sd)
    return np.nan_to_num(effects)
