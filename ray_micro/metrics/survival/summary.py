"""All the metrics of one set of survival predictions."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ray_micro.arrays import Floats, Ints
from ray_micro.methods.survival.target import SurvivalTarget, has_mixed_time_units
from ray_micro.metrics.intervals import Interval
from ray_micro.metrics.survival.concordance import (
    CHANCE,
    estimate_concordance,
    estimate_horizon_auc,
    stratify_by_fold,
)
from ray_micro.metrics.survival.curves import KaplanMeier, compute_kaplan_meier
from ray_micro.metrics.survival.hazard_ratio import HazardRatio, compute_hazard_ratio

RISK_GROUPS = ("low", "intermediate", "high")


@dataclass(frozen=True)
class RiskGroup:
    """The patients of one risk group, and their `predicted` and `observed` event probabilities.

    Those are at the horizon, and None if there is no prediction or follow-up ends before it.
    """

    name: str
    n_patients: int
    n_events: int
    predicted: float | None
    observed: float | None
    observed_interval: Interval | None


@dataclass(frozen=True, kw_only=True)
class SurvivalMetrics:
    """Discrimination and calibration. All fields but `curves` are keys of ``metrics.json``.

    Attributes
    ----------
    c_index, horizon_auc
        Of all predictions, for pairs of samples within one fold and cohort.
    hazard_ratio, hazard_ratio_per_sd
        Of the high against the low risk group, and for one standard deviation of the risk score.
        Like `risk_groups`, they use each patient's first prediction.
    """

    c_index: float
    c_index_interval: Interval
    n_patients: int
    n_events: int
    n_ungrouped: int
    horizon: float
    horizon_auc: float | None
    horizon_auc_interval: Interval | None
    hazard_ratio: HazardRatio | None
    hazard_ratio_per_sd: HazardRatio | None
    risk_groups: list[RiskGroup]
    curves: dict[str, KaplanMeier] = field(repr=False)


def compute_survival_metrics(
    outputs: Mapping[str, NDArray[Any]],
    y: SurvivalTarget,
    groups: Ints,
    horizon: float,
    *,
    cross_validated: bool,
) -> SurvivalMetrics:
    """Evaluate the columns of `outputs`. `y` and `groups` have one entry for each of their rows."""
    scores = outputs["risk_score"]
    stratified_y = stratify_by_fold(y, outputs.get("fold"))
    c_index = estimate_concordance(scores, stratified_y, groups)
    has_time_unit = not has_mixed_time_units(y)
    auc = None
    if has_time_unit:
        auc = estimate_horizon_auc(scores, y, groups, horizon, stratified_y["cohort"])

    first_rows = np.unique(groups, return_index=True)[1]
    patients = y[first_rows]
    names = outputs["risk_group"][first_rows]
    indicators = np.column_stack([names == name for name in RISK_GROUPS[:0:-1]]).astype(float)
    probabilities = outputs["event_probability"][first_rows]
    scored_mask = ~np.isnan(scores[first_rows])
    standardized = scores[first_rows[scored_mask]]
    standardized /= standardized.std() if len(np.unique(standardized)) > 1 else 1
    fit_ratio = partial(compute_hazard_ratio, cross_validated=cross_validated)
    masks = {name: names == name for name in RISK_GROUPS if has_time_unit and name in names}
    return SurvivalMetrics(
        c_index=c_index.auc if c_index else CHANCE,
        c_index_interval=c_index.get_interval(cross_validated) if c_index else (0.0, 1.0),
        n_patients=len(patients),
        n_events=int(patients["event"].sum()),
        n_ungrouped=int(np.sum(names == "")),
        horizon=horizon,
        horizon_auc=auc.auc if auc else None,
        horizon_auc_interval=auc.get_interval(cross_validated) if auc else None,
        hazard_ratio=fit_ratio(indicators[names != ""], patients[names != ""]),
        hazard_ratio_per_sd=fit_ratio(standardized[:, None], patients[scored_mask]),
        risk_groups=[
            _summarize_group(name, patients[mask], probabilities[mask], horizon)
            for name, mask in masks.items()
        ],
        curves={name: compute_kaplan_meier(patients[mask]) for name, mask in masks.items()},
    )


def _summarize_group(
    name: str, y: SurvivalTarget, probabilities: Floats, horizon: float
) -> RiskGroup:
    curve = compute_kaplan_meier(y)
    survival = float(curve.get_survival(horizon))
    is_observed = curve.count_at_risk(horizon) > 0 or survival == 0
    low, high = curve.compute_interval(horizon)
    return RiskGroup(
        name=name,
        n_patients=len(y),
        n_events=int(y["event"].sum()),
        predicted=None if np.isnan(probabilities).any() else float(probabilities.mean()),
        observed=1 - survival if is_observed else None,
        observed_interval=(1 - high, 1 - low) if is_observed else None,
    )
