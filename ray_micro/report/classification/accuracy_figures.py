"""Figures of classification performance: confusion matrix, ROC, calibration and forest plots."""

from typing import TYPE_CHECKING

import numpy as np

from ray_micro.arrays import Floats, Ints
from ray_micro.metrics.classification import ClassificationMetrics, compute_calls
from ray_micro.metrics.curves import compute_calibration_bins, compute_roc_curve
from ray_micro.report.components import svg
from ray_micro.report.components.figure import (
    PREDICTION_INTERVAL_LABEL,
    Figure,
    ForestRow,
    draw_forest_plot,
)
from ray_micro.report.components.formatting import format_mean_count
from ray_micro.report.components.svg import Axis, Canvas, Plot, estimate_text_width, truncate_labels
from ray_micro.report.components.tables import format_tsv

if TYPE_CHECKING:
    from ray_micro.metrics.by_batch import BatchCheck
    from ray_micro.metrics.operating_point import OperatingPoint
    from ray_micro.workflow.assessment import Assessment
    from ray_micro.workflow.validate import Validation

MAX_HALF_WIDTH_CLASSES = 4
MAX_FOREST_BATCHES = 40
HIGHLIGHTED_CURVE_COUNT = 3  # if there are more classes than colours
MIN_DARK_CELL_FRACTION = 0.7  # above it, a cell of the confusion matrix has white text


def draw_assessment_figures(assessment: Assessment) -> list[Figure]:
    """Draw the performance of a cross-validated classifier, and its batch check."""
    evaluation = assessment.evaluation
    figures = _draw_prediction_figures(
        evaluation, evaluation.probabilities, evaluation.y_true, evaluation.operating_point
    )
    if evaluation.batch and evaluation.batch.left_out:
        figures.append(_draw_batch_forest_plot(evaluation.batch))
    return figures


def draw_validation_figures(validation: Validation) -> list[Figure]:
    """Draw the performance of a classifier on the scored samples of `validation`."""
    probabilities = validation.predictions.balanced_probabilities[validation.rows]
    figures = _draw_prediction_figures(
        validation.metrics, probabilities, validation.y_true, validation.operating_point
    )
    return [figure for figure in figures if figure.name != "calibration"]  # it has its own


def _draw_prediction_figures(
    metrics: ClassificationMetrics,
    probabilities: Floats,
    y_true: Ints,
    point: OperatingPoint | None,
) -> list[Figure]:
    """Draw the confusion matrix and, if `y_true` has two classes or more, ROC and calibration."""
    figures = [_draw_confusion_matrix(metrics)]
    if metrics.auc is not None:
        is_called = compute_calls(probabilities) >= 0
        probabilities = probabilities[is_called]
        y_true = y_true[is_called]
        figures.append(_draw_roc_curves(metrics, probabilities, y_true, point))
        figures.append(_draw_calibration_curve(metrics, probabilities, y_true, point))
    return figures


def _draw_confusion_matrix(metrics: ClassificationMetrics) -> Figure:
    names = list(metrics.per_class)
    counts = np.array(metrics.confusion)
    caption = "Samples by true and predicted class. A cell's shade is its fraction of the row."
    if refused_count := round(sum(entry.n for entry in metrics.per_class.values()) - counts.sum()):
        caption += f" Refused, and so not shown: {refused_count:,}."
    if (counts % 1).any():
        caption += " Counts are averaged over the repeats."
    rows = ([name, *row] for name, row in zip(names, metrics.confusion, strict=True))
    tsv = format_tsv(["label", *names], rows)
    canvas = _draw_count_grid(names, counts)
    if canvas.width > svg.HALF_WIDTH:
        canvas.narrow_version = _draw_count_list(names, counts)
    return Figure("confusion", "Confusion matrix", caption, canvas, tsv)


def _draw_count_list(names: list[str], counts: Floats) -> Canvas:
    """Draw the nonzero cells of the square matrix `counts` as a list, grouped by true class."""
    canvas = Canvas(svg.HALF_WIDTH, 4)
    labels = truncate_labels(names, svg.HALF_WIDTH - 130)
    for row in np.flatnonzero(counts.any(axis=1)).tolist():
        canvas.draw_text(2, canvas.height + 12, f"True class: {labels[row]}")
        canvas.height += 22
        for column in sorted(np.flatnonzero(counts[row]).tolist(), key=row.__ne__):
            _draw_count_cell(canvas, counts, row, column, (14, canvas.height, 56, 18))
            text = "correct" if column == row else f"called {labels[column]}"
            canvas.draw_text(76, canvas.height + 9, text, fill=svg.GRAY)
            canvas.height += 18
    return canvas


def _draw_count_cell(
    canvas: Canvas, counts: Floats, row: int, column: int, box: tuple[float, float, float, float]
) -> None:
    """Draw one of `counts` in the (x, y, width, height) `box`, shaded by its fraction of `row`."""
    x, y, width, height = box
    fraction = counts[row, column] / counts[row].sum()
    canvas.add_element(
        "rect",
        x=x + 0.5,
        y=y + 0.5,
        width=width - 1,
        height=height - 1,
        fill=svg.BLUE if row == column else svg.RED,
        fill_opacity=0.1 + 0.9 * fraction,
    )
    color = "#fff" if fraction > MIN_DARK_CELL_FRACTION else svg.TEXT_COLOR
    text = format_mean_count(counts[row, column])
    canvas.draw_text(x + width / 2, y + height / 2, text, "middle", color)


def _draw_count_grid(names: list[str], counts: Floats) -> Canvas:
    """Draw the square matrix `counts`. Columns are numbered if `names` do not fit above them."""
    size = len(names)
    width = svg.HALF_WIDTH if size <= MAX_HALF_WIDTH_CLASSES else svg.FULL_WIDTH
    row_labels = truncate_labels(names, width * 0.3)
    label_width = max(map(estimate_text_width, row_labels))
    count_width = max(estimate_text_width(format_mean_count(count)) for count in np.unique(counts))
    cell_width = max(
        min(100, (width - label_width - 64) // size),
        count_width + 4,
        estimate_text_width(str(size)) + 4,
    )
    cell_height = max(20, min(90, 240 // size, cell_width))
    column_labels = names
    if max(map(estimate_text_width, names)) > cell_width - 6 or row_labels != names:
        column_labels = [str(number) for number in range(1, size + 1)]
        row_labels = [f"{label} ({number})" for number, label in enumerate(row_labels, 1)]
    left = 32 + max(map(estimate_text_width, row_labels))
    top = 42
    grid_width = size * cell_width
    grid_height = size * cell_height
    canvas = Canvas(max(width, left + grid_width + 2), top + grid_height + 4)
    canvas.draw_text(left + grid_width / 2, 10, "Predicted class", "middle")
    canvas.draw_vertical_text(9, top + grid_height / 2, "True class")
    canvas.draw_rectangle(left, top, grid_width, grid_height, "#f4f6f8")
    for index in range(size):
        canvas.draw_text(left - 7, top + (index + 0.5) * cell_height, row_labels[index], "end")
        canvas.draw_text(
            left + (index + 0.5) * cell_width, top - 10, column_labels[index], "middle"
        )
        canvas.draw_rectangle(left, top + index * cell_height - 0.5, grid_width, 1, "#fff")
        canvas.draw_rectangle(left + index * cell_width - 0.5, top, 1, grid_height, "#fff")
    for row, column in np.argwhere(counts).tolist():
        box = (left + column * cell_width, top + row * cell_height, cell_width, cell_height)
        _draw_count_cell(canvas, counts, row, column, box)
    return canvas


def _draw_roc_curves(
    metrics: ClassificationMetrics,
    probabilities: Floats,
    y_true: Ints,
    point: OperatingPoint | None,
) -> Figure:
    names = list(metrics.per_class)
    entries = enumerate(metrics.per_class.values())
    aucs = {index: entry.auc for index, entry in entries if entry.auc is not None}
    curves = {index: compute_roc_curve(probabilities[:, index], y_true == index) for index in aucs}
    highlighted = list(aucs)
    caption = "One-vs-rest curves."
    if len(names) == 2:
        highlighted = [names.index(point.positive) if point else 1]
        caption = "The two classes' curves mirror each other, so one is drawn."
        del curves[1 - highlighted[0]]
    elif len(highlighted) > len(svg.PALETTE):
        highlighted = sorted(aucs, key=aucs.__getitem__)[:HIGHLIGHTED_CURVE_COUNT]
        caption += f" The {HIGHLIGHTED_CURVE_COUNT} with the lowest AUC are in colour."
    plot = _create_unit_plot("False positive rate (1 \u2212 specificity)", "Sensitivity", "Chance")
    for index in sorted(curves.keys() - highlighted):
        false_positive_rates, sensitivities, _ = curves[index]
        plot.plot_line(
            false_positive_rates, sensitivities, svg.LIGHT_GRAY, 0.8, label="Other classes"
        )
    for series, index in enumerate(highlighted):
        false_positive_rates, sensitivities, _ = curves[index]
        plot.plot_line(false_positive_rates, sensitivities, svg.get_series_color(series))
    if point:
        plot.plot_points(
            [1 - point.specificity],
            [point.sensitivity],
            series=1,
            radius=6,
            label="Operating point",
        )
        caption += " The marker is the observed operating point."
        if round(np.sum(metrics.confusion)) < sum(entry.n for entry in metrics.per_class.values()):
            caption += " It counts refused samples as errors, whereas the curve omits them."
    labels = truncate_labels(names, 280)
    legend = [f"{labels[index]}, AUC {aucs[index]:.3f}" for index in highlighted]
    plot.draw_legend(legend, lines=True)
    rows = (
        [names[index], *vertex]
        for index, curve in curves.items()
        for vertex in zip(*curve, strict=True)
    )
    tsv = format_tsv(["class", "false_positive_rate", "sensitivity", "threshold"], rows)
    return Figure("roc", "ROC", f"{caption} The dashed line is chance.", plot, tsv)


def _draw_calibration_curve(
    metrics: ClassificationMetrics,
    probabilities: Floats,
    y_true: Ints,
    point: OperatingPoint | None,
) -> Figure:
    """Plot the positive class of `point`, as a threshold makes calls of less probable classes."""
    sample_count = sum(entry.n for entry in metrics.per_class.values())
    class_index = list(metrics.per_class).index(point.positive) if point else None
    bins = compute_calibration_bins(probabilities, y_true, sample_count, class_index)
    predicted = [entry.probability for entry in bins]
    observed = [entry.accuracy for entry in bins]
    name = truncate_labels([point.positive], 120)[0] if point else "the predicted class"
    y_label = f"Observed fraction of {name}" if point else "Observed accuracy"
    plot = _create_unit_plot(
        f"Probability of {name} (equal priors)", y_label, "Perfect calibration"
    )
    if point and (threshold := point.equal_prior_threshold) and len(metrics.per_class) == 2:
        label = f"Final model's threshold: {threshold:.3g}"
        plot.plot_line([threshold, threshold], [0, 1], svg.RED, 1, label=label)
    plot.plot_line(predicted, observed, svg.BLUE, 1)
    plot.plot_points(predicted, observed, radius=4, label="Observed")
    plot.draw_legend()
    caption = (
        f"Each point is a bin of about {round(len(y_true) / len(bins)):,} predictions, with "
        "classes weighted equally. Below the dashed line, the probabilities are too high."
    )
    rows = ([entry.probability, entry.accuracy, entry.call_count] for entry in bins)
    tsv = format_tsv(["probability", "right", "calls"], rows)
    return Figure("calibration", "Calibration", caption, plot, tsv)


def _create_unit_plot(x_label: str, y_label: str, diagonal_label: str) -> Plot:
    """Return a plot with both axes from 0 to 100%, and a dashed diagonal."""
    plot = Plot(
        Axis.from_values(x_label, [0, 1], percent=True),
        Axis.from_values(y_label, [0, 1], percent=True),
    )
    plot.plot_reference_line([0, 1], [0, 1], label=diagonal_label)
    return plot


def _draw_batch_forest_plot(batch: BatchCheck) -> Figure:
    rows = [
        ForestRow(entry.name, entry.balanced_accuracy, *entry.interval)
        for entry in batch.batches
        if entry.interval and entry.balanced_accuracy is not None
    ]
    means = {"Mean in a new batch": batch.left_out, "Mean in a known batch": batch.within}
    summary_rows = [
        ForestRow(label, mean.balanced_accuracy, *mean.interval)
        for label, mean in means.items()
        if mean
    ]
    if batch.left_out and batch.prediction_interval:
        row = ForestRow(PREDICTION_INTERVAL_LABEL, batch.left_out.value, *batch.prediction_interval)
        summary_rows.insert(1, row)
    chance = min(mean.chance for mean in means.values() if mean)
    plot = draw_forest_plot(
        rows[:MAX_FOREST_BATCHES],
        chance,
        "Balanced accuracy",
        percent=True,
        summary_rows=summary_rows,
    )
    caption = (
        "Each batch, predicted by a model trained on other batches, with its 95% CI. A known batch "
        "is one whose other samples were in the training set. The dashed line is chance."
    )
    if len(rows) > MAX_FOREST_BATCHES:
        caption += f" The table has the batches after the first {MAX_FOREST_BATCHES}."
    tsv = format_tsv(["batch", "balanced_accuracy", "low", "high"], [*rows, *summary_rows])
    return Figure("forest", "Leave-one-cohort-out cross-validation", caption, plot, tsv)
