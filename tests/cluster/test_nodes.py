"""Node failures, autoscaling, and a driver that is killed."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.cluster import harness
from tests.cluster.harness import RAY_MICRO, run_command, wait_until

pytestmark = pytest.mark.slow

MAX_WORKER_COUNT = 3


def test_node_failures_do_not_change_probabilities(study, env, tmp_path):
    driver_path = Path(__file__).with_name("node_failure_driver.py")
    command = [sys.executable, driver_path, study.matrix, study.table, tmp_path]
    with harness.start_process(command, env) as process:
        assert process.wait(harness.TIMEOUT_SECONDS) == 0, process.output()
    for stage in ("data", "swarm"):
        assert len(list(tmp_path.glob(f"{stage}-node-*"))) > 1
        assert (tmp_path / f"{stage}-killed").exists()
    actual = np.load(tmp_path / "actual.npy")
    expected = np.load(tmp_path / "expected.npy")
    assert_allclose(actual, expected, rtol=0, atol=1e-9)  # BLAS rounding depends on alignment.


@pytest.fixture
def autoscaling_head(env, tmp_path):
    """A head without CPUs, which may start up to `MAX_WORKER_COUNT` workers."""
    from ray.autoscaler._private.fake_multi_node import node_provider

    port = harness.find_free_port()
    node_defaults = {"node_config": {}, "min_workers": 0}
    head_node_type = node_provider.FAKE_HEAD_NODE_TYPE
    config = {
        "cluster_name": "fake",
        "max_workers": MAX_WORKER_COUNT,
        "idle_timeout_minutes": 0.25,
        "upscaling_speed": 1.0,
        # The type is "external" because Ray's wheel lacks the fake provider's defaults.
        "provider": {
            "type": "external",
            "module": f"{node_provider.__name__}.FakeMultiNodeProvider",
            "gcs_address": f"127.0.0.1:{port}",
            "use_node_id_as_ip": True,
            "disable_node_updaters": True,
            "disable_launch_config_check": True,
            "launch_multiple": True,
        },
        "head_node_type": head_node_type,
        "available_node_types": {
            head_node_type: node_defaults | {"resources": {"CPU": 0}, "max_workers": 0},
            "worker": node_defaults | {"resources": {"CPU": 1}, "max_workers": MAX_WORKER_COUNT},
        },
        "auth": {},
        "docker": {},
        "file_mounts": {},
        "cluster_synced_files": [],
        "initialization_commands": [],
        "setup_commands": [],
        "head_setup_commands": [],
        "worker_setup_commands": [],
        "head_start_ray_commands": [],
        "worker_start_ray_commands": [],
    }
    config_path = tmp_path / "fake.yaml"
    config_path.write_text(json.dumps(config))
    head_env = env | {
        "AUTOSCALER_UPDATE_INTERVAL_S": "1",
        "RAY_FAKE_CLUSTER": "1",
        "RAY_enable_autoscaler_v2": "1",
        "RAY_CLOUD_INSTANCE_ID": node_provider.FAKE_HEAD_NODE_ID,
        "RAY_OVERRIDE_NODE_ID_FOR_TESTING": node_provider.FAKE_HEAD_NODE_ID,
    }
    options = ["--num-cpus=0", f"--autoscaling-config={config_path}"]
    with harness.start_head(head_env, *options, port=port) as head:
        yield head


def list_resources(head, resource_type):
    return head.get_json(f"/api/v0/{resource_type}?limit=10000")["data"]["result"]["result"]


def test_autoscaler_starts_workers_in_proportion_to_workload(autoscaling_head, tmp_path):
    def get_worker_states():
        nodes = list_resources(autoscaling_head, "nodes")
        return {node["node_id"]: node["state"] for node in nodes if not node["is_head_node"]}

    assert not get_worker_states()
    autoscaling_head.submit_job("demo", "--out", tmp_path / "demo", options=())
    demo_node_ids = get_worker_states().keys()
    assert 1 <= len(demo_node_ids) <= 2
    wait_until(lambda: set(get_worker_states().values()) == {"DEAD"})

    large_study = harness.Study(tmp_path, n_samples=300, n_genes=16_000)
    arguments = large_study.build_train_arguments(tmp_path / "run", "--repeats", 8)
    log = autoscaling_head.submit_job(*arguments, options=())
    assert "Testing folds: " in log
    new_node_ids = get_worker_states().keys() - demo_node_ids
    assert len(new_node_ids) == MAX_WORKER_COUNT
    for task_name in ("_map_block", "_run_task", "Worker.process_item"):
        tasks = list_resources(autoscaling_head, "tasks")
        used_node_ids = {task["node_id"] for task in tasks if task_name in task["name"]}
        assert used_node_ids >= new_node_ids, task_name
    wait_until(lambda: set(get_worker_states().values()) == {"DEAD"})


def test_killed_driver_preserves_previous_output_and_leaves_no_process(study, env, tmp_path):
    def read_output_tree():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    command = [*RAY_MICRO, *study.build_train_arguments(tmp_path / "run")]
    run_command([*command, "--method", "ttest+knn", "--engine", "local"])
    expected_tree = read_output_tree()
    ray_command = [*command, "--engine", "ray", "--overwrite", "--repeats", 100]
    with harness.start_process(ray_command, env) as driver:
        wait_until(
            lambda: harness.find_processes(driver, "ray::_run_task") or driver.poll() is not None
        )
        assert driver.poll() is None, driver.output()
        driver.kill()
        wait_until(lambda: not harness.list_session_processes(driver))
    assert read_output_tree() == expected_tree
    assert not [*Path(env["HOME"]).glob("rm*/**/*"), *Path(env["HOME"]).glob("rm*")]
