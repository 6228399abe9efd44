"""The paired comparison of a model with a baseline model, on the same external samples."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ray_micro.errors import InputError
from ray_micro.inspection.external.samples import ScoredSamples
from ray_micro.messages import Sensitive, format_truncated_list
from ray_micro.metrics.intervals import Interval
from ray_micro.model.model import Model
from ray_micro.tasks.base import Estimate


@dataclass(frozen=True)
class BaselineComparison:
    """Two models on the `n_samples` to which neither was fitted.

    The field names are keys of ``metrics.json``.

    Attributes
    ----------
    method, fingerprint, n_refused
        Those of the baseline model.
    difference, difference_interval, p_value
        Of `estimate` minus `baseline_estimate`, paired by patient.
    """

    method: str
    fingerprint: str
    n_samples: int
    n_refused: int
    estimate: Estimate
    baseline_estimate: Estimate
    difference: float
    difference_interval: Interval
    p_value: float
    is_significant: bool


def check_baseline_target(model: Model, baseline: object) -> None:
    """Raise `InputError` unless both models have one kind of target, with the same classes."""
    if not isinstance(baseline, Model):
        raise InputError(
            "`baseline` must be a model, such as `load_model` returns.", code="invalid_baseline"
        )
    targets = [sorted(map(str, entry.classes)) or [entry.task.name] for entry in (model, baseline)]
    if targets[0] != targets[1]:
        expected, actual = map(format_truncated_list, targets)
        raise InputError(
            t"`baseline` must have the model's target ({expected}), not another ({actual}).",
            code="baseline_target_mismatch",
        )


def compare_with_baseline(
    samples: ScoredSamples, model: Model, baseline: Model, X: Any
) -> BaselineComparison:
    """Predict `X` with `baseline`, and compare it with the outputs of `model` for `samples`."""
    fitted_mask = np.any([*baseline.find_fitted_samples(X).values()], axis=0)[samples.rows]
    if fitted_mask.all():
        raise InputError(
            "`baseline` was trained or adapted on these same samples, so they cannot test it.",
            code="validation_on_fitted_samples",
        )
    samples = samples.take_samples(~fitted_mask)
    predictions = baseline.classify(X)
    refused_mask = np.array(predictions.status)[samples.rows] == "refused"
    if refused_mask.all():
        reason = Sensitive(predictions.reason[samples.rows[0]])
        raise InputError(t"`baseline` refused every sample: {reason}", code="baseline_refused")
    # One model may have its classes as integers, and so in another order.
    named_classes = {str(name): name for name in model.classes}
    predictions = replace(
        predictions, classes=[named_classes[str(name)] for name in baseline.classes]
    )
    outputs = model.task.concatenate_outputs([predictions.reindex_outputs(model.task)])
    baseline_samples = replace(samples, outputs=model.task.take_outputs(outputs, samples.rows))
    estimate = samples.estimate_metric()
    baseline_estimate = baseline_samples.estimate_metric()
    difference = samples.compare_with(baseline_samples.outputs)
    if not (estimate and baseline_estimate and difference):
        raise InputError(
            "`baseline` cannot be compared: the samples to which neither model was fitted are too "
            "few, or all have one outcome.",
            code="baseline_unscorable",
        )
    return BaselineComparison(
        method=baseline.metadata.method,
        fingerprint=baseline.fingerprint,
        n_samples=len(samples.y),
        n_refused=int(refused_mask.sum()),
        estimate=estimate,
        baseline_estimate=baseline_estimate,
        difference=difference.value,
        difference_interval=difference.interval,
        p_value=difference.p_value,
        is_significant=difference.is_significant,
    )
