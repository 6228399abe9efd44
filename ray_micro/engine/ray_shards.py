"""Passes over the matrix on Ray Data. The blocks' results are merged on the workers too."""

import pickle
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain
from typing import Any

import numpy as np
import ray
import ray.data

from ray_micro.arrays import Floats, Ints
from ray_micro.engine.ray_actors import MAX_RETRIES
from ray_micro.engine.ray_internals import iterate_block_refs, to_block, use_data_settings
from ray_micro.engine.tiles import (
    GeneRange,
    TreeNode,
    finish_reduction,
    gather_genes,
    merge_subtrees,
    reduce_block,
)
from ray_micro.expression import ArrayMatrix, Matrix
from ray_micro.protocols import MapFunction

Columns = dict[str, Any]

MERGE_FAN_IN = 8  # The number of results that one task merges.


@dataclass(frozen=True)
class _Reduction:
    """The arguments of one pass, which are put in the object store once."""

    function: Callable[[Floats, int], Any]
    combine: Callable[[Any, Any], Any]
    file_matrix: Matrix | None


@dataclass(frozen=True)
class RayShards:
    """`Shards` as a Ray dataset.

    Its rows are genes with their values or, if `file_matrix` is set, gene ranges in that file.
    """

    get_dataset: Callable[[], ray.data.Dataset]
    file_matrix: Matrix | None
    gather_genes: Callable[[Ints], Floats]

    @classmethod
    def from_matrix(
        cls,
        matrix: Matrix,
        gene_ranges: list[GeneRange],
        map_function: MapFunction,
        get_max_block_count: Callable[[], int],
    ) -> RayShards:
        """Create one block for each of `gene_ranges`.

        The ranges of a file are regrouped before each pass, into at most ``get_max_block_count()``
        blocks, because the cluster may have grown.
        """
        gather = partial(gather_genes, map_function, matrix, gene_ranges)
        if isinstance(matrix, ArrayMatrix):
            dataset = _create_dataset(_read_gene_rows(matrix, block) for block in gene_ranges)
            return cls(lambda: dataset, None, gather)

        # Workers read one range at a time on each pass, so no process holds the whole file.
        @cache
        def create_range_dataset(block_count: int) -> ray.data.Dataset:
            groups = np.array_split(gene_ranges, block_count)
            return _create_dataset({"ranges": group} for group in groups)

        def get_dataset() -> ray.data.Dataset:
            return create_range_dataset(min(get_max_block_count(), len(gene_ranges)))

        return cls(get_dataset, matrix, gather)

    def reduce[Result](
        self, function: Callable[[Floats, int], Result], combine: Callable[[Result, Result], Result]
    ) -> Result:
        """Reduce along the fixed tree on the workers. The driver receives only the total."""
        reduction_ref = ray.put(_Reduction(function, combine, self.file_matrix))
        map_block = partial(_map_block, reduction_ref=reduction_ref)
        results = self.get_dataset().map_batches(map_block, batch_size=None)
        unmerged_by_level: list[list[Any]] = [[]]
        for block_ref in iterate_block_refs(results):
            unmerged_by_level[0].append(block_ref)
            for level, refs in enumerate(unmerged_by_level):
                if len(refs) < MERGE_FAN_IN:
                    break
                if level + 1 == len(unmerged_by_level):
                    unmerged_by_level.append([])
                merged_ref = _merge_results.remote(reduction_ref, merge_subtrees, *refs)
                unmerged_by_level[level + 1].append(merged_ref)
                refs.clear()
        remaining_refs = chain.from_iterable(unmerged_by_level)
        total_ref = _merge_results.remote(reduction_ref, finish_reduction, *remaining_refs)
        total: Result = ray.get(total_ref)
        return total


def _create_dataset(blocks: Iterable[Columns]) -> ray.data.Dataset:
    block_refs: list[Any] = [ray.put(to_block(block)) for block in blocks]
    with use_data_settings():
        dataset: ray.data.Dataset = ray.data.from_arrow_refs(block_refs)
    return dataset


def _read_gene_rows(matrix: Matrix, gene_range: GeneRange) -> Columns:
    start, stop = gene_range
    values = np.ascontiguousarray(matrix.read(start, stop).T)
    return {"gene": np.arange(start, stop), "values": values}


def _map_block(batch: Columns, reduction_ref: Any) -> Columns:
    """Reduce one block, and return its subtrees pickled into a single row."""
    reduction: _Reduction = ray.get(reduction_ref)
    reduce_values = partial(reduce_block, function=reduction.function, combine=reduction.combine)
    if reduction.file_matrix is None:
        nodes = reduce_values(batch["values"].T, int(batch["gene"][0]))
    else:
        partial_results = (
            reduce_values(reduction.file_matrix.read(start, stop), start)
            for start, stop in batch["ranges"].tolist()
        )
        nodes = merge_subtrees(partial_results, reduction.combine)
    return {"nodes": np.frombuffer(pickle.dumps(nodes, protocol=5), np.uint8)[None]}


@ray.remote(max_retries=MAX_RETRIES)
def _merge_results(reduction: _Reduction, merge: Callable[..., Any], *results: Any) -> Any:
    """Apply `merge` to `results`, which come from `_map_block` or from earlier merges."""
    return merge(chain.from_iterable(map(_decode_subtrees, results)), reduction.combine)


def _decode_subtrees(result: Any) -> list[dict[TreeNode, Any]]:
    if isinstance(result, dict):
        return [result]
    chunks = result["nodes"].chunks
    return [pickle.loads(row) for chunk in chunks for row in chunk.to_numpy(zero_copy_only=False)]
