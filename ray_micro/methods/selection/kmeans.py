"""``kmeans-snr``: cluster genes by map/reduce k-means, and select the top genes of each cluster.

In this module, `profiles` is (n_samples, n_genes) and `centroids` is (n_clusters, n_samples).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from operator import add

import numpy as np
from pydantic import Field, PositiveInt

from ray_micro.arrays import Floats, Ints
from ray_micro.methods.folds import FoldSet, NestedFolds
from ray_micro.methods.matrix import Tile
from ray_micro.methods.preprocessing.scaling import Scaler
from ray_micro.methods.selection.ranking import SignalToNoise
from ray_micro.methods.selection.top_genes import TopGenes, reduce_top_genes
from ray_micro.methods.steps import Grid, Selection, Selector

_MAX_PROFILE_SAMPLES = 200  # training samples across which genes are compared
_CONVERGENCE_TOLERANCE = 1e-3  # squared centroid shift, relative to the centroids' sum of squares
_MAX_SKETCH_ITERATIONS = 30


def assign_clusters(profiles: Floats, centroids: Floats) -> Ints:
    """Return the index of each gene's nearest centroid. Ties go to the lower index."""
    half_norms = 0.5 * np.einsum("ks,ks->k", centroids, centroids)
    clusters: Ints = (centroids @ profiles - half_norms[:, None]).argmax(axis=0)
    return clusters


def compute_cluster_sums(profiles: Floats, centroids: Floats) -> Floats:
    """Return each cluster's sum of `profiles`, then its gene count: (n_clusters, n_samples + 1)."""
    clusters = assign_clusters(profiles, centroids)
    indicators = (clusters == np.arange(len(centroids))[:, None]).astype(float)
    return np.column_stack([indicators @ profiles.T, indicators.sum(axis=1)])


def update_centroids(centroids: Floats, cluster_sums: Floats) -> tuple[Floats, bool]:
    """Return the centroids of `cluster_sums`, and whether they have converged.

    An empty cluster keeps its row of `centroids`.
    """
    counts = cluster_sums[:, -1:]
    updated = np.where(counts > 0, cluster_sums[:, :-1] / np.maximum(counts, 1), centroids)
    sum_of_squares = np.square(updated - updated.mean(axis=0)).sum()
    squared_shift = np.square(updated - centroids).sum()
    return updated, bool(squared_shift <= _CONVERGENCE_TOLERANCE * sum_of_squares)


def initialize_centroids(profiles: Floats, n_clusters: int, rng: np.random.Generator) -> Floats:
    """Sample `n_clusters` genes of `profiles` as centroids, by k-means++."""
    squared_norms = np.einsum("sg,sg->g", profiles, profiles)
    n_genes = len(squared_norms)
    centroid_genes = [int(rng.integers(n_genes))]
    min_distances = np.full(n_genes, np.inf)
    for _ in range(n_clusters - 1):
        gene = centroid_genes[-1]
        distances = squared_norms - 2 * profiles[:, gene] @ profiles + squared_norms[gene]
        min_distances = np.minimum(min_distances, distances)
        weights = np.maximum(min_distances, 0) + 1e-300
        centroid_genes.append(int(rng.choice(n_genes, p=weights / weights.sum())))
    return profiles[:, centroid_genes].T


@dataclass(frozen=True)
class _GeneClustering:
    """One outer fold's clustering problem. It is unsupervised, so the inner folds share it."""

    nested_folds: NestedFolds
    profile_rows: Ints
    standardize: bool

    def compute_profiles(self, tile: Tile) -> Floats:
        scaler = Scaler.fit(tile.values, self.profile_rows, "standard", 0.0)
        values = tile.values[self.profile_rows]
        if self.standardize:
            return scaler.transform(values, inplace=True)
        return scaler.impute_missing(values)

    def compute_eligible_profiles(self, tile: Tile) -> Floats:
        profiles = self.compute_profiles(tile)
        eligible_mask = tile.get_eligible_mask(self.nested_folds.outer_fold.rows)
        return profiles if eligible_mask.all() else profiles.compress(eligible_mask, axis=1)

    def sum_clusters(self, centroids: Floats, tile: Tile) -> Floats:
        return compute_cluster_sums(self.compute_eligible_profiles(tile), centroids)

    def rank_clusters(self, centroids: Floats, tile: Tile) -> TopGenes:
        """Return one signal-to-noise ranking of the genes of `tile` per fold and cluster."""
        ratios = SignalToNoise().score_tile(self.nested_folds, tile).max(axis=1)
        clusters = assign_clusters(self.compute_profiles(tile), centroids)
        member_mask = clusters == np.arange(len(centroids))[:, None]
        columns = np.argsort(~member_mask, kind="stable")[:, : member_mask.sum(axis=1).max()]
        scores = np.where(np.take_along_axis(member_mask, columns, 1), ratios[:, columns], -np.inf)
        return TopGenes.from_scores(tile.genes[columns], scores)


class KMeansSignalToNoise(Selector):
    """The top genes of each k-means cluster, which makes the panel less redundant.

    Attributes
    ----------
    standardise
        Standardize each gene before clustering, so that its expression level is ignored.
    passes
        The maximum number of iterations over the whole matrix. Few are needed, as they start from
        centroids that have converged on the sketch genes.
    """

    name = "kmeans-snr"
    title = "k-means clustering of genes and ranking by signal-to-noise ratio"
    clusters: int = Field(default=10, ge=1, le=1000)
    per_cluster: Grid[PositiveInt] = (1, 2, 5)
    standardise: bool = True
    passes: int = Field(default=3, ge=1, le=1000)

    @property
    def sizes(self) -> Sequence[int]:
        return [count * self.clusters for count in self.per_cluster]

    def select(self, fold_set: FoldSet, n_genes: int) -> list[Selection]:
        clusterings = [
            self._create_clustering(nested, fold_set.seed) for nested in fold_set.nested_folds
        ]
        fitted_centroids = self._fit_centroids(fold_set, clusterings)
        rankers = [
            partial(clustering.rank_clusters, centroids)
            for clustering, centroids in zip(clusterings, fitted_centroids, strict=True)
        ]
        return reduce_top_genes(fold_set.data, rankers, n_genes)

    def _create_clustering(self, nested_folds: NestedFolds, seed: int) -> _GeneClustering:
        rows = nested_folds.outer_fold.rows
        subsample = np.random.default_rng(seed).permutation(len(rows))[:_MAX_PROFILE_SAMPLES]
        return _GeneClustering(nested_folds, rows[np.sort(subsample)], self.standardise)

    def _fit_centroids(
        self, fold_set: FoldSet, clusterings: Sequence[_GeneClustering]
    ) -> list[Floats]:
        """Run Lloyd's algorithm for all `clusterings`, with one shared pass per iteration."""
        fit_sketch = partial(self._fit_sketch_centroids, fold_set.seed)
        centroids = list(fold_set.map(fit_sketch, fold_set.data.sketch, clusterings))
        active_indices = list(range(len(clusterings)))
        for _ in range(self.passes):
            functions = [partial(clusterings[i].sum_clusters, centroids[i]) for i in active_indices]
            all_sums = fold_set.data.reduce_many(functions, add)
            for i, cluster_sums in zip(active_indices.copy(), all_sums, strict=True):
                centroids[i], has_converged = update_centroids(centroids[i], cluster_sums)
                if has_converged:
                    active_indices.remove(i)
            if not active_indices:
                break
        return centroids

    def _fit_sketch_centroids(self, seed: int, sketch: Tile, clustering: _GeneClustering) -> Floats:
        profiles = clustering.compute_eligible_profiles(sketch)
        if not profiles.size:
            profiles = clustering.compute_profiles(sketch)
        centroids = initialize_centroids(profiles, self.clusters, np.random.default_rng(seed))
        for _ in range(_MAX_SKETCH_ITERATIONS):
            cluster_sums = compute_cluster_sums(profiles, centroids)
            centroids, has_converged = update_centroids(centroids, cluster_sums)
            if has_converged:
                break
        return centroids
