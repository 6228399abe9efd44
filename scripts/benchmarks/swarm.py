"""The swarm: against NiaPy, with and without its genetic step, and on one actor and two."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from benchmarks.common import measure_seconds
from niapy.algorithms.basic import ParticleSwarmOptimization
from niapy.problems import Problem
from niapy.task import Task
from threadpoolctl import threadpool_limits

from ray_micro.arrays import Floats, Ints
from ray_micro.engine import open_engine
from ray_micro.methods.selection.swarm.fitness import (
    LabeledTable,
    encode_crisp_tables,
    encode_fuzzy_tables,
)
from ray_micro.methods.selection.swarm.search import SwarmResult, run_swarms
from ray_micro.methods.selection.swarm.settings import SwarmSettings
from ray_micro.methods.serial import create_serial_pool
from ray_micro.protocols import PoolFactory

TABLE_COUNT = 66  # The training sets of a 10 x 5 nested cross-validation with a final fit.
NIAPY_TABLE_COUNT = 3
MAX_GENES = 10
SEED_COUNT = 30
SINGLE_ACTOR_SECONDS = 40  # The target duration of the actor benchmark.
DEFAULTS = SwarmSettings()

type DependencyFunction = Callable[[Ints], float]


def simulate_tables(n_samples: int, table_count: int = TABLE_COUNT) -> list[LabeledTable]:
    """Simulate two classes with correlated genes, whose effect sizes decrease with their rank."""
    rng = np.random.default_rng(0)
    y = np.arange(n_samples) % 2
    effect_sizes = np.linspace(1, 0.3, DEFAULTS.pool)
    tables: list[LabeledTable] = []
    for _ in range(table_count):
        gene_modules = rng.normal(size=(n_samples, 8))[:, rng.integers(8, size=DEFAULTS.pool)]
        noise = rng.normal(size=gene_modules.shape)
        tables.append((noise + gene_modules + y[:, None] * effect_sizes, y))
    return tables


def run_search(
    tables: list[LabeledTable],
    workers: PoolFactory = create_serial_pool,
    seed: int = 0,
    **overrides: Any,
) -> list[SwarmResult]:
    settings = SwarmSettings(**overrides)
    return run_swarms(tables, max_genes=MAX_GENES, settings=settings, seed=seed, workers=workers)


def create_fuzzy_dependency(table: LabeledTable) -> DependencyFunction:
    """Implement the fuzzy dependency in float32 BLAS, with gene-independent terms precomputed."""
    values, labels = encode_fuzzy_tables([table], MAX_GENES)
    is_sample = labels[0] >= 0  # The other entries are padding.
    X = values[0][:, is_sample]
    y = labels[0][is_sample]
    one_hot = np.eye(y.max() + 1, dtype=np.float32)[y]
    neighbor_counts = np.maximum(one_hot.sum(axis=0) - one_hot, 1)
    weights = one_hot / one_hot.sum(axis=0) / one_hot.shape[1]

    def compute_dependency(genes: Ints) -> float:
        subset = X[genes]
        offsets = 0.5 - 0.5 * (subset * subset).sum(axis=0)
        relation = np.maximum(subset.T.copy() @ subset + offsets + offsets[:, None], 0)
        for _ in range(3):
            relation *= relation
        votes = np.square(np.square((relation @ one_hot - one_hot) / neighbor_counts + 0.01))
        return float(np.vdot(votes / votes.sum(axis=1, keepdims=True), weights))

    return compute_dependency


def create_crisp_dependency(table: LabeledTable) -> DependencyFunction:
    values, labels = encode_crisp_tables([table], DEFAULTS.bins)
    X = values[0]
    y = labels[0]
    radix_powers = DEFAULTS.bins ** np.arange(MAX_GENES)

    def compute_dependency(genes: Ints) -> float:
        keys = radix_powers[: len(genes)] @ X[genes]
        _, first_rows, blocks = np.unique(keys, return_index=True, return_inverse=True)
        return float(np.mean(np.bincount(blocks, y != y[first_rows][blocks])[blocks] == 0))

    return compute_dependency


class GeneSelectionProblem(Problem):  # type: ignore[misc]
    def __init__(self, compute_dependency: DependencyFunction) -> None:
        super().__init__(DEFAULTS.pool, 0, 1)
        self.compute_dependency = compute_dependency

    def compute_fitness(self, genes: Ints) -> float:
        sparsity = 1 - len(genes) / DEFAULTS.pool
        return DEFAULTS.alpha * self.compute_dependency(genes) + (1 - DEFAULTS.alpha) * sparsity

    def _evaluate(self, x: Floats) -> float:
        genes = np.argpartition(x, -MAX_GENES)[-MAX_GENES:]
        return -self.compute_fitness(genes[x[genes] > 0.5])


def measure_cpu_seconds(function: Callable[[], object]) -> float:
    """Return the minimum CPU time of three calls of `function`."""
    durations = []
    for _ in range(3):
        start_time = time.process_time()
        function()
        durations.append(time.process_time() - start_time)
    return min(durations)


def compare_with_niapy(fitness: str, n_samples: int) -> None:
    tables = simulate_tables(n_samples)
    evaluation_count = DEFAULTS.particles * DEFAULTS.iterations
    create_dependency = create_fuzzy_dependency if fitness == "fuzzy" else create_crisp_dependency
    (result,) = run_search(tables[:1], fitness=fitness)
    numpy_fitness = GeneSelectionProblem(create_dependency(tables[0])).compute_fitness(result.genes)
    np.testing.assert_allclose(numpy_fitness, result.fitness, atol=1e-5)

    def run_niapy() -> None:
        for table in tables[:NIAPY_TABLE_COUNT]:
            task = Task(GeneSelectionProblem(create_dependency(table)), max_evals=evaluation_count)
            ParticleSwarmOptimization(DEFAULTS.particles, seed=0).run(task)

    seconds = measure_cpu_seconds(partial(run_search, tables, fitness=fitness))
    rate = TABLE_COUNT * evaluation_count / seconds
    niapy_rate = NIAPY_TABLE_COUNT * evaluation_count / measure_cpu_seconds(run_niapy)
    print(
        f"{fitness}, {n_samples} samples, one core: {rate:,.0f} evaluations/s, "
        f"NiaPy {niapy_rate:,.0f}: speedup {rate / niapy_rate:.1f}"
    )


def ablate_genetic_step(fitness: str, update: str) -> None:
    tables = simulate_tables(100, 20)

    def compute_fitness_by_seed(*, genetic: bool) -> Floats:
        means = []
        for seed in range(SEED_COUNT):
            results = run_search(tables, seed=seed, fitness=fitness, update=update, genetic=genetic)
            means.append(np.mean([result.fitness for result in results]))
        return np.array(means)

    genetic_fitness = compute_fitness_by_seed(genetic=True)
    ablated_fitness = compute_fitness_by_seed(genetic=False)
    differences = genetic_fitness - ablated_fitness
    standard_error = differences.std(ddof=1) / np.sqrt(SEED_COUNT)
    print(
        f"{fitness}, {update}: fitness {genetic_fitness.mean():.5f} with the genetic step, "
        f"{ablated_fitness.mean():.5f} without: {differences.mean():+.5f} "
        f"(standard error {standard_error:.5f})"
    )


def benchmark_actor_scaling() -> None:
    """Time a job of about `SINGLE_ACTOR_SECONDS` on one actor and two, including actor startup."""
    tables = simulate_tables(1000)
    run_large_search = partial(run_search, max_samples=1000, particles=64)
    trial_tables = tables[:6]
    trial_iterations = 10
    trial_seconds = measure_cpu_seconds(
        partial(run_large_search, trial_tables, iterations=trial_iterations)
    )
    iteration_seconds = trial_seconds / trial_iterations * len(tables) / len(trial_tables)
    iterations = round(SINGLE_ACTOR_SECONDS / iteration_seconds)
    with open_engine("ray") as engine:
        run_search(tables[:1], engine.open_pool, iterations=1, actors=1)  # Fills the JIT cache.
        run_job = partial(run_large_search, tables, engine.open_pool, iterations=iterations)
        serial_seconds = measure_seconds(partial(run_job, actors=1))
        parallel_seconds = measure_seconds(partial(run_job, actors=2))
    print(
        f"1 actor {serial_seconds:.1f} s, 2 actors {parallel_seconds:.1f} s: "
        f"speedup {serial_seconds / parallel_seconds:.2f}"
    )


def main() -> None:
    with threadpool_limits(1):
        for fitness in ("fuzzy", "crisp"):
            for n_samples in (60, 100, 300):
                compare_with_niapy(fitness, n_samples)
        for fitness in ("fuzzy", "crisp"):
            for update in ("sparse", "sigmoid"):
                ablate_genetic_step(fitness, update)
    benchmark_actor_scaling()
