"""Figures of the samples and genes by class: PCA, heat map and error against panel size."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ray_micro.arrays import Floats, Ints
from ray_micro.report.components import svg
from ray_micro.report.components.figure import Figure
from ray_micro.report.components.formatting import format_percent
from ray_micro.report.components.svg import Axis, Canvas, Plot, estimate_text_width, truncate_labels
from ray_micro.report.components.tables import format_tsv

if TYPE_CHECKING:
    from ray_micro.workflow.train import TrainingRun

MAX_HALF_WIDTH_CATEGORIES = 12
MARKER_RADII = ((150, 3.5), (1500, 2.5), (np.inf, 1.5))  # (maximum sample count, pixels)
MAX_HEATMAP_GENES = 30
MAX_HEATMAP_SAMPLES = 260
HEATMAP_TOP = 30  # pixels
HEATMAP_ROW_HEIGHT = 14
# ColorBrewer's RdBu, from z = -2.5 to 2.5 in steps of 0.5.
HEATMAP_COLORS = [
    "#053061",
    "#2166ac",
    "#4393c3",
    "#92c5de",
    "#d1e5f0",
    "#f7f7f7",
    "#fddbc7",
    "#f4a582",
    "#d6604d",
    "#b2182b",
    "#67001f",
]
MISSING_VALUE_COLOR = "#7f7f7f"  # RdBu has no grey
MIN_TICK_SPACING = 0.06  # as a fraction of the panel-size axis


def draw_study_figures(run: TrainingRun) -> list[Figure]:
    """Draw the samples by class and by batch, the top genes, and the panel-size curve."""
    figures = [_draw_pca_by_class(run), _draw_heatmap(run)]
    if run.signature.panel_curve:
        figures.append(_draw_panel_curve(run))
    if run.study.batch:
        figures.append(_draw_pca_by_batch(run, run.study.batch.values))
    return figures


def _draw_pca_by_class(run: TrainingRun) -> Figure:
    names = [str(name) for name in run.study.classes]
    plot, tsv = _plot_pca(run, "label", names, run.study.y)
    caption = (
        f"Principal components of {run.embedding.n_genes:,} evenly spaced genes, computed without "
        "the outcome. Groups that overlap here may still differ in a few genes."
    )
    return Figure("pca", "Samples by class", caption, plot, tsv)


def _draw_pca_by_batch(run: TrainingRun, batches: Sequence[str]) -> Figure:
    names, batch_indices = np.unique(batches, return_inverse=True)
    plot, tsv = _plot_pca(run, "batch", names.tolist(), batch_indices)
    caption = "The same components. Separation of the batches indicates a global batch effect."
    return Figure("pca-batches", "Samples by batch", caption, plot, tsv)


def _plot_pca(
    run: TrainingRun, column_name: str, categories: Sequence[str], category_indices: Ints
) -> tuple[Plot, bytes]:
    """Return a scatter plot of the samples, coloured by `category_indices`, and its TSV."""
    points = run.embedding.coordinates
    sizes = np.bincount(category_indices)
    x_axis, y_axis = (
        Axis.from_values(f"PC{index + 1} ({format_percent(ratio)} of variance)", points[:, index])
        for index, ratio in enumerate(run.embedding.explained_variance_ratio)
    )
    width = svg.HALF_WIDTH if len(categories) <= MAX_HALF_WIDTH_CATEGORIES else svg.FULL_WIDTH
    plot = Plot(x_axis, y_axis, width)
    radius = next(radius for max_count, radius in MARKER_RADII if len(points) <= max_count)
    # Small categories are drawn last, so that large ones do not cover them.
    for series in np.argsort(-sizes, kind="stable").tolist():
        x, y = points[category_indices == series].T
        plot.plot_points(x, y, series, radius)
    labels = truncate_labels(categories, 240)
    plot.draw_legend([f"{label} ({size:,})" for label, size in zip(labels, sizes, strict=True)])
    names = (categories[index] for index in category_indices)
    rows = zip(run.study.data.samples, names, *points.T.tolist(), strict=True)
    return plot, format_tsv(["sample", column_name, "pc1", "pc2"], rows)


def _draw_heatmap(run: TrainingRun) -> Figure:
    study = run.study
    class_names = [str(name) for name in study.classes]
    genes = run.signature.genes[:MAX_HEATMAP_GENES]
    sort_keys = [(class_names.index(gene.class_name), gene.direction != "up") for gene in genes]
    gene_order = sorted(range(len(genes)), key=sort_keys.__getitem__)
    genes = [genes[index] for index in gene_order]
    rows = _subsample_by_class(study.y)
    y = study.y[rows]
    z_scores = run.signature.values[rows][:, gene_order]
    labels = [gene.label for gene in genes]
    canvas = _draw_heatmap_grid(z_scores, y, labels, class_names, svg.FULL_WIDTH)
    canvas.narrow_version = _draw_heatmap_grid(z_scores, y, labels, class_names, svg.HALF_WIDTH)
    caption = (
        "Genes (rows) were selected on these same samples (columns), so even noise would show a "
        "pattern here. Only the cross-validated metrics are evidence."
    )
    if np.isnan(z_scores).any():
        caption += " Missing values are grey."
    if len(rows) < len(study.y):
        caption += f" Larger groups are limited to {np.bincount(y).max()} evenly spaced samples."
    tsv_rows = (
        [study.data.samples[row], class_names[study.y[row]], *values]
        for row, values in zip(rows, z_scores.round(4).tolist(), strict=True)
    )
    tsv = format_tsv(["sample", "label", *(gene.gene for gene in genes)], tsv_rows)
    return Figure("heatmap", "Expression of the top genes", caption, canvas, tsv)


def _subsample_by_class(y: Ints) -> Ints:
    """Return at most `MAX_HEATMAP_SAMPLES` rows, sorted by class, by capping the class sizes."""
    sizes = np.bincount(y)
    max_size = max(
        size
        for size in range(1, MAX_HEATMAP_SAMPLES)
        if np.minimum(sizes, size).sum() <= MAX_HEATMAP_SAMPLES
    )
    rows = []
    for class_index, size in enumerate(sizes.tolist()):
        indices = np.linspace(0, size - 1, min(size, max_size)).round().astype(int)
        rows.append(np.flatnonzero(y == class_index)[indices])
    return np.concatenate(rows)


def _draw_heatmap_grid(
    z_scores: Floats, y: Ints, gene_labels: Sequence[str], class_names: Sequence[str], width: int
) -> Canvas:
    """Draw `z_scores`, of shape (n_samples, n_genes), with one row per gene. `y` is sorted."""
    labels = truncate_labels(gene_labels, min(210, 0.35 * width))
    left = 10 + max(map(estimate_text_width, labels))
    class_spacing = min(4, 100 / len(class_names))
    cell_width = (width - left - class_spacing * len(class_names)) / len(y)
    cell_x = left + cell_width * np.arange(len(y)) + class_spacing * y
    canvas = Canvas(width, HEATMAP_TOP + HEATMAP_ROW_HEIGHT * len(labels) + 36)
    for row, label in enumerate(labels):
        canvas.draw_text(left - 7, HEATMAP_TOP + (row + 0.5) * HEATMAP_ROW_HEIGHT, label, "end")
    color_indices = np.nan_to_num(np.clip(np.rint(z_scores * 2), -5, 5) + 5, nan=-1)
    # A cell is a vertical stroke, whose path is half as long as a rectangle's.
    cell_starts = [f"M{x + cell_width / 2:.2f} " for x in cell_x]
    for color_index, color in enumerate([MISSING_VALUE_COLOR, *HEATMAP_COLORS], -1):
        path = "".join(
            f"{cell_starts[column]}{HEATMAP_TOP + row * HEATMAP_ROW_HEIGHT}v{HEATMAP_ROW_HEIGHT}"
            for column, row in np.argwhere(color_indices == color_index).tolist()
        )
        canvas.add_element(
            "path",
            d=path,
            stroke=color,
            stroke_width=cell_width + 0.02,
            shape_rendering="crispEdges",
        )
    key_x = width / 2 - 150
    key_y = canvas.height - 19
    for color_index, color in enumerate(HEATMAP_COLORS):
        canvas.draw_rectangle(key_x + color_index * 14, key_y - 5, 14, 10, color)
    canvas.draw_text(key_x - 6, key_y, "≤ \u22122.5", "end", svg.GRAY)
    canvas.draw_text(key_x + 160, key_y, "≥ +2.5 (z-score)", fill=svg.GRAY)
    if np.isnan(z_scores).any():
        canvas.draw_rectangle(key_x + 275, key_y - 5, 14, 10, MISSING_VALUE_COLOR)
        canvas.draw_text(key_x + 295, key_y, "Missing", fill=svg.GRAY)
    class_x = cell_x[np.diff(y, prepend=-1) > 0]
    _draw_class_bars(canvas, class_names, class_x, cell_width * np.bincount(y), class_spacing)
    return canvas


def _draw_class_bars(
    canvas: Canvas, names: Sequence[str], starts: Floats, widths: Floats, spacing: float
) -> None:
    """Label each class's columns with its name or, if a name does not fit, its legend number."""
    pairs = zip(names, widths, strict=True)
    names_fit = all(estimate_text_width(name) <= width for name, width in pairs)
    # Renumbering classes whose names are numbers would mislead.
    use_names = names_fit or all(map(str.isdigit, names))
    for index, (x, width) in enumerate(zip(starts, widths, strict=True)):
        canvas.draw_rectangle(x, HEATMAP_TOP - 10, width, 7, svg.get_series_color(index))
        label = names[index] if use_names else str(index + 1)
        if estimate_text_width(label) <= width + spacing:
            canvas.draw_text(x + width / 2, HEATMAP_TOP - 20, label, "middle")
    if not use_names:
        legend = [f"{number}: {name}" for number, name in enumerate(truncate_labels(names, 230), 1)]
        canvas.draw_legend(legend, lines=True)


def _draw_panel_curve(run: TrainingRun) -> Figure:
    evaluation = run.assessment.evaluation
    curve = run.signature.panel_curve
    rows = [(point.n_genes, point.balanced_error, point.low, point.high) for point in curve]
    sizes, errors, lows, highs = np.array(rows).T
    x = np.log10(sizes)
    method_error = 1 - evaluation.balanced_accuracy
    chance_error = 1 - evaluation.chance
    x_limits = [-0.1, x[-1] + 0.1]
    # The largest size may be too close to the previous one for both to have a label.
    has_tick = np.diff(x, prepend=-1) > MIN_TICK_SPACING * x[-1]
    ticks = [(tick, f"{size:g}") for tick, size in zip(x[has_tick], sizes[has_tick], strict=True)]

    def draw_at_width(width: int) -> Plot:
        plot = Plot(
            Axis("Number of genes", x_limits[0], x_limits[1], ticks),
            Axis.from_values(
                "Balanced error", [0, chance_error, method_error, *highs], percent=True
            ),
            width,
        )
        plot.plot_reference_line(x_limits, [chance_error, chance_error], label="Chance")
        plot.plot_line(x_limits, [method_error, method_error], svg.RED, 1.4)
        for log_size, low, high in zip(x, lows, highs, strict=True):
            plot.plot_line([log_size, log_size], [low, high], svg.BLUE, 0.8)
        plot.plot_line(x, errors, svg.BLUE)
        plot.plot_points(x, errors)
        plot.draw_legend(["Ridge on the top genes", "This run's method"], lines=True)
        return plot

    # With batches, the two PCA plots share a row.
    plot = draw_at_width(svg.FULL_WIDTH if run.study.batch else svg.HALF_WIDTH)
    plot.narrow_version = draw_at_width(svg.HALF_WIDTH) if run.study.batch else None
    caption = (
        "Cross-validated error, with 95% CIs, of a ridge classifier on the genes that each fold "
        "ranks highest by moderated t. The dashed line is chance."
    )
    tsv = format_tsv(["n_genes", "balanced_error", "low", "high"], rows)
    return Figure("panel", "Error against panel size", caption, plot, tsv)
