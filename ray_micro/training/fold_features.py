"""The passes over the matrix that many folds share, which leave each with a small input to fit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ray_micro.arrays import Floats, Ints
from ray_micro.methods.folds import MAX_GRAM_SAMPLES, Fold, FoldSet
from ray_micro.methods.panel.housekeeping import select_housekeeping_genes
from ray_micro.methods.preprocessing.normalization import SampleFactors
from ray_micro.methods.preprocessing.reference_genes import ReferenceGenes
from ray_micro.methods.preprocessing.scaling import Scaling
from ray_micro.methods.projection.pca import (
    Components,
    GramProducts,
    can_share_gram,
    compute_gram_products,
)
from ray_micro.methods.projection.sample_subspace import compute_sample_subspaces
from ray_micro.methods.steps import Selection, Selector
from ray_micro.training.plan import Plan

MAX_GRAM_BYTES = 96 << 20  # of one block's result
MAX_PANEL_BYTES = 256 << 20  # of the gathered genes, unless the whole matrix fits in memory
MAX_IN_MEMORY_BYTES = 1 << 30
MAX_FOLDS_PER_SET = 132


@dataclass(frozen=True)
class GeneValues:
    """Every sample's `raw` values for the ascending `genes`, and the factors to normalize them."""

    genes: Ints
    raw: Floats
    factors: SampleFactors

    def take_raw(self, genes: Ints) -> Floats:
        """Return the raw values of `genes`, which are columns of the whole matrix."""
        if genes is self.genes:
            return self.raw
        return self.raw.take(np.searchsorted(self.genes, genes), axis=1)

    def take_normalized(self, genes: Ints) -> Floats:
        """Return the normalized values of `genes`."""
        return self.factors.normalize_values(self.take_raw(genes), genes)

    def with_reference_genes(self, reference: ReferenceGenes | None) -> GeneValues:
        """Normalize each sample by the genes of `reference`, if any, instead of by all genes."""
        if reference is None:
            return self
        return replace(self, factors=reference.compute_factors(self.take_raw(reference.genes)))

    def fit_housekeeping_genes(self, fold: Fold) -> ReferenceGenes | None:
        """Return the normalization by the housekeeping genes of `fold`, if it has any."""
        if not len(genes := fold.housekeeping_genes):
            return None
        raw = self.take_raw(genes)[fold.rows]
        return ReferenceGenes.fit(genes, raw, self.factors.take_samples(fold.rows))


@dataclass(frozen=True)
class FoldFeatures:
    """One fold's results of the passes. `selections` is keyed by pipeline index."""

    fold: Fold
    selections: dict[int, Selection]
    components: dict[Scaling, Components]
    subspaces: dict[Scaling, Components]
    reference_genes: ReferenceGenes | None


@dataclass(frozen=True)
class FoldData:
    """The results of the passes for a set of folds. Each list has one entry per fold."""

    plan: Plan
    folds: Sequence[Fold]
    values: GeneValues
    selections: dict[int, list[Selection]]
    gram_products: dict[Scaling, list[GramProducts]]
    subspaces: dict[Scaling, list[Components]]

    def compute_features(self, fold_index: int) -> FoldFeatures:
        """Return one fold's entries, with its Gram matrices decomposed into components."""
        fold = self.folds[fold_index]
        return FoldFeatures(
            fold=fold,
            selections={index: genes[fold_index] for index, genes in self.selections.items()},
            components={
                scaling: products[fold_index].compute_components(
                    fold.rows, self.plan.component_count
                )
                for scaling, products in self.gram_products.items()
            },
            subspaces={scaling: bases[fold_index] for scaling, bases in self.subspaces.items()},
            reference_genes=self.values.fit_housekeeping_genes(fold),
        )


def compute_fold_data(
    fold_set: FoldSet, plan: Plan, report_stage: Callable[[str], None] = lambda stage: None
) -> FoldData:
    """Select genes and compute Gram matrices for every fold, then gather the selected values."""
    data = fold_set.data
    pipelines = plan.active_pipelines.values()
    if plan.reference_genes:
        fold_set = _add_housekeeping_genes(fold_set, plan)
    selections = _select_genes(fold_set, plan, report_stage)

    scalings = {pipeline.scaling for pipeline in pipelines if pipeline.uses_components}
    report_stage("Computing components" if scalings else "Gathering genes")
    gram_products = {
        scaling: compute_gram_products(fold_set, scaling, plan.component_count)
        for scaling in scalings
    }
    subspaces = {
        scaling: compute_sample_subspaces(fold_set, scaling)
        for scaling in {pipeline.scaling for pipeline in pipelines if pipeline.uses_subspace}
    }

    required_mask = np.zeros(data.n_genes, bool)
    for fold_selections in selections.values():
        for selection in fold_selections:
            required_mask[selection.genes] = True
    for fold in fold_set.folds:
        required_mask[fold.housekeeping_genes] = True
    allowed_mask = data.sketch.allowed_mask
    if any(pipeline.reads_all_genes for pipeline in pipelines):
        required_mask |= True if allowed_mask is None else allowed_mask
    if allowed_mask is not None:
        for index, pipeline in plan.to_refit_plan().active_pipelines.items():
            if pipeline.reads_all_genes:
                selections[index] = [Selection(np.flatnonzero(allowed_mask))] * len(fold_set.folds)
    genes = np.flatnonzero(required_mask)
    values = GeneValues(genes, data.shards.gather_genes(genes), data.factors)
    return FoldData(plan, fold_set.folds, values, selections, gram_products, subspaces)


def compute_max_folds_per_set(plan: Plan, n_samples: int, n_genes: int, is_complete: bool) -> int:
    """Return how many folds can share passes within the memory limits."""
    pipelines = plan.active_pipelines.values()
    max_gram_count = MAX_GRAM_BYTES // (8 * n_samples**2)
    limits = [MAX_FOLDS_PER_SET]
    needs_gram_per_fold = any(
        pipeline.uses_components and not can_share_gram(pipeline.scaling, is_complete)
        for pipeline in pipelines
    )
    if needs_gram_per_fold and n_samples < 2 * MAX_GRAM_SAMPLES:
        limits.append(max_gram_count)
    if any(pipeline.uses_subspace for pipeline in pipelines):
        limits.append(max_gram_count * (1 + plan.config.inner_folds))
    panel_size = max(
        (pipeline.panel_sizes[-1] for pipeline in pipelines if pipeline.selector), default=0
    )
    if panel_size and not fits_in_memory(n_samples, n_genes):
        limits.append(MAX_PANEL_BYTES // (4 * n_samples * panel_size))
    return min(limits)


def fits_in_memory(n_samples: int, n_genes: int) -> bool:
    """Return whether one process may hold a whole float32 matrix of this shape."""
    return 4 * n_samples * n_genes <= MAX_IN_MEMORY_BYTES


def _add_housekeeping_genes(fold_set: FoldSet, plan: Plan) -> FoldSet:
    """Give each fold the genes that the user named, or else the ones that its samples suggest."""
    folds = []
    for fold in fold_set.folds:
        genes = np.array(plan.housekeeping_columns, int)
        if not len(genes):
            genes = select_housekeeping_genes(
                fold_set.data.sketch, fold.rows, fold_set.sample_platforms, plan.reference_genes
            )
        folds.append(replace(fold, housekeeping_genes=genes))
    return replace(fold_set, folds=tuple(folds))


def _select_genes(
    fold_set: FoldSet, plan: Plan, report_stage: Callable[[str], None]
) -> dict[int, list[Selection]]:
    """Run each distinct selector once. Return each fold's selection, by pipeline index."""
    selections = {}
    cache: dict[tuple[Selector, int], list[Selection]] = {}
    # The longest ranking comes first, so that shorter ones reuse it.
    pipelines = sorted(plan.active_pipelines.items(), key=lambda item: -item[1].panel_sizes[-1])
    for index, pipeline in pipelines:
        if selector := pipeline.selector:
            panel_size = pipeline.panel_sizes[-1]
            if (selector, panel_size) not in cache:
                report_stage(f"Selecting genes by {selector.name}")
                cache[selector, panel_size] = selector.select(fold_set, panel_size)
            selections[index] = cache[selector, panel_size]
    return selections
