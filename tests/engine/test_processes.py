import errno
import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress

import pandas as pd
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from ray_micro import InputError
from ray_micro.engine import EngineOptions
from ray_micro.engine.processes import can_fork, map_in_processes
from ray_micro.study.study import Study
from ray_micro.training.config import Config
from ray_micro.training.plan import make_plan
from ray_micro.workflow.assessment import CVSettings
from ray_micro.workflow.train import run_training

pytestmark = pytest.mark.skipif(not can_fork(), reason="forking requires Linux")

PAYLOAD_BYTES = 200_000  # More than a pipe's buffer.


def get_child_pids():
    return {child.pid for child in psutil.Process().children()}


@settings(max_examples=15)
@given(st.integers(0, 7), st.integers(1, 4))
def test_results_are_ordered_and_use_requested_process_count(item_count, process_count):
    def create_payload(index):
        return bytes([index]) * PAYLOAD_BYTES

    initial_pids = get_child_pids()
    items = range(item_count)
    results = list(
        map_in_processes(lambda item: (create_payload(item), os.getpid()), items, process_count)
    )
    assert [payload for payload, _ in results] == list(map(create_payload, items))
    assert len({pid for _, pid in results}) == min(item_count, process_count)
    assert get_child_pids() <= initial_pids


def test_worker_exception_is_raised_without_rerun_and_stops_other_workers():
    parent_items = []

    def process_item(item):
        parent_items.append(item)
        if item == 1:
            raise InputError("the cause", code="test_error")
        return signal.pause() if item == 2 else item

    initial_pids = get_child_pids()
    with pytest.raises(InputError, match="the cause") as caught:
        list(map_in_processes(process_item, range(3), 3))
    assert caught.value.code == "test_error"
    assert "in process_item" in caught.value.__notes__[0]
    assert parent_items == [0]
    assert get_child_pids() <= initial_pids


def test_unpicklable_worker_exception_becomes_runtime_error():
    def process_item(item):
        if item == 1:
            raise ValueError("the cause", lambda: None)

    with pytest.raises(RuntimeError, match="the cause"):
        list(map_in_processes(process_item, range(2), 2))


@pytest.mark.parametrize("sigchld_handler", [signal.SIG_DFL, signal.SIG_IGN])
def test_killed_worker_is_logged_and_parent_completes_its_items(caplog, sigchld_handler):
    parent_pid = os.getpid()

    def process_item(item):
        is_parent = os.getpid() == parent_pid
        if item == 3 and not is_parent:
            os.kill(os.getpid(), signal.SIGKILL)
        return item, is_parent

    previous_handler = signal.signal(signal.SIGCHLD, sigchld_handler)
    try:
        results = list(map_in_processes(process_item, range(6), 2))
        assert signal.getsignal(signal.SIGCHLD) == sigchld_handler
    finally:
        signal.signal(signal.SIGCHLD, previous_handler)
    assert results == [(item, item != 1) for item in range(6)]
    assert caplog.text.count("exited with code -9") == 1


def test_failed_fork_is_logged_and_parent_completes_all_items(caplog, monkeypatch):
    def fail_fork():
        raise OSError(errno.EAGAIN, "Resource temporarily unavailable")

    monkeypatch.setattr(os, "fork", fail_fork)
    assert list(map_in_processes(str, range(3), 3)) == ["0", "1", "2"]
    assert "Cannot start a worker process" in caplog.text


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_busy_workers_exit_with_parent(signal_number):
    script = (
        "import time; from ray_micro.engine.processes import map_in_processes\n"
        "for _ in map_in_processes(time.sleep, [0.5, 120, 120], 3): print(flush=True)"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        parent.stdout.readline()
        assert len(psutil.Process(parent.pid).children()) == 2
        parent.send_signal(signal_number)
        parent.communicate(timeout=30)  # It returns once every process has closed the pipe.


@pytest.mark.parametrize("max_unbatched_seconds", [1e9, 0])
def test_processes_match_threads(simulate, monkeypatch, max_unbatched_seconds):
    monkeypatch.setattr("ray_micro.engine.local.count_cores", lambda: 3)
    monkeypatch.setattr("ray_micro.engine.is_ray_connected", lambda: False)
    monkeypatch.setattr("ray_micro.engine.folds.MAX_UNBATCHED_SECONDS", max_unbatched_seconds)
    study = Study.from_inputs(*simulate(n=36, classes=3, shift=1), batches=list("pqrs") * 9)
    plan = make_plan(["ensemble"], Config(), 300)
    cv = CVSettings(3, 3, permutations=2)
    fork = os.fork
    worker_pids = []
    updates = []

    def record_fork():
        worker_pids.append(fork())
        return worker_pids[-1]

    monkeypatch.setattr(os, "fork", record_fork)
    options = EngineOptions("local", owns_process=True)
    actual = run_training(study, plan, cv, options, lambda *update: updates.append(update))
    assert len(worker_pids) == 5  # Two for outer folds, two for batches, one for permutations.
    expected = run_training(study, plan, cv, "local")
    actual_evaluation = actual.assessment.evaluation
    expected_evaluation = expected.assessment.evaluation
    pd.testing.assert_frame_equal(
        actual_evaluation.to_frame(), expected_evaluation.to_frame(), atol=1e-9
    )
    assert actual_evaluation.batch.left_out == expected_evaluation.batch.left_out
    assert actual.assessment.permutations == expected.assessment.permutations
    assert_allclose(actual.model.importance, expected.model.importance, atol=1e-12)
    fractions = [fraction for stage, fraction in updates if stage == "Testing folds"]
    assert fractions == sorted(fractions)
    assert fractions[-1] == 1


def test_train_in_terminal_shows_progress_and_prints_summary_once(simulate, tmp_path):
    X, y = simulate(n=30)
    pd.DataFrame(X).add_prefix("G").assign(label=y).to_csv(tmp_path / "x.csv", index=False)
    command = [sys.executable, "-m", "ray_micro", "train", "x.csv", "--out", "run"]
    controller, terminal = pty.openpty()
    output = b""
    options = {"stdout": terminal, "stderr": terminal, "env": os.environ | {"TERM": "xterm"}}
    with subprocess.Popen(command, cwd=tmp_path, **options) as process, suppress(OSError):
        os.close(terminal)
        while chunk := os.read(controller, 4096):
            output += chunk
    os.close(controller)
    assert process.returncode == 0, output
    assert b"Writing the report" in output
    assert output.count(b"Report: run/report.html") == 1
