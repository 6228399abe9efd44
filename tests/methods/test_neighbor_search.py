import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from ray_micro.methods.neighbor_search import find_nearest_neighbors


@given(st.integers(2, 700), st.integers(1, 9), st.booleans(), st.integers(0, 99))
def test_neighbors_match_stable_sort_of_distances(n_train, k, is_self_query, seed):
    train_samples = np.random.default_rng(seed).integers(0, 5, (n_train, 3)) / 4  # many ties
    X = None if is_self_query else train_samples[:7] + 0.25
    all_distances = cdist(train_samples if is_self_query else X, train_samples)
    if is_self_query:
        np.fill_diagonal(all_distances, np.inf)
    neighbors, distances = find_nearest_neighbors(train_samples, X, k)
    expected = np.argsort(all_distances, kind="stable")[:, : min(k, n_train - is_self_query)]
    assert_array_equal(neighbors, expected)
    assert_allclose(distances, np.take_along_axis(all_distances, expected, 1), atol=1e-6)
