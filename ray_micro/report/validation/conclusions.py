"""Sentences and tables on discrimination, calibration, net benefit, subgroups and the baseline."""

from ray_micro.inspection.verdict import get_stored_estimate
from ray_micro.messages import format_truncated_list
from ray_micro.metrics.intervals import Interval
from ray_micro.metrics.paired import SIGNIFICANCE_LEVEL
from ray_micro.report.components.formatting import (
    NOT_AVAILABLE,
    format_count,
    format_decimal,
    format_difference,
    format_interval,
    format_percent,
    format_significance,
)
from ray_micro.report.components.tables import Table
from ray_micro.report.task_report import get_task_report
from ray_micro.tasks.base import POPULATION_LABELS
from ray_micro.workflow.validate import Validation

MIN_RELEVANT_PRIOR_INTERCEPT = 0.1  # log odds
MAX_LISTED_LEVELS = 4


def describe_discrimination(validation: Validation) -> list[str]:
    """State how well the samples are ranked, unless the primary estimate already does."""
    estimate = validation.diagnostics.discrimination
    if estimate is None or estimate.name == validation.estimate.name:
        return []
    subject = "The correlation, which no shift affects,"
    if estimate.name == "auc":
        mean = "mean " if len(validation.model.classes) > 2 else ""
        subject = f"The {mean}AUC, which no threshold affects,"
    refusals = ", without the refused samples" if "refused" in validation.status_counts else ""
    interval = format_interval(estimate.interval, format_decimal)
    return [f"{subject} is {estimate.value:.3f} (95% CI {interval}){refusals}."]


def describe_training_estimate(validation: Validation) -> list[str]:
    """State the model's cross-validated estimate, if it has one."""
    if not (estimate := get_stored_estimate(validation.model)):
        return []
    report = get_task_report(validation.model.task)
    format_value = report.format_primary_metric
    interval = format_interval(estimate.interval, format_value)
    return [
        f"{report.METRIC_LABELS[estimate.name]} in the training study's cross-validation was "
        f"{format_value(estimate.value)} (95% CI {interval}) "
        f"{POPULATION_LABELS[estimate.population]}."
    ]


def describe_calibration(validation: Validation) -> list[str]:
    """State the calibration slope and intercept, or why there are none."""
    calibration = validation.diagnostics.calibration
    obstacle = validation.diagnostics.calibration_obstacle
    if calibration is None:
        return [f"Calibration was not assessed: {obstacle}."]
    slope = "is not estimable, as the predictions separate the outcomes or do not vary"
    if calibration.slope is not None and calibration.slope_interval:
        slope = f"is {_format_coefficient(calibration.slope, calibration.slope_interval)}"
        low, high = calibration.slope_interval
        if low > 0 and not low <= 1 <= high:
            slope += f", so the predictions are too {'moderate' if low > 1 else 'extreme'}"
    if not (overall := calibration.overall):
        return [f"The calibration slope, ideally 1, {slope}. Risks were not assessed: {obstacle}."]
    means = f"The mean is {overall.observed:.4g} observed and {overall.predicted:.4g} predicted."
    subject = "Calibration"
    if validation.diagnostics.decision_curves:
        subject += f" for {calibration.outcome}"
        observed, predicted = map(format_percent, (overall.observed, overall.predicted))
        means = f"The rate is {observed} observed and {predicted} predicted."
    text = f"{subject}: the slope, ideally 1, {slope}."
    if calibration.intercept is not None and calibration.intercept_interval:
        intercept = _format_coefficient(calibration.intercept, calibration.intercept_interval)
        text += f" The intercept, ideally 0, is {intercept}."
    text += f" {means}"
    if abs(calibration.prior_intercept or 0) >= MIN_RELEVANT_PRIOR_INTERCEPT:
        text += (
            f" The probabilities assume a prevalence of {format_percent(calibration.prior)}, which "
            f"alone gives an intercept of {calibration.prior_intercept:.2f}."
        )
    return [text]


def describe_net_benefit(validation: Validation) -> list[str]:
    """State at which thresholds the model is useful, if there is one decision curve."""
    if len(validation.diagnostics.decision_curves) != 1:
        return []
    (curve,) = validation.diagnostics.decision_curves
    thresholds = "no threshold"
    if limits := curve.find_useful_range():
        low, high = (f"{limit:.0%}" for limit in limits)
        thresholds = f"thresholds of {low} to {high}" if low != high else f"a threshold of {low}"
    return [
        f"For {curve.outcome}, at a prevalence of {format_percent(curve.prevalence)}, the observed "
        f"net benefit exceeds that of treating all or none at {thresholds}."
    ]


def describe_baseline(validation: Validation) -> list[str]:
    """State the paired difference from the baseline model, if there is one."""
    if not (comparison := validation.baseline):
        return []
    report = get_task_report(validation.model.task)
    format_value = report.format_primary_metric
    conclusion = "not significantly different from"
    if comparison.is_significant:
        conclusion = f"significantly {'better' if comparison.difference > 0 else 'worse'} than"
    samples = format_count(comparison.n_samples, "sample")
    if comparison.n_samples < len(validation.rows):
        samples += " to which neither was fitted"
    difference = format_difference(
        comparison.difference, comparison.difference_interval, format_value
    )
    text = (
        f"The model is {conclusion} the baseline ({comparison.method}, {comparison.fingerprint}). "
        f"{report.METRIC_LABELS[comparison.estimate.name]} is "
        f"{format_value(comparison.estimate.value)} against "
        f"{format_value(comparison.baseline_estimate.value)} on the same {samples}: a paired "
        f"difference of {difference}, {format_significance(comparison.p_value)}."
    )
    if comparison.n_refused:
        text += f" The baseline refused {comparison.n_refused:,} of them."
    return [text]


def describe_subgroups(validation: Validation) -> list[str]:
    """State each annotation's test of heterogeneity, with the estimates that it compares."""
    report = get_task_report(validation.model.task)
    label = report.METRIC_LABELS[validation.estimate.name]
    sentences = []
    for name, analysis in validation.subgroups.items():
        exclusions = format_truncated_list(
            f"{level.name} ({level.exclusion})" for level in analysis.levels if level.exclusion
        )
        text = f"Fewer than two subgroups of '{name}' can be compared."
        if analysis.p_value is not None:
            conclusion = (
                "differs" if analysis.p_value < SIGNIFICANCE_LEVEL else "is not shown to differ"
            )
            values = (
                f"{report.format_primary_metric(level.value)} for {level.name}"
                for level in analysis.levels
                if level.value is not None and not level.exclusion
            )
            text = (
                f"{label} {conclusion} by '{name}' (test of heterogeneity, "
                f"{format_significance(analysis.p_value)}): "
                f"{format_truncated_list(values, MAX_LISTED_LEVELS)}."
            )
        sentences.append(f"{text} Not compared: {exclusions}." if exclusions else text)
    return sentences


def build_subgroup_table(validation: Validation) -> Table:
    """Return one row for each subgroup of each annotation."""
    report = get_task_report(validation.model.task)
    format_value = report.format_primary_metric
    label = report.METRIC_LABELS[validation.estimate.name]
    rows = [
        [
            f"{name}: {level.name}",
            f"{level.n:,}",
            NOT_AVAILABLE if level.value is None else format_value(level.value),
            format_interval(level.interval, format_value),
        ]
        for name, analysis in validation.subgroups.items()
        for level in analysis.levels
    ]
    return Table(["Subgroup", "Samples", label, "95% CI"], "<>>>", rows)


def _format_coefficient(value: float, interval: Interval) -> str:
    return f"{value:.3g} (95% CI {format_interval(interval, '{:.3g}'.format)})"
