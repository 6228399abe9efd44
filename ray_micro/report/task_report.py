"""The interface between the report's task-independent frame and each task's sections.

A new task adds a subpackage that satisfies `TaskReport`, an entry in `TASK_REPORTS`, and a
directory ``templates/<task.name>/``. That has a template for each of `Task.report_sections`,
``gene_table.html`` and, optionally, ``study_checks.html``.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Protocol

from ray_micro.report import classification
from ray_micro.report.scalar.regression import RegressionReport
from ray_micro.report.scalar.survival import SurvivalReport

if TYPE_CHECKING:
    from ray_micro.report.components.figure import Figure
    from ray_micro.report.components.summary import PerformanceSummary
    from ray_micro.study.study import Study
    from ray_micro.tasks.base import Task
    from ray_micro.workflow.assessment import Assessment
    from ray_micro.workflow.train import TrainingRun
    from ray_micro.workflow.validate import Validation


class TaskReport(Protocol):
    """The text, figures and ``metrics.json`` entries that depend on the type of outcome."""

    MODEL_NOUN: str
    """The word for a fitted model in sentences, such as "classifier"."""

    FOOTNOTE: str
    """A caveat for the footer of every page."""

    METRIC_LABELS: Mapping[str, str]
    """Display names of the primary metric, then of those in the table of compared methods."""

    def format_primary_metric(self, value: float, /) -> str:
        """Format a `value` of the primary metric."""

    def describe_target(self, study: Study, /) -> str:
        """Return a short phrase about the outcome, such as "2 classes"."""

    def summarize_assessment(self, assessment: Assessment, /) -> PerformanceSummary:
        """Summarise a cross-validated method."""

    def summarize_validation(self, validation: Validation, /) -> PerformanceSummary:
        """Summarise an external validation."""

    def describe_genes(self, run: TrainingRun, /) -> list[str]:
        """Return sentences on the top genes and the panel size."""

    def describe_target_distribution(self, study: Study, /) -> str:
        """Return the distribution of the outcome, for the methods paragraph."""

    def describe_assessment_methods(self, study: Study, assessment: Assessment, /) -> list[str]:
        """Return the methods sentences on the primary metric, its CI and the study checks."""

    def describe_gene_methods(self, run: TrainingRun, /) -> list[str]:
        """Return the methods sentences on the per-gene statistics."""

    def describe_validation_methods(self, validation: Validation, /) -> list[str]:
        """Return the methods sentences on how external predictions were scored."""

    def draw_assessment_figures(self, assessment: Assessment, /) -> list[Figure]:
        """Draw the performance of a cross-validated method."""

    def draw_validation_figures(self, validation: Validation, /) -> list[Figure]:
        """Draw the performance in an external validation."""

    def draw_study_figures(self, run: TrainingRun, /) -> list[Figure]:
        """Draw the samples and the top genes, by outcome."""

    def serialize_assessment(self, assessment: Assessment, /) -> dict[str, Any]:
        """Return the ``metrics.json`` entries of a cross-validated method."""

    def serialize_validation(self, validation: Validation, /) -> dict[str, Any]:
        """Return the ``metrics.json`` entries of an external validation."""

    def serialize_target(self, study: Study, /) -> dict[str, Any]:
        """Return the ``metrics.json`` entries that describe the outcome."""


TASK_REPORTS: Mapping[str, TaskReport] = {
    "classification": classification,
    "regression": RegressionReport(),
    "survival": SurvivalReport(),
}


def get_task_report(task: Task) -> TaskReport:
    """Return the report sections of `task`."""
    return TASK_REPORTS[task.name]
