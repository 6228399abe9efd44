"""Dense and sparse matrices are pooled by the same rules."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ray_micro.expression import ArrayMatrix, Expression
from ray_micro.limits import Limits
from ray_micro.readers.assembly.pseudobulk import pool_cells
from ray_micro.readers.base.source import Source
from ray_micro.readers.base.sparse import SparseMatrix


def to_sparse_matrix(values):
    rows, genes = np.nonzero(values)
    return SparseMatrix.from_entries(
        lambda: iter([(rows, genes, values[rows, genes])]), values.shape, len(rows)
    )


@pytest.mark.parametrize("create_matrix", [ArrayMatrix, to_sparse_matrix])
def test_missing_value_counts_as_mean_of_donors_other_cells(create_matrix):
    values = np.array([[1, np.nan], [0, 4], [0.5, 9], [3, np.nan]], np.float32)
    fields = {"donor": ["A", "A", None, "B"]}
    data = Expression(create_matrix(values), ["TP53", "MYC"], list("abcd"), fields)
    pooled = pool_cells(Source.from_path("cells", Limits()), data, "donor")
    assert pooled.samples == ["A", "B"]
    assert_array_equal(pooled.values, [[1, 8], [3, np.nan]])
