"""Classification: the target is a class index, and the scores are each class's log odds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np

from ray_micro.arrays import Bools, Floats, Ints
from ray_micro.errors import InputError
from ray_micro.expression import Expression
from ray_micro.messages import Message, format_truncated_list
from ray_micro.methods.classes import count_groups_per_class
from ray_micro.methods.classifiers.ridge import Ridge
from ray_micro.methods.folds import NestedFolds
from ray_micro.methods.matrix import Tile
from ray_micro.methods.registry import STEPS
from ray_micro.methods.selection.ranking import Ranker
from ray_micro.methods.steps import Classifier, Step
from ray_micro.metrics.balanced_accuracy import compute_balanced_accuracy
from ray_micro.metrics.classification import ClassificationMetrics, compute_calls, compute_metrics
from ray_micro.tasks.base import EnsembleSpec, EnsembleWeights, Estimate, Task
from ray_micro.tasks.calibration import compute_balanced_error, fit_ensemble_weights, softmax
from ray_micro.tasks.operating_target import OperatingTarget
from ray_micro.tasks.threshold import DecisionThreshold

ABSENT_CLASS_MARGIN = 1e-6  # below the lowest score of the classes that a model knows
MIN_PROBABILITY = 1e-12  # keeps log odds finite

# Members have smaller grids than they do alone, since the ensemble averages instead of selecting.
DEFAULT_ENSEMBLE: EnsembleSpec = {
    "ttest+ridge": {"ttest": {"n_genes": (10, 30, 100, 300, 1000, 2000)}},
    "ttest+shrunken-centroids": {"ttest": {"n_genes": 2000}},
    "ttest+logistic": {"ttest": {"n_genes": 100}, "logistic": {"c": 0.1}},
    "pca+knn": {"pca": {"n_components": 10}, "knn": {"k": 3, "balanced": True}},
    "kmeans-snr+svm": {"kmeans-snr": {"per_cluster": 5, "passes": 1}, "svm": {"c": 0.02}},
    "ttest+hknnsvm": {"ttest": {"n_genes": 100}, "hknnsvm": {"c": 0.02}},
    "lpp+svm": {"lpp": {"n_components": 20}, "svm": {"c": 0.05}},
    "pgso+svm": {"pgso": {"max_samples": 200}, "svm": {"c": 0.1}},
}


class ClassOutputs(Protocol):
    """Three ``(n_samples, n_classes)`` arrays, which differ only with a `DecisionThreshold`."""

    @property
    def probabilities(self) -> Floats:
        """The probabilities at the model's prevalence."""

    @property
    def balanced_probabilities(self) -> Floats:
        """The probabilities under equal priors."""

    @property
    def decision_probabilities(self) -> Floats:
        """The probabilities shifted so that the largest is the call."""


class ClassProbabilities(NamedTuple):
    """`ClassOutputs` without sample ids or statuses."""

    probabilities: Floats
    balanced_probabilities: Floats
    decision_probabilities: Floats


@dataclass(frozen=True)
class ClassificationTask(Task[ClassOutputs, ClassificationMetrics]):
    """The `Task` whose target and strata are indices into `classes`.

    Attributes
    ----------
    threshold
        The fitted decision rule. Without one, the call is the class with the highest score.
    operating_target
        The user's requirements, from which `fit_decision_rule` fits `threshold`.
    """

    name: ClassVar[str] = "classification"
    metric_name: ClassVar[str] = "balanced_accuracy"
    option_names: ClassVar[tuple[str, ...]] = ("label",)
    steps: ClassVar[Mapping[str, type[Step]]] = STEPS
    default_ensemble: ClassVar[EnsembleSpec] = DEFAULT_ENSEMBLE
    comparison_methods: ClassVar[tuple[str, ...]] = (
        "ensemble",
        "pca+knn",
        "kmeans-snr+svm",
        "ttest+hknnsvm",
        "lpp+svm",
        "pgso+svm",
    )
    report_sections: ClassVar[tuple[str, ...]] = ("batches", "operating_point", "accuracy")
    comparison_columns: ClassVar[tuple[str, ...]] = (
        "accuracy",
        "auc",
        "mcc",
        "log_loss",
        "mae",
        "rmse",
    )
    output_fields: ClassVar[Mapping[str, tuple[Any, str]]] = {
        "predicted": (str | None, "The predicted class; null only when refused."),
        "probabilities": (dict[str, float], "By class; empty when refused."),
    }

    classes: list[Any]
    threshold: DecisionThreshold | None = None
    operating_target: OperatingTarget | None = None

    @classmethod
    def encode_target(
        cls, y: Any, data: Expression, column: str | None
    ) -> tuple[Self, Ints, str | None]:
        # Prediction imports this module too, and does not need the readers that this loads.
        from ray_micro.tasks.target_validation import resolve_class_labels

        labels = resolve_class_labels(y, data, column)
        classes, class_indices = np.unique(labels, return_inverse=True)
        label_list = labels.tolist()
        matching_columns = (
            name for name, values in data.fields.items() if list(values) == label_list
        )
        return cls(classes.tolist()), class_indices, column or next(matching_columns, None)

    def to_target_columns(self, y: Ints) -> dict[str, Sequence[Any]]:
        return {"label": [self.classes[index] for index in y]}

    def restrict_to_samples(self, y: Ints) -> tuple[Self, Ints]:
        class_indices, subset_y = np.unique(y, return_inverse=True)
        if len(class_indices) == len(self.classes):
            return self, subset_y
        classes = [self.classes[index] for index in class_indices]
        target = self.operating_target and self.operating_target.restrict_classes(class_indices)
        return type(self)(classes, operating_target=target), subset_y

    def get_strata(self, y: Ints) -> Ints:
        return y

    def describe_stratum(self, stratum: int) -> str:
        return f"class {self.classes[stratum]}"

    def validate_target(self, y: Ints, groups: Ints, min_group_count: int) -> None:
        if len(self.classes) < 2:
            class_name = format_truncated_list(self.classes)
            sample_count = len(y)
            raise InputError(
                t"There is only one class, {class_name}, among {sample_count} samples. At least "
                t"two are required: check the labels and the sample selection.",
                code="single_class",
            )
        group_counts = count_groups_per_class(y, groups)
        if group_counts.min() < min_group_count:
            is_grouped = len(np.unique(groups)) < len(y)
            unit = "independent groups of samples" if is_grouped else "samples"
            small_classes = format_truncated_list(
                f"{self.classes[index]} ({group_counts[index]})"
                for index in np.flatnonzero(group_counts < min_group_count)
            )
            is_numeric = all(str(name).lstrip("-")[:1].isdigit() for name in self.classes)
            advice = " To predict the number itself, use `target`." * is_numeric
            raise InputError(
                t"Each class needs at least {min_group_count} {unit}, and these have fewer: "
                t"{small_classes}. Exclude them, or merge them with another class.{advice}",
                code="class_too_small",
            )

    def get_notes(self, y: Ints, groups: Ints) -> list[Message]:
        if self.operating_target is None:
            return []
        return self.operating_target.check_sample_size(self.classes, y, groups)

    @property
    def score_count(self) -> int:
        return len(self.classes)

    @property
    def baseline(self) -> float:
        return 1 / len(self.classes)

    @property
    def needs_out_of_fold_scores(self) -> bool:
        return bool(self.operating_target and self.operating_target.constraint)

    def score_genes(
        self, ranker: Ranker, nested_folds: NestedFolds, tile: Tile, *, moderate: bool
    ) -> Floats:
        return ranker.score_tile(nested_folds, tile, moderate=moderate)

    def create_linear_step(self) -> Classifier:
        return Ridge()

    def align_scores(self, scores: Floats, subset_task: Self) -> Floats:
        """Give each class that `subset_task` lacks a score below all the others."""
        floor = scores.min(axis=-1, keepdims=True) - ABSENT_CLASS_MARGIN
        aligned = np.repeat(floor, len(self.classes), axis=-1)
        aligned[..., self.find_subset_classes(subset_task)] = scores
        return aligned

    def find_subset_classes(self, subset_task: Task) -> Ints:
        """Return the indices into `classes` of the classes of `subset_task`."""
        names = as_classification(subset_task).classes
        return np.array([self.classes.index(name) for name in names])

    def compute_loss(self, scores: Floats, y: Ints) -> Floats:
        return compute_balanced_error(scores, y)

    def compute_candidate_weights(
        self, scores: Floats, y: Ints, *, is_ensemble: bool, pipeline_names: Sequence[str]
    ) -> EnsembleWeights:
        return fit_ensemble_weights(scores, y, is_ensemble=is_ensemble)

    def fit_decision_rule(self, y: Ints, out_of_fold_scores: Floats | None) -> Self:
        if self.operating_target is None:
            return self
        return replace(self, threshold=self.operating_target.fit_threshold(y, out_of_fold_scores))

    @cached_property
    def score_shift(self) -> Floats | float:
        """The offset of each class's score that applies `threshold`, or 0 without one."""
        return self.threshold.compute_shift(len(self.classes)) if self.threshold else 0.0

    @property
    def default_uncertain_below(self) -> float:
        """Halfway from chance to 1."""
        return 0.5 + 0.5 / len(self.classes)

    @property
    def output_columns(self) -> list[str]:
        return [f"p_{name}" for name in self.classes]

    def compute_confidence(self, shifted_scores: Floats) -> float:
        return float(softmax(shifted_scores).max())

    def compute_outputs(self, shifted_scores: Floats) -> ClassProbabilities:
        decision_probabilities = softmax(shifted_scores)
        if self.threshold is None:
            return ClassProbabilities(
                decision_probabilities, decision_probabilities, decision_probabilities
            )
        scores = shifted_scores - self.score_shift
        log_prior = self.threshold.compute_log_prior(len(self.classes))
        return ClassProbabilities(
            softmax(scores + log_prior), softmax(scores), decision_probabilities
        )

    def recover_scores(self, outputs: ClassOutputs) -> Floats:
        return np.log(np.maximum(outputs.balanced_probabilities, MIN_PROBABILITY))

    def concatenate_outputs(self, outputs: Sequence[ClassOutputs]) -> ClassProbabilities:
        empty = np.empty((0, len(self.classes)))
        return ClassProbabilities(
            np.vstack([empty, *(part.probabilities for part in outputs)]),
            np.vstack([empty, *(part.balanced_probabilities for part in outputs)]),
            np.vstack([empty, *(part.decision_probabilities for part in outputs)]),
        )

    def take_outputs(self, outputs: ClassOutputs, indices: Ints | Bools) -> ClassProbabilities:
        return ClassProbabilities(
            outputs.probabilities[indices],
            outputs.balanced_probabilities[indices],
            outputs.decision_probabilities[indices],
        )

    def compute_metrics(
        self,
        outputs: ClassOutputs,
        rows: Ints,
        y: Ints,
        groups: Ints,
        *,
        cross_validated: bool,
        uncertain_below: float = 0.0,
        training_size_ratio: float = 1.0,
    ) -> ClassificationMetrics:
        return compute_metrics(
            outputs.balanced_probabilities,
            rows,
            y,
            groups,
            self.classes,
            uncertain_below,
            cross_validated=cross_validated,
            training_size_ratio=training_size_ratio,
            decision_scores=outputs.decision_probabilities,
        )

    def compute_primary_metric(self, outputs: ClassOutputs, y: Ints) -> float:
        if len(np.unique(y)) < 2:
            return np.nan
        correct_mask = compute_calls(outputs.decision_probabilities) == y
        return float(compute_balanced_accuracy(correct_mask, y))

    def estimate_metric(
        self, outputs: ClassOutputs, rows: Ints, y: Ints, groups: Ints, *, cross_validated: bool
    ) -> Estimate | None:
        metrics = self.compute_metrics(outputs, rows, y, groups, cross_validated=cross_validated)
        return self.get_primary_estimate(metrics) if metrics.chance < 1 else None

    def get_primary_estimate(self, metrics: ClassificationMetrics) -> Estimate:
        """The baseline counts only the classes that have samples."""
        return replace(super().get_primary_estimate(metrics), baseline=metrics.chance)


def as_classification(task: Task, feature: str = "This") -> ClassificationTask:
    """Narrow the type of `task`, or raise `InputError` that `feature` applies only to classes."""
    if not isinstance(task, ClassificationTask):
        raise InputError(
            t"{feature} applies only to classification, not to {task.name}.",
            code="requires_classification",
        )
    return task
