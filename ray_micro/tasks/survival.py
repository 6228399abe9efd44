"""Censored survival: the score is a log hazard ratio against the average training sample."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from ray_micro.arrays import Bools, Floats, Ints
from ray_micro.errors import InputError
from ray_micro.expression import Expression
from ray_micro.messages import Message
from ray_micro.methods.classes import MIN_PATIENTS
from ray_micro.methods.projection.pca import Pca
from ray_micro.methods.selection.ranking import ResidualTest
from ray_micro.methods.steps import Classifier, Step
from ray_micro.methods.survival.cox import compute_baseline_hazard, fit_cox
from ray_micro.methods.survival.steps import Cox, RankRidge
from ray_micro.methods.survival.target import (
    SurvivalTarget,
    compute_gehan_scores,
    create_survival_target,
    has_mixed_time_units,
)
from ray_micro.metrics.survival import summary
from ray_micro.metrics.survival.concordance import CHANCE, estimate_concordance, stratify_by_fold
from ray_micro.metrics.survival.summary import RISK_GROUPS, SurvivalMetrics
from ray_micro.tasks import survival_target
from ray_micro.tasks.base import EnsembleSpec, EnsembleWeights, Estimate, Target
from ray_micro.tasks.scalar import Columns, ScalarTask, TargetSpec

# Inner folds hold too few events to tune a blend, so they only calibrate this one.
DEFAULT_ENSEMBLE: EnsembleSpec = {
    "pca+rank-ridge": {"pca": {"n_components": 100}, "rank-ridge": {"alpha": 1}},
    "pca+cox": {"pca": {"n_components": 60}, "cox": {"alpha": 3}},
    "ttest+rank-ridge": {"ttest": {"n_genes": 500}, "rank-ridge": {"alpha": 3}},
    "ttest+cox": {"ttest": {"n_genes": 30}, "cox": {"alpha": 30}},
}
BLEND_WEIGHTS = {"pca+rank-ridge": 4, "pca+cox": 2}  # any other pipeline has 1
MIN_SLOPE = 0.05  # per standard deviation; it keeps the ranking if the inner folds show no signal
CUTOFF_WINDOW = 0.05  # the fraction of the samples on each side of a tertile that are averaged
MIN_REFERENCE_SAMPLES = 20  # their mean score then has half the distance to a cut-off as its error


@dataclass(frozen=True)
class SurvivalTask(ScalarTask[SurvivalMetrics]):
    """The `Task` whose target is a `SurvivalTarget`.

    Attributes
    ----------
    time_column, event_column
        The options ``time`` and ``event`` of training, if they were annotation names.
    score_mean, score_sd, cutoffs
        The mean, standard deviation and tertiles of the out-of-fold scores.
    baselines
        For each domain, a row per cohort: its fraction of the samples, and its cumulative baseline
        hazard by `horizon`. There is no row if the cohorts have different time units.
    """

    name: ClassVar[str] = "survival"
    steps: ClassVar[Mapping[str, type[Step]]] = {
        step.name: step for step in (ResidualTest, Pca, Cox, RankRidge)
    }
    metric_name: ClassVar[str] = "c_index"
    baseline: ClassVar[float] = CHANCE
    option_names: ClassVar[tuple[str, ...]] = ("time", "event", "horizon")
    half_names: ClassVar[tuple[str, str]] = ("longer survival", "shorter survival")
    default_ensemble: ClassVar[EnsembleSpec] = DEFAULT_ENSEMBLE
    comparison_methods: ClassVar[tuple[str, ...]] = ("ensemble", "cox", "rank-ridge", "ttest+cox")
    comparison_columns: ClassVar[tuple[str, ...]] = ("horizon_auc",)
    output_fields: ClassVar[Mapping[str, tuple[Any, str]]] = {
        "risk_score": (float | None, "The log hazard ratio; higher is worse. Null if refused."),
        "risk_group": (str | None, "low, intermediate or high; null for another platform."),
        "event_probability": (float | None, "By the horizon; null for another platform."),
    }

    time_column: str | None
    event_column: str | None
    horizon: float
    score_mean: float = 0.0
    score_sd: float = 1.0
    cutoffs: tuple[float, ...] = ()
    baselines: tuple[Floats, ...] = ()

    @classmethod
    def encode_target(
        cls, y: TargetSpec, data: Expression, column: str | None
    ) -> tuple[Self, SurvivalTarget, str | None]:
        target = survival_target.read_survival_target(y.time, y.event, data)
        known = target[~np.isnan(target["time"])]
        survival_target.check_event_count(known, np.arange(len(known)))
        if y.horizon is not None:
            survival_target.check_horizon(known, y.horizon)
        time, event = (name if isinstance(name, str) else None for name in (y.time, y.event))
        horizon = float(y.horizon or survival_target.choose_horizon(known))
        return cls(time, event, horizon), target, time

    def read_target(self, spec: TargetSpec, data: Expression) -> SurvivalTarget:
        time = self.time_column if spec.time is None else spec.time
        event = self.event_column if spec.event is None else spec.event
        return survival_target.read_survival_target(time, event, data)

    def get_known_mask(self, y: SurvivalTarget) -> Bools:
        return np.logical_not(np.isnan(y["time"]))

    def assign_cohorts(self, y: SurvivalTarget, batches: Ints) -> SurvivalTarget:
        return create_survival_target(y["time"], y["event"], batches)

    def to_target_columns(self, y: SurvivalTarget) -> dict[str, Sequence[Any]]:
        return {"time": y["time"].tolist(), "event": y["event"].astype(int).tolist()}

    def get_strata(self, y: SurvivalTarget) -> Ints:
        """Return 0 and 1 for the earlier and the later half of the events, and 2 if censored."""
        order = np.lexsort((y["time"], ~y["event"]))
        strata = np.ones(len(y), int)
        strata[order[: max(y["event"].sum() // 2, 1)]] = 0
        if np.count_nonzero(~y["event"]) >= MIN_PATIENTS:
            strata[~y["event"]] = 2
        return np.unique(strata, return_inverse=True)[1]

    def describe_stratum(self, stratum: int) -> str:
        return "number of " + ("early events", "late events", "censored patients")[stratum]

    def validate_target(self, y: SurvivalTarget, groups: Ints, min_group_count: int) -> None:
        survival_target.check_event_count(y, groups)

    def get_notes(self, y: SurvivalTarget, groups: Ints) -> list[Message]:
        if not has_mixed_time_units(y):
            return []
        text = (
            "The cohorts' follow-up times appear to be in different units, so there is no event "
            "probability, Kaplan-Meier curve or metric at `horizon`. Convert them to one unit."
        )
        return [Message(text, code="mixed_time_units")]

    def compute_residuals(self, y: SurvivalTarget) -> Floats:
        return compute_gehan_scores(y)

    def create_linear_step(self) -> Classifier:
        return Cox()

    def compute_loss(self, scores: Floats, y: SurvivalTarget) -> Floats:
        """Return 1 minus the concordance."""
        flat_scores = scores.reshape(np.prod(scores.shape[:-2], dtype=int), len(y))
        return np.reshape([_estimate_loss(row, y)[0] for row in flat_scores], scores.shape[:-2])

    def compute_candidate_weights(
        self, scores: Floats, y: SurvivalTarget, *, is_ensemble: bool, pipeline_names: Sequence[str]
    ) -> EnsembleWeights:
        """Blend by `BLEND_WEIGHTS`, and scale the blend to a log hazard ratio by a Cox model."""
        weights = [BLEND_WEIGHTS.get(key, 1) / pipeline_names.count(key) for key in pipeline_names]
        fractions = np.array(weights) / sum(weights)
        if not is_ensemble:
            fractions = np.eye(len(scores))[self.compute_loss(scores, y).argmin()]
        blend = np.tensordot(fractions, scores, 1)
        sd = float(blend.std()) if len(np.unique(blend)) > 1 else 1.0
        slope = max(fit_cox(blend / sd, y, np.eye(1)).coefficients[0], MIN_SLOPE) / sd
        loss, standard_error = _estimate_loss(blend[:, 0], y)
        return EnsembleWeights(
            fractions, slope * fractions, np.zeros(1), loss, standard_error, slope * blend
        )

    def fit_decision_rule(self, y: SurvivalTarget, out_of_fold_scores: Floats | None) -> Self:
        """Fit the cut-offs and baseline hazards. None is the value of a single patient."""
        if out_of_fold_scores is None or np.isnan(out_of_fold_scores).all():
            out_of_fold_scores = np.zeros((len(y), 1))
        scored_mask = ~np.isnan(out_of_fold_scores[:, 0])
        scores = out_of_fold_scores[scored_mask, 0]
        half_width = max(round(CUTOFF_WINDOW * len(scores)), (MIN_PATIENTS + 1) // 2)
        starts = [max(len(scores) * index // 3 - half_width, 0) for index in (1, 2)]
        return replace(
            self,
            score_mean=float(scores.mean()),
            score_sd=float(scores.std()),
            cutoffs=tuple(
                float(np.sort(scores)[start : start + 2 * half_width].mean()) for start in starts
            ),
            baselines=(self._fit_baselines(scores, y[scored_mask]),),
        )

    def add_domain(self, scores: Floats, y: SurvivalTarget | None) -> tuple[Self, float, float]:
        """Give `scores` the training distribution. With `y`, also fit the lab's baseline hazard."""
        if (sample_count := len(scores)) < MIN_REFERENCE_SAMPLES:
            raise InputError(
                t"Risk groups for another lab require at least {MIN_REFERENCE_SAMPLES} reference "
                t"samples; the input has {sample_count}.",
                code="too_few_reference_samples",
            )
        gain = self.score_sd / (float(scores.std()) or 1.0)
        baselines = self.baselines[0]
        if y is not None:
            survival_target.check_event_count(y, np.arange(len(y)))
            survival_target.check_horizon(y, self.horizon)
            baselines = self._fit_baselines(gain * scores + self.score_mean, y)
        return replace(self, baselines=(*self.baselines, baselines)), gain, self.score_mean

    def _fit_baselines(self, scores: Floats, y: SurvivalTarget) -> Floats:
        """Return an entry of `baselines`. A cohort with too little follow-up has the pooled one."""
        if has_mixed_time_units(y):
            return np.empty((0, 2))
        pooled_y = create_survival_target(y["time"], y["event"])
        pooled_hazard = compute_baseline_hazard(scores, pooled_y, self.horizon)
        rows = []
        for cohort in np.unique(y["cohort"]):
            mask = y["cohort"] == cohort
            hazard = pooled_hazard
            if min(survival_target.count_at_horizon(y[mask], self.horizon)) >= MIN_PATIENTS:
                hazard = compute_baseline_hazard(scores[mask], y[mask], self.horizon)
            rows.append((mask.mean(), hazard))
        return np.array(rows)

    @property
    def score_tolerance(self) -> float:
        return self.score_sd

    def compute_columns(self, scores: Floats, domain_indices: Ints) -> Columns:
        """Return the outputs. A sample's cohort is unknown, so its probability is their mean."""
        probabilities = np.full(len(scores), np.nan)
        for index, baselines in enumerate(self.baselines):
            if len(baselines):
                mask = domain_indices == index
                fractions, hazards = baselines.T
                risks = -np.expm1(-np.exp(scores[mask, None]) * hazards)
                probabilities[mask] = (risks * fractions).sum(axis=1)
        risk_groups = np.array(RISK_GROUPS)[np.searchsorted(self.cutoffs, scores)]
        return {
            "risk_score": scores,
            "risk_group": np.where(domain_indices >= 0, risk_groups, ""),
            "event_probability": probabilities,
        }

    def estimate_metric(
        self, outputs: Columns, rows: Ints, y: Target, groups: Ints, *, cross_validated: bool
    ) -> Estimate | None:
        stratified_y = stratify_by_fold(y[rows], outputs.get("fold"))
        estimate = estimate_concordance(outputs["risk_score"], stratified_y, groups[rows])
        if estimate is None:
            return None
        return Estimate("c_index", estimate.auc, estimate.get_interval(cross_validated), CHANCE)

    def compute_primary_metric(self, outputs: Columns, y: SurvivalTarget) -> float:
        stratified_y = stratify_by_fold(y, outputs.get("fold"))
        estimate = estimate_concordance(outputs["risk_score"], stratified_y, np.arange(len(y)))
        return estimate.auc if estimate else np.nan

    def compute_metrics(
        self,
        outputs: Columns,
        rows: Ints,
        y: SurvivalTarget,
        groups: Ints,
        *,
        cross_validated: bool,
        uncertain_below: float = 0.0,
        training_size_ratio: float = 1.0,
    ) -> SurvivalMetrics:
        return summary.compute_survival_metrics(
            outputs, y[rows], groups[rows], self.horizon, cross_validated=cross_validated
        )


def _estimate_loss(scores: Floats, y: SurvivalTarget) -> tuple[float, float]:
    """Return 1 minus the concordance of `scores`, and its standard error."""
    estimate = estimate_concordance(scores, y, np.arange(len(y)))
    if estimate is None:
        return 1 - CHANCE, 0.0
    return 1 - estimate.auc, float(np.linalg.norm(estimate.influence))
