"""Partition a matrix into blocks of tiles, and reduce the tiles' results in one fixed order."""

import math
from collections.abc import Callable, Iterable
from functools import reduce

import numpy as np

from ray_micro.arrays import Floats, Ints
from ray_micro.expression import ArrayMatrix, Matrix
from ray_micro.inputs import take_genes
from ray_micro.protocols import MapFunction

TILE_GENE_COUNT = 1024
MAX_BLOCK_BYTES = 64 << 20
_BYTES_PER_VALUE = 4

GeneRange = tuple[int, int]
"""The start and the exclusive stop of a range of gene indices."""

TreeNode = tuple[int, int]
"""A level and an index. It covers the tiles from ``index << level`` to ``(index + 1) << level``."""


def split_into_blocks(shape: tuple[int, int], min_block_count: int) -> list[GeneRange]:
    """Return at least `min_block_count` gene ranges for a matrix of `shape`, or one for each tile.

    A block has a power of two of tiles, so it is a complete subtree of the `ReductionTree` and
    yields one result. Only a single tile may exceed `MAX_BLOCK_BYTES`.

    >>> split_into_blocks((10, 5000), min_block_count=3)
    [(0, 2048), (2048, 4096), (4096, 5000)]
    """
    sample_count, gene_count = shape
    block_width = TILE_GENE_COUNT
    while (
        block_width < gene_count
        and math.ceil(gene_count / (2 * block_width)) >= min_block_count
        and _BYTES_PER_VALUE * sample_count * 2 * block_width <= MAX_BLOCK_BYTES
    ):
        block_width *= 2
    starts = range(0, gene_count, block_width)
    return [(start, min(start + block_width, gene_count)) for start in starts]


def gather_genes(
    map_function: MapFunction, matrix: Matrix, blocks: list[GeneRange], gene_indices: Ints
) -> Floats:
    """Return the columns at the ascending `gene_indices`, reading only `blocks` that have any."""
    if isinstance(matrix, ArrayMatrix):
        return np.ascontiguousarray(matrix.values[:, gene_indices])
    boundaries = np.searchsorted(gene_indices, [start for start, _ in blocks])
    columns = map_function(_read_genes, matrix, filter(len, np.split(gene_indices, boundaries)))
    return np.ascontiguousarray(np.hstack([np.empty((matrix.shape[0], 0), np.float32), *columns]))


def _read_genes(matrix: Matrix, gene_indices: Ints) -> Floats:
    return take_genes(matrix, gene_indices).read(0, len(gene_indices))


class ReductionTree[Result]:
    """Combines results pairwise, along a binary tree over the tile indices.

    The tree is independent of the grouping of tiles into blocks and of their order of arrival, and
    so is the floating-point rounding.
    """

    def __init__(self, combine: Callable[[Result, Result], Result]) -> None:
        self.combine = combine
        self.nodes: dict[TreeNode, Result] = {}

    def insert_node(self, node: TreeNode, result: Result) -> None:
        """Store `result` at `node`, and merge it upwards while its sibling is present."""
        level, index = node
        while (level, index ^ 1) in self.nodes:
            sibling = self.nodes.pop((level, index ^ 1))
            result = self.combine(sibling, result) if index & 1 else self.combine(result, sibling)
            level += 1
            index //= 2
        self.nodes[level, index] = result


def reduce_block[Result](
    values: Floats,
    first_gene_index: int,
    function: Callable[[Floats, int], Result],
    combine: Callable[[Result, Result], Result],
) -> dict[TreeNode, Result]:
    """Map `function` over the tiles of `values` (samples by genes), and return the subtrees."""
    tree = ReductionTree(combine)
    for offset in range(0, values.shape[1], TILE_GENE_COUNT):
        tile = values[:, offset : offset + TILE_GENE_COUNT]
        gene_index = first_gene_index + offset
        tree.insert_node((0, gene_index // TILE_GENE_COUNT), function(tile, gene_index))
    return tree.nodes


def merge_subtrees[Result](
    partial_results: Iterable[dict[TreeNode, Result]], combine: Callable[[Result, Result], Result]
) -> dict[TreeNode, Result]:
    """Combine all sibling nodes in `partial_results`, which are emptied to release memory."""
    tree = ReductionTree(combine)
    for nodes in partial_results:
        while nodes:
            node, result = nodes.popitem()
            tree.insert_node(node, result)
    return tree.nodes


def finish_reduction[Result](
    partial_results: Iterable[dict[TreeNode, Result]], combine: Callable[[Result, Result], Result]
) -> Result:
    """Return the total of `partial_results`, which together must cover every tile."""
    nodes = merge_subtrees(partial_results, combine)
    return reduce(combine, (nodes[node] for node in sorted(nodes, key=_get_first_tile_index)))


def _get_first_tile_index(node: TreeNode) -> int:
    level, index = node
    return index << level
