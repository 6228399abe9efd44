"""The engine for one machine: threads, as the kernels release the GIL, and forked workers."""

import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import scipy.linalg  # noqa: F401  It loads a second BLAS, which `threadpool_limits` must find.
from threadpoolctl import threadpool_limits

from ray_micro.arrays import Floats, Ints, split_evenly
from ray_micro.engine.environment import count_cores
from ray_micro.engine.folds import (
    AnyFoldJob,
    Batch,
    BatchResults,
    FoldJob,
    ProgressCallback,
    divide_progress,
    evaluate_batch,
    ignore_progress,
    run_batches_sequentially,
    run_fold_job,
    split_for_checkpoints,
)
from ray_micro.engine.processes import map_in_processes
from ray_micro.engine.tiles import (
    GeneRange,
    TreeNode,
    finish_reduction,
    gather_genes,
    reduce_block,
    split_into_blocks,
)
from ray_micro.engine.workload import Workload
from ray_micro.expression import ArrayMatrix, Matrix
from ray_micro.protocols import PoolFactory, WorkerPool

BLOCKS_PER_CORE = 8
MAX_PENDING_PER_CORE = 2  # Bounds the results that wait in memory behind a slow item.


@dataclass(frozen=True)
class LocalEngine:
    """An `Engine` in the calling process. By default it runs everything in the calling thread.

    Attributes
    ----------
    executor
        A pool of `core_count` threads.
    pool_factory
        Replaces `open_pool`. Inside a Ray task, it provides an actor on the task's node.
    process_count
        The number of processes that `map_folds` may use, including the calling one.
    """

    executor: ThreadPoolExecutor | None = None
    core_count: int = 1
    pool_factory: PoolFactory | None = None
    process_count: int = 1
    name = "local"

    def cache_matrix(self, matrix: Matrix) -> Matrix:
        """Load `matrix` into memory, so that a file is read only once."""
        return ArrayMatrix(matrix.read(0, matrix.shape[1]))

    def shard_matrix(self, matrix: Matrix, *, min_block_count: int | None = None) -> LocalShards:
        """Partition `matrix` into blocks, which are read on each pass."""
        min_block_count = min_block_count or BLOCKS_PER_CORE * self.core_count
        return LocalShards(self, matrix, split_into_blocks(matrix.shape, min_block_count))

    def map[Shared, Item, Result](
        self, function: Callable[[Shared, Item], Result], shared: Shared, items: Iterable[Item]
    ) -> Iterator[Result]:
        """Yield ``function(shared, item)`` for `items` in order, computed on the threads."""
        if self.executor is None:
            yield from map(partial(function, shared), items)
            return
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(self.executor.submit(function, shared, item))
            if len(pending) > MAX_PENDING_PER_CORE * self.core_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

    def map_folds[Context, Fold, Result, Final](
        self, job: FoldJob[Context, Fold, Result, Final]
    ) -> tuple[list[Result], Final]:
        """Evaluate `job` on processes if its folds are limited by the GIL, else on threads."""
        return run_fold_job(job, self._run_batches)

    def open_pool[Shared, Item, Result](
        self, function: Callable[[Shared, Item], Result], shared: Shared, worker_count: int | None
    ) -> AbstractContextManager[WorkerPool[Item, Result]]:
        """Open a pool from `pool_factory`, or else on the engine's threads."""
        if self.pool_factory:
            return self.pool_factory(function, shared, worker_count)
        map_items = partial(self.map, function, shared)
        return nullcontext(ThreadPool(map_items, worker_count or self.core_count))

    def warm_up_workers(self, workload: Workload) -> None:
        """Compile the swarm's kernels before forking, so that no worker repeats the compilation."""
        if self.process_count > 1 and workload.swarm_seconds and workload.warm_up:
            workload.warm_up()

    def to_serial(self) -> LocalEngine:
        """Return an engine without threads or processes."""
        return LocalEngine(pool_factory=self.pool_factory)

    def _run_batches(self, job: AnyFoldJob, pending_indices: list[int]) -> BatchResults:
        has_processes = self.process_count > 1
        if not job.shares_passes:
            batches = [job.create_batch([index]) for index in pending_indices]
            if has_processes and job.workload.fits_in_memory:
                return self._run_in_processes(job, batches)
            return self._run_in_threads(job, batches)
        if has_processes and job.workload.should_fork_folds(len(pending_indices)):
            return self._run_in_processes(job, self._split_for_processes(job, pending_indices))
        return run_batches_sequentially(job, pending_indices)

    def _split_for_processes(self, job: AnyFoldJob, pending_indices: list[int]) -> list[Batch]:
        """Return equally many batches for each process. The first includes any final fit."""
        min_batch_count = len(split_for_checkpoints(job, pending_indices))
        batch_count = self.process_count * math.ceil(min_batch_count / self.process_count)
        index_groups = split_evenly(pending_indices[::-1], batch_count)
        return [job.create_batch(sorted(indices)) for indices in index_groups]

    def _run_in_threads(self, job: AnyFoldJob, batches: list[Batch]) -> BatchResults:
        results = self.map(evaluate_batch, self._create_worker_context(job), batches)
        yield from zip(batches, results, strict=True)

    def _run_in_processes(self, job: AnyFoldJob, batches: list[Batch]) -> BatchResults:
        context = self._create_worker_context(job)
        parent_pid = os.getpid()

        def evaluate_in_process(task: tuple[Batch, ProgressCallback]) -> list[Any]:
            batch, progress = task
            # A worker's copy of the progress bar is invisible, and its lock may be held.
            is_parent = os.getpid() == parent_pid
            return evaluate_batch(context, batch, progress if is_parent else ignore_progress)

        tasks = list(zip(batches, divide_progress(job, batches), strict=True))
        with closing(map_in_processes(evaluate_in_process, tasks, self.process_count)) as results:
            yield from zip(batches, results, strict=True)

    def _create_worker_context(self, job: AnyFoldJob) -> object:
        self.warm_up_workers(job.workload)
        return job.create_worker_context()


@dataclass(frozen=True)
class ThreadPool[Item, Result]:
    """A `WorkerPool` on the threads of a `LocalEngine`."""

    map_items: Callable[[Sequence[Item]], Iterator[Result]]
    size: int

    def map(self, items: Sequence[Item]) -> list[Result]:
        """Return the results of `items`, in order."""
        return list(self.map_items(items))


@dataclass(frozen=True)
class LocalShards:
    """`Shards` whose `blocks` are read from `matrix` by the threads of `engine`."""

    engine: LocalEngine
    matrix: Matrix
    blocks: list[GeneRange]

    def reduce[Result](
        self, function: Callable[[Floats, int], Result], combine: Callable[[Result, Result], Result]
    ) -> Result:
        """Map `function` over the tiles, and apply `combine` along the fixed reduction tree."""

        def read_and_reduce(matrix: Matrix, block: GeneRange) -> dict[TreeNode, Result]:
            start, stop = block
            return reduce_block(matrix.read(start, stop), start, function, combine)

        return finish_reduction(self.engine.map(read_and_reduce, self.matrix, self.blocks), combine)

    def gather_genes(self, gene_indices: Ints) -> Floats:
        """Return the columns at the ascending `gene_indices`."""
        return gather_genes(self.engine.map, self.matrix, self.blocks, gene_indices)


@contextmanager
def open_local_engine(*, use_threads: bool, use_processes: bool) -> Iterator[LocalEngine]:
    """Open an engine with up to one thread and one process for each core, and one BLAS thread."""
    core_count = count_cores()
    thread_count = core_count if use_threads else 1
    executor = ThreadPoolExecutor(thread_count)
    try:
        with threadpool_limits(1):
            yield LocalEngine(
                executor=executor if thread_count > 1 else None,
                core_count=thread_count,
                process_count=core_count if use_processes else 1,
            )
    finally:
        executor.shutdown(cancel_futures=True)
