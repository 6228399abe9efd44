"""Gene selection by a particle-genetic swarm (Yasodha and Ananthanarayanan 2015).

A particle is a subset of genes, and its fitness is a rough-set dependency. With several tables,
each worker optimizes whole swarms. Otherwise the particles are split among the workers, in one
call per iteration, and the caller holds their state.

Random numbers are a function of the seed, iteration, particle and gene, so a table's result
depends on neither the other tables nor the workers.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ray_micro.arrays import Bools, Floats, Ints, split_evenly
from ray_micro.errors import InputError
from ray_micro.methods.selection.swarm.fitness import (
    LabeledTable,
    compute_crisp_dependencies,
    compute_fuzzy_dependencies,
    encode_crisp_tables,
    encode_fuzzy_tables,
)
from ray_micro.methods.selection.swarm.particles import move_particles
from ray_micro.methods.selection.swarm.settings import SwarmSettings
from ray_micro.methods.serial import create_serial_pool
from ray_micro.protocols import PoolFactory

_INERTIA_RANGE = (0.9, 0.4)  # at the first and the last iteration
_MIN_TABLES_TO_DISTRIBUTE = 3
_BATCHES_PER_WORKER = 4  # so that a worker that starts late still receives tables


@dataclass(frozen=True)
class SwarmResult:
    """The fittest gene subset of one table. Ties go to the particle with the lowest index.

    Attributes
    ----------
    genes
        The ascending, non-empty column indices that `fitness` was computed for.
    fitness_history
        The best fitness so far, after each iteration.
    evaluation_count
        The number of subsets scored.
    """

    genes: Ints
    fitness: float
    fitness_history: Floats
    evaluation_count: int


class _SearchOptions(NamedTuple):
    max_genes: int
    settings: SwarmSettings
    seed: int


class _SearchProblem(NamedTuple):
    """The data that each worker receives once. Tables are the first axis of every array."""

    values: NDArray[Any]
    labels: Ints
    gene_counts: Ints
    max_dependency: Floats
    max_genes: int
    settings: SwarmSettings
    random_key: np.uint64


class _Particles(NamedTuple):
    """Arrays of (n_particles, n_tables, n_genes); `best_fitness` has no gene axis."""

    position: Bools
    velocity: Floats
    best_position: Bools
    best_fitness: Floats

    def take_range(self, start: int, stop: int) -> _Particles:
        return _Particles._make(array[start:stop] for array in self)


class _ParticleBatch(NamedTuple):
    """One worker's input for one iteration: consecutive particles from `first_particle`."""

    iteration: int
    first_particle: int
    particles: _Particles
    is_offspring: Bools
    global_best: Bools


def run_swarms(
    tables: Sequence[LabeledTable],
    *,
    max_genes: int,
    settings: SwarmSettings,
    seed: int,
    workers: PoolFactory,
) -> list[SwarmResult]:
    """Return the fittest subset of at most `max_genes` columns for each of `tables`.

    A table is ``(X, y)``: finite values (n_samples, n_genes), with the top-ranked genes first, and
    class indices.
    """
    options = _SearchOptions(max_genes, settings, seed)
    if settings.actors != "cores" or len(tables) < _MIN_TABLES_TO_DISTRIBUTE:
        return _optimize_swarms(options, tables, workers)
    with workers(_optimize_swarms, options, None) as pool:
        batch_count = 1 if pool.size == 1 else _BATCHES_PER_WORKER * pool.size
        batch_results = pool.map(split_evenly(tables, batch_count))
    return [result for results in batch_results for result in results]


def _optimize_swarms(
    options: _SearchOptions,
    tables: Sequence[LabeledTable],
    workers: PoolFactory = create_serial_pool,
) -> list[SwarmResult]:
    """Optimize one swarm per table in lockstep, with the particles split among `workers`."""
    settings = options.settings
    problem = _build_problem(tables, options)
    shape = (settings.particles, len(tables), problem.values.shape[1])
    empty_subsets = np.zeros(shape, np.bool_)
    swarm = _Particles(
        position=empty_subsets,
        velocity=np.zeros(shape, np.float32),
        best_position=empty_subsets,
        best_fitness=np.full(shape[:2], -1.0),
    )
    global_best = empty_subsets[0]
    histories = np.empty((len(tables), settings.iterations))

    with workers(_update_particles, problem, _resolve_worker_count(settings)) as pool:
        index_ranges = split_evenly(range(settings.particles), pool.size)
        for iteration in range(settings.iterations):
            is_offspring = np.zeros(settings.particles, np.bool_)
            if settings.genetic and iteration > 0:
                rng = np.random.default_rng((options.seed, iteration))
                parent_indices, offspring = _apply_crossover(swarm, rng)
                swarm.position[parent_indices] = offspring
                is_offspring[parent_indices] = True
            batches = [
                _ParticleBatch(
                    iteration=iteration,
                    first_particle=indices[0],
                    particles=swarm.take_range(indices[0], indices[-1] + 1),
                    is_offspring=is_offspring[indices],
                    global_best=global_best,
                )
                for indices in index_ranges
            ]
            swarm = _Particles._make(map(np.concatenate, zip(*pool.map(batches), strict=True)))
            best_particles = swarm.best_fitness.argmax(axis=0)
            global_best = swarm.best_position[best_particles, np.arange(len(tables))]
            histories[:, iteration] = swarm.best_fitness.max(axis=0)

    evaluation_count = settings.particles * settings.iterations
    return [
        SwarmResult(np.flatnonzero(gene_mask), float(history[-1]), history, evaluation_count)
        for gene_mask, history in zip(global_best, histories, strict=True)
    ]


def _resolve_worker_count(settings: SwarmSettings) -> int | None:
    """Return the pool size for ``settings.actors``, or None to let the engine choose."""
    if settings.actors == "cores":
        return None
    if settings.actors == "particles":
        return settings.particles
    return min(settings.actors, settings.particles)


def _build_problem(tables: Sequence[LabeledTable], options: _SearchOptions) -> _SearchProblem:
    if not all(np.isfinite(X).all() for X, _ in tables):
        raise InputError(
            "The swarm's table has missing or infinite values. Impute them first.",
            code="non_finite_values",
        )
    settings = options.settings
    tables = [_subsample_table(X, y, settings.max_samples, options.seed) for X, y in tables]
    gene_counts = np.array([X.shape[1] for X, _ in tables])
    values: NDArray[Any]
    if settings.fitness == "crisp":
        values, labels = encode_crisp_tables(tables, settings.bins)
        # Padding genes are constant, so they do not change the dependency.
        all_genes = np.tile(np.arange(gene_counts.max(), dtype=np.int32), (1, len(tables), 1))
        max_dependency = compute_crisp_dependencies(values, labels, all_genes, settings.bins)[0]
        max_dependency[max_dependency == 0] = 1
    else:
        values, labels = encode_fuzzy_tables(tables, options.max_genes)
        max_dependency = np.ones(len(tables))
    return _SearchProblem(
        values=values,
        labels=labels,
        gene_counts=gene_counts,
        max_dependency=max_dependency,
        max_genes=min(options.max_genes, values.shape[1]),
        settings=settings,
        random_key=np.random.SeedSequence(options.seed).generate_state(1, np.uint64)[0],
    )


def _subsample_table(X: Floats, y: Ints, max_samples: int, seed: int) -> LabeledTable:
    """Draw up to `max_samples` rows round-robin by class, so that rare classes are kept whole."""
    if len(y) > max_samples:
        rows = np.lexsort((np.random.default_rng(seed).random(len(y)), y))
        ranks_in_class = np.arange(len(y)) - np.searchsorted(y[rows], y[rows])
        rows = rows[np.argsort(ranks_in_class, kind="stable")[:max_samples]]
        X = X[rows]
        y = y[rows]
    return X, np.unique(y, return_inverse=True)[1]


def _apply_crossover(swarm: _Particles, rng: np.random.Generator) -> tuple[Ints, Bools]:
    """Return two random particles' indices, and the uniform crossover of their best positions.

    With probability ``|f1 - f2| / (f1 + f2)``, the fitter parent donates bits but receives none.
    """
    parent_indices = rng.choice(len(swarm.best_position), 2, replace=False)
    parents = swarm.best_position[parent_indices]
    fitness = swarm.best_fitness[parent_indices]
    is_preserved = rng.random() * fitness.sum(axis=0) < fitness - fitness[::-1]
    swap_mask = rng.random(parents.shape[-1]) < 0.5
    return parent_indices, np.where(swap_mask & ~is_preserved[..., None], parents[::-1], parents)


def _update_particles(problem: _SearchProblem, batch: _ParticleBatch) -> _Particles:
    """Move and score the particles of `batch`, and update their personal bests."""
    settings = problem.settings
    previous = batch.particles
    inertia = np.interp(batch.iteration, (0, max(settings.iterations - 1, 1)), _INERTIA_RANGE)
    position, velocity, subsets = move_particles(
        previous.position,
        previous.velocity,
        previous.best_position,
        batch.global_best,
        batch.is_offspring,
        problem.gene_counts,
        problem.max_genes,
        np.float32(inertia),
        settings.update == "sigmoid",
        problem.random_key,
        batch.iteration,
        batch.first_particle,
        settings.particles,
    )
    if settings.fitness == "crisp":
        dependency = compute_crisp_dependencies(
            problem.values, problem.labels, subsets, settings.bins
        )
    else:
        dependency = compute_fuzzy_dependencies(problem.values, problem.labels, subsets)
    sparsity = 1 - np.count_nonzero(subsets >= 0, axis=2) / problem.gene_counts
    fitness = settings.alpha * dependency / problem.max_dependency + (1 - settings.alpha) * sparsity
    is_improved = fitness > previous.best_fitness
    best_position = previous.best_position.copy()
    best_position[is_improved] = position[is_improved]
    return _Particles(position, velocity, best_position, np.maximum(fitness, previous.best_fitness))
