"""The calibration, net benefit and discrimination of predicted numbers and survival."""

from typing import TYPE_CHECKING, cast

import numpy as np

from ray_micro.arrays import Bools, Floats
from ray_micro.inspection.external.samples import Diagnostics, ScoredSamples
from ray_micro.metrics.calibration import (
    RISK_THRESHOLDS,
    Calibration,
    DecisionCurve,
    compute_design_effect,
    create_coefficient,
    fit_cox_slope,
    fit_linear,
)
from ray_micro.metrics.intervals import Interval
from ray_micro.metrics.survival.curves import compute_kaplan_meier
from ray_micro.tasks.base import Estimate

if TYPE_CHECKING:
    from ray_micro.tasks.survival import SurvivalTask

MIN_CORRELATION_SAMPLES = 4  # Fisher's variance is 1 / (n - 3)
MAX_CORRELATION = 1 - 1e-12
MIN_RISK = 1e-6  # keeps a logarithm finite


def diagnose_numbers(samples: ScoredSamples) -> Diagnostics:
    """Assess the predicted numbers of the samples that were not refused."""
    called = samples.take_samples(~np.isnan(samples.outputs["predicted"]))
    predicted = called.outputs["predicted"]
    y = called.y
    if called.patient_count < MIN_CORRELATION_SAMPLES or not (np.ptp(predicted) and np.ptp(y)):
        return Diagnostics()

    def estimate_mean(values: Floats, mask: Bools) -> tuple[float, Interval]:
        return fit_linear(np.ones((mask.sum(), 1)), values[mask], called.groups[mask])

    correlation = float(np.corrcoef(predicted, y)[0, 1].clip(-MAX_CORRELATION, MAX_CORRELATION))
    _, z_limits = create_coefficient(np.arctanh(correlation), 1 / (len(y) - 3), called.groups)
    low, high = np.tanh(z_limits).tolist()
    slope = fit_linear(
        np.column_stack([np.ones(len(y)), predicted - predicted.mean()]), y, called.groups
    )
    intercept = estimate_mean(y - predicted, np.ones(len(y), bool))
    return Diagnostics(
        discrimination=Estimate("correlation", correlation, (low, high), 0.0),
        calibration=Calibration.from_predictions(
            "value", predicted, lambda mask: estimate_mean(y, mask), slope, intercept
        ),
        centered_outputs=samples.outputs
        | {"predicted": samples.outputs["predicted"] + intercept[0]},
    )


def diagnose_survival(samples: ScoredSamples) -> Diagnostics:
    """Assess the risk scores, and any probabilities of an event by the model's horizon."""

    horizon = cast("SurvivalTask", samples.task).horizon
    outcome = f"an event by time {horizon:g}"
    scored = samples.take_samples(~np.isnan(samples.outputs["risk_score"]))
    slope = fit_cox_slope(scored.outputs["risk_score"][:, None], scored.y, scored.groups)
    discrimination = samples.estimate_metric()
    risk_mask = ~np.isnan(samples.outputs["event_probability"])
    risks = samples.outputs["event_probability"][risk_mask]
    y = samples.y[risk_mask]
    groups = samples.groups[risk_mask]
    if not ((y["time"] >= horizon).any() and y["event"][y["time"] <= horizon].any()):
        obstacle = f"this requires an event by time {horizon:g}, and follow-up until then"
        if not len(y):
            obstacle = "no sample has an event probability until the model is adapted to this lab"
        calibration = Calibration(outcome, slope[0], slope[1], None, None, None, [])
        return Diagnostics(discrimination, calibration, calibration_obstacle=obstacle)

    def observe_risk(mask: Bools) -> tuple[float, Interval]:
        curve = compute_kaplan_meier(y[mask])
        risk = 1 - float(curve.get_survival(horizon))
        margins = 1 - np.array(curve.compute_interval(horizon))[::-1] - risk
        low, high = np.clip(risk + margins * compute_design_effect(groups[mask]) ** 0.5, 0, 1)
        return risk, (float(low), float(high))

    observed, limits = observe_risk(np.ones(len(y), bool))
    intercept, low, high = np.log(np.maximum([observed, *limits], MIN_RISK) / risks.mean()).tolist()
    treated_masks = risks >= RISK_THRESHOLDS[:, None]
    treated_risks = np.array([observe_risk(mask)[0] if mask.any() else 0 for mask in treated_masks])
    true_positives, false_positives = treated_masks.mean(axis=1) * [
        treated_risks,
        1 - treated_risks,
    ]
    return Diagnostics(
        discrimination,
        Calibration.from_predictions(outcome, risks, observe_risk, slope, (intercept, (low, high))),
        [DecisionCurve.from_fractions(outcome, observed, true_positives, false_positives)],
    )
