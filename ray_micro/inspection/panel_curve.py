"""Cross-validated error against panel size, of a ridge classifier on each fold's top genes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ray_micro.arrays import Bools
from ray_micro.methods.folds import FoldSet
from ray_micro.metrics.classification import average_by_sample
from ray_micro.metrics.intervals import estimate_balanced_accuracy
from ray_micro.model_selection.splits import Split
from ray_micro.training.candidates import score_fold
from ray_micro.training.fold_features import compute_fold_data
from ray_micro.training.plan import make_panel_curve_plan
from ray_micro.training.search import TuningResult
from ray_micro.training.trainer import Trainer


@dataclass(frozen=True)
class CurvePoint:
    """The outer folds' balanced error with `n_genes` genes, and the limits of its 95% CI."""

    n_genes: int
    balanced_error: float
    low: float
    high: float


def score_panel_sizes(
    trainer: Trainer, splits: Sequence[Split], tuning_results: Sequence[TuningResult]
) -> list[Bools]:
    """Return each split's mask of correct calls, of shape (n_panel_sizes, n_test_samples)."""
    study = trainer.study
    plan = make_panel_curve_plan(trainer.plan, len(study.data.genes))
    search = trainer.create_search(plan)
    normalizations = [result.normalization for result in tuning_results]
    correct_masks = {}
    for indices in search.batch_by_normalization(normalizations, 1):
        matrix = search.statistics.normalize_matrix(normalizations[indices[0]])
        folds = tuple(tuning_results[index].features.fold for index in indices)
        fold_set = FoldSet(matrix, folds, plan.seed, score_genes=study.task.score_genes)
        fold_data = compute_fold_data(fold_set, plan)
        test_sets = enumerate(splits[index].test for index in indices)
        fold_scores = trainer.engine.map(score_fold, fold_data, test_sets)
        for index, scores in zip(indices, fold_scores, strict=True):
            split = splits[index]
            calls = study.task.align_scores(scores, split.train.task).argmax(axis=2)
            correct_masks[index] = calls == study.y[split.test]
    return [correct_masks[index] for index in range(len(tuning_results))]


def compute_panel_curve(
    trainer: Trainer, splits: Sequence[Split], correct_masks: Sequence[Bools]
) -> list[CurvePoint]:
    """Pool the `correct_masks` from `score_panel_sizes` into one point per panel size."""
    study = trainer.study
    test_rows = np.concatenate([split.test for split in splits])
    rows, sample_accuracies = average_by_sample(np.hstack(correct_masks).T, test_rows)
    candidates = make_panel_curve_plan(trainer.plan, len(study.data.genes)).candidates
    points = []
    for candidate, correct in zip(candidates, sample_accuracies.T, strict=True):
        accuracy, (low, high) = estimate_balanced_accuracy(
            correct, study.y[rows], study.groups[rows]
        )
        points.append(CurvePoint(candidate.panel_size, 1 - accuracy, 1 - high, 1 - low))
    return points
