"""The classification-specific entries of ``metrics.json``."""

from dataclasses import asdict, fields
from typing import TYPE_CHECKING, Any

from ray_micro.metrics.by_batch import BalancedAccuracyEstimate, BatchCheck
from ray_micro.metrics.classification import ClassificationMetrics

if TYPE_CHECKING:
    from ray_micro.study.study import Study
    from ray_micro.workflow.assessment import Assessment
    from ray_micro.workflow.validate import Validation


def serialize_assessment(assessment: Assessment) -> dict[str, Any]:
    """Return the metrics and study checks of a cross-validated classifier."""
    evaluation = assessment.evaluation
    return {
        **_serialize_metrics(evaluation),
        "operating_point": evaluation.operating_point,
        "suspects": assessment.label_issues,
        "batch": _serialize_batch_check(evaluation.batch) if evaluation.batch else None,
    }


def serialize_validation(validation: Validation) -> dict[str, Any]:
    """Return the metrics, classes and operating point of an external validation."""
    return {
        **_serialize_metrics(validation.metrics),
        "classes": list(validation.metrics.per_class),
        "operating_point": validation.operating_point,
    }


def serialize_target(study: Study) -> dict[str, Any]:
    """Return the class names, as strings."""
    return {"classes": [str(name) for name in study.classes]}


def _serialize_metrics(metrics: ClassificationMetrics) -> dict[str, Any]:
    values = {field.name: getattr(metrics, field.name) for field in fields(ClassificationMetrics)}
    return {"beats_chance": metrics.beats_chance, **values}


def _serialize_batch_check(batch: BatchCheck) -> dict[str, Any]:
    """Flatten both estimates of `batch` into prefixed keys, such as ``within_interval``."""
    record = asdict(batch)
    del record["left_out_rows"], record["left_out_outputs"]
    for prefix in ("left_out", "within"):
        estimate = record.pop(prefix) or {}
        for field in fields(BalancedAccuracyEstimate):
            record[f"{prefix}_{field.name}"] = estimate.get(field.name)
    return record
