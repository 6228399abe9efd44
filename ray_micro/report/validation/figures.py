"""The calibration plot, the decision curve and the forest plot of subgroups."""

from collections.abc import Sequence

import numpy as np

from ray_micro.metrics.calibration import RISK_THRESHOLDS, Calibration, DecisionCurve
from ray_micro.report.analyses.incremental_value import draw_incremental_value
from ray_micro.report.components import svg
from ray_micro.report.components.figure import (
    Figure,
    ForestRow,
    draw_calibration_plot,
    draw_forest_plot,
)
from ray_micro.report.components.formatting import format_count, format_percent
from ray_micro.report.components.svg import Axis, Plot
from ray_micro.report.components.tables import format_tsv
from ray_micro.report.task_report import get_task_report
from ray_micro.workflow.validate import Validation

MIN_BENEFIT_FRACTION = -0.2  # of the prevalence: a decision curve is cut off below it


def draw_validation_figures(validation: Validation) -> list[Figure]:
    """Draw every figure of a validation report."""
    figures = get_task_report(validation.model.task).draw_validation_figures(validation)
    diagnostics = validation.diagnostics
    if diagnostics.calibration and diagnostics.calibration.bins:
        is_risk = bool(diagnostics.decision_curves)
        figures.append(_draw_calibration(diagnostics.calibration, is_risk=is_risk))
    if diagnostics.decision_curves:
        figures.append(_draw_decision_curves(diagnostics.decision_curves))
    figures += draw_incremental_value(validation.incremental_value)
    if validation.subgroups:
        figures.append(_draw_subgroups(validation))
    return figures


def _draw_calibration(calibration: Calibration, *, is_risk: bool) -> Figure:
    rows = [
        (entry.predicted, entry.observed, *entry.interval, entry.n) for entry in calibration.bins
    ]
    outcome = svg.truncate_label(calibration.outcome, 170)
    plot = draw_calibration_plot(np.array(rows)[:, :4], outcome, "Bin of samples", is_risk=is_risk)
    samples = format_count(sum(entry.n for entry in calibration.bins), "sample")
    caption = (
        f"Observed against predicted, for {samples} in "
        f"{format_count(len(rows), 'quantile bin')}. Above the diagonal, predictions are too low."
    )
    tsv = format_tsv(["predicted", "observed", "low", "high", "n"], rows)
    return Figure("calibration", "Calibration", caption, plot, tsv)


def _draw_decision_curves(curves: Sequence[DecisionCurve]) -> Figure:
    drawn_curves = curves[: len(svg.PALETTE)]
    maximum = max(curve.prevalence for curve in drawn_curves)
    y_axis = Axis.from_values("Net benefit", [MIN_BENEFIT_FRACTION * maximum, maximum])
    plot = Plot(Axis.from_values("Threshold probability", [0, 1], percent=True), y_axis)
    plot.plot_line([0, 1], [0, 0], svg.TEXT_COLOR, 1, label="Treat none")
    for series, curve in enumerate(drawn_curves):
        color = svg.get_series_color(series)
        benefits = np.maximum(curve.model, y_axis.low)
        plot.plot_line(RISK_THRESHOLDS, benefits, color, label=f"Model: {curve.outcome}")
        mask = curve.treat_all >= y_axis.low
        label = f"Treat all: {curve.outcome}"
        plot.plot_line(
            RISK_THRESHOLDS[mask], curve.treat_all[mask], color, 1, svg.DASH_PATTERN, label=label
        )
    plot.draw_legend()
    caption = (
        "Net benefit is true positives minus weighted false positives, per sample, if samples are "
        "treated from the threshold probability on. The axis cuts off lower values."
    )
    if len(curves) == 1:
        caption += f" The prevalence is {format_percent(curves[0].prevalence)}."
    elif len(curves) > len(drawn_curves):
        caption += f" The TSV file has the classes after the first {len(drawn_curves)}."
    rows = (
        [curve.outcome, *point]
        for curve in curves
        for point in zip(RISK_THRESHOLDS, curve.model, curve.treat_all, strict=True)
    )
    tsv = format_tsv(["outcome", "threshold", "net_benefit", "treat_all"], rows)
    return Figure("decision", "Decision curve", caption, plot, tsv)


def _draw_subgroups(validation: Validation) -> Figure:
    estimate = validation.estimate
    report = get_task_report(validation.model.task)
    rows = [
        ForestRow(f"{name}: {level.name}", level.value, *level.interval)
        for name, analysis in validation.subgroups.items()
        for level in analysis.levels
        if level.value is not None and level.interval
    ]
    overall_row = ForestRow("All samples", estimate.value, *estimate.interval)
    plot = draw_forest_plot(
        rows,
        estimate.baseline,
        report.METRIC_LABELS[estimate.name],
        percent=report.format_primary_metric(1).endswith("%"),
        summary_rows=[overall_row],
    )
    caption = "Each subgroup is scored separately. Small subgroups differ by chance."
    tsv = format_tsv(["subgroup", estimate.name, "low", "high"], [*rows, overall_row])
    return Figure("subgroups", "Subgroups", caption, plot, tsv)
