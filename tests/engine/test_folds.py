import os
from dataclasses import replace

import pytest

from ray_micro.engine import Checkpoint, FoldJob, Workload, ignore_progress
from ray_micro.engine.local import LocalEngine
from ray_micro.engine.processes import can_fork
from ray_micro.storage import CheckpointStore

FOLD_COUNT = 20
WORKLOAD = Workload(
    fold_seconds=2.0, swarm_seconds=0, read_seconds=0, python_seconds=0, fits_in_memory=True
)


@pytest.fixture(params=["serial", "processes", "ray"])
def engine(request):
    if request.param == "ray":
        return request.getfixturevalue("ray_engine")
    if request.param == "processes" and not can_fork():
        pytest.skip("forking requires Linux")
    return LocalEngine(process_count=2 if request.param == "processes" else 1)


def create_job(**overrides):
    """Return a job that adds its context to each fold, and whose final fit is the process id."""

    def evaluate_folds(context, folds, progress):
        progress("Testing folds", 0.5)
        return [context + fold for fold in folds]

    job = FoldJob(
        stage="Testing folds",
        folds=range(FOLD_COUNT),
        keys=range(FOLD_COUNT),
        evaluate=evaluate_folds,
        evaluate_with_final=lambda *arguments: (evaluate_folds(*arguments), os.getpid()),
        result_type=int,
        context=0,
        create_worker_context=lambda: 0,
        workload=WORKLOAD,
        checkpoint=Checkpoint(),
        progress=ignore_progress,
    )
    return replace(job, **overrides)


@pytest.mark.parametrize("shares_passes", [True, False])
def test_results_are_ordered_and_progress_is_monotonic(engine, shares_passes):
    fractions = []
    job = create_job(
        evaluate_with_final=None,
        shares_passes=shares_passes,
        progress=lambda _, fraction: fractions.append(fraction),
    )
    assert engine.map_folds(job) == (list(range(FOLD_COUNT)), None)
    assert fractions == sorted(fractions)
    assert fractions[-1] == 1


def test_final_fit_runs_in_calling_process_except_on_ray(engine):
    results, final_pid = engine.map_folds(create_job())
    assert results == list(range(FOLD_COUNT))
    assert (final_pid == os.getpid()) == (engine.name == "local")


def test_checkpoint_restores_folds_of_same_command_only(engine, tmp_path, monkeypatch):
    monkeypatch.setattr("ray_micro.engine.checkpoint.MIN_WRITE_INTERVAL_SECONDS", -1)

    def run_command(command, context):
        checkpoint = Checkpoint(CheckpointStore(tmp_path / "out", command), "fingerprint")
        job = create_job(
            checkpoint=checkpoint, context=context, create_worker_context=lambda: context
        )
        results, final_pid = engine.map_folds(job)
        assert final_pid
        return results

    assert run_command("compare", 0) == list(range(FOLD_COUNT))
    assert run_command("compare", 100) == list(range(FOLD_COUNT))
    assert run_command("train", 100) == list(range(100, 100 + FOLD_COUNT))
