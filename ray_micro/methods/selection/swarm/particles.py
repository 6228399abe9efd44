"""The compiled velocity and position update of the binary particle swarm."""

import numpy as np

from ray_micro.arrays import Bools, Floats, Ints
from ray_micro.methods.jit import jit_compile

_MAX_VELOCITY = 4.0  # under the sigmoid rule, a bit still flips with a probability of 2%
_EXPECTED_ENTRY_COUNT = 2.0  # under the sparse rule, of genes that enter a subset per move
_HALVING_RANK = 10  # a gene of this rank has half the entry probability of the top gene


@jit_compile()
def move_particles(
    position: Bools,
    velocity: Floats,
    best_position: Bools,
    global_best: Bools,
    is_offspring: Bools,
    gene_counts: Ints,
    max_genes: int,
    inertia: np.float32,
    use_sigmoid: bool,
    random_key: np.uint64,
    iteration: int,
    first_particle: int,
    n_particles: int,
) -> tuple[Bools, Floats, Ints]:
    """Return the new `position` and `velocity`, and each position as gene indices padded with -1.

    Both update rules give each gene a probability of inclusion. A particle that `is_offspring` is
    only mutated, not moved by its velocity, so that the crossover's result is what is scored.
    """
    batch_size, n_tables, width = position.shape
    new_position = np.zeros(position.shape, np.bool_)
    new_velocity = np.zeros(position.shape, np.float32)
    subsets = np.full((batch_size, n_tables, max_genes), -1, np.int32)
    uniforms = np.empty((3, width), np.float32)
    margin = np.empty(width, np.float32)  # the inclusion probability minus a uniform number
    genes = np.empty(width + 1, np.int32)
    entry_probability = np.empty((n_tables, width), np.float32)  # decreasing in rank, never 0
    for t in range(n_tables):
        scale = _EXPECTED_ENTRY_COUNT / np.log1p(gene_counts[t] / _HALVING_RANK)
        for g in range(gene_counts[t]):
            entry_probability[t, g] = scale / (_HALVING_RANK + g + 1)

    acceleration = np.float32(2 if use_sigmoid else 1)
    max_velocity = np.float32(_MAX_VELOCITY)
    for p in range(batch_size):
        particle = first_particle + p
        _fill_uniforms(uniforms, random_key, iteration * n_particles + particle)
        for t in range(n_tables):
            n_genes = gene_counts[t]
            max_size = min(max_genes, n_genes)
            if iteration == 0:
                # Particle 0 is the top of the ranking, and the others cover all subset sizes.
                size_scale = max_size * particle / n_particles
                for g in range(n_genes):
                    probability = 0.5 if use_sigmoid else size_scale * entry_probability[t, g]
                    margin[g] = (max_size - g if particle == 0 else probability) - uniforms[2, g]
            else:
                size = 0
                for g in range(n_genes):
                    x = np.float32(position[p, t, g])
                    cognitive = uniforms[0, g] * (np.float32(best_position[p, t, g]) - x)
                    social = uniforms[1, g] * (np.float32(global_best[t, g]) - x)
                    v = inertia * velocity[p, t, g] + acceleration * (cognitive + social)
                    new_velocity[p, t, g] = min(max(v, -max_velocity), max_velocity)
                    size += position[p, t, g]
                if not use_sigmoid:
                    step = np.float32(not is_offspring[p])
                    max_probability = np.float32(1 - 1 / (size + 1))
                    for g in range(n_genes):
                        target = np.float32(position[p, t, g]) + step * new_velocity[p, t, g]
                        clipped = min(max(target, entry_probability[t, g]), max_probability)
                        margin[g] = clipped - uniforms[2, g]
                elif is_offspring[p]:
                    for g in range(n_genes):
                        margin[g] = abs(position[p, t, g] - 1 / n_particles) - uniforms[2, g]
                else:
                    for g in range(n_genes):
                        margin[g] = 1 / (1 + np.exp(-new_velocity[p, t, g])) - uniforms[2, g]
            for index in range(_select_by_margin(margin, n_genes, max_size, genes)):
                subsets[p, t, index] = genes[index]
                new_position[p, t, genes[index]] = True
    return new_position, new_velocity, subsets


@jit_compile()
def _select_by_margin(margin: Floats, n_genes: int, max_size: int, genes: Ints) -> int:
    """Write the indices of positive `margin` to `genes`, and return their count.

    The count is clipped to between 1 and `max_size`, keeping the largest margins.
    """
    size = 0
    for g in range(n_genes):
        genes[np.uint64(size)] = g
        size += margin[g] > 0
    if size == 0:
        genes[0] = margin[:n_genes].argmax()
    while size > max_size:
        min_index = 0
        for index in range(size):
            if margin[genes[index]] <= margin[genes[min_index]]:
                min_index = index
        size -= 1
        for index in range(min_index, size):
            genes[index] = genes[index + 1]
    return max(size, 1)


@jit_compile()
def _fill_uniforms(uniforms: Floats, random_key: np.uint64, stream: int) -> None:
    """Fill `uniforms` (3, n_genes) with 21 bits per row of SplitMix64 at (`stream`, column)."""
    for g in range(uniforms.shape[1]):
        z = random_key + np.uint64((stream << 32) + g) * np.uint64(0x9E3779B97F4A7C15)
        z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        z ^= z >> np.uint64(31)
        for row in range(3):
            uniforms[row, g] = ((z >> np.uint64(21 * row)) & np.uint64(2**21 - 1)) / 2**21
