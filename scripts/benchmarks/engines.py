"""Threads, processes and Ray on the same cores, and the backend that a command selects."""

from functools import partial

from benchmarks.common import measure_seconds, simulate_study

from ray_micro.engine import EngineOptions, open_engine, select_backend
from ray_micro.study.study import Study
from ray_micro.training.config import Config
from ray_micro.training.plan import make_plan
from ray_micro.training.workload import estimate_workload
from ray_micro.workflow.assessment import CVSettings
from ray_micro.workflow.train import run_training

JOBS = (  # (n_samples, n_genes, n_classes, cv)
    (80, 8_000, 2, CVSettings()),
    (80, 8_000, 2, CVSettings(permutations=99)),
    (1_200, 40_000, 5, CVSettings(repeats=2)),
)


def main() -> None:
    for n_samples, n_genes, n_classes, cv in JOBS:
        study = Study.from_inputs(simulate_study(n_samples, n_genes, n_classes), "label")
        plan = make_plan(["ensemble"], Config(), n_genes)
        run_job = partial(run_training, study, plan, cv)
        thread_seconds = measure_seconds(partial(run_job, "local"))
        process_options = EngineOptions("local", owns_process=True)
        process_seconds = measure_seconds(partial(run_job, process_options))
        cold_seconds = measure_seconds(partial(run_job, "ray"))
        with open_engine("ray"):
            run_training(study, plan, CVSettings(folds=2), "ray")
            warm_seconds = measure_seconds(partial(run_job, "ray"))
        backend = select_backend(
            EngineOptions("auto", owns_process=True),
            estimate_workload(plan, n_samples, n_genes),
            cv.estimate_fit_count(study),
        )
        print(
            f"{n_samples} x {n_genes}, {cv.repeats} repeats, {cv.permutations} permutations: "
            f"threads {thread_seconds:.1f} s, processes {process_seconds:.1f} s, "
            f"Ray cold {cold_seconds:.1f} s, warm {warm_seconds:.1f} s; auto selects {backend}"
        )
