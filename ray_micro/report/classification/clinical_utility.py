"""Sentences on clinical utility: the operating point, and any missed target."""

from typing import TYPE_CHECKING

from ray_micro.messages import Message, format_truncated_list
from ray_micro.report.components.formatting import format_interval, format_percent
from ray_micro.tasks.base import POPULATION_LABELS

if TYPE_CHECKING:
    from ray_micro.metrics.operating_point import OperatingPoint
    from ray_micro.model_selection.evaluation import Evaluation


def list_operating_points(evaluation: Evaluation) -> dict[str, OperatingPoint]:
    """Return the operating points by their population's label, which is empty without batches."""
    points = {"": evaluation.operating_point}
    if evaluation.batch:
        points = {
            "in the left-out cohorts together": evaluation.batch.left_out_operating_point,
            POPULATION_LABELS["pooled"]: evaluation.operating_point,
        }
    return {population: point for population, point in points.items() if point}


def describe_operating_point(point: OperatingPoint | None, population: str = "") -> list[str]:
    """State the sensitivity, specificity and predictive values, unless `point` is None."""
    if point is None:
        return []
    subject = f"{point.positive} {population}".rstrip()
    targets = "".join(
        f", for a target {name} of {100 * value:g}%" for name, value in (point.target or {}).items()
    )
    return [
        f"For {subject}, sensitivity is {format_percent(point.sensitivity)} "
        f"(95% CI {format_interval(point.sensitivity_interval)}) and specificity "
        f"{format_percent(point.specificity)} ({format_interval(point.specificity_interval)})"
        f"{targets}. At a prevalence of {100 * point.prevalence:.3g}%, the positive predictive "
        f"value (PPV) is {format_percent(point.ppv)} and the negative predictive value (NPV) "
        f"{format_percent(point.npv)}, where an uninformative test gives "
        f"{format_percent(point.prevalence)} and {format_percent(1 - point.prevalence)}."
    ]


def list_missed_targets(evaluation: Evaluation) -> list[Message]:
    """Warn of populations whose whole CI, and cohorts whose rate, is below the target."""
    warnings = []
    for population, point in list_operating_points(evaluation).items():
        for metric, target in (point.target or {}).items():
            if getattr(point, f"{metric}_interval")[1] < target:
                rate = f"{format_percent(getattr(point, metric))} {population}".rstrip()
                template = t"The target {metric} of {100 * target:g}% was missed: it is {rate}."
                warnings.append(Message(template, code="operating_target_missed"))
    if evaluation.batch and evaluation.operating_point:
        for metric, target in (evaluation.operating_point.target or {}).items():
            rates = {entry.name: getattr(entry, metric) for entry in evaluation.batch.batches}
            if cohorts := format_truncated_list(
                f"{name} ({format_percent(value)})"
                for name, value in rates.items()
                if value is not None and value < target
            ):
                template = (
                    t"The {metric} is below its target of {100 * target:g}% in these left-out "
                    t"cohorts: {cohorts}. Validate the threshold in each new lab."
                )
                warnings.append(Message(template, code="operating_target_missed_in_cohort"))
    return warnings
