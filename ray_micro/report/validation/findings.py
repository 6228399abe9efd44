"""The summary of an external validation, which the HTML page and the terminal share."""

from ray_micro.inspection.external.verdict import decide_validation_verdict, find_frequent_statuses
from ray_micro.inspection.verdict import get_stored_estimate
from ray_micro.messages import Message
from ray_micro.report.analyses.incremental_value import describe_incremental_value
from ray_micro.report.components.formatting import format_count
from ray_micro.report.findings import Findings
from ray_micro.report.methods_text import name_fitted_method
from ray_micro.report.task_report import get_task_report
from ray_micro.report.validation import conclusions
from ray_micro.workflow.validate import Validation


def build_validation_findings(validation: Validation) -> Findings:
    """Summarise an external validation."""
    model = validation.model
    report = get_task_report(model.task)
    summary = report.summarize_validation(validation)
    samples = format_count(len(validation.predictions.samples), "sample")
    evidence = [
        *summary.evidence,
        *conclusions.describe_discrimination(validation),
        *conclusions.describe_training_estimate(validation),
        *conclusions.describe_baseline(validation),
    ]
    warnings: list[str] = [*validation.notes, *summary.warnings]
    refusal_effect = "errors" if model.classes else "average samples"
    explanations = {
        "refused": f"They have no prediction, and count as {refusal_effect}.",
        "unfamiliar": "They are out of distribution, as samples from another lab or tissue can be.",
    }
    for status, explanation in explanations.items():
        count = validation.status_counts.get(status, 0)
        sentence = Message(
            t"{status.capitalize()}: {count:,} of {samples}. {explanation}",
            code=f"{status}_samples",
        )
        if status in find_frequent_statuses(validation.status_counts):
            evidence.append(sentence)
        elif count and status != "refused":  # `validation.notes` already lists refused samples
            warnings.append(sentence)
    training = f"trained on {format_count(model.metadata.n_samples, 'sample')}"
    if adaptation_count := sum(record["n_samples"] for record in model.metadata.adapted):
        training += f" and adapted on {adaptation_count:,}"
    refused_count = sum(validation.predictions.status[row] == "refused" for row in validation.rows)
    refusals = f", including {refused_count:,} refused" if refused_count else ""
    covariate_remarks = describe_incremental_value(validation.incremental_value)
    if covariate_remarks and refused_count:
        covariate_remarks[-1] += " Here the refused samples count, with an uninformative score."
    return Findings(
        study_summary=(
            f"{len(validation.rows):,} of {samples} evaluated{refusals}. "
            f"Model: {name_fitted_method(model)}, {training}."
        ),
        verdict=decide_validation_verdict(
            validation.samples.estimate_metric(),
            get_stored_estimate(model),
            validation.findings,
            validation.status_counts,
            report.format_primary_metric,
        ),
        evidence=evidence,
        table=summary.table,
        warnings=warnings,
        remarks=[
            *summary.utility_remarks,
            *conclusions.describe_calibration(validation),
            *conclusions.describe_net_benefit(validation),
            *covariate_remarks,
            *conclusions.describe_subgroups(validation),
            *summary.reliability_remarks,
            "This is external validation only if none of these patients was used in training.",
        ],
        study_findings=validation.findings,
    )
