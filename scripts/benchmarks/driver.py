"""The driver's CPU time and traffic on Ray, and a replay of a job's tasks on more cores."""

import heapq
import os
import pickle
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import psutil
import ray
from benchmarks.common import measure_seconds, simulate_study

from ray_micro import Expression, read_expression
from ray_micro.engine import EngineName, open_engine, ray_shards
from ray_micro.engine.ray_engine import RayEngine
from ray_micro.expression import ArrayMatrix
from ray_micro.readers import write_parquet
from ray_micro.report.outputs import build_training_files
from ray_micro.study.sample_statistics import SampleStatistics
from ray_micro.study.study import Study
from ray_micro.training.config import Config
from ray_micro.training.plan import make_plan
from ray_micro.workflow.assessment import CVSettings
from ray_micro.workflow.train import run_training

NO_OP_TASK_COUNT = 200  # To measure the scheduling overhead.


def run_job(data: Expression, repeats: int, engine: EngineName) -> None:
    """Run the default ``train`` on `data`, with its report, without writing files."""
    plan = make_plan(["ensemble"], Config(), len(data.genes))
    study = Study.from_inputs(data, "label")
    build_training_files(run_training(study, plan, CVSettings(repeats=repeats), engine))


def warm_up_engine(engine: EngineName) -> None:
    """Run a small job with enough folds to be parallelized, so that every worker has started."""
    run_job(simulate_study(60, 3000), 5, engine)


def get_machine_cpu_seconds() -> float:
    """Return system-wide CPU time, which unlike per-process time includes exited actors."""
    cpu_times = psutil.cpu_times()
    return cpu_times.user + cpu_times.nice + cpu_times.system


@dataclass(frozen=True)
class JobTimes:
    """A job's wall time and CPU times, in seconds."""

    wall: float
    machine_cpu: float
    driver_cpu: float
    main_thread_cpu: float


def measure_job(data: Expression, repeats: int, engine: EngineName) -> JobTimes:
    warm_up_engine(engine)
    machine_start = get_machine_cpu_seconds()
    driver_start = time.process_time()
    thread_start = time.thread_time()
    wall_seconds = measure_seconds(partial(run_job, data, repeats, engine))
    return JobTimes(
        wall=wall_seconds,
        machine_cpu=get_machine_cpu_seconds() - machine_start,
        driver_cpu=time.process_time() - driver_start,
        main_thread_cpu=time.thread_time() - thread_start,
    )


def report_cpu_usage(title: str, data: Expression, repeats: int) -> None:
    local = measure_job(data, repeats, "local")
    with open_engine("ray"):
        on_ray = measure_job(data, repeats, "ray")
    print(
        f"{title}: local {local.wall:.1f} s and {local.driver_cpu:.1f} CPU s; "
        f"Ray {on_ray.wall:.1f} s and {on_ray.machine_cpu:.1f} CPU s "
        f"({on_ray.machine_cpu / local.machine_cpu:.2f} times {local.machine_cpu:.1f}), "
        f"of which the driver {on_ray.driver_cpu:.1f} "
        f"({on_ray.driver_cpu / local.driver_cpu:.1%} of local), "
        f"{on_ray.main_thread_cpu:.1f} in its main thread"
    )


@dataclass
class Trace:
    """A job's task durations by stage, and its driver's CPU time. Stages run sequentially."""

    log_directory: Path
    stages: list[list[float]] = field(default_factory=list)
    driver_seconds: float = 0.0

    @contextmanager
    def record_stage(self) -> Iterator[Path]:
        """Yield a log path for `call_with_timing`, and append its durations as one stage."""
        log_path = self.log_directory / str(len(self.stages))
        log_path.touch()
        yield log_path
        lines = log_path.read_text().splitlines()
        timings = sorted(tuple(map(float, line.split())) for line in lines)
        self.stages.append([duration for _, duration in timings])

    def simulate_wall_time(self, core_count: int, overhead_seconds: float) -> float:
        """Schedule the tasks in start order, each on the first idle of `core_count` cores."""
        total_seconds = self.driver_seconds
        for durations in self.stages:
            finish_times = [0.0] * core_count
            for duration in durations:
                heapq.heapreplace(finish_times, finish_times[0] + duration + overhead_seconds)
            total_seconds += max(finish_times)
        return total_seconds


def call_with_timing(
    log_path: Path, function: Callable[..., Any], *arguments: Any, **options: Any
) -> Any:
    """Log the start and wall time of `function`, which includes any wait for the node's actor."""
    start_time = time.perf_counter()
    result = function(*arguments, **options)
    with log_path.open("a") as log_file:
        print(start_time, time.perf_counter() - start_time, file=log_file)
    return result


def record_trace(job: Callable[[], None], log_directory: Path) -> Trace:
    """Run `job`, and record each Ray Data pass and each `RayEngine.map` call as a stage."""
    trace = Trace(log_directory)
    original_reduce = ray_shards.RayShards.reduce
    original_map = RayEngine.map

    def reduce_with_tracing(self: Any, *arguments: Any) -> Any:
        with trace.record_stage() as log_path:
            timed_map_block = partial(call_with_timing, log_path, ray_shards._map_block)
            with mock.patch.object(ray_shards, "_map_block", timed_map_block):
                return original_reduce(self, *arguments)

    def map_with_tracing(self: Any, function: Any, *arguments: Any) -> Iterator[Any]:
        with trace.record_stage() as log_path:
            timed_function = partial(call_with_timing, log_path, function)
            return iter(list(original_map(self, timed_function, *arguments)))

    with (
        mock.patch.object(ray_shards.RayShards, "reduce", reduce_with_tracing),
        mock.patch.object(RayEngine, "map", map_with_tracing),
    ):
        start_time = time.process_time()
        job()
        trace.driver_seconds = time.process_time() - start_time
    return trace


def report_simulated_scaling(data: Expression, repeats: int) -> None:
    """Trace runs on one and two cores, and replay them. All driver threads count as serial."""
    job = partial(run_job, data, repeats, "ray")
    measured_seconds = {}
    traces = {}
    available_cores = os.sched_getaffinity(0)
    for core_count in 1, 2:
        os.sched_setaffinity(0, sorted(available_cores)[:core_count])
        with (
            mock.patch.dict(os.environ, RAY_OVERRIDE_RESOURCES=f'{{"CPU": {core_count}}}'),
            open_engine("ray") as engine,
            tempfile.TemporaryDirectory() as log_directory,
        ):
            warm_up_engine("ray")
            start_time = time.perf_counter()
            traces[core_count] = record_trace(job, Path(log_directory))
            measured_seconds[core_count] = time.perf_counter() - start_time
            total_seconds = measure_seconds(
                lambda: list(engine.map(max, 0, range(NO_OP_TASK_COUNT)))
            )
            overhead_seconds = total_seconds * core_count / NO_OP_TASK_COUNT
    os.sched_setaffinity(0, available_cores)

    for traced_core_count, trace in traces.items():
        serial_seconds = trace.simulate_wall_time(1, overhead_seconds)
        durations = [duration for stage in trace.stages for duration in stage]
        print(
            f"Traced with {traced_core_count} CPU: {len(durations)} tasks of up to "
            f"{max(durations):.1f} s, {1000 * overhead_seconds:.1f} ms of overhead each, "
            f"and {trace.driver_seconds:.1f} s on the driver"
        )
        for core_count in 1, 2, 16, 64, 256:
            seconds = trace.simulate_wall_time(core_count, overhead_seconds)
            line = (
                f"  {core_count:3} cores: {seconds:5.1f} s, speedup {serial_seconds / seconds:.1f}"
            )
            if core_count in measured_seconds:
                line += f"; measured {measured_seconds[core_count]:.1f} s"
            print(line)


def count_fetched_bytes(function: Callable[[], object]) -> int:
    """Return the pickled size of everything that `function` fetches with `ray.get`."""
    byte_counts = []
    original_get = ray.get

    def get_and_count_bytes(*arguments: Any, **options: Any) -> Any:
        result = original_get(*arguments, **options)
        byte_counts.append(len(pickle.dumps(result)))
        return result

    with mock.patch.object(ray, "get", get_and_count_bytes):
        function()
    return sum(byte_counts)


def report_driver_traffic() -> None:
    matrix = ArrayMatrix(simulate_study(200, 64 * 1024).values)
    with open_engine("ray") as engine:
        for block_count in 2, 16, 64:
            shards = engine.shard_matrix(matrix, min_block_count=block_count)
            statistics = SampleStatistics.from_shards(shards, matrix.shape[1])
            normalized_matrix = statistics.normalize_all_samples(Config().preprocessing)
            byte_count = count_fetched_bytes(normalized_matrix.compute_gram_matrix)
            print(f"Gram matrix of {block_count} blocks: the driver fetches {byte_count:,} bytes")


def main() -> None:
    data = simulate_study(400, 20_000)
    report_cpu_usage("400 x 20,000, 10 repeats", data, repeats=10)
    report_simulated_scaling(data, repeats=10)
    report_driver_traffic()
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "wide.parquet")
        write_parquet(simulate_study(1000, 450_000), path)
        report_cpu_usage("1,000 x 450,000 from Parquet", read_expression(path), repeats=1)
