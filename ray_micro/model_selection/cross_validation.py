"""Nested cross-validation: tune on each outer training set, build its model, and test it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import batched
from typing import cast

from ray_micro.arrays import Bools, Floats, Ints
from ray_micro.engine import FoldJob, ProgressCallback
from ray_micro.model.predictions import Predictions
from ray_micro.model_selection.splits import Split
from ray_micro.training.model_builder import MethodTuning, ModelFit, get_signature_columns
from ray_micro.training.search import TuningResult
from ray_micro.training.trainer import ModelRequest, Trainer

type PanelScorer = Callable[[Trainer, Sequence[Split], Sequence[TuningResult]], Sequence[Bools]]


@dataclass(frozen=True)
class FoldResult:
    """What is kept of one method's model on one outer fold.

    Attributes
    ----------
    signature_columns
        The study's columns of the model's panel, or of its most important genes.
    out_of_fold_scores
        Those of the fold's training samples, if the study has covariates.
    swarm_history
        The best fitness at each iteration, if the method has a swarm.
    panel_correct_mask
        The result of the `PanelScorer`, if one ran.
    """

    predictions: Predictions
    signature_columns: Ints
    out_of_fold_scores: Floats | None
    swarm_history: list[float] | None
    panel_correct_mask: Bools | None = None


@dataclass(frozen=True)
class CrossValidationResult[Final = None]:
    """`fold_results` by method and then by split, and what `describe_final` returned."""

    splits: Sequence[Split]
    fold_results: list[list[FoldResult]]
    final: Final


def run_cross_validation[Final = None](
    trainer: Trainer,
    splits: Sequence[Split],
    *,
    stage: str = "Testing folds",
    score_panels: PanelScorer | None = None,
    describe_final: Callable[[Trainer, ModelFit], Final] | None = None,
) -> CrossValidationResult[Final]:
    """Test each method of the plan on `splits`, skipping those that the checkpoint holds.

    The two callbacks run in the engine's workers, and require a plan with one method.

    Parameters
    ----------
    stage
        The name under which progress is reported and results are checkpointed.
    score_panels
        Called on each batch of splits, if the method was tuned on a single platform.
    describe_final
        Called on the final model, which is then fitted too. It equals that of `fit_final_model`,
        but shares its passes over the matrix with a batch of folds.
    """
    method_names = [method.name for method in trainer.plan.methods]
    evaluate_with_final = None
    if describe_final:
        evaluate_with_final = partial(_evaluate_batch_with_final, score_panels, describe_final)
    split_results, final = trainer.engine.map_folds(
        FoldJob(
            stage=stage,
            folds=splits,
            keys=[(method_names, split.train.rows, split.test) for split in splits],
            evaluate=partial(_evaluate_batch, score_panels),
            evaluate_with_final=evaluate_with_final,
            result_type=list[FoldResult],
            context=trainer,
            create_worker_context=trainer.prepare_for_workers,
            workload=trainer.workload,
            checkpoint=trainer.checkpoint,
            progress=trainer.progress,
        )
    )
    fold_results = [
        [results[index] for results in split_results] for index in range(len(method_names))
    ]
    return CrossValidationResult(splits, fold_results, final)


def evaluate_splits(trainer: Trainer, splits: Sequence[Split]) -> list[list[FoldResult]]:
    """Return results by split and then by method, as one batch and without a checkpoint."""
    return _evaluate_batch(None, trainer, splits, trainer.progress)


def _evaluate_batch(
    score_panels: PanelScorer | None,
    trainer: Trainer,
    splits: Sequence[Split],
    progress: ProgressCallback,
) -> list[list[FoldResult]]:
    trainer = trainer.with_progress(progress)
    tunings = trainer.tune_methods([split.train for split in splits])
    results = trainer.map_models(_create_test_requests(splits, tunings))
    return _collect_results(score_panels, trainer, splits, tunings, results)


def _evaluate_batch_with_final[Final](
    score_panels: PanelScorer | None,
    describe_final: Callable[[Trainer, ModelFit], Final],
    trainer: Trainer,
    splits: Sequence[Split],
    progress: ProgressCallback,
) -> tuple[list[list[FoldResult]], Final]:
    trainer = trainer.with_progress(progress)
    training_sets = [*(split.train for split in splits), trainer.study.full_training_set]
    *tunings, (final_tuning,) = trainer.tune_methods(training_sets)
    requests: list[ModelRequest[FoldResult | ModelFit]] = [
        *_create_test_requests(splits, tunings),
        ModelRequest(final_tuning, Trainer.finalize_model),
    ]
    *results, final_fit = trainer.map_models(requests)
    assert isinstance(final_fit, ModelFit)
    fold_results = cast(list[FoldResult], results)
    split_results = _collect_results(score_panels, trainer, splits, tunings, fold_results)
    progress("Describing the model", 1.0)
    return split_results, describe_final(trainer, final_fit)


def _create_test_requests(
    splits: Sequence[Split], tunings: Sequence[Sequence[MethodTuning]]
) -> list[ModelRequest[FoldResult]]:
    return [
        ModelRequest(tuning, partial(_evaluate_fold_model, split.test))
        for split, split_tunings in zip(splits, tunings, strict=True)
        for tuning in split_tunings
    ]


def _evaluate_fold_model(test_rows: Ints, trainer: Trainer, fit: ModelFit) -> FoldResult:
    study = trainer.study
    return FoldResult(
        predictions=trainer.predict_rows(fit, test_rows).reindex_outputs(study.task),
        signature_columns=get_signature_columns(trainer.plan, fit),
        out_of_fold_scores=fit.tuning.out_of_fold_scores if study.covariates else None,
        swarm_history=fit.tuning.swarm_history,
    )


def _collect_results(
    score_panels: PanelScorer | None,
    trainer: Trainer,
    splits: Sequence[Split],
    tunings: Sequence[Sequence[MethodTuning]],
    results: Sequence[FoldResult],
) -> list[list[FoldResult]]:
    """Group `results` by split, and add the masks of `score_panels`."""
    single_results = [tuning.single_result for tuning, *_ in tunings if tuning.single_result]
    if score_panels and single_results:
        masks = score_panels(trainer, splits, single_results)
        results = [
            replace(result, panel_correct_mask=mask)
            for result, mask in zip(results, masks, strict=True)
        ]
    return list(map(list, batched(results, len(trainer.plan.methods), strict=True)))
