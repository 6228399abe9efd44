"""The part of `TaskReport` that numeric and survival targets share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

from ray_micro.report import classification
from ray_micro.report.analyses.methods_text import describe_analysis_methods
from ray_micro.report.components.figure import (
    PREDICTION_INTERVAL_LABEL,
    Figure,
    ForestRow,
    draw_forest_plot,
)
from ray_micro.report.components.formatting import (
    format_count,
    format_decimal,
    format_interval,
    format_significance,
)
from ray_micro.report.components.summary import (
    PerformanceSummary,
    describe_estimate,
    describe_estimates,
)
from ray_micro.report.components.tables import Table, format_tsv
from ray_micro.tasks.base import POPULATION_LABELS, Estimate

if TYPE_CHECKING:
    from ray_micro.inspection.scalar_batches import ScalarBatchCheck
    from ray_micro.study.study import Study
    from ray_micro.workflow.assessment import Assessment
    from ray_micro.workflow.train import TrainingRun
    from ray_micro.workflow.validate import Validation


class ScalarReport(ABC):
    """A `TaskReport` that adds batches and genes to what a subclass says about its metrics."""

    MODEL_NOUN = "model"
    FOOTNOTE: str
    METRIC_LABELS: Mapping[str, str]
    BATCH_METHOD = "computed within each batch and averaged"
    POOLING_NOTE = ""
    SPLIT_CRITERION = "outcome"

    @abstractmethod
    def summarize_metrics(self, metrics: Any) -> PerformanceSummary:
        """Summarise `metrics`. The evidence follows the sentences on the primary metric."""

    @abstractmethod
    def describe_metric_methods(self, *, cross_validated: bool) -> list[str]:
        """Return the methods sentences on the metrics and their CIs."""

    @abstractmethod
    def draw_prediction_figures(self, metrics: Any, outputs: Any, y: Any) -> list[Figure]:
        """Draw the predictions `outputs` against `y`, which has one entry for each."""

    def format_primary_metric(self, value: float) -> str:
        """Format `value` with three decimals."""
        return format_decimal(value)

    def summarize_assessment(self, assessment: Assessment) -> PerformanceSummary:
        """Summarise the metrics, and any batch check."""
        evaluation = assessment.evaluation
        summary = self.summarize_metrics(evaluation.metrics)
        batch = evaluation.batch
        if batch:
            summary = replace(
                summary,
                evidence=_label_as_pooled(summary.evidence),
                reliability_remarks=_label_as_pooled(summary.reliability_remarks),
            )
        label = self.METRIC_LABELS[evaluation.estimate.name]
        sentences = describe_estimates(evaluation, label, format_decimal)
        if batch:
            sentences[-1] += self.POOLING_NOTE
        if batch and (batch.confounded or not batch.within):
            sentences.append(
                f"The batch alone explains {batch.alone:.0%} of the outcome's variance "
                f"({format_significance(batch.p_value)}), so the pooled result may reflect a batch "
                "effect."
            )
        batch_table = batch and self._build_batch_table(batch)
        return replace(summary, evidence=[*sentences, *summary.evidence], batch_table=batch_table)

    def summarize_validation(self, validation: Validation) -> PerformanceSummary:
        """Summarise the metrics of external samples."""
        summary = self.summarize_metrics(validation.metrics)
        estimate = validation.estimate
        sentence = describe_estimate(estimate, self.METRIC_LABELS[estimate.name], format_decimal)
        return replace(summary, evidence=[sentence, *summary.evidence])

    def describe_genes(self, run: TrainingRun) -> list[str]:
        """Return sentences on the top genes and the panel size."""
        return classification.describe_genes(run)

    def describe_assessment_methods(self, study: Study, assessment: Assessment) -> list[str]:
        """Describe the metrics and the batch check."""
        sentences = self.describe_metric_methods(cross_validated=True)
        if batch := assessment.evaluation.batch:
            sentences.append(
                f"Each of {format_count(len(batch.batches), 'batch')} was predicted by a model "
                "trained without it (leave-one-cohort-out cross-validation), and the primary "
                f"metric was {self.BATCH_METHOD}."
            )
        return sentences + describe_analysis_methods(assessment)

    def describe_gene_methods(self, run: TrainingRun) -> list[str]:
        """Describe the comparison behind the gene table."""
        sentence = (
            f"To describe the genes, samples were split at the median {self.SPLIT_CRITERION}."
        )
        return [sentence, *classification.describe_gene_methods(run)]

    def describe_validation_methods(self, validation: Validation) -> list[str]:
        """Describe which samples were scored, and the metrics."""
        return [
            f"Metrics were computed on the {format_count(len(validation.samples.y), 'sample')} "
            "that had an outcome and were not used to fit the model, including unfamiliar ones.",
            *self.describe_metric_methods(cross_validated=False),
        ]

    def draw_assessment_figures(self, assessment: Assessment) -> list[Figure]:
        """Draw the held-out predictions, and the estimates in left-out batches."""
        evaluation = assessment.evaluation
        outputs = evaluation.outputs
        figures = self.draw_prediction_figures(evaluation.metrics, outputs, evaluation.y_true)
        if evaluation.batch and evaluation.batch.left_out:
            figures.append(self._draw_batches(evaluation.batch, evaluation.batch.left_out))
        return figures

    def draw_validation_figures(self, validation: Validation) -> list[Figure]:
        """Draw the predictions of external samples."""
        samples = validation.samples
        return self.draw_prediction_figures(validation.metrics, samples.outputs, samples.y)

    def draw_study_figures(self, run: TrainingRun) -> list[Figure]:
        """Draw the samples and the top genes, with the outcome split at its median."""
        split_run = replace(run, study=run.study.to_classification())
        return [
            replace(figure, title=figure.title.replace("class", "outcome"))
            for figure in classification.draw_study_figures(split_run)
        ]

    def serialize_assessment(self, assessment: Assessment) -> dict[str, Any]:
        """Return the metrics and study checks."""
        evaluation = assessment.evaluation
        batch = evaluation.batch and vars(evaluation.batch)
        return {
            "beats_chance": evaluation.beats_chance,
            **_to_record(evaluation.metrics),
            "batch": batch and {key: batch[key] for key in batch if "left_out_" not in key},
        }

    def serialize_validation(self, validation: Validation) -> dict[str, Any]:
        """Return the metrics."""
        return {"beats_chance": validation.estimate.beats_chance, **_to_record(validation.metrics)}

    def serialize_target(self, study: Study) -> dict[str, Any]:
        """Return no entry: ``label`` names the outcome."""
        return {}

    def _build_batch_table(self, batch: ScalarBatchCheck) -> Table:
        rows = [
            [
                entry.name,
                f"{entry.n_samples:,}",
                format_decimal(entry.estimate.value if entry.estimate else None),
                format_interval(
                    entry.estimate.interval if entry.estimate else None, format_decimal
                ),
            ]
            for entry in batch.batches
        ]
        label, *_ = self.METRIC_LABELS.values()
        return Table(["Left-out batch", "Samples", label, "95% CI"], "<>>>", rows)

    def _draw_batches(self, batch: ScalarBatchCheck, overall: Estimate) -> Figure:
        rows = [
            ForestRow(entry.name, entry.estimate.value, *entry.estimate.interval)
            for entry in batch.batches
            if entry.estimate
        ]
        intervals = {
            "All left-out batches": overall.interval,
            PREDICTION_INTERVAL_LABEL: batch.prediction_interval,
        }
        summary = [
            ForestRow(name, overall.value, *limits) for name, limits in intervals.items() if limits
        ]
        label = self.METRIC_LABELS[overall.name]
        plot = draw_forest_plot(rows, overall.baseline, label, percent=False, summary_rows=summary)
        caption = "Estimates with 95% CIs, each by a model that was trained without that batch."
        tsv = format_tsv(["batch", overall.name, "low", "high"], [*rows, *summary])
        return Figure("forest", "Leave-one-cohort-out cross-validation", caption, plot, tsv)


def _to_record(metrics: Any) -> dict[str, Any]:
    return {key: value for key, value in asdict(metrics).items() if key != "curves"}


def _label_as_pooled(sentences: list[str]) -> list[str]:
    """Join any `sentences` into one paragraph that starts with their population."""
    text = " ".join(sentences)
    return (
        [f"{POPULATION_LABELS['pooled'].capitalize()}, {text[0].lower()}{text[1:]}"] if text else []
    )
