"""The figures that every task shares: method ranking, permutation test, ensemble and swarm."""

from dataclasses import replace

import numpy as np

from ray_micro.arrays import Floats
from ray_micro.inspection.permutations import PermutationTest
from ray_micro.inspection.verdict import has_signal
from ray_micro.report.analyses.incremental_value import draw_incremental_value
from ray_micro.report.analyses.learning_curve import draw_learning_curve
from ray_micro.report.components import svg
from ray_micro.report.components.figure import Figure, ForestRow, draw_forest_plot
from ray_micro.report.components.svg import Axis, Plot
from ray_micro.report.components.tables import format_tsv
from ray_micro.report.methods_text import sum_pipeline_weights
from ray_micro.report.task_report import TaskReport, get_task_report
from ray_micro.study.study import Study
from ray_micro.tasks.base import POPULATION_LABELS, Estimate, Task
from ray_micro.workflow.assessment import Assessment
from ray_micro.workflow.compare import Comparison
from ray_micro.workflow.train import TrainingRun

HISTOGRAM_BIN_COUNT = 40
MAX_SWARM_FOLDS = 20
POOLED_FIGURE_NAMES = (
    *("confusion", "roc", "calibration", "observed", "kaplan_meier", "risk_calibration"),
    *("permutations", "panel"),
)


def draw_training_figures(run: TrainingRun) -> list[Figure]:
    """Draw every figure of a training report."""
    task = run.study.task
    figures = _draw_assessment_figures(task, run.assessment)
    figures += get_task_report(task).draw_study_figures(run)
    if not has_signal(run.assessment.evaluation):  # selected noise would look like a pattern
        figures = [figure for figure in figures if figure.name != "heatmap"]
    if run.plan.methods[0].is_ensemble and len(sum_pipeline_weights(run.model)) > 1:
        figures.append(_draw_ensemble_weights(run))
    if run.swarm_history is not None:
        figures.append(_draw_swarm_convergence(run.swarm_history))
    return _label_pooled_figures(run.study, figures)


def draw_comparison_figures(comparison: Comparison) -> list[Figure]:
    """Draw the ranking of methods, and the performance of the first."""
    best = comparison.assessments[0]
    figures = _draw_assessment_figures(comparison.study.task, best)
    return [_draw_ranking(comparison), *_label_pooled_figures(comparison.study, figures)]


def _label_pooled_figures(study: Study, figures: list[Figure]) -> list[Figure]:
    """Name the population in the titles of performance figures, if `study` has several."""
    return [
        replace(figure, title=f"{figure.title}, {POPULATION_LABELS['pooled']}")
        if study.batch and figure.name in POOLED_FIGURE_NAMES
        else figure
        for figure in figures
    ]


def _draw_assessment_figures(task: Task, assessment: Assessment) -> list[Figure]:
    report = get_task_report(task)
    figures = report.draw_assessment_figures(assessment)
    figures += draw_incremental_value(assessment.incremental_value)
    estimate = assessment.evaluation.primary_estimate
    label = report.METRIC_LABELS[estimate.name]
    figures += draw_learning_curve(
        assessment.learning_curve, estimate, label, percent=_is_percentage(report)
    )
    if assessment.permutations:
        estimate = task.get_primary_estimate(assessment.evaluation)
        figures.append(_draw_null_distribution(assessment.permutations, estimate, report))
    return figures


def _is_percentage(report: TaskReport) -> bool:
    return report.format_primary_metric(1).endswith("%")


def _draw_null_distribution(
    test: PermutationTest, observed: Estimate, report: TaskReport
) -> Figure:
    value_range = min(0, observed.value, *test.scores), 1
    counts, edges = np.histogram(test.scores, HISTOGRAM_BIN_COUNT, value_range)
    label = report.METRIC_LABELS[observed.name]
    count_axis = Axis.from_values("Label permutations", [0, int(counts.max())], min_step=1)
    plot = Plot(Axis.from_values(label, value_range, percent=_is_percentage(report)), count_axis)
    x = plot.scale_x(edges)
    for index in np.flatnonzero(counts):
        top = float(plot.scale_y(counts[index]))
        width = x[index + 1] - x[index] - 1
        plot.draw_rectangle(x[index], top, width, plot.bottom - top, svg.LIGHT_GRAY)
    plot.plot_line([observed.value, observed.value], [0, count_axis.high], svg.BLUE, 2.5)
    plot.legend_entries.append(svg.LegendEntry("Permuted labels", svg.LIGHT_GRAY, width=10))
    plot.draw_legend([f"True labels: {report.format_primary_metric(observed.value)}"], lines=True)
    caption = (
        "The null distribution: the whole analysis, including gene selection and tuning, rerun on "
        "label permutations."
    )
    rows = [["true", observed.value], *(["shuffled", score] for score in test.scores)]
    tsv = format_tsv(["labels", observed.name], rows)
    return Figure("permutations", "Permutation test", caption, plot, tsv)


def _draw_ranking(comparison: Comparison) -> Figure:
    task = comparison.study.task
    report = get_task_report(task)
    evaluations = [assessment.evaluation for assessment in comparison.assessments]
    estimates = [evaluation.primary_estimate for evaluation in evaluations]
    rows = [
        ForestRow(evaluation.method, estimate.value, *estimate.interval)
        for evaluation, estimate in zip(evaluations, estimates, strict=True)
    ]
    best = estimates[0]
    label = report.METRIC_LABELS[best.name]
    if comparison.study.batch:
        label += f" {POPULATION_LABELS[best.population]}"
    plot = draw_forest_plot(rows, best.baseline, label, percent=_is_percentage(report))
    caption = (
        "Estimates with 95% CIs. The dashed line is chance. The comparison is paired by sample, so "
        "two methods can differ significantly although their CIs overlap."
    )
    tsv = format_tsv(["method", best.name, "low", "high"], rows)
    return Figure("ranking", "Methods on the same folds", caption, plot, tsv)


def _draw_ensemble_weights(run: TrainingRun) -> Figure:
    plan = run.plan
    candidates = plan.methods[0].candidates
    weights = {plan.pipelines[candidate.pipeline_index].name: 0.0 for candidate in candidates}
    rows = sorted((weights | sum_pipeline_weights(run.model)).items(), key=lambda row: -row[1])
    axis = Axis.from_values("Weight", [0, rows[0][1]], percent=True)
    plot = Plot(axis, [method for method, _ in rows])
    for index, (_, weight) in enumerate(rows):
        width = float(plot.scale_x(weight)) - plot.left
        plot.draw_rectangle(plot.left, float(plot.scale_y(index)) - 8, width, 16, svg.BLUE)
    caption = (
        "Each method's weight in the final model, from its performance on the inner folds. A "
        "method without a bar was evaluated and got zero weight."
    )
    tsv = format_tsv(["method", "weight"], rows)
    return Figure("members", "Ensemble members", caption, plot, tsv)


def _draw_swarm_convergence(histories: Floats) -> Figure:
    """Plot `histories`, of shape (n_folds + 1, n_iterations), whose last row is the final fit."""
    fold_histories = histories[:-1][:MAX_SWARM_FOLDS]
    final_history = histories[-1]
    iterations = np.arange(1, len(final_history) + 1)
    plot = Plot(
        Axis.from_values("Iteration", [0, len(iterations)], min_step=1),
        Axis.from_values("Best fitness", histories),
    )
    for history in fold_histories:
        plot.plot_line(iterations, history, svg.LIGHT_GRAY, 0.8, label="An outer fold")
    plot.plot_line(iterations, final_history, svg.BLUE, 2.2, label="All samples")
    plot.draw_legend()
    caption = (
        f"The search on all samples (blue) and in {len(fold_histories)} outer folds (grey). "
        "Fitness is measured on training samples and is not an accuracy. A plateau indicates "
        "convergence."
    )
    header = ["iteration", "final", *(f"fold_{index + 1}" for index in range(len(fold_histories)))]
    tsv = format_tsv(header, zip(iterations, final_history, *fold_histories, strict=True))
    return Figure("swarm", "Swarm convergence", caption, plot, tsv)
