"""Fit a new domain to a lab's reference samples, after validating them."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any
from zlib import crc32

import numpy as np

from ray_micro.arrays import Floats, Ints
from ray_micro.errors import InputError
from ray_micro.expression import Expression
from ray_micro.inputs import find_class_indices, resolve_sample_values
from ray_micro.messages import format_truncated_list
from ray_micro.methods.classes import MIN_PATIENTS
from ray_micro.methods.moments import Moments
from ray_micro.methods.preprocessing.normalization import make_safe_divisor
from ray_micro.model.checks import registry
from ray_micro.model.checks.inputs.insufficient_genes import can_rank
from ray_micro.model.conformity.transfer import transfer_detector
from ray_micro.model.domain.domain_model import ADAPTED_NAME_PREFIX, DomainModel
from ray_micro.model.domain.formula_update import update_formula
from ray_micro.model.domain.reference_cohort import (
    MAX_GENE_MISSING_FRACTION,
    ReferenceCohort,
)
from ray_micro.model.domain.score_alignment import ScoreAlignment
from ray_micro.model.inference import InferencePipeline
from ray_micro.model.metadata import AdaptationRecord
from ray_micro.model.sample_hashes import SampleHashes
from ray_micro.model.stages.context import InferenceContext
from ray_micro.model.stages.coverage import compute_missingness, has_sufficient_evidence
from ray_micro.model.stages.harmonization import harmonize_samples
from ray_micro.model.stages.quality_control import run_quality_checks
from ray_micro.tasks.base import Target, Task
from ray_micro.tasks.classification import ClassificationTask, as_classification
from ray_micro.tasks.scalar import ScalarTask, TargetSpec

MIN_UNLABELLED_SAMPLES_PER_CLASS = 4
MIN_ESTIMATED_CLASS_SIZE = 0.5  # samples
# Limits on `ScoreAlignment.relative_sd` for unlabelled samples: always, and if the unadapted model
# predicts one class for all of them.
MIN_RELATIVE_SD = 0.1
MIN_SINGLE_CLASS_RELATIVE_SD = 0.5
# True labels give a positive statistic, so this rejects far fewer of them than it suggests.
REVERSAL_P_VALUE = 0.2


def fit_adapted_domain(
    context: InferenceContext,
    raw_values: Floats,
    labels: Any,
    sample_ids: Sequence[str],
) -> tuple[DomainModel, Task, AdaptationRecord]:
    """Fit a domain to `raw_values`, shape (n_samples, n_model_genes), and record the samples.

    `labels` has the classes, or the encoded target of a `ScalarTask`, which is returned with the
    new domain's calibration. It is None for unlabelled samples that include every class.
    """
    task = context.task
    # A scalar outcome must vary, as if there were two classes.
    classes = (
        list(task.half_names) if isinstance(task, ScalarTask) else as_classification(task).classes
    )
    n_samples = len(raw_values)
    y = None if labels is None or isinstance(task, ScalarTask) else _encode_labels(classes, labels)
    _check_sample_count(n_samples, len(classes), is_labelled=labels is not None)
    _check_gene_coverage(context, raw_values)
    # A sample that is given twice is one patient.
    groups = np.unique([crc32(row.tobytes()) for row in raw_values], return_inverse=True)[1]
    _check_sample_count(len(set(groups)), len(classes), is_labelled=labels is not None)
    _check_samples(registry.DEFECT_CHECKS, context, raw_values, sample_ids)

    portable = context.portable
    adapted_count = sum(domain.is_adapted for domain in context.domains)
    name = f"{ADAPTED_NAME_PREFIX} {adapted_count + 1}"
    sources = [domain for domain in context.domains if domain.can_convert_units or not portable]
    cohort = ReferenceCohort.from_samples(
        raw_values,
        y=np.zeros(n_samples, int) if y is None else y,
        groups=groups,
        template=sources[0].preprocessor if sources else None,
    )
    if isinstance(task, ScalarTask):
        domain, task = _build_scalar_domain(task, cohort, name, sources[0], labels)
    elif portable:
        domain, alignment = cohort.build_portable_domain(name, portable, y, sources)
    else:
        domain, alignment = cohort.build_transferred_domain(name, sources[0], y)

    adapted_context = replace(context, domains=[domain])
    _check_samples(("inputs.insufficient_genes",), adapted_context, raw_values, sample_ids)

    record = AdaptationRecord(
        n_samples=n_samples, n_genes=len(domain.columns), mixed=labels is None, classes=None
    )
    if isinstance(task, ScalarTask):
        return domain, task, record
    if y is None:
        pipeline = InferencePipeline(replace(context, task=ClassificationTask(classes)))
        _check_class_mixture(alignment, classes, pipeline.run(raw_values).scores)
    else:
        _check_label_agreement(domain.compute_scores(cohort.values), y, classes)
        counts = np.bincount(y, minlength=len(classes)).tolist()
        record["classes"] = dict(zip(map(str, classes), counts, strict=True))
        domain = update_formula(domain, min(counts))
    if y is None:
        y = domain.compute_scores(cohort.values).argmax(axis=1)
    domain = transfer_detector(
        context.domains, domain, lambda genes: cohort.values[:, genes], y, groups
    )
    return domain, task, record


def read_reference_target(task: Task, data: Expression, y: Any, spec: TargetSpec) -> Any:
    """Return the `labels` for `fit_adapted_domain`: the classes `y`, or the outcome in `spec`."""
    spec.check_task(task, y)
    if not isinstance(task, ScalarTask):
        return resolve_sample_values(y, data, "label").tolist()
    target = task.read_target(spec, data)
    if samples := format_truncated_list(np.array(data.samples)[~task.get_known_mask(target)]):
        raise InputError(t"These samples have no outcome: {samples}.", code="missing_sample_values")
    return target


def check_overlap(hashes: SampleHashes, raw_values: Floats) -> None:
    """Raise `InputError` if the model's statistics would differ from new ones by a few samples.

    That can happen in any class if `raw_values` overlaps the samples of an earlier adaptation.
    For training samples, which are many, only the whole sets are compared.
    """
    shared_count = int(hashes.find_matches(raw_values).sum())
    difference_count = len(raw_values) + hashes.n_samples - 2 * shared_count
    is_close = hashes.role == "reference" or difference_count < MIN_PATIENTS
    if shared_count and difference_count > 0 and is_close:
        raise InputError(
            t"The model already has {shared_count:,} of these among its {hashes.role} samples, so "
            t"its file could reveal those that differ. Remove them, or adapt the original model.",
            code="overlapping_reference_samples",
        )


def _build_scalar_domain(
    task: ScalarTask, cohort: ReferenceCohort, name: str, source: DomainModel, y: Target | None
) -> tuple[DomainModel, ScalarTask]:
    """Apply the members of `source` to the cohort's centered genes, as `task` calibrates them."""
    members, importance = cohort.transfer_members(source)
    importance /= importance.sum() or 1
    domain = cohort.training_data.build_domain(
        name, cohort.columns, tuple(members), np.zeros(1), importance, seed=0
    )
    scores = domain.compute_scores(cohort.values)[:, 0]
    task, gain, bias = task.add_domain(scores - scores.mean(), y)
    scaled = tuple(replace(member, weights=gain * member.weights) for member in members)
    return replace(domain, members=scaled, bias=np.array([bias - gain * scores.mean()])), task


def _encode_labels(classes: Sequence[Any], labels: Sequence[Any]) -> Ints:
    y = find_class_indices(classes, labels)
    if (y < 0).any():
        unknown_labels = format_truncated_list(
            dict.fromkeys(labels[row] for row in np.flatnonzero(y < 0).tolist())
        )
        class_names = format_truncated_list(classes)
        raise InputError(
            t"The model has no class {unknown_labels}. Its classes are {class_names}.",
            code="unknown_class",
        )
    return y


def _check_sample_count(n_samples: int, n_classes: int, *, is_labelled: bool) -> None:
    min_count = MIN_PATIENTS if is_labelled else MIN_UNLABELLED_SAMPLES_PER_CLASS * n_classes
    if n_samples < min_count:
        kind = "labelled" if is_labelled else "unlabelled"
        raise InputError(
            t"Adaptation requires at least {min_count} {kind} reference samples; the input has "
            t"{n_samples} distinct ones. A model file stores no statistic of fewer than "
            t"{MIN_PATIENTS} patients.",
            code="too_few_reference_samples",
        )


def _check_gene_coverage(context: InferenceContext, raw_values: Floats) -> None:
    measured_mask = np.isnan(raw_values).mean(axis=0) < MAX_GENE_MISSING_FRACTION
    variable_mask = measured_mask & (np.fmin.reduce(raw_values) < np.fmax.reduce(raw_values))
    domain = context.domains[0]
    if context.portable and domain.preprocessor.reference_genes is None:
        is_sufficient = has_sufficient_evidence(context.portable, variable_mask)
    else:
        is_covered = not compute_missingness(domain, ~variable_mask).exceeds_limit
        is_sufficient = is_covered or can_rank(context.task, domain, ~variable_mask)
    if not is_sufficient:
        variable_count = int(variable_mask.sum())
        gene_count = len(variable_mask)
        advice = t" {context.mismatch_cause}" if context.mismatch_cause else t""
        raise InputError(
            t"The reference samples vary in {variable_count:,} of the model's {gene_count:,} "
            t"genes, which carry too little of its evidence." + advice,
            code="insufficient_evidence",
        )


def _check_samples(
    check_names: tuple[str, ...],
    context: InferenceContext,
    raw_values: Floats,
    sample_ids: Sequence[str],
) -> None:
    """Raise `InputError` with the cause, if the checks of `check_names` refuse any sample."""
    checks = registry.load_checks(check_names)
    refusals = [
        (sample_ids[sample.row], flag.message)
        for sample in harmonize_samples(raw_values, context)
        for flag in run_quality_checks(checks, sample, context)
        if flag.status == "refused"
    ]
    if refusals:
        first_id, cause = refusals[0]
        refused_count = len(refusals)
        refused_ids = format_truncated_list(sample_id for sample_id, _ in refusals)
        raise InputError(
            t"Correct or remove the reference samples that would be refused: {refused_count:,} "
            t"({refused_ids}). {first_id}: {cause}",
            code=cause.code,
        )


def _check_label_agreement(scores: Floats, y: Ints, classes: Sequence[Any]) -> None:
    """Raise `InputError` if `scores` rank the samples of two classes in reverse order.

    Each pair of classes has a one-sided t-test, which the offsets of the lab do not affect.
    """
    from scipy.special import stdtr

    labelled_classes, labels, counts = np.unique(y, return_inverse=True, return_counts=True)
    scores = scores[:, labelled_classes]
    means = Moments.from_labels(np.ascontiguousarray(scores), labels).mean
    residuals = scores - means[labels]
    degrees_of_freedom = max(len(y) - len(counts), 1)
    pairs = list(map(list, combinations(range(len(counts)), 2)))
    for pair in pairs:
        separation = np.diff(np.diff(means[pair][:, pair]), axis=0).item()
        variance = np.square(np.diff(residuals[:, pair])).sum() / degrees_of_freedom
        statistic = separation / make_safe_divisor(np.sqrt(variance * (1 / counts[pair]).sum()))
        if stdtr(degrees_of_freedom, statistic) < REVERSAL_P_VALUE / len(pairs):
            first, second = (classes[index] for index in labelled_classes[pair])
            raise InputError(
                t"The labels contradict the model: the reference samples labelled {first} "
                t"resemble {second} more than those labelled {second} do. Check for swapped "
                t"labels, and for inverted values: a dye swap, or Ct values without --scale ct.",
                code="contradictory_labels",
            )


def _check_class_mixture(
    alignment: ScoreAlignment, classes: Sequence[Any], unadapted_scores: Floats
) -> None:
    """Raise `InputError` if unlabelled samples appear to lack a class.

    A platform alone can cause low score variance, or predictions of one class, but seldom both.
    """
    n_samples, n_classes = unadapted_scores.shape
    # Calls are counted, because a foreign sample's probabilities are deliberately moderate.
    calls = unadapted_scores[~np.isnan(unadapted_scores[:, 0])].argmax(axis=1)
    top_fraction = np.bincount(calls, minlength=1).max() / n_samples
    class_bias = (top_fraction * n_classes - 1) / (n_classes - 1)
    absent_mask = alignment.class_fractions * n_samples < MIN_ESTIMATED_CLASS_SIZE
    relative_sd = alignment.relative_sd
    if absent_mask.any():
        absent_classes = format_truncated_list(np.array(classes, object)[absent_mask])
        cause = t"none resembles {absent_classes}"
    elif relative_sd < max(MIN_RELATIVE_SD, class_bias * MIN_SINGLE_CLASS_RELATIVE_SD):
        cause = t"the standard deviation of their scores is only {relative_sd:.0%} of a mixture's"
    else:
        return
    raise InputError(
        t"The reference samples do not look like a mixture of all the classes: "
        + cause
        + t". Add samples of the other classes, or provide their labels instead of `mixed`.",
        code="not_a_class_mixture",
    )
