"""The output files of each command, as a mapping from relative path to content."""

from collections.abc import Sequence

from ray_micro.model.serialization import MODEL_FILE_NAME, serialize_model
from ray_micro.model_selection.evaluation import Evaluation
from ray_micro.report import methods_text, metrics_json, tables
from ray_micro.report.components.figure import Figure
from ray_micro.report.figures import draw_comparison_figures, draw_training_figures
from ray_micro.report.findings import (
    build_comparison_findings,
    build_training_findings,
)
from ray_micro.report.page import render_page
from ray_micro.report.provenance import Provenance
from ray_micro.report.validation.figures import draw_validation_figures
from ray_micro.report.validation.findings import build_validation_findings
from ray_micro.workflow.assessment import Assessment
from ray_micro.workflow.compare import Comparison
from ray_micro.workflow.train import TrainingRun
from ray_micro.workflow.validate import Validation


def build_training_files(
    run: TrainingRun, provenance: Provenance | None = None
) -> dict[str, bytes]:
    """Return the output files of ``train``."""
    provenance = provenance or Provenance.from_expression(run.study.data)
    findings = build_training_findings(run)
    figures = draw_training_figures(run)
    return {
        MODEL_FILE_NAME: serialize_model(run.model),
        "report.html": render_page(
            "training",
            result=run,
            task=run.study.task,
            findings=findings,
            figures=figures,
            methods_text=methods_text.describe_training(run),
            provenance=provenance,
            model=run.model,
        ),
        "metrics.json": metrics_json.format_training_json(run, findings, provenance),
        "folds.tsv": tables.format_predictions_tsv(run.assessment.evaluation),
        "genes.tsv": tables.format_genes_tsv(run.signature),
        **_build_label_issue_files(run.assessment),
        **_build_figure_files(figures),
    }


def build_comparison_files(
    comparison: Comparison, provenance: Provenance | None = None
) -> dict[str, bytes]:
    """Return the output files of ``compare``."""
    provenance = provenance or Provenance.from_expression(comparison.study.data)
    findings = build_comparison_findings(comparison)
    figures = draw_comparison_figures(comparison)
    evaluations = [assessment.evaluation for assessment in comparison.assessments]
    return {
        "report.html": render_page(
            "comparison",
            result=comparison,
            task=comparison.study.task,
            findings=findings,
            figures=figures,
            methods_text=methods_text.describe_comparison(comparison),
            provenance=provenance,
            model=None,
        ),
        "metrics.json": metrics_json.format_comparison_json(comparison, findings, provenance),
        "comparison.tsv": tables.format_comparison_tsv(comparison),
        **_build_label_issue_files(comparison.assessments[0]),
        # A method name consists of registered step names, so it is safe in a path.
        **{
            f"folds/{evaluation.method}.tsv": tables.format_predictions_tsv(evaluation)
            for evaluation in evaluations
        },
        **_build_figure_files(figures),
    }


def build_validation_files(validation: Validation, provenance: Provenance) -> dict[str, bytes]:
    """Return the output files of ``predict --report``."""
    task = validation.model.task
    findings = build_validation_findings(validation)
    figures = draw_validation_figures(validation)
    return {
        "report.html": render_page(
            "validation",
            result=validation,
            task=task,
            findings=findings,
            figures=figures,
            methods_text=methods_text.describe_validation(validation),
            provenance=provenance,
            model=validation.model,
        ),
        "metrics.json": metrics_json.format_validation_json(validation, findings, provenance),
        "predictions.tsv": tables.format_predictions_tsv(validation.predictions),
        **_build_figure_files(figures),
    }


def _build_label_issue_files(assessment: Assessment) -> dict[str, bytes]:
    if not isinstance(assessment.evaluation, Evaluation):  # only classes are checked
        return {}
    return {"suspects.tsv": tables.format_label_issues_tsv(assessment.label_issues)}


def _build_figure_files(figures: Sequence[Figure]) -> dict[str, bytes]:
    files = {}
    for figure in figures:
        files[f"figures/{figure.name}.svg"] = figure.svg.encode()
        files[f"figures/{figure.name}.tsv"] = figure.tsv
    return files
