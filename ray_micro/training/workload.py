"""Estimate a plan's single-core run time, from which the engine schedules it.

`scripts/benchmark engines` checks these constants. No result depends on them.
"""

from ray_micro.engine import Workload
from ray_micro.methods.folds import MAX_GRAM_SAMPLES
from ray_micro.methods.selection.pgso import Pgso, preload_swarm_kernels
from ray_micro.training.fold_features import fits_in_memory
from ray_micro.training.plan import Plan

# For one fold.
PYTHON_SECONDS_PER_FIT = 0.0005
FIT_SECONDS_PER_CELL = 3e-9
SECONDS_PER_PARTICLE = 1e-6
SECONDS_PER_PARTICLE_AND_SAMPLE_PAIR = 6e-11
# For one pass: for each training set, and to read the matrix for all of them.
PASS_SECONDS_PER_CELL = 3e-9
READ_SECONDS_PER_CELL = 7e-9


def estimate_workload(plan: Plan, sample_count: int, gene_count: int) -> Workload:
    """Return the work of one training set, with its inner folds."""
    pipelines = plan.active_pipelines.values()
    selectors = {pipeline.selector for pipeline in pipelines if pipeline.selector}
    # Candidates that differ only in the classifier's hyperparameter are one fit.
    fits = {candidate._replace(hyperparameter=0) for candidate in plan.candidates}
    fit_cell_count = sample_count * sum(fit.feature_count for fit in fits)
    solver_factor = 1 + min(sample_count, MAX_GRAM_SAMPLES) / 100
    fit_seconds = FIT_SECONDS_PER_CELL * fit_cell_count * solver_factor
    python_seconds = PYTHON_SECONDS_PER_FIT * len(fits)
    swarm_seconds = sum(
        _estimate_swarm_seconds(selector, sample_count)
        for selector in selectors
        if isinstance(selector, Pgso)
    )
    pass_cell_count = (1 + 2 * len(selectors)) * sample_count * gene_count
    fold_count = 1 + plan.config.inner_folds
    return Workload(
        fold_seconds=PASS_SECONDS_PER_CELL * pass_cell_count
        + fold_count * (fit_seconds + swarm_seconds + python_seconds),
        swarm_seconds=fold_count * swarm_seconds,
        read_seconds=READ_SECONDS_PER_CELL * pass_cell_count,
        python_seconds=fold_count * python_seconds,
        fits_in_memory=fits_in_memory(sample_count, gene_count),
        warm_up=preload_swarm_kernels if swarm_seconds else None,
    )


def _estimate_swarm_seconds(selector: Pgso, sample_count: int) -> float:
    pair_count = min(sample_count, selector.max_samples) ** 2
    particle_seconds = SECONDS_PER_PARTICLE + SECONDS_PER_PARTICLE_AND_SAMPLE_PAIR * pair_count
    return selector.particles * selector.iterations * particle_seconds
