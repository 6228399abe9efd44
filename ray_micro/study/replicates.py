"""Find undeclared replicates: clusters of samples far closer to each other than to the rest.

A cluster is a sample with its nearest neighbors. Its distance ratio is the distance to its
farthest member over the distance to the nearest non-member.
"""

import math

import numpy as np

from ray_micro.arrays import Bools, Floats, Ints
from ray_micro.methods.folds import MAX_GRAM_SAMPLES
from ray_micro.methods.matrix import NormalizedMatrix
from ray_micro.methods.neighbor_search import find_nearest_neighbors
from ray_micro.methods.preprocessing.normalization import make_safe_divisor
from ray_micro.methods.preprocessing.scaling import Scaler

MIN_FEATURES = 10  # with fewer, unrelated samples are often close
MIN_SAMPLES = 4
MAX_FEATURES_IN_LARGE_STUDY = 512
MIN_SEQUENCING_ZERO_FRACTION = 0.01
HIGH_EXPRESSION_GENE_COUNTS = (200, 60)  # counting noise hides replicates in all other genes

MIN_NEIGHBORS = 4
MAX_NEIGHBORS = 300
MAX_STRATUM_FRACTION = 0.45  # a cluster with more of a stratum's samples is that stratum
MAX_MIXED_CLUSTER_SIZE = 4  # for a cluster that spans several strata
MAX_SMALL_CLUSTER_SIZE = 12  # a larger cluster may be a subtype or a batch
MIN_REPLICATED_FRACTION = 0.75  # of the samples; clusters that cover fewer may be subtypes

# In public studies without replicates, the fraction of samples with a distance ratio under r is at
# most r to this power, which therefore serves as a p-value.
NULL_EXPONENT = 9
CERTAIN_P_VALUE = 0.4**NULL_EXPONENT


def find_replicate_pairs(data: NormalizedMatrix, strata: Ints, batches: Ints | None) -> Ints:
    """Return (2, n_pairs) rows of replicates, whose connected components are the patients."""
    if data.n_genes < MIN_FEATURES or len(strata) < MIN_SAMPLES:
        return np.empty((2, 0), int)
    values = data.sketch.values
    scaler = Scaler.fit(values, np.arange(len(strata)), data.distance_scaling, 0.0)
    features = scaler.transform(values)
    if not data.is_complete:  # impute noise, or samples that lack the same genes would be close
        missing_mask = np.isnan(values)
        observed_counts = np.maximum((~missing_mask).sum(axis=0), 1)
        sd = np.sqrt(np.square(features).sum(axis=0) / observed_counts)
        features += missing_mask * sd * np.random.default_rng(0).standard_normal(features.shape)
    stride = 1
    if len(strata) > MAX_GRAM_SAMPLES:
        stride = math.ceil(features.shape[1] / MAX_FEATURES_IN_LARGE_STUDY)
    feature_sets = [features[:, ::stride]]
    if (data.sketch.raw == 0).mean() > MIN_SEQUENCING_ZERO_FRACTION:
        ranking = np.argsort(-scaler.mean, kind="stable")
        feature_sets += [
            features[:, ranking[:gene_count]]
            for gene_count in HIGH_EXPRESSION_GENE_COUNTS
            if 2 * gene_count < len(ranking)
        ]
    return np.hstack([_find_mutual_pairs(subset, strata, batches) for subset in feature_sets])


def _find_mutual_pairs(features: Floats, strata: Ints, batches: Ints | None) -> Ints:
    """Return the pairs of rows that each belong to the other's replicate cluster."""
    sample_count = len(strata)
    half_stratum = int(np.bincount(strata).max()) // 2 + 1
    neighbor_count = min(sample_count - 1, MAX_NEIGHBORS, max(MIN_NEIGHBORS, half_stratum))
    neighbors, distances = find_nearest_neighbors(
        np.ascontiguousarray(features), None, neighbor_count
    )
    # Column j of these arrays describes the cluster of a sample and its j + 1 nearest neighbors.
    members = neighbors[:, :-1]
    cluster_sizes = np.arange(2, neighbor_count + 1)
    outer_distances = distances[:, 1:]
    ratios = np.where(
        outer_distances > 0, distances[:, :-1] / make_safe_divisor(outer_distances), 1
    )
    eligible_mask = _find_eligible_clusters(members, cluster_sizes, strata, batches)
    exponent = min(NULL_EXPONENT, features.shape[1] / 2)
    p_values = np.where(eligible_mask, ratios, 1) ** exponent

    selected_sizes = _select_cluster_sizes(p_values, cluster_sizes)
    first_rows, member_ranks = np.nonzero(cluster_sizes <= selected_sizes[:, None])
    second_rows = members[first_rows, member_ranks]
    mutual_mask = np.isin(
        second_rows * sample_count + first_rows, first_rows * sample_count + second_rows
    )
    return np.array([first_rows[mutual_mask], second_rows[mutual_mask]])


def _find_eligible_clusters(
    members: Ints, cluster_sizes: Ints, strata: Ints, batches: Ints | None
) -> Bools:
    """Exclude clusters that are a stratum, a batch's part of one, or a large mixture of strata."""
    stratum_sizes = np.bincount(strata)
    max_counts = np.maximum(MAX_STRATUM_FRACTION * stratum_sizes, np.minimum(stratum_sizes - 1, 2))
    same_stratum_counts = 1 + np.cumsum(strata[members] == strata[:, None], axis=1)
    eligible_mask: Bools = same_stratum_counts <= max_counts[strata, None]
    eligible_mask &= (same_stratum_counts == cluster_sizes) | (
        cluster_sizes <= MAX_MIXED_CLUSTER_SIZE
    )
    if batches is not None:
        cells = batches * len(stratum_sizes) + strata
        same_cell_counts = 1 + np.cumsum(cells[members] == cells[:, None], axis=1)
        eligible_mask &= (
            (same_cell_counts < cluster_sizes)
            | (same_cell_counts < np.bincount(cells)[cells, None])
            | (cluster_sizes <= MAX_SMALL_CLUSTER_SIZE)
        )
    return eligible_mask


def _select_cluster_sizes(p_values: Floats, cluster_sizes: Ints) -> Ints:
    """Return the size of each sample's replicate cluster, or 0 if it has none."""
    certain_mask = p_values <= CERTAIN_P_VALUE
    significant_mask = p_values <= _select_p_value_threshold(p_values.min(axis=1))
    if significant_mask.any(axis=1).mean() < MIN_REPLICATED_FRACTION:
        significant_mask &= certain_mask | (cluster_sizes <= MAX_SMALL_CLUSTER_SIZE)
    best_sizes = cluster_sizes[np.where(significant_mask, p_values, 1).argmin(axis=1)]
    significant_sizes = np.where(significant_mask.any(axis=1), best_sizes, 0)
    # Of nested clusters, such as lanes within libraries, the largest certain one counts.
    selected_sizes: Ints = np.maximum(significant_sizes, (certain_mask * cluster_sizes).max(axis=1))
    return selected_sizes


def _select_p_value_threshold(p_values: Floats) -> float:
    """Return `CERTAIN_P_VALUE`, or more if small `p_values` are far more common than expected."""
    sorted_values = np.sort(p_values)
    observed_counts = np.arange(1, len(sorted_values) + 1)
    excess_mask = observed_counts >= 3 * len(sorted_values) * sorted_values + 6
    return float(np.max(sorted_values[excess_mask], initial=CERTAIN_P_VALUE))
