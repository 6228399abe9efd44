"""The learning curve's conclusion, methods sentence and figure. Each is empty without a curve."""

from collections.abc import Callable

import numpy as np

from ray_micro.inspection.learning_curve import LearningCurve
from ray_micro.report.components import svg
from ray_micro.report.components.figure import Figure
from ray_micro.report.components.formatting import format_difference, join_with_and
from ray_micro.report.components.svg import Axis, Plot
from ray_micro.report.components.tables import format_tsv
from ray_micro.tasks.base import POPULATION_LABELS, Estimate

_CONCLUSIONS = {
    "rising": "More samples are likely to help (90% one-sided confidence in a gain)",
    "flat": "More samples are unlikely to raise the estimate much, but would narrow its CI",
    "unclear": "More samples may help, but the learning curve is too imprecise to show it",
    "no_signal": "Without a result above chance, the benefit of more samples cannot be judged",
}


def describe_learning_curve(
    curve: LearningCurve | None, format_metric: Callable[[float], str]
) -> list[str]:
    """State whether more samples are likely to help, and the gain that this rests on."""
    if curve is None:
        return []
    gain = format_difference(curve.gain.value, curve.gain.interval, format_metric)
    last_point = curve.points[-1]
    return [
        f"{_CONCLUSIONS[curve.trend]}. From {curve.gain_from:,.0f} to {last_point.n_patients:,.0f} "
        f"training patients, the estimate changed by {gain}, to {format_metric(last_point.value)}."
    ]


def describe_learning_curve_methods(curve: LearningCurve | None) -> list[str]:
    """Describe the subsampling and the test of the gain."""
    if curve is None:
        return []
    sizes = join_with_and(f"{point.n_patients:,.0f}" for point in curve.points[:-1])
    return [
        "For the learning curve, gene selection, tuning and fitting were repeated on nested, "
        f"stratified subsets of each training set (on average {sizes} patients), with the same "
        "test samples. Sizes were compared by a paired jackknife over patients."
    ]


def draw_learning_curve(
    curve: LearningCurve | None, estimate: Estimate, label: str, *, percent: bool
) -> list[Figure]:
    """Plot the metric of the primary `estimate`, named `label`, against the training size."""
    if curve is None:
        return []
    rows = [(point.n_patients, point.value, *point.interval) for point in curve.points]
    table = np.array(rows)
    x_axis = Axis.from_values("Patients in a training set", [0, 1.02 * table[-1, 0]], min_step=1)
    limits = [estimate.baseline, *table[:, 2:].flat]
    plot = Plot(x_axis, Axis.from_values(label, limits, percent=percent))
    plot.plot_reference_line([0, x_axis.high], [estimate.baseline] * 2, label="Chance")
    for size, _, low, high in rows:
        plot.plot_line([size, size], [low, high], svg.BLUE, 1, label="95% CI")
    plot.plot_line(table[:, 0], table[:, 1], svg.BLUE)
    plot.plot_points(table[:, 0], table[:, 1], radius=4, label="Estimate")
    plot.draw_legend()
    caption = (
        f"The estimate {POPULATION_LABELS[curve.population]}. Every size is tested on the same "
        "samples, so a gain can be significant although the CIs overlap."
    )
    tsv = format_tsv(["n_patients", estimate.name, "low", "high"], rows)
    return [Figure("learning", "Learning curve", caption, plot, tsv)]
