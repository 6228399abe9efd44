"""Batch requests, with one call to the model for each distinct gene list."""

from collections.abc import Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from ray_micro.errors import InputError
from ray_micro.model.model import Model
from ray_micro.serve.request_parsing import RequestMatrix


class RequestResult(NamedTuple):
    """One request's prediction `records` and `domain_names`, and `notes` on its gene list."""

    records: list[dict[str, Any]]
    domain_names: list[str | None]
    notes: Sequence[str]


def predict_batch(
    model: Model, requests: Sequence[RequestMatrix], *, explain: bool = False
) -> list[RequestResult | InputError]:
    """Return, for each of `requests` in order, the result or error that it would get unbatched."""
    indices_by_gene_list: dict[int, list[int]] = {}
    for index, request in enumerate(requests):
        # `RequestParser` caches gene lists, so equal lists are usually the same object.
        indices_by_gene_list.setdefault(id(request.genes), []).append(index)
    results: dict[int, RequestResult | InputError] = {}
    for indices in indices_by_gene_list.values():
        group = [requests[index] for index in indices]
        results.update(zip(indices, _predict_group(model, group, explain), strict=True))
    return [results[index] for index in range(len(requests))]


def _predict_group(
    model: Model, requests: list[RequestMatrix], explain: bool
) -> list[RequestResult | InputError]:
    """Predict `requests`, which share a gene list. After an error, retry each one separately."""
    is_single = len(requests) == 1
    X = requests[0].values if is_single else np.vstack([request.values for request in requests])
    try:
        predictions = model.classify(X, genes=requests[0].genes, explain=explain)
    except InputError as error:
        if is_single:
            return [error]
        return [_predict_group(model, [request], explain)[0] for request in requests]
    records = iter(predictions.to_records())
    domain_names = iter(predictions.domain_names)
    return [
        RequestResult(
            [next(records) | {"sample": sample} for sample in request.samples],
            list(islice(domain_names, len(request.samples))),
            predictions.notes,
        )
        for request in requests
    ]
