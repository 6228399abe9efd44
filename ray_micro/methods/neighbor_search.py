"""Exact nearest-neighbor search with deterministic tie-breaking."""

import numpy as np

from ray_micro.arrays import Floats, Ints

_BLOCK_CELL_COUNT = 1 << 19  # distances held in memory at once
_MAX_STRIDE = 8  # of the subsample that bounds the k-th distance
_MIN_SUBSAMPLE_PER_NEIGHBOR = 32
_FLOAT32_TOLERANCE = 1e-6  # relative to a squared distance
_CANCELLATION_TOLERANCE = 1e-11  # relative to the squared norms
_ZERO_DISTANCE_TOLERANCE = 1e-12  # relative to the squared norms


def find_nearest_neighbors(train_samples: Floats, X: Floats | None, k: int) -> tuple[Ints, Floats]:
    """Return the indices of the `k` nearest `train_samples` and their Euclidean distances.

    Both arrays are (n_queries, k), nearest first; `k` is capped at the number of candidates. The
    queries are the rows of `X`, or if it is None, `train_samples`, each excluding itself. Ties go
    to the lower index. Distances are compared in float32, so that rounding breaks no tie.
    """
    queries = train_samples if X is None else X
    n_train = len(train_samples)
    k = min(k, n_train - 1 if X is None else n_train)
    train_squared_norms = np.einsum("ij,ij->i", train_samples, train_samples)
    query_squared_norms = np.einsum("ij,ij->i", queries, queries)
    nearest_keys = np.empty((len(queries), k), np.int64)
    block_size = max(1, _BLOCK_CELL_COUNT // n_train)
    stride = max(1, min(n_train // (_MIN_SUBSAMPLE_PER_NEIGHBOR * k), _MAX_STRIDE))
    for start in range(0, len(queries), block_size):
        block = slice(start, start + block_size)
        block_norms = query_squared_norms[block]
        # Squared distances minus the query's squared norm, which does not affect their order.
        scores = (-2 * queries[block]) @ train_samples.T
        scores += train_squared_norms
        if X is None:
            np.fill_diagonal(scores[:, start:], np.inf)
        # The k-th score of a subsample is an upper bound, which leaves few candidates to sort.
        bound = np.sort(scores[:, ::stride])[:, k - 1]
        cancellation_error = _CANCELLATION_TOLERANCE * (block_norms + train_squared_norms.max())
        bound += _FLOAT32_TOLERANCE * np.abs(bound + block_norms) + cancellation_error
        query_rows, train_rows = np.divmod(np.flatnonzero(scores <= bound[:, None]), n_train)
        squared_distances = scores[query_rows, train_rows] + block_norms[query_rows]
        norm_sums = train_squared_norms[train_rows] + block_norms[query_rows]
        squared_distances[squared_distances <= _ZERO_DISTANCE_TOLERANCE * norm_sums] = 0
        # A non-negative float's bits sort as it does, so distance and index pack into one key.
        distance_bits = squared_distances.astype(np.float32).view(np.int32).astype(np.int64)
        columns = np.arange(len(query_rows)) - np.searchsorted(query_rows, query_rows)
        keys = np.full((len(scores), columns.max() + 1), np.iinfo(np.int64).max)
        keys[query_rows, columns] = distance_bits << 32 | train_rows
        nearest_keys[block] = np.sort(keys)[:, :k]
    distances = np.sqrt((nearest_keys >> 32).astype(np.int32).view(np.float32), dtype=np.float64)
    return nearest_keys & 0xFFFFFFFF, distances
