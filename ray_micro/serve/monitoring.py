"""Count predictions by class and status, and format the counts for Prometheus."""

import asyncio
from collections import Counter
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from types import SimpleNamespace
from typing import Any

import msgspec
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import CounterMetricFamily

from ray_micro.engine.ray_internals import list_shared_values, put_shared_value
from ray_micro.model.model import Model
from ray_micro.model.stages.status import SEVERITY_ORDER

METRICS_MEDIA_TYPE = CONTENT_TYPE_PLAIN_0_0_4
PUBLISH_DELAY_SECONDS = 1

type Counts = Counter[tuple[str, str]]
"""The number of samples, by class and status. The class is empty if a sample has none."""


class PredictionCounter:
    """Counts the predictions of this process. Only the event loop may use it."""

    def __init__(self, model: Model) -> None:
        self._class_key = "predicted" if model.classes else "risk_group"
        # A series must exist at zero, or Prometheus misses its first increase.
        statuses = [status for status in SEVERITY_ORDER if status != "refused"]
        keys = [*product(map(str, model.classes), statuses), ("", "refused")]
        self._counts: Counts = Counter(dict.fromkeys(keys, 0))

    def count_records(self, records: Iterable[Mapping[str, Any]]) -> None:
        """Add the prediction `records` of one response."""
        for record in records:
            class_name = record.get(self._class_key)
            self._counts["" if class_name is None else str(class_name), record["status"]] += 1

    async def get_totals(self) -> Counts:
        """Return the counts since the application started."""
        return self._counts


class SharedPredictionCounter(PredictionCounter):
    """Adds up the counts of every replica that has had `key_prefix`, including stopped ones.

    Each replica publishes its running totals to the cluster, off the path of any request. A scrape
    reads only published totals, so no count decreases, whichever replica answers.
    """

    def __init__(self, model: Model, key_prefix: str, replica_id: str) -> None:
        super().__init__(model)
        self._key_prefix = key_prefix
        self._key = key_prefix + replica_id
        self._executor = ThreadPoolExecutor(1)  # One worker keeps the writes in order.
        self._is_scheduled = False

    def count_records(self, records: Iterable[Mapping[str, Any]]) -> None:
        super().count_records(records)
        if not self._is_scheduled:
            self._is_scheduled = True
            asyncio.get_running_loop().call_later(PUBLISH_DELAY_SECONDS, self.publish_counts)

    def publish_counts(self) -> asyncio.Future[None]:
        """Start writing this replica's totals to the cluster."""
        self._is_scheduled = False
        value = msgspec.json.encode(list(self._counts.items()))
        return asyncio.wrap_future(self._executor.submit(put_shared_value, self._key, value))

    async def get_totals(self) -> Counts:
        await self.publish_counts()
        totals: Counts = Counter()
        for value in await asyncio.to_thread(list_shared_values, self._key_prefix):
            totals.update({tuple(key): count for key, count in msgspec.json.decode(value)})
        return totals


def format_metrics(counts: Counts, model_name: str, fingerprint: str) -> bytes:
    """Return `counts` in Prometheus's text format."""
    family = CounterMetricFamily(
        "ray_micro_predictions",
        "Samples predicted, by class or risk group and by status.",
        labels=["model", "fingerprint", "class", "status"],
    )
    for labels, count in sorted(counts.items()):
        family.add_metric([model_name, fingerprint, *labels], count)
    return generate_latest(SimpleNamespace(collect=lambda: [family]))
