"""Execute passes over the matrix, folds and worker pools on threads, processes or Ray.

Callers describe their work with a `Workload` and a `FoldJob`. Only this package decides where
that work runs.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Literal, Protocol, get_args

from ray_micro.engine.checkpoint import Checkpoint, compute_fingerprint
from ray_micro.engine.environment import count_cores, is_cluster_available, is_ray_connected
from ray_micro.engine.folds import FoldJob, ProgressCallback, ignore_progress, scale_progress
from ray_micro.engine.processes import can_fork
from ray_micro.engine.workload import ResourceRequest, Workload
from ray_micro.errors import InputError
from ray_micro.expression import Matrix
from ray_micro.protocols import Shards, WorkerPool

__all__ = [
    "Checkpoint",
    "Engine",
    "EngineChoice",
    "EngineName",
    "EngineOptions",
    "FoldJob",
    "ProgressCallback",
    "Workload",
    "compute_fingerprint",
    "count_cores",
    "ignore_progress",
    "is_cluster_available",
    "open_engine",
    "scale_progress",
    "select_backend",
]

EngineName = Literal["auto", "local", "ray"]
Backend = Literal["threads", "processes", "ray"]

RAY_START_SECONDS = 8.0  # Includes the workers' imports. `scripts/benchmark engines` checks it.


@dataclass(frozen=True)
class EngineOptions:
    """The requested engine, and what it may do to the calling process.

    Attributes
    ----------
    owns_process
        True if no host application shares the process, as in the command line. Only then may the
        engine fork, or start a private Ray for ``auto``.
    """

    name: EngineName = "auto"
    owns_process: bool = False


EngineChoice = EngineName | EngineOptions


class Engine(Protocol):
    """An execution backend. All engines return the same results."""

    @property
    def name(self) -> str:
        """``local`` or ``ray``, for reports."""

    @property
    def core_count(self) -> int:
        """The number of cores that `map` can use."""

    def cache_matrix(self, matrix: Matrix) -> Matrix:
        """Load `matrix`, which must fit in memory, unless the workers read it themselves."""

    def shard_matrix(self, matrix: Matrix, *, min_block_count: int | None = None) -> Shards:
        """Partition `matrix` into at least `min_block_count` blocks, or one for each tile."""

    def map[Shared, Item, Result](
        self, function: Callable[[Shared, Item], Result], shared: Shared, items: Iterable[Item]
    ) -> Iterator[Result]:
        """Yield ``function(shared, item)`` for `items` in order, computed in parallel."""

    def map_folds[Context, Fold, Result, Final](
        self, job: FoldJob[Context, Fold, Result, Final]
    ) -> tuple[list[Result], Final]:
        """Return the results of ``job.folds`` in order, and the final fit if `job` has one.

        Folds that are in ``job.checkpoint`` are skipped, and the others are added to it.
        """

    def open_pool[Shared, Item, Result](
        self, function: Callable[[Shared, Item], Result], shared: Shared, worker_count: int | None
    ) -> AbstractContextManager[WorkerPool[Item, Result]]:
        """Open a pool that holds `shared`. No pass or map may run until it is closed."""

    def to_serial(self) -> Engine:
        """Return a picklable, single-threaded engine for use inside a task."""


def select_backend(
    choice: EngineChoice, workload: Workload | None = None, training_set_count: int = 1
) -> Backend:
    """Return the fastest backend that `choice` allows. ``auto`` joins any available cluster.

    On one machine, threads run passes and solvers as fast as Ray's workers, with no startup cost,
    but they serialize on the Python code in between. Forked processes do not. Where forking is
    unavailable, Ray is selected if parallelizing that code saves more than `RAY_START_SECONDS`.
    """
    options = choice if isinstance(choice, EngineOptions) else EngineOptions(choice)
    name = options.name
    if name not in get_args(EngineName):
        raise InputError(
            t"There is no engine {name!r}. Choose auto, local or ray.", code="unknown_engine"
        )
    if name == "ray" or (name == "auto" and is_cluster_available()):
        return "ray"
    if not options.owns_process:
        return "threads"
    if can_fork() and not is_ray_connected():
        return "processes"
    python_seconds = training_set_count * workload.python_seconds if workload else 0.0
    saved_seconds = python_seconds * (1 - 1 / count_cores())
    return "ray" if name == "auto" and saved_seconds > RAY_START_SECONDS else "threads"


@contextmanager
def open_engine(
    choice: EngineChoice, workload: Workload | None = None, training_set_count: int = 1
) -> Iterator[Engine]:
    """Open an engine that is sized for `training_set_count` times `workload`.

    Without a `workload`, the engine uses the available cores and requests no others.
    """
    backend = select_backend(choice, workload, training_set_count)
    request = workload.request_resources(training_set_count) if workload else ResourceRequest()
    with _open_backend(backend, request) as engine:
        if workload and workload.should_distribute_folds(training_set_count):
            engine.warm_up_workers(workload)  # On Ray, this overlaps with the first passes.
        yield engine


class _BackendEngine(Engine, Protocol):
    def warm_up_workers(self, workload: Workload) -> None:
        """Run ``workload.warm_up`` in the processes that will evaluate swarms."""


def _open_backend(
    backend: Backend, request: ResourceRequest
) -> AbstractContextManager[_BackendEngine]:
    if backend == "ray":
        from ray_micro.engine.ray_engine import open_ray_engine

        return open_ray_engine(request)
    from ray_micro.engine.local import open_local_engine

    # Threads slow a single-task job down: its calls are too short to amortize the GIL handovers.
    return open_local_engine(
        use_threads=request.task_count != 1, use_processes=backend == "processes"
    )
