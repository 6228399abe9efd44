"""The classification-specific tables, warnings and remarks of a result's summary."""

from typing import TYPE_CHECKING

from ray_micro.messages import Message, format_truncated_list
from ray_micro.report.classification.clinical_utility import (
    describe_operating_point,
    list_missed_targets,
    list_operating_points,
)
from ray_micro.report.classification.conclusions import (
    describe_cross_validation_evidence,
    describe_validation_evidence,
)
from ray_micro.report.components.formatting import (
    format_count,
    format_decimal,
    format_interval,
    format_percent,
)
from ray_micro.report.components.summary import PerformanceSummary
from ray_micro.report.components.tables import Table
from ray_micro.tasks.base import POPULATION_LABELS

if TYPE_CHECKING:
    from ray_micro.metrics.by_batch import BatchCheck
    from ray_micro.metrics.classification import ClassificationMetrics
    from ray_micro.metrics.operating_point import OperatingPoint
    from ray_micro.model_selection.evaluation import Evaluation
    from ray_micro.study.study import Study
    from ray_micro.workflow.assessment import Assessment
    from ray_micro.workflow.train import TrainingRun
    from ray_micro.workflow.validate import Validation

MIN_CLASS_SENSITIVITY = 0.5
# Below this balanced accuracy, classification errors outnumber label errors.
MIN_ACCURACY_FOR_LABEL_REVIEW = 0.8
# Fixed in advance, because quoting the best point of the curve would be optimistic.
QUOTED_PANEL_SIZES = (3, 10, 50)
MAX_SMALL_PANEL_SIZE = 10
TOP_GENE_COUNT = 5


def describe_target(study: Study) -> str:
    """Return the number of classes, as a phrase."""
    return format_count(len(study.classes), "class")


def summarize_assessment(assessment: Assessment) -> PerformanceSummary:
    """Summarise a cross-validated classifier."""
    evaluation = assessment.evaluation
    utility_remarks = [
        sentence
        for population, point in list_operating_points(evaluation).items()
        for sentence in describe_operating_point(point, population)
    ]
    return PerformanceSummary(
        evidence=describe_cross_validation_evidence(evaluation),
        table=build_class_table(evaluation),
        utility_remarks=utility_remarks,
        reliability_remarks=[
            _describe_confident_calls(
                evaluation, evaluation.operating_point, _format_pooled_suffix(evaluation)
            )
        ],
        batch_table=_build_batch_table(evaluation.batch) if evaluation.batch else None,
        warnings=_list_warnings(assessment),
    )


def summarize_validation(validation: Validation) -> PerformanceSummary:
    """Summarise the external validation of a classifier."""
    point = validation.operating_point
    return PerformanceSummary(
        evidence=describe_validation_evidence(validation),
        table=build_class_table(validation.metrics),
        utility_remarks=describe_operating_point(point),
        reliability_remarks=[_describe_confident_calls(validation.metrics, point)],
    )


def build_class_table(metrics: ClassificationMetrics) -> Table:
    """Return the one-vs-rest metrics, with one row per class."""
    header = ["Class", "Samples", "Sensitivity", "95% CI", "Specificity", "PPV in study", "AUC"]
    rows = [
        [
            name,
            f"{entry.n:,}",
            format_percent(entry.sensitivity),
            format_interval(entry.sensitivity_interval),
            format_percent(entry.specificity),
            format_percent(entry.precision),
            format_decimal(entry.auc),
        ]
        for name, entry in metrics.per_class.items()
    ]
    return Table(header, "<>>>>>>", rows)


def describe_genes(run: TrainingRun) -> list[str]:
    """Return sentences on the top genes, the genes that the model requires, and smaller panels."""
    signature = run.signature
    evaluation = run.assessment.evaluation
    top_genes = ", ".join(
        f"{format_truncated_list([gene.label])} "
        f"({gene.direction} in {format_truncated_list([gene.class_name])})"
        for gene in signature.genes[:TOP_GENE_COUNT]
    )
    caveat = ""
    if any(finding.caveat for finding in evaluation.findings):
        caveat = " They may reflect the fault that the verdict names, and not the outcome."
    elif evaluation.batch and evaluation.batch.confounded:
        caveat = " They may reflect a batch effect rather than the outcome."
    elif not evaluation.beats_chance:
        caveat = " Without a result above chance, they may be noise."
    remarks = [f"Top genes: {top_genes}.{caveat}", _describe_required_genes(run)]
    accuracies = [
        f"{format_percent(1 - point.balanced_error)} on {point.n_genes} genes"
        for point in signature.panel_curve
        if point.n_genes in QUOTED_PANEL_SIZES
    ]
    if accuracies and not signature.is_panel:
        remarks.append(
            f"A ridge classifier's balanced accuracy{_format_pooled_suffix(evaluation)} is "
            f"{', '.join(accuracies)}."
        )
    return remarks


def _describe_required_genes(run: TrainingRun) -> str:
    signature = run.signature
    gene_count = len(run.model.genes)
    genes = format_count(gene_count, "gene")
    if not signature.is_panel:
        sentence = f"The model uses {genes}."
        if run.model.portable:
            sentence = f"The model uses whichever of its {genes} a sample has."
        if gene_count > MAX_SMALL_PANEL_SIZE:
            sentence += " For a small panel, train with --max-genes auto."
        return sentence
    panel_size = len(signature.genes)
    if signature.housekeeping_genes:
        housekeeping = format_count(len(signature.housekeeping_genes), "housekeeping gene")
        return f"An assay requires only {genes}: a panel of {panel_size:,}, and {housekeeping}."
    if gene_count > panel_size:
        options = "--reference-genes" if run.plan.max_genes else "--max-genes and --reference-genes"
        return (
            f"The model uses {format_count(panel_size, 'gene')}, but each sample is normalised "
            f"over {genes}. To measure only a few, add {options}."
        )
    return f"The model requires only its panel of {genes}."


def _build_batch_table(batch: BatchCheck) -> Table:
    sensitivity = "Mean sensitivity"
    specificity = "Mean specificity"
    if batch.positive is not None:
        sensitivity = f"Sensitivity for {format_truncated_list([batch.positive])}"
        specificity = "Specificity"
    header = ["Left-out batch", "Samples", "Balanced accuracy", sensitivity, specificity, "AUC"]
    rows = [
        [
            entry.name,
            f"{sum(entry.counts):,}",
            format_percent(entry.balanced_accuracy),
            format_percent(entry.sensitivity),
            format_percent(entry.specificity),
            format_decimal(entry.auc),
        ]
        for entry in batch.batches
    ]
    return Table(header, "<>>>>>", rows)


def _format_pooled_suffix(evaluation: Evaluation) -> str:
    return f" {POPULATION_LABELS['pooled']}" if evaluation.batch else ""


def _describe_confident_calls(
    metrics: ClassificationMetrics, point: OperatingPoint | None, population_suffix: str = ""
) -> str:
    """State the rule for the status ``uncertain``, and the coverage and accuracy of other calls."""
    prior = " under equal priors" if point else ""
    rule = f"A call with a probability below {metrics.uncertain_below:.3g}{prior} is uncertain."
    if point and point.target:
        rule = "A call close to the decision threshold is uncertain."
    if metrics.confident_accuracy is None:
        return f"{rule} No call was confident."
    return (
        f"{rule} {format_percent(metrics.confident_coverage)} of calls were confident"
        f"{population_suffix}, and {format_percent(metrics.confident_accuracy)} of those were "
        "correct."
    )


def _list_warnings(assessment: Assessment) -> list[Message]:
    evaluation = assessment.evaluation
    warnings = list_missed_targets(evaluation)
    classes = format_truncated_list(
        name
        for name, entry in evaluation.per_class.items()
        if (entry.sensitivity or 0) < MIN_CLASS_SENSITIVITY
    )
    if classes and evaluation.beats_chance:
        warnings.append(
            Message(
                t"Sensitivity{_format_pooled_suffix(evaluation)} is below "
                t"{MIN_CLASS_SENSITIVITY:.0%} for: {classes}.",
                code="low_class_sensitivity",
            )
        )
    if issues := assessment.label_issues:
        samples = format_truncated_list(issue.sample for issue in issues)
        advice = "Check the records."
        if evaluation.balanced_accuracy < MIN_ACCURACY_FOR_LABEL_REVIEW:
            advice = "At this accuracy, a model error is more likely than a label error."
        warnings.append(
            Message(
                t"Possibly mislabelled (confidently predicted as another class): {samples}. "
                t"{advice}",
                code="possible_label_errors",
            )
        )
    return warnings
