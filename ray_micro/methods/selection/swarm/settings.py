"""Settings of the particle-genetic swarm, in a module that does not import numba."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field


class SwarmSettings(BaseModel):
    """The swarm's search parameters and fitness function.

    Attributes
    ----------
    pool
        The number of candidate genes, taken from the top of each fold's ranking.
    particles, iterations
        Their product is the number of fitness evaluations per fold.
    fitness
        The dependency measure. ``"crisp"`` is the paper's; ``"fuzzy"`` does not saturate.
    update
        The position update rule. ``"sigmoid"`` is the paper's; ``"sparse"`` keeps subsets small.
    genetic
        Whether to apply crossover and mutation.
    alpha
        The weight of the dependency in the fitness. ``1 - alpha`` rewards small subsets.
    bins
        The number of equal-frequency bins per gene, for the crisp fitness.
    max_samples
        A larger table is scored on a seeded, class-balanced subsample of this size.
    actors
        The number of workers: a count, one per particle, or as many cores as the workload
        justifies. It does not affect the result.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    pool: int = Field(default=100, ge=1, le=5_000)
    particles: int = Field(default=32, ge=2, le=1_000)
    iterations: int = Field(default=40, ge=1, le=100_000)
    fitness: Literal["fuzzy", "crisp"] = "fuzzy"
    update: Literal["sparse", "sigmoid"] = "sparse"
    genetic: bool = True
    alpha: float = Field(default=0.99, gt=0, le=1)
    bins: int = Field(default=3, ge=2, le=100)
    max_samples: int = Field(default=500, ge=10, le=10_000)
    actors: Annotated[int, Field(ge=1, le=1_000)] | Literal["cores", "particles"] = "cores"
