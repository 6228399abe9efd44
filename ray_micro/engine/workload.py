"""A job's estimated run time, which determines its batch sizes and its resource request.

`scripts/benchmark engines` checks these constants. No result depends on them.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

TASK_SECONDS = 1.0  # The work that justifies one task.
ACTOR_SECONDS = 3.0  # The work that justifies one actor, which must first be started.
MAX_TASK_COUNT = 1024
MAX_CONCURRENT_SWARM_SETS = 22  # Training sets that count towards the actor request.
SHORT_FOLD_SECONDS = 3 * TASK_SECONDS
MIN_SHORT_FOLD_COUNT = 3  # For short folds to be distributed whole.
MIN_LONG_FOLD_COUNT = 20  # For folds of any duration to be distributed whole.
MIN_DISTRIBUTED_SECONDS = 2 * TASK_SECONDS


@dataclass(frozen=True)
class ResourceRequest:
    """The numbers of tasks and actors that a job can use. 0 means one for each available core."""

    task_count: int = 0
    actor_count: int = 0


@dataclass(frozen=True)
class Workload:
    """The estimated single-core run time of one training set, including its inner folds.

    Attributes
    ----------
    fold_seconds
        The total, apart from `read_seconds`.
    swarm_seconds, python_seconds
        The parts of `fold_seconds` that are spent in worker pools, and in code that holds the GIL.
    read_seconds
        The time to read the matrix for all passes, which the training sets of a batch share.
    fits_in_memory
        Whether one process can hold the whole matrix.
    warm_up
        A picklable function that compiles the swarm's kernels. It is called only if
        `swarm_seconds` is positive.
    """

    fold_seconds: float
    swarm_seconds: float
    read_seconds: float
    python_seconds: float
    fits_in_memory: bool
    warm_up: Callable[[], object] | None = None

    def request_resources(self, training_set_count: int) -> ResourceRequest:
        """Return the numbers of tasks and actors that `training_set_count` sets justify."""
        total_seconds = self.read_seconds + training_set_count * self.fold_seconds
        swarm_seconds = min(training_set_count, MAX_CONCURRENT_SWARM_SETS) * self.swarm_seconds
        task_count = math.ceil(total_seconds / TASK_SECONDS)
        actor_count = max(math.ceil(swarm_seconds / ACTOR_SECONDS), 1)
        return ResourceRequest(min(task_count, MAX_TASK_COUNT), min(actor_count, MAX_TASK_COUNT))

    def should_fork_folds(self, fold_count: int) -> bool:
        """Return whether `fold_count` folds are short enough for the GIL to limit threads."""
        return (
            self.fits_in_memory
            and fold_count >= MIN_SHORT_FOLD_COUNT
            and self.fold_seconds < SHORT_FOLD_SECONDS
        )

    def should_distribute_folds(self, fold_count: int) -> bool:
        """Return whether `fold_count` folds run faster as whole tasks than by sharded passes."""
        has_many_folds = self.fits_in_memory and fold_count >= MIN_LONG_FOLD_COUNT
        suits_tasks = has_many_folds or self.should_fork_folds(fold_count)
        return suits_tasks and fold_count * self.fold_seconds > MIN_DISTRIBUTED_SECONDS
