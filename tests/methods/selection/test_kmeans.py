import numpy as np
from numpy.testing import assert_allclose
from sklearn.cluster import KMeans

from ray_micro.estimators import KMeansSNRSelector
from ray_micro.methods.selection.kmeans import compute_cluster_sums, update_centroids


def test_map_reduce_kmeans_matches_lloyd_algorithm():
    profiles = np.random.default_rng(0).normal(size=(10, 500))
    initial_centroids = profiles[:, :4].T
    centroids = initial_centroids
    for _ in range(5):
        blocks = np.array_split(profiles, 7, axis=1)
        cluster_sums = sum(compute_cluster_sums(block, centroids) for block in blocks)
        centroids, _ = update_centroids(centroids, cluster_sums)
    reference = KMeans(4, init=initial_centroids, n_init=1, max_iter=5, tol=0).fit(profiles.T)
    assert_allclose(centroids, reference.cluster_centers_, atol=1e-10)


def test_kmeans_snr_selects_one_gene_per_cluster():
    rng = np.random.default_rng(0)
    y = np.arange(60) % 2
    cluster_profiles = rng.normal(size=(60, 3)) + np.outer(y, [3, 1, 0.5])
    X = np.repeat(cluster_profiles, 20, axis=1) + 0.05 * rng.normal(size=(60, 60))
    assert sorted(KMeansSNRSelector(3).fit(X, y).genes_ // 20) == [0, 1, 2]
