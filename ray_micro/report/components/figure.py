"""A figure with its caption and data, and the plots that several figures use."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ray_micro.arrays import Floats
from ray_micro.report.components import svg
from ray_micro.report.components.formatting import format_decimal, format_interval, format_percent
from ray_micro.report.components.svg import Axis, Canvas, Plot, estimate_text_width, truncate_labels

PREDICTION_INTERVAL_LABEL = "95% prediction interval"


@dataclass(frozen=True)
class Figure:
    """A drawing and its plotted values. `name` is a file stem, so it never contains user input."""

    name: str
    title: str
    caption: str
    canvas: Canvas
    tsv: bytes

    @property
    def svg(self) -> str:
        """The drawing as an SVG document."""
        return self.canvas.to_svg(self.title)

    @property
    def is_wide(self) -> bool:
        """Whether the figure spans the full width of the page."""
        return self.canvas.width > svg.HALF_WIDTH


class ForestRow(NamedTuple):
    """A labelled point estimate and its confidence limits."""

    label: str
    value: float
    low: float
    high: float


def draw_calibration_plot(values: Floats, outcome: str, label: str, *, is_risk: bool) -> Plot:
    """Plot the rows of `values`: the predicted and the observed `outcome`, and the latter's CI."""
    limits = [0, 1] if is_risk else values
    x_label = f"Predicted probability of {outcome}" if is_risk else f"Predicted {outcome}"
    x_axis = Axis.from_values(x_label, limits, percent=is_risk)
    plot = Plot(x_axis, Axis.from_values("Observed", limits, percent=is_risk))
    diagonal = [x_axis.low, x_axis.high]
    plot.plot_reference_line(diagonal, diagonal, label="Perfect calibration")
    for predicted, _, low, high in values:
        plot.plot_line([predicted, predicted], [low, high], svg.BLUE, 1, label="95% CI")
    plot.plot_points(values[:, 0], values[:, 1], radius=4, label=label)
    plot.draw_legend()
    return plot


def draw_forest_plot(
    rows: Sequence[ForestRow],
    baseline: float,
    axis_label: str,
    *,
    percent: bool,
    summary_rows: Sequence[ForestRow] = (),
    baseline_label: str = "Chance",
    maximum: float | None = 1,
) -> Plot:
    """Plot `rows`, then `summary_rows` in a second colour, with a dashed line at `baseline`.

    The axis extends at least to `maximum`. Each row's values are printed beside its interval or,
    in the narrow version, above it.
    """
    all_rows = [*rows, *summary_rows]
    limits = [limit for row in all_rows for limit in row[1:]]
    limits += [0.95 * baseline, baseline, baseline if maximum is None else maximum]
    axis = Axis.from_values(axis_label, limits, percent=percent)
    format_value = format_percent if percent else format_decimal
    value_texts = [
        f"{format_value(row.value)} ({format_interval((row.low, row.high), format_value)})"
        for row in all_rows
    ]
    value_width = max(map(estimate_text_width, value_texts))
    labels = [row.label for row in all_rows]

    def draw_at_width(width: int) -> Plot:
        is_stacked = width <= svg.HALF_WIDTH
        if is_stacked:
            plot = Plot(axis, [""] * len(labels), width, row_height=38)
            fitted_labels = truncate_labels(labels, plot.right - plot.left - value_width - 16)
        else:
            fitted_labels = truncate_labels(labels, 0.42 * width)
            plot = Plot(axis, fitted_labels, width, right_margin=value_width + 20)
        plot.plot_reference_line([baseline] * 2, [-0.5, len(labels) - 0.5], label=baseline_label)
        for index, row in enumerate(all_rows):
            series = 0 if index < len(rows) else 1
            y = float(plot.scale_y(index))
            if is_stacked:
                plot.draw_rectangle(plot.left + 1, y - 21, plot.right - plot.left, 14, "#fff")
                plot.draw_text(plot.left + 4, y - 14, fitted_labels[index])
                plot.draw_text(plot.right, y - 14, value_texts[index], "end")
            else:
                plot.draw_text(width - 4, y, value_texts[index], "end")
            plot.plot_line([row.low, row.high], [index, index], svg.get_series_color(series))
            plot.plot_points([row.value], [index], series, radius=5)
        plot.draw_legend(["Estimate and 95% CI"], lines=True)
        return plot

    plot = draw_at_width(svg.FULL_WIDTH)
    plot.narrow_version = draw_at_width(svg.HALF_WIDTH)
    return plot
