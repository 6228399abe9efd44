"""The main job: a nested cross-validation, the final model, and the diagnostics of both."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from ray_micro.arrays import Floats
from ray_micro.engine import EngineChoice, ProgressCallback, ignore_progress
from ray_micro.inspection.panel_curve import compute_panel_curve, score_panel_sizes
from ray_micro.inspection.pca_embedding import PcaEmbedding, compute_pca_embedding
from ray_micro.inspection.signature import Signature, add_fold_statistics, build_signature
from ray_micro.inspection.verdict import decide_verdict
from ray_micro.methods.classifiers.hybrid import HybridPredictor
from ray_micro.model.metadata import CrossValidationRecord
from ray_micro.model.model import Model
from ray_micro.model_selection.cross_validation import CrossValidationResult, run_cross_validation
from ray_micro.model_selection.evaluation import Evaluation
from ray_micro.model_selection.splits import make_outer_splits, validate_folds
from ray_micro.storage import CheckpointStore
from ray_micro.study.study import Study
from ray_micro.tasks.scalar import ScalarTask
from ray_micro.training.class_conformity import UnseenClassResult, evaluate_unseen_classes
from ray_micro.training.model_builder import ModelFit, get_signature_columns
from ray_micro.training.plan import Plan
from ray_micro.training.trainer import Trainer, fit_final_model, open_trainer
from ray_micro.workflow.assessment import Assessment, CVSettings, assess_methods


@dataclass(frozen=True)
class TrainingRun:
    """The results of ``train``.

    Attributes
    ----------
    swarm_history
        The best fitness at each iteration: a row for each outer fold, then one for the final model.
    pruned_samples
        The ids of the samples that the final model's ``hknnsvm`` excluded.
    unseen_class
        None with fewer than three classes.
    """

    study: Study
    plan: Plan
    cv: CVSettings
    assessment: Assessment
    model: Model
    signature: Signature
    embedding: PcaEmbedding
    swarm_history: Floats | None
    pruned_samples: list[str]
    unseen_class: UnseenClassResult | None


@dataclass(frozen=True)
class _FinalDescription:
    """The final model, with the diagnostics that need no outer fold."""

    model: Model
    signature: Signature
    embedding: PcaEmbedding
    swarm_history: list[float] | None
    pruned_samples: list[str]
    unseen_class: UnseenClassResult | None


def fit_model(study: Study, plan: Plan, engine: EngineChoice) -> Model:
    """Fit the plan's one method on all samples, without outer cross-validation."""
    study.task.validate_target(study.y, study.groups, min_group_count=1)
    with open_trainer(study, plan, engine) as trainer:
        return fit_final_model(trainer).model


def run_training(
    study: Study,
    plan: Plan,
    cv: CVSettings,
    engine: EngineChoice,
    progress: ProgressCallback = ignore_progress,
    checkpoint_store: CheckpointStore | None = None,
) -> TrainingRun:
    """Cross-validate and fit the plan's one method, resuming from `checkpoint_store`."""
    validate_folds(study, cv.folds, cv.repeats)
    fit_count = cv.estimate_fit_count(study)
    with open_trainer(study, plan, engine, progress, fit_count, checkpoint_store) as trainer:
        splits, notes = make_outer_splits(trainer.study, cv.folds, cv.repeats, plan.seed)
        score_panels = None if isinstance(study.task, ScalarTask) else score_panel_sizes
        result = run_cross_validation(
            trainer, splits, score_panels=score_panels, describe_final=_describe_final_model
        )
        (assessment,) = assess_methods(trainer, cv, result, notes)
    final = result.final
    evaluation = _add_final_threshold(assessment.evaluation, final.model)
    swarm_history = None
    if final.swarm_history:
        fold_histories = [fold.swarm_history for fold in result.fold_results[0]]
        swarm_history = np.array([*fold_histories, final.swarm_history])
    return TrainingRun(
        study=trainer.study,
        plan=plan,
        cv=cv,
        assessment=replace(assessment, evaluation=evaluation),
        model=_complete_metadata(final.model, evaluation),
        signature=_complete_signature(trainer, result),
        embedding=final.embedding,
        swarm_history=swarm_history,
        pruned_samples=final.pruned_samples,
        unseen_class=final.unseen_class,
    )


def _describe_final_model(trainer: Trainer, fit: ModelFit) -> _FinalDescription:
    signature_columns = get_signature_columns(trainer.plan, fit)
    return _FinalDescription(
        model=fit.model,
        signature=build_signature(trainer, fit, fit.tuning, signature_columns),
        embedding=compute_pca_embedding(trainer),
        swarm_history=fit.tuning.swarm_history,
        pruned_samples=_list_pruned_samples(trainer.study, fit),
        unseen_class=evaluate_unseen_classes(trainer.platforms, fit),
    )


def _list_pruned_samples(study: Study, fit: ModelFit) -> list[str]:
    predictors = [member.predictor for member in fit.model.domains[0].members]
    hybrids = [predictor for predictor in predictors if isinstance(predictor, HybridPredictor)]
    if not hybrids or not fit.tuning.single_result:
        return []
    return [study.data.samples[row] for row in hybrids[-1].pruned_indices]


def _complete_signature(
    trainer: Trainer, result: CrossValidationResult[_FinalDescription]
) -> Signature:
    """Add the outer folds' selection frequencies and panel curve to the final signature."""
    (folds,) = result.fold_results
    masks = [fold.panel_correct_mask for fold in folds if fold.panel_correct_mask is not None]
    curve = compute_panel_curve(trainer, result.splits, masks) if masks else []
    return add_fold_statistics(result.final.signature, trainer, result, curve)


def _add_final_threshold(evaluation: Evaluation, model: Model) -> Evaluation:
    """Record the final model's probability threshold in the operating point, if there is one."""
    if not (model.decision and evaluation.operating_point):
        return evaluation
    class_count = len(model.classes)
    equal_prior_decision = replace(model.decision, prevalence=None)
    point = replace(
        evaluation.operating_point,
        threshold=model.decision.compute_probability_threshold(class_count),
        equal_prior_threshold=equal_prior_decision.compute_probability_threshold(class_count),
    )
    return replace(evaluation, operating_point=point)


def _complete_metadata(model: Model, evaluation: Evaluation) -> Model:
    """Store the cross-validated metrics and the verdict in `model`."""
    record = _build_class_record(evaluation) if model.classes else _build_scalar_record(evaluation)
    verdict = decide_verdict(model.task, evaluation).to_record()
    estimate = evaluation.primary_estimate
    metadata = replace(
        model.metadata,
        cross_validation=record,
        primary_estimate=asdict(estimate) | {"interval": list(estimate.interval)},
        verdict=verdict,
    )
    return replace(model, metadata=metadata)


def _build_scalar_record(evaluation: Evaluation) -> Any:
    estimate = evaluation.estimate
    return {
        estimate.name: estimate.value,
        f"{estimate.name}_interval": estimate.interval,
        "confident_coverage": evaluation.status.count("ok") / len(evaluation.status),
    }


def _build_class_record(evaluation: Evaluation) -> CrossValidationRecord:
    record = CrossValidationRecord(
        accuracy=evaluation.accuracy,
        balanced_accuracy=evaluation.balanced_accuracy,
        balanced_accuracy_interval=evaluation.balanced_accuracy_interval,
        auc=evaluation.auc,
        confident_coverage=evaluation.confident_coverage,
        confident_accuracy=evaluation.confident_accuracy,
    )
    if evaluation.operating_point:
        record["operating_point"] = asdict(evaluation.operating_point)
    if batch := evaluation.batch:
        record["new_batch"] = asdict(batch.left_out) if batch.left_out else None
    return record
