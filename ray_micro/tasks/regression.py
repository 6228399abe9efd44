"""Regression: the target is a number, and the score is its prediction."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from ray_micro.arrays import Bools, Floats, Ints
from ray_micro.errors import InputError
from ray_micro.expression import Expression
from ray_micro.messages import Message
from ray_micro.methods.classes import MIN_PATIENTS, count_groups_per_class
from ray_micro.methods.classifiers.ridge import RidgeRegression
from ray_micro.methods.projection.lpp import Lpp
from ray_micro.methods.projection.pca import Pca
from ray_micro.methods.selection.ranking import ResidualTest
from ray_micro.methods.steps import Classifier, Step
from ray_micro.metrics.intervals import Interval
from ray_micro.metrics.regression import (
    RegressionMetrics,
    compute_errors,
    compute_regression_metrics,
    estimate_r2,
)
from ray_micro.tasks.base import EnsembleSpec, EnsembleWeights, Estimate
from ray_micro.tasks.calibration import TIE_DECIMALS, compute_fractions
from ray_micro.tasks.scalar import Columns, ScalarTask, TargetSpec

TAIL_PROBABILITY = 0.05  # on each side of the prediction interval
Z_90 = 1.644854
MIN_CONFORMAL_RESIDUALS = 19  # with fewer, no order statistic is that far out
MAX_STRATA = 5
MIN_STRATUM_SIZE = 20  # samples, for more than two strata
MAX_SKEWNESS = 2.0
MAX_DISCRETE_VALUES = 4


@dataclass(frozen=True)
class RegressionTask(ScalarTask[RegressionMetrics]):
    """The `Task` whose target is a float, which is NaN where it is unknown.

    Attributes
    ----------
    column, mean
        The target's annotation, if it has one, and its mean in training.
    interval_offsets
        For each domain, the limits of the prediction interval minus the prediction, if known.
    """

    name: ClassVar[str] = "regression"
    metric_name: ClassVar[str] = "r2"
    baseline: ClassVar[float] = 0.0
    option_names: ClassVar[tuple[str, ...]] = ("target",)
    steps: ClassVar[Mapping[str, type[Step]]] = {
        step.name: step for step in (ResidualTest, Pca, Lpp, RidgeRegression)
    }
    default_ensemble: ClassVar[EnsembleSpec] = {
        "ttest+ridge": {"ttest": {"n_genes": (10, 30, 100, 300, 1000, 2000)}},
        "pca+ridge": {"pca": {"n_components": (5, 10, 20, 40)}},
        "ridge": {},
    }
    comparison_methods: ClassVar[tuple[str, ...]] = ("ensemble", *default_ensemble)
    comparison_columns: ClassVar[tuple[str, ...]] = ("mae", "rmse", "correlation")
    output_fields: ClassVar[Mapping[str, tuple[Any, str]]] = {
        "predicted": (float | None, "The predicted value; null only when refused."),
        "low": (float | None, "The lower limit of the 90% prediction interval, if supported."),
        "high": (float | None, "Its upper limit."),
    }

    column: str | None = None
    mean: float = 0.0
    interval_offsets: tuple[Interval | None, ...] = (None,)

    @classmethod
    def encode_target(
        cls, y: TargetSpec, data: Expression, column: str | None
    ) -> tuple[Self, Floats, str | None]:
        # Prediction imports this module too, and does not need the readers that this loads.
        from ray_micro.readers.annotations.numbers import read_numbers

        values, name = read_numbers(data, y.target, "target")
        return cls(name), values, name

    def read_target(self, spec: TargetSpec, data: Expression) -> Floats:
        target = (self.column or "target") if spec.target is None else spec.target
        return self.encode_target(TargetSpec(target), data, None)[1]

    def get_known_mask(self, y: Floats) -> Bools:
        return ~np.isnan(y)

    def to_target_columns(self, y: Floats) -> dict[str, Sequence[Any]]:
        return {"observed": y.tolist()}

    def get_strata(self, y: Floats) -> Ints:
        """Return quantile bins. Tied values share a bin, unless one would then be small."""
        bin_count = np.clip(len(y) // MIN_STRATUM_SIZE, 2, MAX_STRATA)
        order = np.argsort(y, kind="stable")
        strata: Ints = np.searchsorted(y[order], y) * bin_count // len(y)
        if np.bincount(strata, minlength=bin_count).min() < len(y) / bin_count / 2:
            strata = np.argsort(order) * bin_count // len(y)
        return strata

    def describe_stratum(self, stratum: int) -> str:
        return "number of patients"

    def validate_target(self, y: Floats, groups: Ints, min_group_count: int) -> None:
        sample_count = len(y)
        values, counts = np.unique(y, return_counts=True)
        other_count = len(np.unique(groups[y != values[counts.argmax()]]))
        if other_count < min_group_count:
            raise InputError(
                t"`target` is constant, or nearly so: {other_count} patients in {sample_count:,} "
                t"samples differ from its commonest value. At least {min_group_count} must.",
                code="constant_target",
            )
        if count_groups_per_class(self.get_strata(y), groups).min() < min_group_count:
            raise InputError(
                t"Too few patients: each quantile bin of `target` needs {min_group_count}.",
                code="too_few_patients",
            )

    def get_notes(self, y: Floats, groups: Ints) -> list[Message]:
        if (value_count := len(np.unique(y))) <= MAX_DISCRETE_VALUES:
            template = (
                t"The target has only {value_count} values. If they are classes, use `label`."
            )
            return [Message(template, code="discrete_target")]
        if abs(skewness := np.mean(((y - y.mean()) / y.std()) ** 3)) > MAX_SKEWNESS:
            template = (
                t"The target is skewed (skewness {skewness:.1f}), so a few extreme samples "
                t"dominate the fit and R². Check them, or train on the target's logarithm."
            )
            return [Message(template, code="skewed_target")]
        return []

    def compute_residuals(self, y: Floats) -> Floats:
        residuals: Floats = y - y.mean()
        return residuals

    def create_linear_step(self) -> Classifier:
        return RidgeRegression()

    def compute_loss(self, scores: Floats, y: Floats) -> Floats:
        losses: Floats = np.square(scores[..., 0] - y).mean(axis=-1) / (y.var() or 1)
        return losses

    def compute_candidate_weights(
        self, scores: Floats, y: Floats, *, is_ensemble: bool, pipeline_names: Sequence[str]
    ) -> EnsembleWeights:
        """Weigh the candidates by their squared errors, with an equal prior for each pipeline."""
        losses = self.compute_loss(scores, y) if len(y) else np.zeros(len(scores))
        weights = np.eye(len(scores))[losses.round(TIE_DECIMALS).argmin()]
        if is_ensemble:
            weights = compute_fractions(losses) / [*map(pipeline_names.count, pipeline_names)]
            weights /= weights.sum()
        blend = np.tensordot(weights, scores, 1)
        errors = np.square(blend[:, 0] - y) / (y.var() or 1) if len(y) else np.zeros(1)
        standard_error = float(errors.std() / np.sqrt(len(errors)))
        loss = float(errors.mean())
        return EnsembleWeights(weights, weights, np.zeros(1), loss, standard_error, blend)

    def fit_decision_rule(self, y: Floats, out_of_fold_scores: Floats | None) -> Self:
        """Fit the prediction interval to the out-of-fold residuals (cross-conformal prediction)."""
        assert out_of_fold_scores is not None
        residuals = y - out_of_fold_scores[:, 0]
        residuals = residuals[~np.isnan(residuals)]
        offsets = _compute_student_offsets(residuals) if len(residuals) >= MIN_PATIENTS else None
        if len(residuals) >= MIN_CONFORMAL_RESIDUALS:
            probabilities = [TAIL_PROBABILITY, 1 - TAIL_PROBABILITY]
            low, high = np.quantile(residuals, probabilities, method="weibull").tolist()
            offsets = (min(low, 0), max(high, 0))
        return replace(self, mean=float(y.mean()), interval_offsets=(offsets,))

    def add_domain(self, scores: Floats, y: Floats | None) -> tuple[Self, float, float]:
        """Regress `y` on `scores`, with a prior gain of 1 that is worth `MIN_PATIENTS` samples."""
        if y is None:
            return replace(self, interval_offsets=(*self.interval_offsets, None)), 1.0, self.mean
        slope = scores @ y / (scores @ scores or np.inf)
        gain = float((len(y) * slope + MIN_PATIENTS) / (len(y) + MIN_PATIENTS))
        if gain <= 0 or not np.ptp(y):
            raise InputError(
                "The reference values of `target` are constant, or contradict the predictions. "
                "Check their unit and sample ids, and check for inverted expression values.",
                code="contradictory_labels",
            )
        offsets = _compute_student_offsets(y - y.mean() - gain * scores, parameter_count=2)
        task = replace(self, interval_offsets=(*self.interval_offsets, offsets))
        return task, gain, float(y.mean())

    @property
    def score_tolerance(self) -> float:
        low, high = self.interval_offsets[0] or (0, 0)
        return (high - low) / (2 * Z_90)

    def compute_columns(self, scores: Floats, domain_indices: Ints) -> Columns:
        offsets = [pair or (np.nan, np.nan) for pair in (*self.interval_offsets, None)]
        low, high = scores + np.array(offsets)[domain_indices].T
        return {"predicted": scores, "low": low, "high": high}

    def compute_metrics(
        self,
        outputs: Columns,
        rows: Ints,
        y: Floats,
        groups: Ints,
        *,
        cross_validated: bool,
        uncertain_below: float = 0.0,
        training_size_ratio: float = 1.0,
    ) -> RegressionMetrics:
        observed = y[rows]
        if not np.ptp(observed):
            raise InputError(
                "R² is undefined, as the scored samples have one value of `target`.",
                code="constant_target",
            )
        limits = np.array([outputs["low"], outputs["high"]])
        return compute_regression_metrics(
            outputs["predicted"], limits, observed, groups[rows], cross_validated=cross_validated
        )

    def compute_primary_metric(self, outputs: Columns, y: Floats) -> float:
        if not (len(y) and np.ptp(y)):
            return np.nan
        return 1 - float(np.square(compute_errors(outputs["predicted"], y)).mean() / y.var())

    def estimate_metric(
        self, outputs: Columns, rows: Ints, y: Floats, groups: Ints, *, cross_validated: bool
    ) -> Estimate | None:
        return self._estimate_r2(outputs, y[rows], groups[rows], 0 * rows, cross_validated)

    def estimate_within_batches(
        self, outputs: Columns, rows: Ints, y: Floats, groups: Ints, batches: Ints
    ) -> Estimate | None:
        """Pool the sums of squares, since the mean of small batches' R² is biased downwards."""
        return self._estimate_r2(outputs, y[rows], groups[rows], batches[rows], True)

    def _estimate_r2(
        self, outputs: Columns, y: Floats, groups: Ints, batches: Ints, cross_validated: bool
    ) -> Estimate | None:
        """Compare the errors with those of each batch's mean."""
        means = np.bincount(batches, y) / np.maximum(np.bincount(batches), 1)
        deviations = y - means[batches]
        if len(np.unique(groups[~np.isclose(y, means[batches], 1e-12, 0)])) < MIN_PATIENTS:
            return None
        errors = compute_errors(outputs["predicted"], y)
        value, interval = estimate_r2(errors, deviations, groups, cross_validated=cross_validated)
        return Estimate(self.metric_name, value, interval, self.baseline)


def _compute_student_offsets(residuals: Floats, parameter_count: int = 0) -> Interval:
    """Return the normal-theory interval, for a fit of `parameter_count` to the same samples."""
    from scipy.special import stdtrit

    degrees_of_freedom = len(residuals) - parameter_count
    variance = residuals @ residuals / degrees_of_freedom * (1 + parameter_count / len(residuals))
    half_width = float(stdtrit(degrees_of_freedom, 1 - TAIL_PROBABILITY) * np.sqrt(variance))
    return -half_width, half_width
