"""``pgso``: a selector that runs the swarm search over each fold's top-ranked genes."""

from collections.abc import Sequence

import numpy as np
from pydantic import Field

from ray_micro.arrays import merge_indices
from ray_micro.methods.folds import FoldSet
from ray_micro.methods.selection.ranking import TTest
from ray_micro.methods.selection.swarm.settings import SwarmSettings
from ray_micro.methods.serial import create_serial_pool
from ray_micro.methods.steps import Selection, Selector


class Pgso(Selector, SwarmSettings):
    """Particle-genetic swarm optimization. A particle holds at most `n_genes` genes."""

    name = "pgso"
    title = "selection by a particle-genetic swarm with a rough-set fitness"
    has_nested_panels = False
    n_genes: int = Field(default=10, ge=1, le=5000)

    @property
    def sizes(self) -> Sequence[int]:
        return (self.n_genes,)

    def select(self, fold_set: FoldSet, n_genes: int) -> list[Selection]:
        from ray_micro.methods.selection.swarm.search import run_swarms

        data = fold_set.data
        rankings = TTest().select(fold_set, max(self.pool, n_genes))
        gene_pools = [ranking.genes for ranking in rankings]
        genes = merge_indices(gene_pools)
        values = data.factors.normalize_values(data.shards.gather_genes(genes), genes)
        tables = []
        for fold, gene_pool in zip(fold_set.folds, gene_pools, strict=True):
            pool_values = values.take(np.searchsorted(genes, gene_pool), axis=1)
            scaler = fold.fit_scaler(pool_values, data.distance_scaling)
            tables.append((scaler.transform(pool_values[fold.rows]), fold.y))
        results = run_swarms(
            tables, max_genes=n_genes, settings=self, seed=fold_set.seed, workers=fold_set.workers
        )
        return [
            Selection(gene_pool[result.genes], result.fitness_history)
            for gene_pool, result in zip(gene_pools, results, strict=True)
        ]


def preload_swarm_kernels() -> None:
    """Load the swarm's compiled kernels, which takes about a second in a new process."""
    from ray_micro.methods.selection.swarm.search import run_swarms

    table = (np.eye(4), np.arange(4) % 2)
    settings = SwarmSettings(particles=2, iterations=1)
    run_swarms([table], max_genes=1, settings=settings, seed=0, workers=create_serial_pool)
