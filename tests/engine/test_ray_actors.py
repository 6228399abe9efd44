import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
import ray

from ray_micro.engine import Workload, open_engine
from ray_micro.methods.selection.swarm.search import run_swarms
from ray_micro.methods.selection.swarm.settings import SwarmSettings


def search_genes(pool_factory, **options):
    rng = np.random.default_rng(0)
    tables = [
        (rng.normal(size=(sample_count, 40)), np.arange(sample_count) % 3)
        for sample_count in (30, 45, 64)
    ]
    settings = SwarmSettings(particles=4, iterations=12, **options)
    results = run_swarms(tables, max_genes=6, settings=settings, seed=3, workers=pool_factory)
    return [(result.genes.tolist(), result.fitness_history.tolist()) for result in results]


def search_genes_locally(**options):
    with open_engine("local") as engine:
        return search_genes(engine.open_pool, **options)


def get_actor_pids(pool):
    """Wait until all actors of `pool` have started, and return their process ids."""
    pid_refs = [actor.__ray_call__.remote(lambda _: os.getpid()) for actor in pool.actors]
    return ray.get(pid_refs, timeout=120)


@pytest.mark.parametrize(
    ("actors", "process_count", "options"),
    [
        (1, 1, {}),
        ("cores", 2, {}),
        (2, 2, {"fitness": "crisp", "update": "sigmoid"}),
        ("particles", 4, {}),
    ],
)
@pytest.mark.slow
def test_result_is_independent_of_actor_count(ray_engine, actors, process_count, options):
    @contextmanager
    def open_pool(function, shared, worker_count):
        with ray_engine.open_pool(function, shared, worker_count) as pool:
            expected_count = process_count if worker_count else ray_engine.core_count
            assert len(set(get_actor_pids(pool))) == expected_count
            yield pool

    assert search_genes(open_pool, actors=actors, **options) == search_genes_locally(**options)


def test_killed_actor_is_replaced_and_result_is_unchanged(ray_engine):
    @contextmanager
    def open_pool(function, shared, worker_count):
        with ray_engine.open_pool(function, shared, worker_count) as pool:
            killed_pid, surviving_pid = get_actor_pids(pool)

            def kill_actor_and_map_items(steps):
                if steps[0].iteration == 5:
                    os.kill(killed_pid, signal.SIGKILL)
                return pool.map(steps)

            yield SimpleNamespace(size=pool.size, map=kill_actor_and_map_items)
            first_pid, second_pid = get_actor_pids(pool)
            assert first_pid != killed_pid
            assert second_pid == surviving_pid

    assert search_genes(open_pool, actors=2) == search_genes_locally()


@pytest.mark.slow
def test_two_actors_complete_on_one_cpu():
    script = f"""
import runpy
from ray_micro.engine import open_engine

with open_engine("ray") as engine:
    assert engine.core_count == 1
    print(runpy.run_path({__file__!r})["search_genes"](engine.open_pool, actors=2))
"""
    env = {name: value for name, value in os.environ.items() if name != "RAY_ADDRESS"}
    process = subprocess.run(
        [sys.executable, "-c", script],
        env=env | {"RAY_OVERRIDE_RESOURCES": '{"CPU": 1}'},
        capture_output=True,
        text=True,
        timeout=180,
    )
    assert process.returncode == 0, process.stderr
    assert str(search_genes_locally()) in process.stdout


def test_single_node_actors_are_warmed_up_and_reused_across_jobs(ray_engine, tmp_path):
    def get_task_and_actor_pids(engine, _):
        with engine.open_pool(lambda *_: os.getpid(), None, None) as pool:
            return os.getpid(), *pool.map([None])

    workload = Workload(
        fold_seconds=1.0,
        swarm_seconds=1.0,
        read_seconds=0.0,
        python_seconds=0.0,
        fits_in_memory=True,
        warm_up=lambda: (tmp_path / str(os.getpid())).touch(),
    )
    pid_pairs = []
    for _ in range(2):
        with open_engine("ray", workload, training_set_count=3) as engine:
            pid_pairs += engine.map(get_task_and_actor_pids, engine.to_serial(), [None])
    task_pids, actor_pids = map(set, zip(*pid_pairs, strict=True))
    assert len(actor_pids) == 1
    assert not task_pids & actor_pids
    assert [int(path.name) for path in tmp_path.iterdir()] == list(actor_pids)
