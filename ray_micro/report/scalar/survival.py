"""The report sections of censored survival."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from ray_micro.methods.survival.target import SurvivalTarget
from ray_micro.metrics.intervals import FOLD_DEPENDENCE
from ray_micro.metrics.survival.summary import SurvivalMetrics
from ray_micro.report.components.figure import Figure, draw_calibration_plot
from ray_micro.report.components.formatting import (
    format_count,
    format_decimal,
    format_interval,
    format_percent,
    format_significance,
)
from ray_micro.report.components.summary import PerformanceSummary
from ray_micro.report.components.svg import GRAY, Axis, Plot, get_series_color
from ray_micro.report.components.tables import Table, format_tsv
from ray_micro.report.scalar.base import ScalarReport
from ray_micro.tasks.scalar import Columns

if TYPE_CHECKING:
    from ray_micro.study.study import Study

ROW_HEIGHT = 15  # pixels, in the table of numbers at risk
_SERIES = {"low": 0, "intermediate": 2, "high": 1}


class SurvivalReport(ScalarReport):
    """The `TaskReport` of `SurvivalTask`."""

    FOOTNOTE = "Risk groups and event probabilities apply to patients like those in training."
    METRIC_LABELS: Mapping[str, str] = {"c_index": "Concordance", "horizon_auc": "AUC at horizon"}
    POOLING_NOTE = " This too compares only patients of the same cohort."
    SPLIT_CRITERION = "of Gehan's rank scores"

    def describe_target(self, study: Study) -> str:
        """Return the number of events."""
        return format_count(int(study.y["event"].sum()), "event")

    def describe_target_distribution(self, study: Study) -> str:
        """Return the number of events and of censored samples."""
        return f"{self.describe_target(study)}, {np.count_nonzero(~study.y['event']):,} censored"

    def summarize_metrics(self, metrics: SurvivalMetrics) -> PerformanceSummary:
        """State the hazard ratios and the AUC, and tabulate the risk groups."""
        ratios = {
            "of the high against the low risk group": metrics.hazard_ratio,
            "per standard deviation of risk score": metrics.hazard_ratio_per_sd,
        }
        evidence = [
            f"The hazard ratio {contrast} is {ratio.value:.2f} (95% CI {ratio.interval[0]:.2f} to "
            f"{ratio.interval[1]:.2f}; {format_significance(ratio.p_value)})."
            for contrast, ratio in ratios.items()
            if ratio
        ]
        if metrics.horizon_auc is not None:
            evidence.append(
                f"The AUC for an event by time {metrics.horizon:g}, the horizon, is "
                f"{format_decimal(metrics.horizon_auc)} (95% CI "
                f"{format_interval(metrics.horizon_auc_interval, format_decimal)})."
            )
        remarks = []
        if ungrouped_count := metrics.n_ungrouped:
            remarks.append(
                f"{ungrouped_count:,} of {metrics.n_patients:,} patients have no risk group or "
                "event probability, being refused or unlike the training samples. For another lab "
                "or platform, use adapt."
            )
        header = ["Risk group", "Patients", "Events", f"Predicted by {metrics.horizon:g}"]
        rows = [
            [
                group.name,
                f"{group.n_patients:,}",
                f"{group.n_events:,}",
                format_percent(group.predicted),
                format_percent(group.observed),
                format_interval(group.observed_interval),
            ]
            for group in metrics.risk_groups
        ]
        table = Table([*header, "Observed", "95% CI"], "<>>>>>", rows)
        return PerformanceSummary(
            evidence=evidence, table=table, utility_remarks=[], reliability_remarks=remarks
        )

    def describe_metric_methods(self, *, cross_validated: bool) -> list[str]:
        """Describe the concordance, the risk groups and the metrics at the horizon."""
        sentences = [
            "Harrell's concordance and the time-dependent AUC, with inverse probability of "
            "censoring weights, compare samples of the same cohort. Their 95% confidence intervals "
            "(CIs) use the infinitesimal jackknife, clustered by patient.",
            "Risk groups are cut at the tertiles of out-of-fold training scores. Hazard ratios, "
            "with Wald CIs, are from Cox models with Efron's method for ties and a baseline hazard "
            "for each cohort. They and the Kaplan-Meier estimates use one prediction per patient.",
        ]
        if cross_validated:
            sentences.append(
                "Pairs were formed within folds if those were large enough, and the variances of "
                f"the concordance, AUC and hazard ratios were multiplied by {FOLD_DEPENDENCE:g} "
                "for the dependence between folds."
            )
        return sentences

    def draw_prediction_figures(
        self, metrics: SurvivalMetrics, outputs: Columns, y: SurvivalTarget
    ) -> list[Figure]:
        """Draw the risk groups' survival curves, and their calibration at the horizon."""
        figures = [_draw_survival_curves(metrics)] if metrics.curves else []
        rows = [
            (group.name, group.predicted, group.observed, *group.observed_interval)
            for group in metrics.risk_groups
            if group.predicted and group.observed_interval
        ]
        if not rows:
            return figures
        values = np.array([row[1:] for row in rows])
        plot = draw_calibration_plot(values, "the event", "Risk group", is_risk=True)
        caption = f"Mean predictions and Kaplan-Meier estimates at time {metrics.horizon:g}."
        tsv = format_tsv(["risk_group", "predicted", "observed", "low", "high"], rows)
        title = "Calibration at the horizon"
        return [*figures, Figure("risk_calibration", title, caption, plot, tsv)]


def _draw_survival_curves(metrics: SurvivalMetrics) -> Figure:
    last_time = max(curve.times[-1] for curve in metrics.curves.values())
    axis = Axis.from_values("Follow-up time", [0, last_time])
    plot = Plot(axis, Axis.from_values("Event-free", [0, 1], percent=True))
    if metrics.horizon <= axis.high:
        plot.plot_reference_line([metrics.horizon] * 2, [0, 1], label="Horizon")
    plot.draw_text(4, plot.height + 4, "Number at risk", fill=GRAY)
    plot.height += ROW_HEIGHT
    rows: list[tuple[object, ...]] = []
    for name, curve in metrics.curves.items():
        color = get_series_color(_SERIES[name])
        levels = np.repeat([1, *curve.survival], 2)[:-1]
        plot.plot_line([0, *np.repeat(curve.times, 2)], levels, color, label=name.capitalize())
        y = plot.height + 4
        plot.draw_rectangle(8, y - 2, 18, 4, color)
        for time, _ in axis.ticks:
            count = f"{curve.count_at_risk(time):,}"
            plot.draw_text(float(plot.scale_x(time)), y, count, "middle")
        plot.height += ROW_HEIGHT
        rows += [(name, *row) for row in np.c_[curve.times, curve.at_risk, curve.survival]]
    plot.draw_legend()
    caption = "Each patient was assigned to a risk group by a model that was not trained on them."
    tsv = format_tsv(["risk_group", "time", "at_risk", "survival"], rows)
    return Figure("kaplan_meier", "Kaplan-Meier curves by risk group", caption, plot, tsv)
