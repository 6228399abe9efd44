"""Connecting to a cluster that is empty, older, partitioned or wrongly addressed."""

import json
import os
import socket
import sys
import time
from pathlib import Path

import pandas as pd
import pytest

from ray_micro import InputError, read_expression
from tests.cluster import harness
from tests.cluster.harness import RAY_MICRO, run_command

pytestmark = pytest.mark.slow


def assert_matches_local_run(ray_run, local_run):
    actual = pd.read_csv(Path(ray_run, "folds.tsv"), sep="\t")
    expected = pd.read_csv(Path(local_run, "folds.tsv"), sep="\t")
    pd.testing.assert_frame_equal(actual, expected, atol=1e-8)
    assert json.loads(Path(ray_run, "metrics.json").read_text())["engine"] == "ray"


@pytest.fixture(scope="module")
def local_run(study, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("local") / "run"
    arguments = study.build_train_arguments(output_directory, "--repeats", 7, "--engine", "local")
    run_command([*RAY_MICRO, *arguments])
    return output_directory


@pytest.mark.parametrize("address", ["http://127.0.0.1:8265", "ray://127.0.0.1:10001"])
def test_dashboard_or_client_address_is_rejected(study, env, tmp_path, address):
    command = [*RAY_MICRO, *study.build_train_arguments(tmp_path)]
    process = run_command(command, env | {"RAY_ADDRESS": address}, status=2)
    assert "through `ray job submit`" in process.stderr


def test_job_warns_when_cluster_has_no_cpus(study, env, tmp_path):
    command = [*RAY_MICRO, *study.build_train_arguments(tmp_path)]
    with (
        harness.start_head(env, "--num-cpus=0", "--include-dashboard=false") as head,
        harness.start_process(command, head.env) as job,
    ):
        harness.wait_for_output(job, "Waiting for a worker: the cluster has no CPUs")
        assert "Starting: 0%" in job.output()


def test_oldest_ray_matches_local_run_and_version_mismatch_is_reported(
    study, env, local_run, tmp_path
):
    oldest_ray_path = os.environ.get("RAY_MICRO_OLDEST_RAY")
    if not oldest_ray_path:
        pytest.skip("set RAY_MICRO_OLDEST_RAY to a `pip install --target` directory of Ray 2.55")
    head_env = env | {"PYTHONPATH": oldest_ray_path, "RAY_AUTH_MODE": "token"}
    with harness.start_head(head_env, "--num-cpus=2", "--include-dashboard=false") as head:
        command = [*RAY_MICRO, *study.build_train_arguments(tmp_path, "--repeats", 7)]
        message = run_command(command, head.env | {"PYTHONPATH": ""}, status=2).stderr
        assert all(part in message for part in ("2.55", "2.61", "its version of Ray"))
        run_command(command, head.env)
    assert_matches_local_run(tmp_path, local_run)


def test_three_hosts_match_local_run_despite_network_partition(study, env, local_run):
    if os.geteuid() or [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.skip("requires root, on a network that has only loopback")
    driver_path = Path(__file__).with_name("network_partition_driver.py")
    arguments = study.build_train_arguments("run", "--repeats", 7)
    command = ["unshare", "--net", sys.executable, driver_path, *RAY_MICRO, *arguments]
    with harness.start_process(command, env) as process:
        assert process.wait(harness.TIMEOUT_SECONDS) == 0, process.output()
    assert_matches_local_run(Path(env["HOME"], "run"), local_run)


def test_unreachable_gcs_endpoint_fails_within_retry_limit(monkeypatch):
    monkeypatch.setattr("ray_micro.storage.locations._GCS_RETRY_SECONDS", 1)
    query = f"endpoint_override=127.0.0.1:{harness.find_free_port()}&scheme=http"
    start = time.monotonic()
    with pytest.raises(InputError, match=r"gs://.*x\.tsv: .*cannot be read"):
        read_expression(f"gs://anonymous@lab/x.tsv?{query}")
    assert time.monotonic() - start < 120  # The client's default is 15 minutes.
