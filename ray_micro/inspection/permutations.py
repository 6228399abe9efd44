"""The permutation test, which reruns the whole analysis on permuted labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ray_micro.engine import FoldJob, ProgressCallback
from ray_micro.model_selection.cross_validation import evaluate_splits
from ray_micro.model_selection.evaluation import Evaluation
from ray_micro.model_selection.splits import make_outer_splits, permute_target
from ray_micro.training.trainer import Trainer

TIE_TOLERANCE = 1e-12


@dataclass(frozen=True)
class PermutationTest:
    """The primary metric's `scores` under the null hypothesis, and the observed one's `p_value`."""

    scores: list[float]
    p_value: float

    @property
    def exceedance_count(self) -> int:
        """The number of `scores` that are at least the observed one."""
        return round(self.p_value * (len(self.scores) + 1)) - 1


def run_permutation_test(
    trainer: Trainer,
    evaluation: Evaluation,
    permutation_count: int,
    fold_count: int,
    repeat_count: int,
) -> PermutationTest:
    """Rerun the cross-validation that gave `evaluation`, with new splits for each permutation.

    A permutation shares no pass over the matrix with another, so none waits for another.
    """
    indices = range(permutation_count)
    scores, _ = trainer.engine.map_folds(
        FoldJob(
            stage="Permuting labels",
            folds=indices,
            keys=[(evaluation.method, fold_count, repeat_count, index) for index in indices],
            evaluate=partial(_score_permutations, fold_count=fold_count, repeat_count=repeat_count),
            result_type=float,
            context=trainer,
            create_worker_context=trainer.prepare_for_workers,
            workload=trainer.workload,
            checkpoint=trainer.checkpoint,
            progress=trainer.progress,
            shares_passes=False,
        )
    )
    observed = trainer.study.task.get_primary_estimate(evaluation).value
    exceedance_count = sum(score >= observed - TIE_TOLERANCE for score in scores)
    return PermutationTest(scores, (1 + exceedance_count) / (1 + permutation_count))


def _score_permutations(
    trainer: Trainer,
    indices: Sequence[int],
    progress: ProgressCallback,
    *,
    fold_count: int,
    repeat_count: int,
) -> list[float]:
    """Return the cross-validated primary metric of the permutations that `indices` seed."""
    seed = trainer.plan.seed
    scores = []
    for index in indices:
        study = permute_target(trainer.study, np.random.default_rng([seed, 1 + index]))
        splits, _ = make_outer_splits(study, fold_count, repeat_count, seed)
        predictions = [result.predictions for (result,) in evaluate_splits(trainer, splits)]
        y_true = study.y[np.concatenate([split.test for split in splits])]
        outputs = study.task.concatenate_outputs(predictions)
        scores.append(study.task.compute_primary_metric(outputs, y_true))
    return scores
