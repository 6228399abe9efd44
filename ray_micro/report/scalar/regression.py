"""The report sections of a numeric target."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from ray_micro.arrays import Floats
from ray_micro.metrics.intervals import FOLD_DEPENDENCE
from ray_micro.metrics.regression import RegressionMetrics
from ray_micro.report.components.figure import Figure
from ray_micro.report.components.formatting import format_decimal, format_percent
from ray_micro.report.components.summary import PerformanceSummary
from ray_micro.report.components.svg import Axis, Plot
from ray_micro.report.components.tables import Table, format_tsv
from ray_micro.report.scalar.base import ScalarReport
from ray_micro.tasks.scalar import Columns

if TYPE_CHECKING:
    from ray_micro.study.study import Study


class RegressionReport(ScalarReport):
    """The `TaskReport` of `RegressionTask`."""

    FOOTNOTE = "A prediction interval covers 90% of samples like the training ones, on average."
    METRIC_LABELS: Mapping[str, str] = {"r2": "R²", "correlation": "Correlation"}
    BATCH_METHOD = "computed against each batch's own mean, from the pooled sums of squares"

    def describe_target(self, study: Study) -> str:
        """Return the name of the outcome."""
        return f"the numeric outcome '{study.label}'" if study.label else "a numeric outcome"

    def describe_target_distribution(self, study: Study) -> str:
        """Return the outcome's median and range."""
        low, median, high = map(_format_value, np.quantile(study.y, [0, 0.5, 1]))
        return f"{study.label or 'outcome'}: median {median}, range {low} to {high}"

    def summarize_metrics(self, metrics: RegressionMetrics) -> PerformanceSummary:
        """State the errors, and the coverage of the prediction intervals."""
        rows = [
            ["R²", format_decimal(metrics.r2)],
            ["Pearson correlation", format_decimal(metrics.correlation)],
            ["Mean absolute error", _format_value(metrics.mae)],
            ["Root mean squared error", _format_value(metrics.rmse)],
        ]
        remark = "No sample got a prediction interval. For another lab or platform, use adapt."
        if metrics.interval_width is not None:
            remark = (
                f"The 90% prediction intervals cover {format_percent(metrics.interval_coverage)} "
                f"of the observed values, with a mean width of "
                f"{_format_value(metrics.interval_width)}. Out-of-distribution samples get none."
            )
        return PerformanceSummary(
            evidence=[
                f"The mean absolute error is {_format_value(metrics.mae)}, against "
                f"{_format_value(metrics.baseline_mae)} for always predicting the median."
            ],
            table=Table(["Metric", "Value"], "<>", rows),
            utility_remarks=[],
            reliability_remarks=[remark],
        )

    def describe_metric_methods(self, *, cross_validated: bool) -> list[str]:
        """Describe R², its CI and the prediction interval."""
        inflation = f", with the variance multiplied by {FOLD_DEPENDENCE:g} for the dependence"
        return [
            "R² is 1 minus the ratio of the mean squared error to the outcome's variance. Its 95% "
            "confidence interval (CI) is by the delta method on the logarithm of that ratio, "
            f"clustered by patient{f'{inflation} between folds' * cross_validated}.",
            "A refused sample was scored as the mean outcome, and omitted from the correlation.",
            *["Prediction intervals were calibrated on out-of-fold residuals."] * cross_validated,
        ]

    def draw_prediction_figures(
        self, metrics: RegressionMetrics, outputs: Columns, y: Floats
    ) -> list[Figure]:
        """Draw observed against predicted values."""
        scored_mask = ~np.isnan(outputs["predicted"])
        predicted = outputs["predicted"][scored_mask]
        observed = y[scored_mask]
        values = np.concatenate([predicted, y])
        axis = Axis.from_values("Predicted", values)
        plot = Plot(axis, Axis.from_values("Observed", values))
        limits = [axis.low, axis.high]
        plot.plot_reference_line(limits, limits, label="Observed = predicted")
        plot.plot_points(predicted, observed, radius=2.5, label="Sample")
        plot.draw_legend()
        caption = "Each sample was predicted by a model that was not trained on it."
        tsv = format_tsv(["predicted", "observed"], zip(predicted, observed, strict=True))
        return [Figure("observed", "Observed against predicted", caption, plot, tsv)]


def _format_value(value: float) -> str:
    return np.format_float_positional(value, 3, fractional=False, trim="-")
