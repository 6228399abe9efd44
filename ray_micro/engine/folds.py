"""The engine-independent part of ``map_folds``: batches, checkpointing and progress.

An item is a fold or the final fit. A batch is a list of items that share passes over the matrix.
"""

import math
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, cast

from ray_micro.arrays import split_by_max_size
from ray_micro.engine.checkpoint import Checkpoint, compute_fingerprint
from ray_micro.engine.workload import Workload

ProgressCallback = Callable[[str, float], None]
"""Receives the name of the current stage and its completed fraction."""

type BatchResults = Generator[tuple[Batch, list[Any]]]
"""Batches, each with one result for each of its items."""

# A longer job is split into batches, so that a restart can skip those that are complete.
MAX_UNBATCHED_SECONDS = 30.0
TARGET_BATCH_COUNT = 12
MIN_BATCH_SIZE = 3
MAX_READ_OVERHEAD = 0.15  # The fraction of a batch's time that rereading the matrix may add.


def ignore_progress(stage: str, fraction: float) -> None:
    """Discard a progress update."""


def scale_progress(progress: ProgressCallback, start: float, length: float) -> ProgressCallback:
    """Return a callback that maps fractions onto [`start`, `start` + `length`] of `progress`."""
    return lambda stage, fraction: progress(stage, start + fraction * length)


@dataclass(frozen=True, kw_only=True)
class FoldJob[Context, Fold, Result, Final = None]:
    """Independent folds to evaluate, such as outer folds or label permutations.

    Attributes
    ----------
    stage
        The name under which `progress` is reported. It is part of each checkpoint key.
    keys
        Each fold's identity within the stage, in any form that `compute_fingerprint` accepts.
    evaluate
        Returns one result for each fold of a batch, and may report the batch's completed fraction
        to its third argument. It must be picklable.
    evaluate_with_final
        Replaces `evaluate` for exactly one batch, which may be empty, and also returns the final
        fit. The final fit can thus share that batch's passes. It is never checkpointed.
    result_type
        The type as which msgspec decodes a checkpointed result.
    context
        The first argument of `evaluate` when a batch has the whole engine.
    create_worker_context
        Returns a picklable, single-threaded `context`, for batches that run concurrently.
    shares_passes
        False if folds gain nothing from batching. Each is then one task, on the worker context.
    """

    stage: str
    folds: Sequence[Fold]
    keys: Sequence[object]
    evaluate: Callable[[Context, Sequence[Fold], ProgressCallback], Sequence[Result]]
    evaluate_with_final: (
        Callable[[Context, Sequence[Fold], ProgressCallback], tuple[Sequence[Result], Final]] | None
    ) = None
    result_type: type[Result]
    context: Context
    create_worker_context: Callable[[], Context]
    workload: Workload
    checkpoint: Checkpoint
    progress: ProgressCallback
    shares_passes: bool = True

    @property
    def item_count(self) -> int:
        """The number of folds, plus one for a final fit, whose item index is ``len(folds)``."""
        return len(self.folds) + (self.evaluate_with_final is not None)

    def create_batch(self, item_indices: Sequence[int]) -> Batch:
        """Return the batch of the items at the ascending `item_indices`."""
        folds = [self.folds[index] for index in item_indices if index < len(self.folds)]
        if self.evaluate_with_final and len(folds) < len(item_indices):
            return Batch(item_indices, folds, self.evaluate_with_final)
        return Batch(item_indices, folds, self.evaluate)


type AnyFoldJob = FoldJob[Any, Any, Any, Any]


@dataclass(frozen=True)
class Batch:
    """The picklable part of a `FoldJob` that one call of `function` evaluates."""

    item_indices: Sequence[int]
    folds: Sequence[Any]
    function: Callable[[Any, Sequence[Any], ProgressCallback], Any]


def evaluate_batch(
    context: object, batch: Batch, progress: ProgressCallback = ignore_progress
) -> list[Any]:
    """Return one result for each item of `batch`."""
    output = batch.function(context, batch.folds, progress)
    if len(batch.folds) == len(batch.item_indices):
        return list(output)
    fold_results, final_result = output
    return [*fold_results, final_result]


def run_fold_job[Context, Fold, Result, Final](
    job: FoldJob[Context, Fold, Result, Final],
    run_batches: Callable[[AnyFoldJob, list[int]], BatchResults],
) -> tuple[list[Result], Final]:
    """Implement ``Engine.map_folds``. `run_batches` receives the pending item indices."""
    keys = [compute_fingerprint(job.stage, key) for key in job.keys]
    results: dict[int, Any] = {
        index: job.checkpoint.get_result(key, job.result_type)
        for index, key in enumerate(keys)
        if key in job.checkpoint
    }
    pending_indices = [index for index in range(job.item_count) if index not in results]
    with closing(run_batches(job, pending_indices)) as completed_batches:
        for batch, batch_results in completed_batches:
            results.update(zip(batch.item_indices, batch_results, strict=True))
            fold_indices = batch.item_indices[: len(batch.folds)]
            job.checkpoint.add_results({keys[index]: results[index] for index in fold_indices})
            job.progress(job.stage, len(results) / job.item_count)
    fold_count = len(job.folds)
    return [results[index] for index in range(fold_count)], cast("Final", results.get(fold_count))


def split_for_checkpoints(job: AnyFoldJob, pending_indices: list[int]) -> list[Sequence[int]]:
    """Group `pending_indices` into one batch or, for a long `job`, into several."""
    workload = job.workload
    batch_size = len(pending_indices)
    if job.item_count * workload.fold_seconds > MAX_UNBATCHED_SECONDS:
        amortizing_size = workload.read_seconds / (MAX_READ_OVERHEAD * workload.fold_seconds)
        target_size = job.item_count / TARGET_BATCH_COUNT
        batch_size = math.ceil(max(MIN_BATCH_SIZE, target_size, amortizing_size))
    return split_by_max_size(pending_indices, batch_size)


def divide_progress(job: AnyFoldJob, batches: Sequence[Batch]) -> list[ProgressCallback]:
    """Return a callback for each of `batches`, over consecutive intervals of ``job.progress``."""
    completed_count = job.item_count - sum(len(batch.item_indices) for batch in batches)
    callbacks = []
    for batch in batches:
        batch_size = len(batch.item_indices)
        start = completed_count / job.item_count
        callbacks.append(scale_progress(job.progress, start, batch_size / job.item_count))
        completed_count += batch_size
    return callbacks


def run_batches_sequentially(job: AnyFoldJob, pending_indices: list[int]) -> BatchResults:
    """Evaluate the items at `pending_indices` in consecutive batches, each on the whole engine."""
    batches = list(map(job.create_batch, split_for_checkpoints(job, pending_indices)))
    for batch, progress in zip(batches, divide_progress(job, batches), strict=True):
        yield batch, evaluate_batch(job.context, batch, progress)
