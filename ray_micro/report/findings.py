"""The textual summary of a result, which the HTML page and the terminal share."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ray_micro.inspection.verdict import (
    Verdict,
    decide_verdict,
    has_signal,
)
from ray_micro.messages import Message, format_truncated_list
from ray_micro.methods.classes import MIN_PATIENTS
from ray_micro.report.analyses.incremental_value import describe_incremental_value
from ray_micro.report.analyses.learning_curve import describe_learning_curve
from ray_micro.report.components.formatting import (
    format_count,
    format_decimal,
    format_difference,
    format_interval,
    format_significance,
)
from ray_micro.report.components.tables import Table
from ray_micro.report.methods_text import name_fitted_method
from ray_micro.report.task_report import get_task_report
from ray_micro.study.finding import StudyFinding
from ray_micro.tasks.base import POPULATION_LABELS
from ray_micro.tasks.scalar import ScalarTask

if TYPE_CHECKING:
    from ray_micro.study.study import Study
    from ray_micro.workflow.assessment import Assessment
    from ray_micro.workflow.compare import Comparison
    from ray_micro.workflow.train import TrainingRun

# The bands of Nogueira, Sechidis and Brown (2018).
HIGH_STABILITY = 0.75
MODERATE_STABILITY = 0.4
MAX_LISTED_METHODS = 8
_STORED_SAMPLES_WARNING = Message(
    "This method stores the training samples' values and labels in the model file. Share the file "
    "only as you would share the data. The default ensemble stores none.",
    code="model_stores_samples",
)
_NO_SIGNAL_REMARK = (
    "No gene is reported: without a result above chance, the genes that the model selected may be "
    "noise, however often the folds select them."
)
_SMALL_CLASS_WARNING = Message(
    t"A class has fewer than {MIN_PATIENTS} patients, and its weights in the model file reflect "
    t"their average profile. Exclude or merge it before you share the file.",
    code="model_describes_small_class",
)


@dataclass(frozen=True, kw_only=True)
class Findings:
    """The summary of a result. `evidence` supports `verdict`, and starts with the primary estimate.

    `table_caption` names the population of `table`, if the study has several.
    """

    study_summary: str
    verdict: Verdict
    evidence: list[str]
    table: Table
    table_caption: str = ""
    warnings: list[str]
    remarks: list[str]
    batch_table: Table | None = None
    study_findings: Sequence[StudyFinding] = ()
    has_signal: bool = True


def build_training_findings(run: TrainingRun) -> Findings:
    """Summarise the result of ``train``."""
    study = run.study
    evaluation = run.assessment.evaluation
    report = get_task_report(study.task)
    summary = report.summarize_assessment(run.assessment)
    warnings: list[str] = [*evaluation.notes, *summary.warnings]
    if run.model.metadata.keeps_samples:
        warnings.append(_STORED_SAMPLES_WARNING)
    elif (run.model.metadata.min_class_patients or MIN_PATIENTS) < MIN_PATIENTS:
        warnings.append(_SMALL_CLASS_WARNING)
    is_informative = has_signal(evaluation)
    model_remarks = [_NO_SIGNAL_REMARK]
    if is_informative:
        model_remarks = [
            *report.describe_genes(run),
            *_describe_stability(run),
            *_describe_unseen_classes(run),
            *summary.reliability_remarks,
        ]
    return Findings(
        study_summary=(
            f"{_describe_study_size(study)}. Method: {name_fitted_method(run.model)}. "
            f"Engine: {evaluation.engine}."
        ),
        verdict=decide_verdict(study.task, evaluation),
        evidence=[
            *summary.evidence,
            *_describe_left_out_refusals(study, run.assessment),
            *_describe_permutation_test(run.assessment),
        ],
        table=summary.table,
        warnings=warnings,
        table_caption=_format_population_caption(study, "pooled"),
        remarks=[
            *summary.utility_remarks,
            *_describe_analyses(study, run.assessment),
            *model_remarks,
            *_describe_study_design(study),
        ],
        has_signal=is_informative,
        batch_table=summary.batch_table,
        study_findings=evaluation.findings,
    )


def build_comparison_findings(comparison: Comparison) -> Findings:
    """Summarise the result of ``compare``. The verdict is that of the first-ranked method."""
    study = comparison.study
    best = comparison.assessments[0]
    summary = get_task_report(study.task).summarize_assessment(best)
    evidence = [
        *summary.evidence,
        *_describe_left_out_refusals(study, best),
        *_describe_permutation_test(best),
    ]
    remarks = [
        *summary.utility_remarks,
        *_describe_analyses(study, best),
        *_describe_study_design(study),
    ]
    if len(comparison.assessments) > 1:
        evidence[0] = f"{best.evaluation.method}: {evidence[0]}"
        evidence.insert(1, _describe_ranking(comparison))
        remarks.append(
            "The best of several estimates is slightly optimistic (selection bias). Report them "
            "all, or validate the chosen method on new samples."
        )
    return Findings(
        study_summary=f"{_describe_study_size(study)}. Engine: {best.evaluation.engine}.",
        verdict=decide_verdict(study.task, best.evaluation),
        evidence=evidence,
        table=_build_ranking_table(comparison),
        table_caption=_format_population_caption(
            study, best.evaluation.primary_estimate.population
        ),
        has_signal=has_signal(best.evaluation),
        warnings=[*best.evaluation.notes, *summary.warnings],
        remarks=remarks,
        batch_table=summary.batch_table,
        study_findings=best.evaluation.findings,
    )


def _describe_analyses(study: Study, assessment: Assessment) -> list[str]:
    format_metric = get_task_report(study.task).format_primary_metric
    return [
        *describe_incremental_value(assessment.incremental_value),
        *describe_learning_curve(assessment.learning_curve, format_metric),
    ]


def _format_population_caption(study: Study, population: str) -> str:
    return POPULATION_LABELS[population].capitalize() if study.batch else ""


def _describe_ranking(comparison: Comparison) -> str:
    if not any(has_signal(assessment.evaluation) for assessment in comparison.assessments):
        return "No method is shown to beat chance, so their ranking may be noise."
    methods = [assessment.evaluation.method for assessment in comparison.assessments]
    best, *others = methods
    pairs = zip(others, comparison.significantly_worse[1:], strict=True)
    tied = [method for method, is_worse in pairs if not is_worse]
    if not tied:
        return f"{best} is significantly better than the other methods."
    if tied == others:
        return f"No method is significantly different from {best}, which ranks first."
    names = format_truncated_list(tied, MAX_LISTED_METHODS)
    return f"{best} ranks first, but is not significantly different from {names}."


def _build_ranking_table(comparison: Comparison) -> Table:
    task = comparison.study.task
    report = get_task_report(task)
    primary_name, *secondary_names = report.METRIC_LABELS
    rows = []
    for index, assessment in enumerate(comparison.assessments):
        evaluation = assessment.evaluation
        estimate = evaluation.primary_estimate
        difference_text = "not comparable" if index else ""
        if difference := comparison.differences[index]:
            difference_text = format_difference(
                difference.value, difference.interval, report.format_primary_metric
            )
            difference_text += ", worse" if comparison.significantly_worse[index] else ""
        rows.append(
            [
                str(index + 1),
                evaluation.method,
                report.format_primary_metric(estimate.value),
                format_interval(estimate.interval, report.format_primary_metric),
                *(format_decimal(getattr(evaluation, name)) for name in secondary_names),
                difference_text,
            ]
        )
    pooled_suffix = " (pooled)" if comparison.study.batch else ""
    header = [
        "#",
        "Method",
        report.METRIC_LABELS[primary_name],
        "95% CI",
        *(report.METRIC_LABELS[name] + pooled_suffix for name in secondary_names),
        "Paired difference from the first",
    ]
    return Table(header, f"><>>{'>' * len(secondary_names)}<", rows)


def _describe_left_out_refusals(study: Study, assessment: Assessment) -> list[str]:
    """Count each cohort's refusals in leave-one-cohort-out cross-validation, if it has any."""
    if not (study.batch and (batch := assessment.evaluation.batch)):
        return []
    refused_mask = np.isnan(study.task.recover_scores(batch.left_out_outputs)).any(axis=1)
    counts = Counter(study.batch.values[row] for row in batch.left_out_rows[refused_mask])
    sizes = Counter(study.batch.values)
    cohorts = format_truncated_list(
        f"{name} ({counts[name]:,} of {sizes[name]:,})" for name in counts
    )
    effect = "average samples" if isinstance(study.task, ScalarTask) else "errors"
    return (
        [f"Refused when their cohort was left out, and counted as {effect}: {cohorts}."]
        if counts
        else []
    )


def _describe_permutation_test(assessment: Assessment) -> list[str]:
    if (test := assessment.permutations) is None:
        return []
    permutations = format_count(len(test.scores), "label permutation")
    floor = "" if test.exceedance_count else ", the minimum for this number of permutations"
    population = ""
    if assessment.evaluation.batch:
        permutations += " within batches"
        population = f" {POPULATION_LABELS['pooled']}"
    return [
        f"{test.exceedance_count:,} of {permutations} scored at least as high{population} "
        f"({format_significance(test.p_value)}{floor})."
    ]


def _describe_unseen_classes(run: TrainingRun) -> list[str]:
    if not (result := run.unseen_class):
        return []
    name, fraction = min(result.per_class.items(), key=lambda item: item[1])
    return [
        f"Unseen classes: with each of {len(result.per_class)} classes left out of the conformity "
        f"check in turn, {result.flagged:.0%} of its samples were flagged as unfamiliar, "
        f"on average. The lowest rate was {fraction:.0%}, for {name}."
    ]


def _describe_stability(run: TrainingRun) -> list[str]:
    if not (stability := run.signature.stability):
        return []
    if stability.adjusted > HIGH_STABILITY:
        band = "high"
    else:
        band = "moderate" if stability.adjusted >= MODERATE_STABILITY else "low"
    return [
        f"The gene list's stability is {band}: {stability.adjusted:.2f}, where 1 is the same list "
        "in every fold and 0 is no more agreement than with permuted outcomes."
    ]


def _describe_study_design(study: Study) -> list[str]:
    """Return sentences that name the patient and batch columns, or state that there is none."""
    if study.group:
        patients = format_count(int(study.declared_groups.max()) + 1, "patient")
        remarks = [f"Folds are grouped by patient ({patients}, from '{study.group}')."]
    elif study.has_independent_samples:
        remarks = ["Each sample was declared to be from a different patient."]
    else:
        remarks = ["No column groups the samples by patient. If one should, name it with --group."]
    if batch := study.batch:
        batches = format_count(len(set(batch.values)), "batch")
        remark = f"The cohorts are the {batches} of '{batch.name}'."
        if batch.alternatives:
            remark += f" Other possible batch columns: {format_truncated_list(batch.alternatives)}."
        remarks.append(remark)
    return remarks


def _describe_study_size(study: Study) -> str:
    samples = format_count(len(study.y), "sample")
    genes = format_count(len(study.data.genes), "gene")
    return f"{samples}, {genes}, {get_task_report(study.task).describe_target(study)}"
