"""A panel for a target without classes, which is normalized by its own genes."""

from ray_micro.arrays import merge_indices
from ray_micro.methods.folds import FoldSet
from ray_micro.methods.preprocessing.reference_genes import ReferenceGenes
from ray_micro.methods.selection.ranking import ResidualTest
from ray_micro.methods.steps import Selection


class BalancedPanel(ResidualTest):
    """Alternates between the genes that rise and those that fall with the target.

    Centering a sample on genes that all moved in one direction would remove their signal.
    """

    title = "alternating the genes that are most positively and most negatively correlated"
    has_nested_panels = False  # each size has its own normalization
    is_signed = True

    def select(self, fold_set: FoldSet, n_genes: int) -> list[Selection]:
        data = fold_set.data
        if not data.factors.normalization.depends_on_other_genes:
            return ResidualTest(moderation=self.moderation).select(fold_set, n_genes)
        panels = [selection.genes for selection in super().select(fold_set, n_genes)]
        all_genes = merge_indices(panels)
        all_raw = data.shards.gather_genes(all_genes)
        selections = []
        for fold, genes in zip(fold_set.folds, panels, strict=True):
            factors = data.factors.take_samples(fold.rows)
            if len(genes) > 1:
                raw = all_raw[:, all_genes.searchsorted(genes)][fold.rows]
                reference = ReferenceGenes.fit(genes, raw, factors)
            else:
                reference = ReferenceGenes.from_single_gene(genes, factors)
            selections.append(Selection(genes, reference_genes=reference))
        return selections
