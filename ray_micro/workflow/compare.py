"""Rank several methods on the same folds."""

from dataclasses import dataclass, replace

import numpy as np

from ray_micro.engine import EngineChoice, ProgressCallback, ignore_progress
from ray_micro.methods.preprocessing.normalization import NormalizationSpec, Scale
from ray_micro.metrics.paired import Difference
from ray_micro.model_selection.cross_validation import run_cross_validation
from ray_micro.model_selection.evaluation import BaseEvaluation
from ray_micro.model_selection.splits import make_outer_splits, validate_folds
from ray_micro.storage import CheckpointStore
from ray_micro.study.study import Study
from ray_micro.tasks.comparison import compare_outputs
from ray_micro.training.plan import Plan
from ray_micro.training.trainer import Trainer, open_trainer
from ray_micro.workflow.assessment import Assessment, CVSettings, assess_methods

TIE_DECIMALS = 12  # so that rounding errors do not order the methods


@dataclass(frozen=True)
class Comparison:
    """The methods' `assessments`, ranked by their primary estimates.

    `differences` has each primary estimate minus the first, or None where that is undefined.
    `scale` and `normalization` are chosen from all the samples. Each fold chooses separately.
    """

    study: Study
    plan: Plan
    scale: Scale
    normalization: NormalizationSpec
    assessments: list[Assessment]
    differences: list[Difference | None]

    @property
    def significantly_worse(self) -> list[bool]:
        """Whether each method's CI of its difference from the first is below 0."""
        return [bool(difference and difference.interval[1] < 0) for difference in self.differences]


def compare_methods(
    study: Study,
    plan: Plan,
    cv: CVSettings,
    engine: EngineChoice,
    progress: ProgressCallback = ignore_progress,
    checkpoint_store: CheckpointStore | None = None,
) -> Comparison:
    """Cross-validate each method of `plan`, and test it against the best."""
    validate_folds(study, cv.folds, cv.repeats)
    fit_count = cv.estimate_fit_count(study)
    with open_trainer(study, plan, engine, progress, fit_count, checkpoint_store) as trainer:
        study = trainer.study
        normalization = trainer.normalized_matrix.factors.normalization
        splits, notes = make_outer_splits(study, cv.folds, cv.repeats, plan.seed)
        assessments = [
            assessment
            for subset in _split_by_platform_support(trainer)
            for assessment in assess_methods(
                subset, cv, run_cross_validation(subset, splits), notes
            )
        ]
    method_names = [method.name for method in plan.methods]

    def get_sort_key(assessment: Assessment) -> tuple[float, int]:
        evaluation = assessment.evaluation
        value = round(evaluation.primary_estimate.value, TIE_DECIMALS)
        return -value, method_names.index(evaluation.method)

    assessments.sort(key=get_sort_key)
    best, *others = (assessment.evaluation for assessment in assessments)
    differences = [None, *(_compare_evaluations(study, other, best) for other in others)]
    scale = trainer.statistics.detect_scale()
    return Comparison(study, plan, scale, normalization, assessments, differences)


def _split_by_platform_support(trainer: Trainer) -> list[Trainer]:
    """Return trainers that give each method the platforms that it has in ``train``."""
    plan = trainer.plan
    pooling_methods = [method for method in plan.methods if not method.includes_portable]
    if len(trainer.platforms) == 1 or not pooling_methods:
        return [trainer]
    separating_methods = [method for method in plan.methods if method.includes_portable]
    notes = tuple(
        note for note in trainer.study.notes if getattr(note, "code", "") != "multiple_platforms"
    )
    study = replace(trainer.study, notes=notes)
    return [
        replace(trainer, plan=plan.select_methods(*separating_methods)),
        replace(trainer, study=study, plan=plan.select_methods(*pooling_methods)).pool_platforms(),
    ]


def _compare_evaluations(
    study: Study, evaluation: BaseEvaluation, reference: BaseEvaluation
) -> Difference | None:
    """Return the difference in primary estimates, if both are from the same samples."""
    population = reference.primary_estimate.population
    rows = reference.rows
    outputs = evaluation.outputs
    reference_outputs = reference.outputs
    if population == "new_cohort":
        rows = reference.batch.left_out_rows
        outputs = evaluation.batch.left_out_outputs
        reference_outputs = reference.batch.left_out_outputs
        if not np.array_equal(rows, evaluation.batch.left_out_rows):
            return None
    batches = None if population == "pooled" else study.batches
    return compare_outputs(
        study.task,
        outputs,
        reference_outputs,
        rows,
        study.y,
        study.groups,
        batches,
        cross_validated=True,
    )
