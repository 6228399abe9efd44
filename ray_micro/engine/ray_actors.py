"""Worker pools of Ray actors, which evaluate the swarm's particles."""

import math
import operator
import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import ray
from ray.exceptions import RayActorError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

MAX_RETRIES = 10  # For a task or an actor whose process or node died.
CPUS_PER_SHARED_ACTOR = 4
# A distinct runtime environment gives an actor a new process. It would otherwise take over a warm
# task worker, which would exit with the actor.
DEDICATED_PROCESS_OPTIONS = {"runtime_env": {"env_vars": {"RAY_MICRO_ACTOR": "1"}}}

# Ray ends an actor when its original handle is released. Handles from a lookup do not count.
_retained_handles: set[Any] = set()


@ray.remote
class Worker:
    """A stateless actor, so that a restart loses nothing.

    `shared_refs` is empty or holds one object reference, which the list keeps Ray from resolving.
    """

    def __init__(self, function: Callable[[Any, Any], Any], shared_refs: list[Any]) -> None:
        self.function = partial(function, ray.get(shared_refs[0]) if shared_refs else None)

    def confirm_start(self) -> None:
        """Return as soon as the actor has started."""

    def process_item(self, item: Any) -> Any:
        """Return ``function(shared, item)``."""
        return self.function(item)


class ActorPool[Item, Result]:
    """A `WorkerPool` that uses actors as they start, since a busy cluster may never start them all.

    Ray's actor restarts would block a lost call until the actor is rescheduled, which never happens
    if its node is not replaced. The pool instead resubmits the item to another actor.
    """

    def __init__(self, create_actor: Callable[[], Any], size: int) -> None:
        self.size = size
        self._create_actor = create_actor
        self._starting_actors: dict[Any, int] = {}  # Actor index by `confirm_start` reference.
        self._idle_indices: deque[int] = deque()
        self.actors = [self._start_actor(actor_index) for actor_index in range(size)]

    def map(self, items: Sequence[Item]) -> list[Result]:
        """Return the results of `items`, in order."""
        results: dict[int, Result] = {}
        pending_indices = deque(range(len(items)))
        running_calls: dict[Any, tuple[int, int]] = {}
        failure_count = 0
        while pending_indices or running_calls:
            while pending_indices and self._idle_indices:
                item_index = pending_indices.popleft()
                actor_index = self._idle_indices.popleft()
                call_ref = self.actors[actor_index].process_item.remote(items[item_index])
                running_calls[call_ref] = item_index, actor_index
            (ready_ref,), _ = ray.wait([*self._starting_actors, *running_calls])
            if ready_ref in self._starting_actors:
                self._idle_indices.append(self._starting_actors.pop(ready_ref))
                continue
            item_index, actor_index = running_calls.pop(ready_ref)
            try:
                results[item_index] = ray.get(ready_ref)
                self._idle_indices.append(actor_index)
            except RayActorError:
                failure_count += 1
                if failure_count > MAX_RETRIES * self.size:
                    raise
                pending_indices.append(item_index)
                ray.kill(self.actors[actor_index])
                self.actors[actor_index] = self._start_actor(actor_index)
        return [results[index] for index in range(len(items))]

    def close(self) -> None:
        """Kill the actors. An idle one that reserves part of a CPU would block the next pass."""
        for actor in self.actors:
            ray.kill(actor)

    def _start_actor(self, actor_index: int) -> Any:
        actor = self._create_actor()
        self._starting_actors[actor.confirm_start.remote()] = actor_index
        return actor


@dataclass(frozen=True)
class NodeActors:
    """A `PoolFactory` for fold tasks, backed by actors that the tasks of one node share.

    The actors reserve no CPU and a task retains its CPU while it waits, so they cannot deadlock.
    """

    job_id: str

    def start_actors(self, warm_up: Callable[[], object]) -> None:
        """Start the current nodes' actors with `warm_up`. Tasks start those of later nodes."""
        for node_id, actor_index in _list_actor_slots():
            actor = self._get_or_create_actor(node_id, actor_index)
            actor.process_item.remote((operator.call, [warm_up]))

    def stop_actors(self) -> None:
        """Kill all actors of this job, so that the autoscaler can remove their nodes."""
        for node_id, actor_index in _list_actor_slots():
            with suppress(ValueError):
                ray.kill(ray.get_actor(self._format_actor_name(node_id, actor_index)))

    @contextmanager
    def __call__[Shared, Item, Result](
        self, function: Callable[[Shared, Item], Result], shared: Shared, worker_count: int | None
    ) -> Iterator[_SharedActorPool[Item, Result]]:
        """Open a pool of one actor on the calling task's node. `worker_count` is ignored."""
        node_id = ray.get_runtime_context().get_node_id()
        actor_count = sum(slot_node_id == node_id for slot_node_id, _ in _list_actor_slots())
        actor = self._get_or_create_actor(node_id, os.getpid() % max(actor_count, 1))
        yield _SharedActorPool(actor, partial(function, shared))

    def _format_actor_name(self, node_id: str, actor_index: int) -> str:
        return f"swarm-{self.job_id}-{node_id}-{actor_index}"

    def _get_or_create_actor(self, node_id: str, actor_index: int) -> Any:
        actor = Worker.options(  # type: ignore[attr-defined]
            name=self._format_actor_name(node_id, actor_index),
            get_if_exists=True,
            num_cpus=0,
            max_concurrency=CPUS_PER_SHARED_ACTOR,
            scheduling_strategy=NodeAffinitySchedulingStrategy(node_id, soft=False),
            **DEDICATED_PROCESS_OPTIONS,
        ).remote(_map_items, [])
        _retained_handles.add(actor)
        return actor


@dataclass(frozen=True)
class _SharedActorPool[Item, Result]:
    actor: Any
    function: Callable[[Item], Result]
    size: int = 1

    def map(self, items: Sequence[Item]) -> list[Result]:
        request = (self.function, items)
        try:
            # Unlike `ray.get`, a future retains the task's CPU, so Ray starts no further worker.
            return list(self.actor.process_item.remote(request).future().result())
        except RayActorError:
            return _map_items(None, request)


def _list_actor_slots() -> list[tuple[str, int]]:
    """Return the node id and the per-node index of each shared actor on the live nodes."""
    return [
        (node["NodeID"], actor_index)
        for node in ray.nodes()
        if node["Alive"]
        for actor_index in range(math.ceil(node["Resources"].get("CPU", 0) / CPUS_PER_SHARED_ACTOR))
    ]


def _map_items[Item, Result](
    _: None, request: tuple[Callable[[Item], Result], Sequence[Item]]
) -> list[Result]:
    function, items = request
    return list(map(function, items))
