"""What numeric and censored targets share: one linear score per sample, and tabular outputs."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from ray_micro.arrays import Bools, Floats, Ints
from ray_micro.errors import InputError
from ray_micro.expression import Expression
from ray_micro.methods.folds import NestedFolds, compute_weighted_sums
from ray_micro.methods.matrix import Tile
from ray_micro.methods.preprocessing.normalization import make_safe_divisor
from ray_micro.methods.selection.ranking import Ranker, ResidualTest
from ray_micro.tasks.base import Target, Task

TARGET_ADVICE = (
    t"Use `label` for classes, `target` for a number, or `time` and `event` for survival."
)

type Columns = dict[str, NDArray[Any]]
"""The outputs by name, with one entry per sample. NaN and the empty string are missing."""


@dataclass(frozen=True)
class TargetSpec:
    """The user's options for a target that is not a class: annotation names, or values."""

    target: Any = None
    time: Any = None
    event: Any = None
    horizon: float | None = None

    @property
    def specified_options(self) -> list[str]:
        """The names of the options that are set."""
        return [name for name, value in vars(self).items() if value is not None]

    def find_unsuitable_options(self, task: Task | type[Task], labels: Any) -> list[str]:
        """Return the set options that `task` does not take. Any class `labels` are ``label``."""
        names = self.specified_options + ([] if labels is None else ["label"])
        return [name for name in names if name not in task.option_names]

    def check_task(self, task: Task, labels: Any) -> None:
        """Raise `InputError` if these options or the class `labels` do not suit a trained model."""
        if unsuitable := self.find_unsuitable_options(task, labels):
            cause = t"`{unsuitable[0]}` does not apply to a {task.name} model. "
            raise InputError(cause + TARGET_ADVICE, code="target_mismatch")

    @property
    def column_names(self) -> list[str]:
        """The annotations that the options may name. An `event` is COLUMN or COLUMN=VALUE."""
        names = [name for name in (self.target, self.time, self.event) if isinstance(name, str)]
        return [*names, *(name.rpartition("=")[0] for name in names if "=" in name)]


class ScalarTask[Metrics = Any](Task[Columns, Metrics]):
    """A `Task` whose models are linear, and give one score.

    The first of `output_fields` is that score. `encode_target` takes a `TargetSpec`, and encodes
    every sample, including those that `get_known_mask` then excludes. `estimate_metric` needs only
    the score and ``fold`` columns.
    """

    report_sections: ClassVar[tuple[str, ...]] = ("performance",)
    half_names: ClassVar[tuple[str, str]] = ("lower values", "higher values")  # by residual

    @abstractmethod
    def read_target(self, spec: TargetSpec, data: Expression) -> Target:
        """Encode the target of new samples. What `spec` omits is as it was in training."""

    @abstractmethod
    def get_known_mask(self, y: Target) -> Bools:
        """Return the mask of the samples whose target is not missing."""

    @abstractmethod
    def compute_residuals(self, y: Target) -> Floats:
        """Return the residuals of the model without genes. They sum to 0."""

    @abstractmethod
    def compute_columns(self, scores: Floats, domain_indices: Ints) -> Columns:
        """Return the columns of `output_fields` for `scores`, which are NaN if refused.

        `domain_indices` is -1 for a sample that is out of distribution, or refused.
        """

    @property
    @abstractmethod
    def score_tolerance(self) -> float:
        """One standard deviation: the change in a score that alters what a prediction means."""

    @abstractmethod
    def add_domain(self, scores: Floats, y: Target | None) -> tuple[Self, float, float]:
        """Calibrate to the centered `scores` of a lab's reference samples, with target `y` if any.

        Return the task with one more domain, and the gain and bias of that domain's scores.
        """

    @property
    def score_column(self) -> str:
        """The name of the output that holds the score."""
        return next(iter(self.output_fields))

    @property
    def output_columns(self) -> list[str]:
        return list(self.output_fields)

    @property
    def score_count(self) -> int:
        return 1

    @property
    def score_shift(self) -> float:
        return 0.0

    @property
    def default_uncertain_below(self) -> float:
        return 0.0

    @property
    def needs_out_of_fold_scores(self) -> bool:
        return True

    def restrict_to_samples(self, y: Target) -> tuple[Self, Target]:
        return self, y

    def score_genes(
        self, ranker: Ranker, nested_folds: NestedFolds, tile: Tile, *, moderate: bool
    ) -> Floats:
        """Score each gene by its product with the fold's residuals, over its moderated SD."""
        assert isinstance(ranker, ResidualTest)
        folds = nested_folds.folds
        sds = nested_folds.compute_class_moments(tile.values).pool_strata().compute_sd()
        offsets = [[moderate * ranker.moderation * fold.median_sd] for fold in folds]
        weights = [(fold, fold.residuals[:, None]) for fold in folds if fold.residuals is not None]
        products = np.vstack(compute_weighted_sums(weights, tile.values))
        scores = products / make_safe_divisor(sds.reshape(len(folds), -1) + offsets)
        eligible_mask = np.array([tile.get_eligible_mask(fold.rows) for fold in folds])
        rankings = [scores, -scores] if ranker.is_signed else [np.abs(scores)]
        return np.where(eligible_mask, rankings, -np.inf).swapaxes(0, 1)

    def align_scores(self, scores: Floats, subset_task: Self) -> Floats:
        return scores

    def compute_confidence(self, shifted_scores: Floats) -> float:
        return 1.0

    def compute_outputs(self, shifted_scores: Floats) -> Columns:
        """Return the outputs for samples of the training domain."""
        return self.compute_columns(shifted_scores[:, 0], np.zeros(len(shifted_scores), int))

    def recover_scores(self, outputs: Columns) -> Floats:
        return outputs[self.score_column][:, None]

    def concatenate_outputs(self, outputs: Sequence[Mapping[str, NDArray[Any]]]) -> Columns:
        """Add the column ``fold``: the index in `outputs`, and so of the model that gave a row."""
        parts = outputs or [self.compute_outputs(np.empty((0, 1)))]
        columns = {
            name: np.concatenate([part[name] for part in parts]) for name in self.output_fields
        }
        sizes = [len(part[self.score_column]) for part in parts]
        return columns | {"fold": np.repeat(np.arange(len(parts)), sizes)}

    def take_outputs(self, outputs: Columns, indices: Ints | Bools) -> Columns:
        return {name: column[indices] for name, column in outputs.items()}
