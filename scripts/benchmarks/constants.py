"""The cohort pairs of `cohorts`, with the transfer constants selected on the other tasks only.

The constants of the weights minimize the balanced error. Those of the probabilities minimize the
log loss, provided that no task has too many incorrect confident calls. The selection gives every
sample the transfer scores, and the task that was left out is then scored by `Model.classify`.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from pkgutil import resolve_name
from unittest.mock import patch

import numpy as np
import pandas as pd
from benchmarks import cohorts as cohort_benchmark
from benchmarks.cohorts import CONFIDENT_PROBABILITY, Metrics, get_task_name
from scipy.special import softmax

from ray_micro import Expression
from ray_micro.arrays import Bools, Floats, Ints
from ray_micro.methods.classifiers.portable import compute_profile_residuals
from ray_micro.methods.preprocessing.ranks import compute_normal_scores
from ray_micro.model.gene_match import GeneMatch
from ray_micro.model.model import Model
from ray_micro.model.stages.transfer import compute_transfer_gain, compute_transfer_weights

WEIGHT_GRID = {
    "ray_micro.methods.classifiers.portable.PLATFORM_OFFSET_SD": (2.0, 4.0, 8.0),
    "ray_micro.methods.classifiers.portable.NOISE_DAMPING": (1.25, 2.5, 5.0),
    "ray_micro.methods.classifiers.portable.SHARED_NOISE_FRACTION": (0.0, 0.03),
    "ray_micro.methods.classifiers.portable.LOW_EXPRESSION_PREFERENCE": (0.0, 0.2),
    "ray_micro.model.stages.transfer.LINEAR_WEIGHT": (0.5, 1.0, 2.0),
}
PROBABILITY_GRID = {
    "ray_micro.model.stages.transfer.TRANSFER_GAIN": (0.35, 0.5, 0.7),
    "ray_micro.model.stages.transfer.MAX_SKILL_LOSS": (0.25, 0.35, 0.5),
}
MAX_CONFIDENT_ERROR = 1 - CONFIDENT_PROBABILITY

type Constants = dict[str, float]  # By dotted name.


@contextmanager
def override_constants(constants: Constants) -> Iterator[None]:
    with ExitStack() as stack:
        for name, value in constants.items():
            stack.enter_context(patch(name, value))
        yield


def expand_grid(grid: dict[str, tuple[float, ...]]) -> list[Constants]:
    return [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]


@dataclass(frozen=True)
class CohortPair:
    """A model and a `test` cohort, whose `residuals` have unit variance in each sample."""

    task: str
    model: Model
    test: Expression
    y: Ints
    present_mask: Bools
    residuals: Floats
    unexplained_fractions: Floats

    @classmethod
    def from_cohort(cls, task: str, model: Model, test: Expression) -> CohortPair:
        X = GeneMatch.from_ids(model.genes, None, test.genes).align_values(test.values)
        fits = [
            compute_profile_residuals(compute_normal_scores(row), model.portable.profile)
            for row in X
        ]
        residuals, fractions = map(np.array, zip(*fits, strict=True))
        residuals /= np.sqrt(np.vecdot(residuals, residuals) / (~np.isnan(X)).sum(axis=1))[:, None]
        y = np.searchsorted(model.classes, test.fields["label"])
        present_mask = ~np.isnan(X).all(axis=0)
        return cls(task, model, test, y, present_mask, residuals.astype(np.float32), fractions)

    def copy_model(self) -> Model:
        """Return the model without the contrasts that were cached under other constants."""
        return replace(self.model, portable=replace(self.model.portable))

    def compute_scores(self) -> Floats:
        portable = replace(self.model.portable)
        weights = compute_transfer_weights(self.present_mask, portable, self.model.domains)
        weights /= np.sqrt(np.vdot(weights, weights) / len(weights))
        return self.residuals @ weights.T.astype(np.float32)

    def average_by_class(self, values: Floats) -> float:
        return np.mean([values[self.y == label].mean() for label in np.unique(self.y)])

    def score_probabilities(self, scores: Floats) -> Metrics:
        gains = [
            compute_transfer_gain(row, self.model.portable.skill, fraction)
            for row, fraction in zip(scores, self.unexplained_fractions, strict=True)
        ]
        probabilities = softmax(scores * np.array(gains)[:, None], axis=1)
        is_confident = probabilities.max(axis=1) > CONFIDENT_PROBABILITY
        is_incorrect = scores.argmax(axis=1) != self.y
        return {
            "loss": self.average_by_class(-np.log(probabilities[np.arange(len(self.y)), self.y])),
            "excess": np.mean(is_confident * (is_incorrect - MAX_CONFIDENT_ERROR)),
        }


def iterate_pairs(cohorts: dict[Path, Expression]) -> Iterator[CohortPair]:
    for directory, data in cohorts.items():
        model = cohort_benchmark.fit_model(data)
        for test_directory, test in cohorts.items():
            is_same_task = test_directory.parent == directory.parent and test is not data
            if is_same_task and cohort_benchmark.has_enough_shared_genes(data, test):
                yield CohortPair.from_cohort(get_task_name(directory), model, test)


def select_probability_constants(pairs: list[CohortPair], scores: list[Floats]) -> Constants:
    candidates = []
    for constants in expand_grid(PROBABILITY_GRID):
        with override_constants(constants):
            table = pd.DataFrame(map(CohortPair.score_probabilities, pairs, scores, strict=True))
        means = table.groupby([pair.task for pair in pairs]).mean()
        candidates.append(((means["excess"].max() > 0, means["loss"].mean()), constants))
    return min(candidates, key=lambda candidate: candidate[0])[1]


def main() -> None:
    pairs = list(iterate_pairs(cohort_benchmark.read_all_cohorts()))
    weight_constants = expand_grid(WEIGHT_GRID)
    all_scores = []
    for constants in weight_constants:
        with override_constants(constants):
            all_scores.append([pair.compute_scores() for pair in pairs])
    pair_errors = [
        [
            100 * pair.average_by_class(scores.argmax(axis=1) != pair.y)
            for pair, scores in zip(pairs, setting_scores, strict=True)
        ]
        for setting_scores in all_scores
    ]
    errors = pd.DataFrame(pair_errors).T.groupby([pair.task for pair in pairs]).mean()

    selections = {"current": {name: resolve_name(name) for name in WEIGHT_GRID | PROBABILITY_GRID}}
    rows = []
    for task in errors.index:
        best_index = errors.drop(task).mean().argmin()
        indices = [index for index, pair in enumerate(pairs) if pair.task != task]
        selections[task] = weight_constants[best_index] | select_probability_constants(
            [pairs[index] for index in indices],
            [all_scores[best_index][index] for index in indices],
        )
        with override_constants(selections[task]):
            for pair in (pair for pair in pairs if pair.task == task):
                predictions = pair.copy_model().classify(pair.test)
                metrics = cohort_benchmark.score_predictions(predictions, pair.test)
                rows.append({"experiment": "constants", "task": task, **metrics})
    table = pd.DataFrame(selections).T.rename(columns=lambda name: name.rpartition(".")[2])
    print(f"Selected without each task\n{table.to_string()}")
    print(f"\nError over the grid: {errors.mean().min():.1f} to {errors.mean().max():.1f}")
    print(f"\n{cohort_benchmark.summarize_by_task(pd.DataFrame(rows)).round(2).to_string()}")
