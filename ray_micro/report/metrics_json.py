"""Builds ``metrics.json``: the metrics and settings of a result, as strict JSON."""

import json
from dataclasses import asdict
from typing import Any

from ray_micro.report.analyses.incremental_value import serialize_incremental_value
from ray_micro.report.findings import Findings
from ray_micro.report.methods_text import get_versions
from ray_micro.report.provenance import Provenance
from ray_micro.report.task_report import get_task_report
from ray_micro.tasks.base import Task
from ray_micro.workflow.assessment import Assessment
from ray_micro.workflow.compare import Comparison
from ray_micro.workflow.train import TrainingRun
from ray_micro.workflow.validate import Validation


def format_training_json(run: TrainingRun, findings: Findings, provenance: Provenance) -> bytes:
    """Return the ``metrics.json`` of ``train``."""
    model = run.model
    signature = run.signature
    normalization = model.domains[0].preprocessor.normalization
    record = {
        **_serialize_assessment(run.study.task, run.assessment),
        "fingerprint": model.fingerprint,
        "scale": model.metadata.scale,
        "preprocessing": {"log": normalization.log, "per_sample": normalization.per_sample},
        "members": model.metadata.members,
        "n_genes_needed": len(model.genes),
        "panel": [gene.gene for gene in signature.genes] if signature.is_panel else None,
        "references": list(signature.housekeeping_genes),
        "stability": signature.stability and signature.stability.adjusted,
        "stability_details": signature.stability,
        "panel_curve": signature.panel_curve,
        "pruned": run.pruned_samples,
        "unseen_class": run.unseen_class,
        **_serialize_study(run, run.assessment),
    }
    return _format_json(record, findings, provenance)


def format_comparison_json(
    comparison: Comparison, findings: Findings, provenance: Provenance
) -> bytes:
    """Return the ``metrics.json`` of ``compare``."""
    best = comparison.assessments[0]
    record = {
        "primary_estimate": best.evaluation.primary_estimate,
        "methods": [
            {
                **_serialize_assessment(comparison.study.task, assessment),
                "difference": comparison.differences[index],
                "clearly_worse": comparison.significantly_worse[index],
            }
            for index, assessment in enumerate(comparison.assessments)
        ],
        "scale": comparison.scale,
        **_serialize_study(comparison, best),
    }
    return _format_json(record, findings, provenance)


def format_validation_json(
    validation: Validation, findings: Findings, provenance: Provenance
) -> bytes:
    """Return the ``metrics.json`` of an external validation."""
    model = validation.model
    record = {
        **get_task_report(model.task).serialize_validation(validation),
        "discrimination": validation.diagnostics.discrimination,
        "calibration": validation.diagnostics.calibration,
        "covariates": serialize_incremental_value(validation.incremental_value),
        "subgroups": validation.subgroups,
        "baseline": validation.baseline,
        "task": model.task.name,
        "n_samples": len(validation.rows),
        "n_genes": len(model.genes),
        "engine": "local",
        "statuses": validation.status_counts,
        "notes": validation.reader_notes,
        "fingerprint": model.fingerprint,
        "model": model.metadata.to_dict(),
    }
    return _format_json(record, findings, provenance)


def _serialize_assessment(task: Task, assessment: Assessment) -> dict[str, Any]:
    return {
        "method": assessment.evaluation.method,
        "primary_estimate": assessment.evaluation.primary_estimate,
        **get_task_report(task).serialize_assessment(assessment),
        "covariates": serialize_incremental_value(assessment.incremental_value),
        "learning_curve": assessment.learning_curve,
        "permutations": assessment.permutations,
        "findings": [finding.to_record() for finding in assessment.evaluation.findings],
    }


def _serialize_study(result: TrainingRun | Comparison, assessment: Assessment) -> dict[str, Any]:
    study = result.study
    plan = result.plan
    evaluation = assessment.evaluation
    return {
        "task": study.task.name,
        "n_samples": len(study.y),
        "n_genes": len(study.data.genes),
        "n_groups": int(study.groups.max()) + 1,
        "label": study.label,
        "group": study.group,
        **get_task_report(study.task).serialize_target(study),
        "near_duplicates": study.near_duplicates,
        "notes": study.data.notes,
        "engine": evaluation.engine,
        "folds": int(evaluation.fold.max()) + 1,
        "repeats": int(evaluation.repeat.max()) + 1,
        "max_genes": plan.max_genes,
        "reference_genes": plan.reference_genes,
        "config": plan.config.model_dump(mode="json"),
        "seed": plan.seed,
    }


def _format_json(record: dict[str, Any], findings: Findings, provenance: Provenance) -> bytes:
    """Add the shared keys to `record`. A nested dataclass is keyed by its field names."""
    document = {
        "verdict": findings.verdict.headline,
        "warnings": findings.warnings,
        "findings": [finding.to_record() for finding in findings.study_findings],
        **record,
        **provenance.to_dict(),
        "versions": get_versions(),
    }
    return f"{json.dumps(document, indent=2, default=asdict, allow_nan=False)}\n".encode()
