"""External validation: score a trained model's predictions on samples with a known outcome."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ray_micro.arrays import Bools, Ints
from ray_micro.errors import InputError
from ray_micro.expression import Expression
from ray_micro.inputs import find_class_indices, resolve_sample_values
from ray_micro.inspection.external.baseline import (
    BaselineComparison,
    check_baseline_target,
    compare_with_baseline,
)
from ray_micro.inspection.external.checks import check_predictions
from ray_micro.inspection.external.classification import diagnose_classes
from ray_micro.inspection.external.samples import Diagnostics, ScoredSamples
from ray_micro.inspection.external.scalar import diagnose_numbers, diagnose_survival
from ray_micro.inspection.external.subgroups import SubgroupAnalysis, analyze_subgroups
from ray_micro.inspection.incremental_value import IncrementalValue, compute_external_value
from ray_micro.messages import Message, Sensitive, format_truncated_list
from ray_micro.metrics.classification import compute_calls
from ray_micro.metrics.operating_point import OperatingPoint, compute_operating_point
from ray_micro.model.model import Model
from ray_micro.model.predictions import Predictions
from ray_micro.model.sample_hashes import SampleRole
from ray_micro.readers import find_patients
from ray_micro.readers.annotations.labels import move_columns_to_annotations, read_labels
from ray_micro.study.covariates import Covariates, read_covariates
from ray_micro.study.finding import StudyFinding
from ray_micro.study.stratification import encode_by_first_occurrence
from ray_micro.study.study import resolve_grouping
from ray_micro.tasks.base import Estimate, Target
from ray_micro.tasks.scalar import ScalarTask, TargetSpec

_FITTING_VERBS = {"training": "trained", "reference": "adapted"}
_DIAGNOSERS = {
    "classification": diagnose_classes,
    "regression": diagnose_numbers,
    "survival": diagnose_survival,
}


@dataclass(frozen=True)
class ValidationRequest:
    """The parsed options of a validation, with one entry per sample in each column.

    `target` has the labels as text, or the encoded target of a model without classes.
    `baseline_data` is the input as `baseline` reads it, if that differs.
    """

    target: Sequence[str | None] | Target
    groups: Sequence[str] | None
    covariates: Covariates
    subgroups: Covariates
    baseline: Model | None
    notes: list[str]
    baseline_data: Expression | None = None

    @classmethod
    def from_options(
        cls,
        model: Model,
        data: Expression,
        y: Any,
        spec: TargetSpec,
        *,
        classes: Sequence[str] = (),
        groups: Any = None,
        covariates: Any = (),
        subgroups: Any = (),
        baseline: Model | None = None,
    ) -> ValidationRequest:
        """Read the columns from `data`. A classifier takes `y` and `classes`, others `spec`."""
        if baseline:
            check_baseline_target(model, baseline)
        for names in (covariates, subgroups):
            if isinstance(names, str | list | tuple):
                data = move_columns_to_annotations(
                    data, [names] if isinstance(names, str) else names
                )
        target, column = _read_target(model, data, y, classes, spec)
        patients = resolve_grouping(data, column, groups, "groups", find_patients)
        covariate_columns, covariate_notes = read_covariates(data, covariates, column)
        subgroup_columns, subgroup_notes = read_covariates(data, subgroups, column, "subgroup")
        return cls(
            target=target,
            groups=patients.values if patients else None,
            covariates=covariate_columns,
            subgroups=subgroup_columns,
            baseline=baseline,
            notes=[*covariate_notes, *subgroup_notes],
        )


@dataclass(frozen=True)
class Validation:
    """A trained model's predictions, and their metrics.

    Attributes
    ----------
    samples, metrics
        The predictions that were scored, and the task's metrics of them.
    status_counts
        The number of samples with each status, whether scored or not.
    notes, reader_notes
        The samples and classes that were not scored, and the notes from reading the input.
    findings
        Likely causes of a poor result.
    """

    model: Model
    predictions: Predictions
    samples: ScoredSamples
    metrics: Any
    diagnostics: Diagnostics
    findings: list[StudyFinding]
    status_counts: dict[str, int]
    notes: list[str]
    reader_notes: Sequence[str] = ()
    operating_point: OperatingPoint | None = None
    incremental_value: IncrementalValue | None = None
    subgroups: dict[str, SubgroupAnalysis] = field(default_factory=dict)
    baseline: BaselineComparison | None = None

    @property
    def rows(self) -> Ints:
        """The indices of the predictions that were scored."""
        return self.samples.rows

    @property
    def y_true(self) -> Target:
        """Their encoded target."""
        return self.samples.y

    @property
    def estimate(self) -> Estimate:
        """The primary metric."""
        return self.model.task.get_primary_estimate(self.metrics)


def validate_model(
    model: Model,
    X: Any,
    predictions: Predictions,
    request: ValidationRequest,
    reader_notes: Sequence[str],
) -> Validation:
    """Score the `predictions` for `X` by patient, and run the analyses of `request`."""
    validation = score_predictions(
        model, predictions, request.target, request.groups, model.find_fitted_samples(X)
    )
    samples = validation.samples
    baseline_input = request.baseline_data or X
    if request.baseline_data and list(request.baseline_data.samples) != list(predictions.samples):
        raise InputError(
            "`baseline` reads the input as other samples than the model does. Set `pseudobulk`.",
            code="baseline_sample_mismatch",
        )
    incremental_value = None
    if request.covariates:
        covariates = {name: column[samples.rows] for name, column in request.covariates.items()}
        incremental_value = compute_external_value(
            model.task, samples.outputs, samples.y, samples.groups, covariates
        )
    comparison = None
    if request.baseline:
        comparison = compare_with_baseline(samples, model, request.baseline, baseline_input)
    return replace(
        validation,
        notes=[*validation.notes, *request.notes],
        reader_notes=reader_notes,
        incremental_value=incremental_value,
        subgroups={
            name: analyze_subgroups(samples, name, column[samples.rows], validation.estimate)
            for name, column in request.subgroups.items()
        },
        baseline=comparison,
    )


def score_predictions(
    model: Model,
    predictions: Predictions,
    target: Sequence[str | None] | Target,
    groups: Sequence[str] | None = None,
    fitted_masks: Mapping[SampleRole, Bools] | None = None,
) -> Validation:
    """Score each sample whose `target` the model can predict, and list the others.

    A refused sample counts as it does in cross-validation. The samples of `fitted_masks`, from
    `Model.find_fitted_samples`, are not scored.
    """
    task = model.task
    y, known_mask, notes = _encode_target(model, target, predictions.samples)
    fitted_masks = {role: mask for role, mask in (fitted_masks or {}).items() if mask.any()}
    scored_mask = known_mask & ~np.any([*fitted_masks.values()], axis=0)
    if not scored_mask.any():
        verbs = " and ".join(_FITTING_VERBS[role] for role in fitted_masks)
        raise InputError(
            t"The model was {verbs} on these same samples, so they cannot test it.",
            code="validation_on_fitted_samples",
        )
    refused_mask = scored_mask & (np.array(predictions.status) == "refused")
    if refused_mask[scored_mask].all():
        raise InputError("No sample can be scored: all were refused.", code="no_scorable_samples")
    rows = np.arange(len(y))
    group_indices = rows if groups is None else encode_by_first_occurrence(groups)
    outputs = task.concatenate_outputs([predictions])
    samples = ScoredSamples(task, outputs, y, group_indices, rows).take_samples(scored_mask)
    if isinstance(task, ScalarTask) and not samples.estimate_metric():
        raise InputError(
            "The samples cannot be scored: too few have outcomes that are known to differ.",
            code="no_scorable_samples",
        )
    notes += _describe_unscored(predictions, refused_mask, fitted_masks)
    absent_classes = [name for index, name in enumerate(model.classes) if index not in samples.y]
    if names := format_truncated_list(absent_classes):
        template = t"No sample is of class {names}, so the class-balanced metrics exclude it."
        notes.append(Message(template, code="class_absent"))
    diagnostics = _DIAGNOSERS[task.name](samples)
    return Validation(
        model=model,
        predictions=predictions,
        samples=samples,
        metrics=samples.compute_metrics(model.uncertain_below),
        diagnostics=diagnostics,
        findings=check_predictions(samples, diagnostics),
        status_counts=dict(Counter[str](predictions.status)),
        notes=notes,
        operating_point=_evaluate_operating_point(model, samples),
    )


def _read_target(
    model: Model, data: Expression, y: Any, classes: Sequence[str], spec: TargetSpec
) -> tuple[Sequence[str | None] | Target, str | None]:
    """Return `ValidationRequest.target`, and the name of the annotation that holds it."""
    task = model.task
    spec.check_task(task, classes or y)
    if isinstance(task, ScalarTask):
        return task.read_target(spec, data), next(iter(spec.column_names), model.metadata.label)
    if isinstance(y, str | None):
        return read_labels(data, y, classes, model.metadata.label)
    return list(map(str, resolve_sample_values(y, data, "label").tolist())), ""


def _encode_target(
    model: Model, target: Any, sample_ids: Sequence[str]
) -> tuple[Target, Bools, list[str]]:
    """Return the encoded `target`, the mask of the samples that have one, and notes on the rest."""
    notes: list[str] = []
    if isinstance(model.task, ScalarTask):
        y = target
        known_mask = model.task.get_known_mask(y)
        unlabeled_mask = ~known_mask
        if not known_mask.any():
            raise InputError("No sample has a known outcome.", code="no_scorable_samples")
    else:
        y = find_class_indices([str(name) for name in model.classes], target)
        known_mask = y >= 0
        unlabeled_mask = np.array([not label for label in target])
        unknown_labels = Counter(
            target[row] for row in np.flatnonzero(~known_mask & ~unlabeled_mask)
        )
        if not known_mask.any():
            classes = format_truncated_list(model.classes)
            examples = Sensitive(format_truncated_list(unknown_labels))
            raise InputError(
                t"No sample can be scored against the model's classes ({classes}): their labels "
                t"are {examples}. Choose the column with `label`, and rename its values with "
                t"`classes` NEW=OLD.",
                code="no_scorable_samples",
            )
        if counts := format_truncated_list(f"{name} ({n})" for name, n in unknown_labels.items()):
            template = t"Not scored, as the model has no such class: {counts}."
            notes.append(Message(template, code="unknown_labels"))
    if sample_count := int(unlabeled_mask.sum()):
        samples = format_truncated_list(np.array(sample_ids)[unlabeled_mask])
        noun = "label" if model.classes else "outcome"
        template = t"Not scored, as they have no {noun}: {sample_count:,} ({samples})."
        notes.insert(0, Message(template, code="unlabeled_samples"))
    return y, known_mask, notes


def _describe_unscored(
    predictions: Predictions, refused_mask: Bools, fitted_masks: Mapping[SampleRole, Bools]
) -> Iterator[Message]:
    sample_ids = np.array(predictions.samples)
    if refused_mask.any():
        samples = format_truncated_list(sample_ids[refused_mask])
        effect = "counted as wrong" if predictions.classes else "scored as average samples"
        yield Message(t"Refused, and {effect}: {samples}.", code="refused_in_validation")
    for role, mask in fitted_masks.items():
        verb = _FITTING_VERBS[role]
        sample_count = int(mask.sum())
        samples = format_truncated_list(sample_ids[mask])
        yield Message(
            t"Not scored, as the model was {verb} on them: {sample_count:,} ({samples}).",
            code=f"{role}_samples_excluded",
        )


def _evaluate_operating_point(model: Model, samples: ScoredSamples) -> OperatingPoint | None:
    if not (decision := model.decision):
        return None
    point = compute_operating_point(
        str(model.classes[decision.positive_index]),
        decision.positive_index,
        compute_calls(samples.outputs.decision_probabilities),
        np.arange(len(samples.y)),
        samples.y,
        samples.groups,
        prevalence=decision.prevalence,
        cross_validated=False,
    )
    record = model.metadata.cross_validation
    target = record.get("operating_point", {}).get("target") if record else None
    threshold = decision.compute_probability_threshold(len(model.classes))
    return point and replace(point, target=target, threshold=threshold)
