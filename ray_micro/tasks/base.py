"""The interface between one kind of target and the code that is common to all kinds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from ray_micro.arrays import Bools, Floats, Ints
from ray_micro.expression import Expression
from ray_micro.messages import Message
from ray_micro.methods.folds import NestedFolds
from ray_micro.methods.matrix import Tile
from ray_micro.methods.selection.ranking import Ranker
from ray_micro.methods.steps import Classifier, Step
from ray_micro.metrics.intervals import combine_intervals

type Target = NDArray[Any]
"""An encoded target, with one entry per sample. Only its `Task` interprets the entries."""

type EnsembleSpec = Mapping[str, Mapping[str, Mapping[str, Any]]]
"""Default step settings, by pipeline name and then by step name."""

type Population = Literal["pooled", "within_cohort", "new_cohort"]
"""The samples that an estimate applies to. Without batches, it is always ``pooled``."""

POPULATION_LABELS: Mapping[str, str] = {
    "pooled": "with all samples pooled",
    "within_cohort": "within a training cohort",
    "new_cohort": "in a new cohort",
}


@dataclass(frozen=True)
class Estimate:
    """A metric for which higher is better, its 95% CI, and its value without any signal.

    For ``new_cohort``, `interval` is that of the mean over cohorts. One new cohort's metric is in
    the 95% `prediction_interval`, which requires two scored cohorts.
    """

    name: str
    value: float
    interval: tuple[float, float]
    baseline: float
    population: Population = "pooled"
    prediction_interval: tuple[float, float] | None = None

    @property
    def beats_chance(self) -> bool:
        """Whether the lower confidence limit exceeds `baseline`."""
        return self.interval[0] > self.baseline


@dataclass(frozen=True)
class EnsembleWeights:
    """The calibrated combination of a method's candidates.

    Attributes
    ----------
    fractions
        Each candidate's fraction of the ensemble. They sum to 1.
    weights, bias
        The calibrated scores are the candidates' scores times `weights`, summed, plus `bias`.
    loss, standard_error
        The loss of the combination on the inner folds.
    out_of_fold_scores
        Its calibrated scores there, for the test samples of each inner fold in order.
    """

    fractions: Floats
    weights: Floats
    bias: Floats
    loss: float
    standard_error: float
    out_of_fold_scores: Floats


class Task[Outputs = Any, Metrics = Any](Protocol):
    """One kind of target, as encoded for one set of samples.

    Scores are arrays whose last two axes are ``(n_samples, score_count)``. `Outputs` is what a
    model returns for them.

    Attributes
    ----------
    metric_name
        The primary metric's field of `Metrics`. That of its 95% CI adds ``_interval``.
    option_names
        The user's options that specify its target.
    steps
        The steps that a method may name.
    default_ensemble, comparison_methods
        The pipelines of the method ``ensemble``, and the default methods of ``compare``.
    report_sections, comparison_columns
        The report's task-specific sections, and the metrics that ``compare`` tabulates.
    output_fields
        The type and description of each task-specific key of a prediction's JSON record.
    """

    name: ClassVar[str]
    metric_name: ClassVar[str]
    option_names: ClassVar[tuple[str, ...]]
    steps: ClassVar[Mapping[str, type[Step]]]
    default_ensemble: ClassVar[EnsembleSpec]
    comparison_methods: ClassVar[tuple[str, ...]]
    report_sections: ClassVar[tuple[str, ...]]
    comparison_columns: ClassVar[tuple[str, ...]]
    output_fields: ClassVar[Mapping[str, tuple[Any, str]]]

    # The target and its strata

    @classmethod
    def encode_target(
        cls, y: Any, data: Expression, column: str | None
    ) -> tuple[Self, Target, str | None]:
        """Validate the user's `y`. Return its task, its encoding and the annotation that holds it.

        `column` is that annotation's name, if the caller knows it.
        """

    def assign_cohorts(self, y: Target, batches: Ints) -> Target:
        """Return `y` with each sample's batch, if the task models the batches separately."""
        return y

    def to_target_columns(self, y: Target) -> dict[str, Sequence[Any]]:
        """Return the columns that show `y` in a table of held-out predictions."""

    def restrict_to_samples(self, y: Target) -> tuple[Self, Target]:
        """Return the task that a subset with target `y` can learn, and `y` encoded for it."""

    def get_strata(self, y: Target) -> Ints:
        """Return each sample's stratum, numbered from 0. Folds are balanced over the strata."""

    def describe_stratum(self, stratum: int) -> str:
        """Return the name of `stratum` for a message."""

    def validate_target(self, y: Target, groups: Ints, min_group_count: int) -> None:
        """Raise `InputError` if `y` is constant, or a stratum has too few `groups`."""

    def get_notes(self, y: Target, groups: Ints) -> list[Message]:
        """Return warnings about what these samples cannot support."""

    # Training

    @property
    def score_count(self) -> int:
        """The number of scores per sample."""

    @property
    def baseline(self) -> float:
        """The primary metric of a model that ignores its input. Its loss is 1 minus this."""

    @property
    def needs_out_of_fold_scores(self) -> bool:
        """Whether `fit_decision_rule` uses out-of-fold scores."""

    def compute_residuals(self, y: Target) -> Floats | None:
        """Return `Fold.residuals`, if `score_genes` uses them."""
        return None

    def score_genes(
        self, ranker: Ranker, nested_folds: NestedFolds, tile: Tile, *, moderate: bool
    ) -> Floats:
        """Return ``(n_folds, n_rankings, n_tile_genes)`` scores, with -inf if ineligible."""

    def create_linear_step(self) -> Classifier:
        """Return a regularized linear model, to test whether a few features predict the target."""

    def align_scores(self, scores: Floats, subset_task: Self) -> Floats:
        """Convert `scores` from the columns of `subset_task` to those of this task."""

    def compute_loss(self, scores: Floats, y: Target) -> Floats:
        """Return the loss, reduced over the last two axes of `scores`."""

    def compute_candidate_weights(
        self, scores: Floats, y: Target, *, is_ensemble: bool, pipeline_names: Sequence[str]
    ) -> EnsembleWeights:
        """Calibrate and combine candidates from their out-of-fold `scores`, one per first index.

        Without `is_ensemble`, the best candidate gets all the weight. `pipeline_names` has one
        entry per candidate.
        """

    def fit_decision_rule(self, y: Target, out_of_fold_scores: Floats | None) -> Self:
        """Return the task with any threshold fitted. Unscored samples have NaN scores."""

    # Prediction

    @property
    def score_shift(self) -> Floats | float:
        """The offset that a model adds to its scores to apply the decision rule."""

    @property
    def default_uncertain_below(self) -> float:
        """The confidence below which a prediction is ``uncertain``, unless it is configured."""

    @property
    def output_columns(self) -> list[str]:
        """The names of the task's numeric columns in a table of predictions."""

    def compute_confidence(self, shifted_scores: Floats) -> float:
        """Return the confidence, from 0 to 1, of one sample's prediction."""

    def compute_outputs(self, shifted_scores: Floats) -> Outputs:
        """Convert scores that include `score_shift` to outputs. NaN marks a refused sample."""

    def recover_scores(self, outputs: Outputs) -> Floats:
        """Return scores, without `score_shift`, that give `outputs`."""

    def concatenate_outputs(self, outputs: Sequence[Outputs]) -> Outputs:
        """Join the `outputs` of any number of sets of samples."""

    def take_outputs(self, outputs: Outputs, indices: Ints | Bools) -> Outputs:
        """Return the `outputs` of the samples at `indices`."""

    # Evaluation

    def compute_metrics(
        self,
        outputs: Outputs,
        rows: Ints,
        y: Target,
        groups: Ints,
        *,
        cross_validated: bool,
        uncertain_below: float = 0.0,
        training_size_ratio: float = 1.0,
    ) -> Metrics:
        """Evaluate `outputs`, whose samples are `rows` of `y` and `groups` and may repeat.

        `training_size_ratio` is the final model's sample count over that of the tested models.
        """

    def compute_primary_metric(self, outputs: Outputs, y: Target) -> float:
        """Return only the primary metric, or NaN. `y` has one entry per row of `outputs`."""

    def estimate_metric(
        self, outputs: Outputs, rows: Ints, y: Target, groups: Ints, *, cross_validated: bool
    ) -> Estimate | None:
        """Return the primary estimate, or None if it is undefined, as for one class."""

    def estimate_within_batches(
        self, outputs: Outputs, rows: Ints, y: Target, groups: Ints, batches: Ints
    ) -> Estimate | None:
        """Average the cross-validated estimates of the batches for which they are defined."""
        estimates = [
            self.estimate_metric(
                self.take_outputs(outputs, mask), rows[mask], y, groups, cross_validated=True
            )
            for mask in np.unique(batches[rows])[:, None] == batches[rows]
        ]
        table = [(entry.value, *entry.interval, entry.baseline) for entry in estimates if entry]
        if not table:
            return None
        values, low, high, baselines = np.array(table).T
        interval = combine_intervals(values, low, high)
        return Estimate(self.metric_name, float(values.mean()), interval, float(baselines.mean()))

    def get_primary_estimate(self, metrics: Metrics) -> Estimate:
        """Return the estimate by which methods are ranked and the verdict is decided."""
        name = self.metric_name
        interval = getattr(metrics, f"{name}_interval")
        return Estimate(name, getattr(metrics, name), interval, self.baseline)

    def get_stored_estimate(self, record: Mapping[str, Any]) -> Estimate:
        """Return the primary estimate from a model's ``cross_validation`` metadata."""
        low, high = record[f"{self.metric_name}_interval"]
        return Estimate(self.metric_name, record[self.metric_name], (low, high), self.baseline)
