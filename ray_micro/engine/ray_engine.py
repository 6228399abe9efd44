"""The engine on Ray: passes over the matrix on Ray Data, folds as tasks, swarms on actors."""

import logging
import math
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from itertools import islice
from typing import Any

import ray
from ray.exceptions import ObjectStoreFullError, OutOfMemoryError
from threadpoolctl import threadpool_limits

from ray_micro.arrays import split_by_max_size
from ray_micro.engine.environment import is_cluster_available
from ray_micro.engine.folds import (
    AnyFoldJob,
    BatchResults,
    FoldJob,
    evaluate_batch,
    run_batches_sequentially,
    run_fold_job,
)
from ray_micro.engine.local import LocalEngine
from ray_micro.engine.ray_actors import (
    DEDICATED_PROCESS_OPTIONS,
    MAX_RETRIES,
    ActorPool,
    NodeActors,
    Worker,
)
from ray_micro.engine.ray_session import open_ray_session
from ray_micro.engine.ray_shards import RayShards
from ray_micro.engine.tiles import split_into_blocks
from ray_micro.engine.workload import TASK_SECONDS, ResourceRequest, Workload
from ray_micro.expression import Matrix

# Each block of each pass costs the driver some milliseconds, so blocks have a minimum size.
TARGET_BLOCK_CELLS = 1 << 21
DEFAULT_MAX_BLOCK_COUNT = 16  # A cluster with more CPUs gets one block for each.
MIN_BLOCK_CELLS = 1 << 17  # For a small matrix, which gets up to `MAX_SMALL_BLOCK_COUNT` blocks.
MAX_SMALL_BLOCK_COUNT = 4
FILE_BLOCKS_PER_CPU = 4  # Enough to balance the load, and to make the autoscaler add nodes.
MIN_CPUS_FOR_PREFETCH = 3
CPU_RESOLUTION = 1000  # Fractional CPU requests are rounded down to multiples of its inverse.
FIRST_WARNING_SECONDS = 10.0
WARNING_INTERVAL_SECONDS = 60.0

_logger = logging.getLogger("ray_micro")


@ray.remote(max_retries=MAX_RETRIES)
def _run_task(function: Callable[[Any, Any], Any], shared: Any, item: Any) -> Any:
    return function(shared, item)


@ray.remote
def _probe_cpu() -> None:
    """Acquire one CPU and release it."""


def _count_cpus() -> int:
    return int(ray.cluster_resources().get("CPU", 0))


def _is_single_node() -> bool:
    return sum(bool(node["Alive"]) for node in ray.nodes()) == 1


class RayEngine:
    """An `Engine` on the Ray cluster that this process is connected to.

    It submits as many tasks at once as `request` specifies, and at least one for each CPU. The
    autoscaler adds nodes for the pending tasks, and new nodes take tasks as soon as they join.
    """

    name = "ray"

    def __init__(self, request: ResourceRequest) -> None:
        self.request = request
        self._node_actors: NodeActors | None = None

    @property
    def core_count(self) -> int:
        """The cluster's current number of CPUs, and at least 1."""
        return max(_count_cpus(), 1)

    @property
    def max_pending_tasks(self) -> int:
        """The number of tasks to submit at once."""
        return max(self.request.task_count, self.core_count)

    def cache_matrix(self, matrix: Matrix) -> Matrix:
        """Return `matrix` unchanged, because the workers read a file themselves."""
        return matrix

    def shard_matrix(self, matrix: Matrix, *, min_block_count: int | None = None) -> RayShards:
        """Create a Ray dataset from the blocks of `matrix`."""
        block_count = min_block_count or self._choose_block_count(math.prod(matrix.shape))
        return RayShards.from_matrix(
            matrix,
            split_into_blocks(matrix.shape, block_count),
            self.map,
            lambda: max(block_count, FILE_BLOCKS_PER_CPU * _count_cpus()),
        )

    def map[Shared, Item, Result](
        self, function: Callable[[Shared, Item], Result], shared: Shared, items: Iterable[Item]
    ) -> Iterator[Result]:
        """Run one task for each of `items`, and yield the results in order."""
        shared_ref = ray.put(shared)
        unsubmitted_items = iter(items)
        max_running_count = self.max_pending_tasks
        if max_running_count == _count_cpus() >= MIN_CPUS_FOR_PREFETCH:
            max_running_count *= 2  # One more task is queued for each CPU, so that none is idle.
        running_refs: list[Any] = []
        unread_refs: list[Any] = []
        try:
            while True:
                for item in islice(unsubmitted_items, max_running_count - len(running_refs)):
                    task_ref = _run_task.remote(function, shared_ref, item)
                    running_refs.append(task_ref)
                    unread_refs.append(task_ref)
                if not unread_refs:
                    return
                if unread_refs[0] in running_refs:
                    _, running_refs = ray.wait(running_refs)
                else:
                    yield ray.get(unread_refs.pop(0))
        finally:
            for task_ref in running_refs:
                ray.cancel(task_ref)

    def map_folds[Context, Fold, Result, Final](
        self, job: FoldJob[Context, Fold, Result, Final]
    ) -> tuple[list[Result], Final]:
        """Evaluate `job` as tasks of whole folds or, for few long folds, by sharded passes."""
        return run_fold_job(job, self._run_batches)

    @contextmanager
    def open_pool[Shared, Item, Result](
        self, function: Callable[[Shared, Item], Result], shared: Shared, worker_count: int | None
    ) -> Iterator[ActorPool[Item, Result]]:
        """Open `worker_count` actors that hold `shared`, by default ``request.actor_count``."""
        cpu_count = self.core_count
        actor_count = worker_count or self.request.actor_count or cpu_count
        options: dict[str, Any] = dict(DEDICATED_PROCESS_OPTIONS)
        # Reserving a CPU triggers autoscaling and keeps an actor off the head. With an explicit
        # `worker_count` each reserves a fraction, so that all can start. On a single node with
        # enough CPUs they reserve none, because Ray would otherwise end idle, warm workers.
        if actor_count > _count_cpus() or not _is_single_node():
            actors_per_cpu = math.ceil(actor_count / cpu_count) if worker_count else 1
            options["num_cpus"] = CPU_RESOLUTION // actors_per_cpu / CPU_RESOLUTION
        actor_class = Worker.options(**options)  # type: ignore[attr-defined]
        create_actor = partial(actor_class.remote, function, [ray.put(shared)])
        with closing(ActorPool[Item, Result](create_actor, actor_count)) as pool:
            yield pool

    def warm_up_workers(self, workload: Workload) -> None:
        """Start each node's shared actors if `workload` has swarms, without waiting for them."""
        if self._node_actors is None and workload.swarm_seconds and workload.warm_up:
            self._node_actors = NodeActors(ray.get_runtime_context().get_job_id())
            self._node_actors.start_actors(workload.warm_up)

    def to_serial(self) -> LocalEngine:
        """Return the engine for a task. Its pools use the shared actors of the task's node."""
        return LocalEngine(pool_factory=self._node_actors)

    def close(self) -> None:
        """Stop the shared actors, which prevent scale-down. On a single node they stay warm."""
        if self._node_actors and not _is_single_node():
            self._node_actors.stop_actors()

    def _choose_block_count(self, cell_count: int) -> int:
        cpu_count = _count_cpus()
        max_block_count = min(max(DEFAULT_MAX_BLOCK_COUNT, cpu_count), self.max_pending_tasks)
        large_block_count = min(cell_count // TARGET_BLOCK_CELLS, max_block_count)
        small_block_count = min(cell_count // MIN_BLOCK_CELLS, cpu_count, MAX_SMALL_BLOCK_COUNT)
        return max(large_block_count, small_block_count, 1)

    def _run_batches(self, job: AnyFoldJob, pending_indices: list[int]) -> BatchResults:
        if not job.shares_passes:
            return self._run_as_tasks(job, [[index] for index in pending_indices])
        if not job.workload.should_distribute_folds(len(pending_indices)):
            return run_batches_sequentially(job, pending_indices)
        fold_indices = [index for index in pending_indices if index < len(job.folds)]
        batch_size = round(TASK_SECONDS / job.workload.fold_seconds)
        index_groups = split_by_max_size(fold_indices, batch_size)
        if job.evaluate_with_final:
            index_groups.insert(0, [len(job.folds)])  # It takes longest, so it starts first.
        return self._run_as_tasks(job, index_groups)

    def _run_as_tasks(self, job: AnyFoldJob, index_groups: Sequence[Sequence[int]]) -> BatchResults:
        self.warm_up_workers(job.workload)
        batches = list(map(job.create_batch, index_groups))
        results = self.map(evaluate_batch, job.create_worker_context(), batches)
        yield from zip(batches, results, strict=True)


@contextmanager
def open_ray_engine(request: ResourceRequest) -> Iterator[RayEngine]:
    """Open an engine on the available cluster, or else on a private Ray."""
    is_private = not is_cluster_available()
    data_logger = logging.getLogger("ray.data")
    previous_level = data_logger.level
    data_logger.setLevel(logging.ERROR)
    try:
        with open_ray_session(), threadpool_limits(1):
            if is_private:  # A private Ray cannot scale up.
                request = ResourceRequest(
                    task_count=min(request.task_count, _count_cpus()),
                    actor_count=min(request.actor_count, _count_cpus()),
                )
            with closing(RayEngine(request)) as engine, _request_cpus(request.task_count):
                yield engine
    except (OutOfMemoryError, ObjectStoreFullError) as error:
        raise MemoryError("Ray ran out of memory.") from error
    finally:
        data_logger.setLevel(previous_level)


@contextmanager
def _request_cpus(task_count: int) -> Iterator[None]:
    """Request `task_count` CPUs at once from an empty cluster, and warn while none is available."""
    probe_count = 1 if _count_cpus() else max(task_count, 1)
    probe_refs = [_probe_cpu.remote() for _ in range(probe_count)]
    finished = threading.Event()
    monitor = threading.Thread(target=_monitor_cpus, args=(probe_refs, finished), daemon=True)
    monitor.start()
    try:
        yield
    finally:
        finished.set()
        monitor.join()
        for probe_ref in probe_refs:
            ray.cancel(probe_ref)


def _monitor_cpus(probe_refs: list[Any], finished: threading.Event) -> None:
    """Until `finished` is set, warn if the cluster has no CPU or has run none of `probe_refs`."""
    delay_seconds = FIRST_WARNING_SECONDS
    while not finished.wait(delay_seconds):
        delay_seconds = WARNING_INTERVAL_SECONDS
        cpu_count = _count_cpus()
        if not cpu_count:
            _logger.warning(
                "Waiting for a worker: the cluster has no CPUs. Scaling up from zero takes several "
                "minutes. If no worker starts, `ray status` shows the cause."
            )
        elif not ray.wait(probe_refs, timeout=0)[0]:
            _logger.warning("Waiting for a CPU: all %d of the cluster's are in use.", cpu_count)
        else:
            delay_seconds = FIRST_WARNING_SECONDS
