"""The task-specific part of a result's findings."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ray_micro.messages import Message
from ray_micro.report.components.formatting import format_interval
from ray_micro.report.components.tables import Table
from ray_micro.tasks.base import POPULATION_LABELS, Estimate

if TYPE_CHECKING:
    from ray_micro.model_selection.evaluation import BaseEvaluation


@dataclass(frozen=True, kw_only=True)
class PerformanceSummary:
    """What a task reports about one set of predictions.

    Attributes
    ----------
    evidence
        The sentences under the verdict, with the primary estimate first.
    utility_remarks
        Sentences on clinical utility: the operating point.
    reliability_remarks
        Sentences on the confidence of individual predictions.
    """

    evidence: list[str]
    table: Table
    utility_remarks: list[str]
    reliability_remarks: list[str]
    batch_table: Table | None = None
    warnings: list[Message] = field(default_factory=list)


def describe_estimate(
    estimate: Estimate, subject: str, format_value: Callable[[float], str]
) -> str:
    """State `estimate`, its CI and its baseline, in a sentence that starts with `subject`."""
    return (
        f"{subject} is {format_value(estimate.value)} (95% CI "
        f"{format_interval(estimate.interval, format_value)}), where chance is "
        f"{format_value(estimate.baseline)}."
    )


def describe_estimates(
    evaluation: BaseEvaluation, metric_label: str, format_value: Callable[[float], str]
) -> list[str]:
    """Return a sentence for each population of `evaluation`, with the primary estimate first."""
    sentences = []
    for estimate in evaluation.estimates:
        population = POPULATION_LABELS[estimate.population]
        if estimate.population == "new_cohort":
            population += " (leave-one-cohort-out cross-validation)"
        elif not evaluation.batch:
            population = "in nested cross-validation"
        sentences.append(describe_estimate(estimate, f"{metric_label} {population}", format_value))
        if estimate.prediction_interval:
            sentences[-1] += (
                " That CI is for the average over cohorts. For one new cohort, the 95% prediction "
                f"interval is {format_interval(estimate.prediction_interval, format_value)}."
            )
    return sentences
