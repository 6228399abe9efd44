"""The particle-genetic swarm as a replacement for backward elimination, on the same criterion."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ray_micro.arrays import Bools, Floats, Ints
from ray_micro.engine import open_engine
from ray_micro.methods.panel.contrast import Contrast
from ray_micro.methods.panel.discriminant import compute_pair_differences, compute_separation
from ray_micro.methods.selection.swarm import search
from ray_micro.methods.selection.swarm.particles import move_particles
from ray_micro.methods.selection.swarm.settings import SwarmSettings

type Problem = tuple[Floats, Floats, int, int]  # the arguments of `Contrast.search_panel`


def compute_fitness(differences: Floats, precision: Floats, gene_mask: Bools) -> float:
    """Return the separation of the genes in `gene_mask`, shifted to be non-negative."""
    weights = differences @ precision
    dropped = weights[:, ~gene_mask]
    block = precision[np.ix_(~gene_mask, ~gene_mask)] + 1e-9 * np.eye(dropped.shape[1])
    loss = np.vecdot(dropped, np.linalg.solve(block, dropped.T).T)
    return len(differences) + float(compute_separation(np.vecdot(weights, differences) - loss))


def optimize_swarm(settings: SwarmSettings, problem: Problem) -> Ints:
    """Search with the moves and the crossover of the step ``pgso``."""
    effects, precision, n_candidates, size = problem
    differences = compute_pair_differences(effects)
    shape = (settings.particles, 1, n_candidates)
    swarm = search._Particles(
        position=np.zeros(shape, bool),
        velocity=np.zeros(shape, np.float32),
        best_position=np.zeros(shape, bool),
        best_fitness=np.full(shape[:2], -1.0),
    )
    global_best = swarm.best_position[0].copy()
    inertias = np.linspace(*search._INERTIA_RANGE, settings.iterations, dtype=np.float32)
    rng = np.random.default_rng(0)
    for iteration, inertia in enumerate(inertias):
        is_offspring = np.zeros(settings.particles, bool)
        if iteration:
            parents, offspring = search._apply_crossover(swarm, rng)
            swarm.position[parents] = offspring
            is_offspring[parents] = True
        swarm.position[:], swarm.velocity[:], _ = move_particles(
            *swarm[:3],
            global_best,
            is_offspring,
            np.array([n_candidates]),
            size,
            inertia,
            False,
            np.uint64(1),
            iteration,
            0,
            settings.particles,
        )
        fitness = np.array(
            [[compute_fitness(differences, precision, mask)] for (mask,) in swarm.position]
        )
        improved_mask = fitness > swarm.best_fitness
        swarm.best_position[improved_mask] = swarm.position[improved_mask]
        swarm.best_fitness[improved_mask] = fitness[improved_mask]
        global_best = swarm.best_position[swarm.best_fitness.argmax()].copy()
    return np.flatnonzero(global_best)


@contextmanager
def open_swarm_selector() -> Iterator[Contrast]:
    """Yield a `Contrast` whose search is the swarm, with its default budget, on a Ray actor."""
    with open_engine("ray") as engine, engine.open_pool(optimize_swarm, SwarmSettings(), 1) as pool:

        class SwarmContrast(Contrast):
            def search_panel(self, *problem: Any) -> Ints:
                return pool.map([problem])[0]

        yield SwarmContrast()
