"""Evaluate on several nodes, and kill one during a Ray Data pass and one during the swarm.

Usage: node_failure_driver.py MATRIX SAMPLES OUTPUT_DIRECTORY
"""

import os
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import ray
from ray.cluster_utils import Cluster

from ray_micro import evaluate, read_expression
from ray_micro.engine.ray_engine import RayEngine
from ray_micro.engine.ray_shards import RayShards

DETECTION_TIMEOUT_SECONDS = 120
FAST_HEALTH_CHECKS = {"health_check_period_ms": 500, "health_check_initial_delay_ms": 0}


def call_with_node_failure(directory, stage, function, *arguments):
    """Call `function`, but kill the node of the first call after two nodes have joined `stage`."""
    node_id = ray.get_runtime_context().get_node_id()
    (directory / f"{stage}-node-{node_id}").touch()
    if len(list(directory.glob(f"{stage}-node-*"))) == 1:
        time.sleep(0.5)  # Give a second node time to start.
        return function(*arguments)
    with suppress(FileExistsError):
        (directory / f"{stage}-killed").mkdir()
        raylet = psutil.Process().parent()
        assert raylet.name() == "raylet"
        for process in (raylet, *raylet.children()):
            if process.pid != os.getpid():
                process.kill()
        os._exit(1)
    return function(*arguments)


def inject_node_failure(method, directory, stage):
    """Wrap `method`, so that its function argument runs through `call_with_node_failure`."""
    return lambda self, function, *arguments: method(
        self, partial(call_with_node_failure, directory, stage, function), *arguments
    )


def compute_probabilities(data, engine):
    config = {"steps": {"pgso": {"actors": 2}}}
    evaluation = evaluate(data, "label", engine=engine, method="pgso+svm", folds=2, config=config)
    return evaluation.probabilities


def main(matrix_path, samples_path, output_directory):
    directory = Path(output_directory)
    data = read_expression(matrix_path, samples=samples_path)
    np.save(directory / "expected.npy", compute_probabilities(data, "local"))

    cluster = Cluster()
    cluster.add_node(num_cpus=0, include_dashboard=False, _system_config=FAST_HEALTH_CHECKS)
    for _ in range(3):
        cluster.add_node(num_cpus=1)
    ray.init(cluster.address)
    RayShards.reduce = inject_node_failure(RayShards.reduce, directory, "data")
    RayEngine.open_pool = inject_node_failure(RayEngine.open_pool, directory, "swarm")
    np.save(directory / "actual.npy", compute_probabilities(data, "ray"))
    # The run can end before the head has missed enough heartbeats to detect the second failure.
    deadline = time.monotonic() + DETECTION_TIMEOUT_SECONDS
    while sum(not node["Alive"] for node in ray.nodes()) != 2:
        assert time.monotonic() < deadline, sorted(path.name for path in directory.iterdir())
        time.sleep(0.2)
    ray.shutdown()


if __name__ == "__main__":
    main(*sys.argv[1:])
