"""The interfaces through which the methods use an engine, so that neither imports the other."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Protocol

from ray_micro.arrays import Floats, Ints


class Shards(Protocol):
    """A matrix of samples by genes, partitioned into tiles of consecutive genes."""

    def reduce[Result](
        self, function: Callable[[Floats, int], Result], combine: Callable[[Result, Result], Result]
    ) -> Result:
        """Reduce ``function(tile, first_gene_index)`` over all tiles with `combine`.

        The left argument of `combine` covers the lower gene indices. A tile may have any memory
        layout, so the rounding in `function` must not depend on it.
        """

    def gather_genes(self, gene_indices: Ints, /) -> Floats:
        """Return the columns at the ascending `gene_indices`, shape (n_samples, n_indices)."""


class WorkerPool[Item, Result](Protocol):
    """Workers that hold the same shared data and one pure function."""

    @property
    def size(self) -> int:
        """The number of workers."""

    def map(self, items: Sequence[Item], /) -> list[Result]:
        """Return ``function(shared, item)`` for `items` in order, each from an idle worker."""


class PoolFactory(Protocol):
    """Creates a `WorkerPool` that retains `shared` between calls."""

    def __call__[Shared, Item, Result](
        self,
        function: Callable[[Shared, Item], Result],
        shared: Shared,
        worker_count: int | None,
        /,
    ) -> AbstractContextManager[WorkerPool[Item, Result]]:
        """Return a context manager for `worker_count` workers. None lets the engine choose."""


class MapFunction(Protocol):
    """An ordered, possibly parallel map with one shared argument."""

    def __call__[Shared, Item, Result](
        self, function: Callable[[Shared, Item], Result], shared: Shared, items: Iterable[Item], /
    ) -> Iterator[Result]:
        """Yield ``function(shared, item)`` for `items`, in order."""
