"""The bodies of ``POST /predict`` and ``GET /model``, with the notices that a lab acts on."""

from dataclasses import asdict, replace
from typing import Any

from ray_micro.inspection.verdict import get_stored_estimate, get_stored_verdict
from ray_micro.model.domain.domain_model import ADAPTED_NAME_PREFIX
from ray_micro.model.model import Model
from ray_micro.model.predictions import MAX_FLAGGED_FRACTION, get_batch_warnings
from ray_micro.serve.batching import RequestResult
from ray_micro.serve.formatting import format_message
from ray_micro.serve.request_parsing import RequestMatrix
from ray_micro.tasks.base import POPULATION_LABELS

_VALIDATION_ADVICE = (
    "measure it on other samples of your lab whose outcome is known (ray-micro predict --report)."
)
_TRANSFER_ADVICE = (
    "Next: check that these samples are of the tissue and disease that the model was trained on. "
    "If they are, ask whoever runs this server to adapt the model to reference samples from your "
    f"lab (ray-micro adapt). To learn its accuracy, {_VALIDATION_ADVICE}"
)


def build_prediction_response(
    model: Model, matrix: RequestMatrix, result: RequestResult
) -> dict[str, Any]:
    """Return the response to `matrix`, without the model's identity."""
    statuses = [record["status"] for record in result.records]
    batch_warnings = get_batch_warnings(statuses, model.metadata)
    estimate_notices = _check_estimate_applies(result, has_batch_warning=bool(batch_warnings))
    warnings = [*batch_warnings, *estimate_notices]
    exclusion_reasons = dict.fromkeys(exclusion["reason"] for exclusion in matrix.excluded)
    return {
        "predictions": result.records,
        "excluded": matrix.excluded,
        "estimate_applies": not estimate_notices,
        "notes": list(map(format_message, (*matrix.notes, *result.notes, *warnings))),
        "notices": [
            *map(format_message, (*model.training_warnings, *warnings)),
            *exclusion_reasons,
        ],
    }


def _check_estimate_applies(result: RequestResult, *, has_batch_warning: bool) -> list[str]:
    """Return a notice if many samples of `result` are unlike those that cross-validation tested."""
    domain_names = [
        None if record["status"] == "unfamiliar" else name
        for record, name in zip(result.records, result.domain_names, strict=True)
        if record["status"] != "refused"
    ]
    sample_count = len(domain_names)
    foreign_count = domain_names.count(None)
    adapted_count = sum(name.startswith(ADAPTED_NAME_PREFIX) for name in domain_names if name)
    max_count = MAX_FLAGGED_FRACTION * sample_count
    advice = _TRANSFER_ADVICE
    if has_batch_warning:  # which has the counts
        cause = ""
    elif foreign_count > max_count:
        cause = (
            f": the platform, lab or tissue appears to differ in {foreign_count:,} of "
            f"{sample_count:,} scored samples"
        )
    elif adapted_count > max_count:
        cause = f": {adapted_count:,} of {sample_count:,} were scored as from an adapted lab"
        advice = f"Next: to learn the accuracy after adaptation, {_VALIDATION_ADVICE}"
    else:
        return []
    return [f"The training accuracy does not apply to these samples{cause}. {advice}"]


def describe_served_model(model: Model) -> dict[str, Any]:
    """Return the description of `model`, without its identity."""
    return model.describe() | {
        "task": model.task.name,
        "horizon": getattr(model.task, "horizon", None),
        "time_column": getattr(model.task, "time_column", None),
        "output_columns": model.task.output_columns,
        "estimate": _describe_primary_estimate(model),
        "verdict": get_stored_verdict(model),
    }


def _describe_primary_estimate(model: Model) -> dict[str, Any] | None:
    if not (estimate := get_stored_estimate(model)):
        return None
    record = model.metadata.cross_validation
    if not model.metadata.primary_estimate and record and (new_batch := record.get("new_batch")):
        # Version 2 stores this estimate, but not as the primary one.
        value = new_batch["balanced_accuracy"]
        estimate = replace(
            estimate, value=value, interval=new_batch["interval"], population="new_cohort"
        )
    return asdict(estimate) | {"population_label": POPULATION_LABELS[estimate.population]}
