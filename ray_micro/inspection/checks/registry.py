"""The study checks that run after every cross-validation."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from ray_micro.inspection.checks import (
    batch_correction,
    confounded_annotation,
    interpolated_samples,
    missing_values,
    prefiltered_genes,
    sequencing_depth,
    shared_patients,
)
from ray_micro.messages import Message
from ray_micro.model_selection.evaluation import Evaluation, ScalarEvaluation, add_metrics
from ray_micro.study.finding import StudyFinding
from ray_micro.training.trainer import Trainer

type StudyCheck = Callable[[Trainer, Evaluation], Iterator[StudyFinding]]

STUDY_CHECKS: tuple[StudyCheck, ...] = (
    interpolated_samples.check_study,
    prefiltered_genes.check_study,
    batch_correction.check_study,
    sequencing_depth.check_study,
    missing_values.check_study,
    confounded_annotation.check_study,
    shared_patients.check_study,
)


def run_study_checks(
    trainer: Trainer, evaluation: Evaluation | ScalarEvaluation
) -> tuple[StudyFinding, ...]:
    """Return the findings of all checks. The first that invalidates `evaluation` is its verdict."""
    if isinstance(evaluation, ScalarEvaluation):
        by_class = run_study_checks(*_dichotomize_study(trainer, evaluation))
        codes = [finding.message.code for finding in by_class]
        prefiltered = (
            ()
            if "prefiltered_genes" in codes
            else prefiltered_genes.check_study(trainer, evaluation)
        )
        return (*prefiltered, *map(_qualify_finding, by_class))
    return tuple(finding for check in STUDY_CHECKS for finding in check(trainer, evaluation))


def _dichotomize_study(
    trainer: Trainer, evaluation: ScalarEvaluation
) -> tuple[Trainer, Evaluation]:
    """Split the target and the held-out scores at their medians, into the classes of a study."""
    study = trainer.study.to_classification()
    # Any other annotation may be a second measure of the outcome.
    nuisance = confounded_annotation.NUISANCE_COLUMN
    fields = {name: texts for name, texts in study.data.fields.items() if name in nuisance}
    trainer = replace(trainer, study=replace(study, data=replace(study.data, fields=fields)))
    scores = evaluation.task.recover_scores(evaluation.outputs)
    outputs = study.task.compute_outputs(np.sign(scores - np.nanmedian(scores)) * [-1, 1])
    y_true = study.y[evaluation.rows]
    held_out = replace(evaluation, task=study.task, y_true=y_true, outputs=outputs, batch=None)
    return trainer, add_metrics(trainer, held_out)


def _qualify_finding(finding: StudyFinding) -> StudyFinding:
    """Name the classes. Their test has too little power to show that an annotation explains all."""
    cause = finding.message
    if "class" not in cause:
        return finding
    template = t"With the outcome split at its median into two classes: {cause}"
    return replace(
        finding,
        message=Message(template, code=cause.code),
        caveat=finding.caveat and finding.caveat.replace(" class", " the outcome"),
        invalidates_estimate=finding.invalidates_estimate and cause.code != "confounded_annotation",
    )
