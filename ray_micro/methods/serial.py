"""Single-threaded implementations of `ray_micro.protocols`, for small in-memory matrices."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from ray_micro.arrays import Floats, Ints


@dataclass(frozen=True)
class InMemoryShards:
    """`Shards` with a single tile: `values` (n_samples, n_genes)."""

    values: Floats

    def reduce[Result](
        self, function: Callable[[Floats, int], Result], combine: Callable[[Result, Result], Result]
    ) -> Result:
        """Return ``function(values, 0)``. With one tile, `combine` is never called."""
        return function(self.values, 0)

    def gather_genes(self, genes: Ints) -> Floats:
        """Return the columns `genes` of `values`."""
        return self.values.take(genes, axis=1)


@dataclass(frozen=True)
class _SerialPool[Item, Result]:
    function: Callable[[Item], Result]
    size: int = 1

    def map(self, items: Sequence[Item]) -> list[Result]:
        return [self.function(item) for item in items]


@contextmanager
def create_serial_pool[Shared, Item, Result](
    function: Callable[[Shared, Item], Result], shared: Shared, count: int | None
) -> Iterator[_SerialPool[Item, Result]]:
    """Yield a pool that runs `function` in the calling thread. `count` is ignored."""
    yield _SerialPool(partial(function, shared))


def map_items_serially[Shared, Item, Result](
    function: Callable[[Shared, Item], Result], shared: Shared, items: Iterable[Item]
) -> Iterator[Result]:
    """Yield ``function(shared, item)`` for each of `items`, in the calling thread."""
    return map(partial(function, shared), items)
