"""What the cross-validating jobs share: their settings, and the checks on an estimate."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ray_micro.inspection.batches import MAX_BATCH_FOLDS, check_batches
from ray_micro.inspection.checks.registry import run_study_checks
from ray_micro.inspection.incremental_value import IncrementalValue, compute_incremental_value
from ray_micro.inspection.label_noise import LabelIssue, find_label_issues
from ray_micro.inspection.learning_curve import (
    TRAINING_FRACTIONS,
    LearningCurve,
    compute_learning_curve,
)
from ray_micro.inspection.permutations import PermutationTest, run_permutation_test
from ray_micro.inspection.scalar_batches import check_scalar_batches
from ray_micro.model_selection.cross_validation import CrossValidationResult, FoldResult
from ray_micro.model_selection.evaluation import (
    BaseEvaluation,
    Evaluation,
    ScalarEvaluation,
    pool_fold_results,
)
from ray_micro.model_selection.splits import Split
from ray_micro.study.study import Study
from ray_micro.training.trainer import Trainer


@dataclass(frozen=True)
class CVSettings:
    """The numbers of outer folds, repeats and label permutations, and whether to subsample."""

    folds: int = 10
    repeats: int = 1
    permutations: int = 0
    learning_curve: bool = False

    def estimate_fit_count(self, study: Study) -> int:
        """Return about how many training sets the whole job has, to size the engine."""
        batch_fold_count = min(int(study.batches.max()), MAX_BATCH_FOLDS)
        run_count = 1 + self.permutations + self.learning_curve * len(TRAINING_FRACTIONS)
        return self.folds * self.repeats * run_count + batch_fold_count + 1


@dataclass(frozen=True)
class Assessment[EvaluationType: BaseEvaluation = Any]:
    """One method's evaluation, and the results of the checks on it."""

    evaluation: EvaluationType
    label_issues: list[LabelIssue]
    permutations: PermutationTest | None
    n_platforms: int
    incremental_value: IncrementalValue | None = None
    learning_curve: LearningCurve | None = None


def assess_methods(
    trainer: Trainer, cv: CVSettings, result: CrossValidationResult[Any], split_notes: Sequence[str]
) -> list[Assessment]:
    """Pool each method's folds, and check its estimate for leaks, chance and covariates."""
    evaluations = pool_fold_results(trainer, result, split_notes)
    return [
        _assess_method(trainer.select_method(method), cv, result.splits, fold_results, evaluation)
        for method, fold_results, evaluation in zip(
            trainer.plan.methods, result.fold_results, evaluations, strict=True
        )
    ]


def _assess_method(
    trainer: Trainer,
    cv: CVSettings,
    splits: Sequence[Split],
    fold_results: Sequence[FoldResult],
    evaluation: Any,
) -> Assessment:
    study = trainer.study
    if study.batch and isinstance(evaluation, ScalarEvaluation):
        evaluation = replace(evaluation, batch=check_scalar_batches(trainer, evaluation))
    elif study.batch:
        evaluation = replace(evaluation, batch=check_batches(trainer, splits, evaluation))
    evaluation = replace(evaluation, findings=run_study_checks(trainer, evaluation))
    permutations = None
    if cv.permutations:
        permutations = run_permutation_test(
            trainer, evaluation, cv.permutations, cv.folds, cv.repeats
        )
    incremental_value = None
    if study.covariates:
        incremental_value = compute_incremental_value(study, splits, fold_results)
    return Assessment(
        evaluation=evaluation,
        label_issues=find_label_issues(study, evaluation)
        if isinstance(evaluation, Evaluation)
        else [],
        permutations=permutations,
        n_platforms=len(trainer.platforms),
        incremental_value=incremental_value,
        learning_curve=compute_learning_curve(trainer, splits, evaluation)
        if cv.learning_curve
        else None,
    )
