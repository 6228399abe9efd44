from itertools import pairwise

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ray_micro.engine.tiles import TILE_GENE_COUNT, finish_reduction, reduce_block


def make_pair(left, right):
    return left, right


def reduce_blocks(tile_boundaries):
    """Return each block's subtrees, whose nested pairs record the order of combination."""
    gene_boundaries = [tile_index * TILE_GENE_COUNT for tile_index in tile_boundaries]
    return [
        reduce_block(np.zeros((1, stop - start)), start, lambda _, index: index, make_pair)
        for start, stop in pairwise(gene_boundaries)
    ]


@given(st.integers(1, 20), st.data())
def test_reduction_order_is_independent_of_blocks_and_arrival_order(tile_count, data):
    boundaries = sorted(data.draw(st.sets(st.integers(1, tile_count))) | {0, tile_count})
    shuffled_blocks = data.draw(st.permutations(reduce_blocks(boundaries)))
    expected = finish_reduction(reduce_blocks([0, tile_count]), make_pair)
    assert finish_reduction(shuffled_blocks, make_pair) == expected
