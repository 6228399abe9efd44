"""Simulations of the prediction interval, the paired test, subgroups and the learning curve."""

from collections import defaultdict
from itertools import product
from typing import Any

import numpy as np
from joblib import Parallel, delayed

from ray_micro import ExpressionClassifier, evaluate, train
from ray_micro.arrays import Floats, Ints
from ray_micro.inspection.external.samples import ScoredSamples
from ray_micro.inspection.external.subgroups import analyze_subgroups
from ray_micro.methods.survival.target import create_survival_target
from ray_micro.metrics.paired import SIGNIFICANCE_LEVEL
from ray_micro.tasks.base import Task
from ray_micro.tasks.classification import ClassificationTask
from ray_micro.tasks.regression import RegressionTask
from ray_micro.tasks.survival import SurvivalTask

OPTIONS: dict[str, Any] = {"method": "ttest+ridge", "engine": "local"}
MARKER_COUNT = 10
COHORT_STUDY_COUNT = 20
NEW_COHORT_COUNT = 5
VALIDATION_COUNT = 400
CURVE_STUDY_COUNT = 8
TASKS: dict[str, Task] = {
    "equal classes": ClassificationTask(["A", "B"]),
    "20% cases": ClassificationTask(["A", "B"]),
    "number": RegressionTask(),
    "survival": SurvivalTask(None, None, horizon=1),
}


def simulate_cohort(
    rng: np.random.Generator, size: int, effect_size: float, gene_count: int, heterogeneity: float
) -> tuple[Floats, Ints]:
    """Return (X, y). `heterogeneity` is the SD of the cohort's effect size and gene offsets."""
    y = np.arange(size) % 2
    X = rng.normal(rng.normal(0, heterogeneity, gene_count), size=(size, gene_count))
    X[:, :MARKER_COUNT] += rng.normal(effect_size, heterogeneity) * (y[:, None] - 0.5)
    return X, y


def simulate_prediction_interval(seed: int, cohort_count: int, heterogeneity: float) -> list[float]:
    """Return the coverage of new cohorts by the prediction interval and the CI, and the width."""
    rng = np.random.default_rng([seed, cohort_count])
    cohorts = [simulate_cohort(rng, 40, 0.7, 30, heterogeneity) for _ in range(cohort_count)]
    X, y = map(np.concatenate, zip(*cohorts, strict=True))
    batches = np.repeat(np.arange(cohort_count), 40)
    estimate = evaluate(X, y, batches=batches, folds=2, **OPTIONS).primary_estimate
    assert estimate.prediction_interval
    model = ExpressionClassifier(**OPTIONS).fit(X, y)
    new_cohorts = (
        simulate_cohort(rng, 300, 0.7, 30, heterogeneity) for _ in range(NEW_COHORT_COUNT)
    )
    accuracies = np.array([model.score(*cohort) for cohort in new_cohorts])
    coverages = [
        np.mean((low <= accuracies) & (accuracies <= high))
        for low, high in (estimate.prediction_interval, estimate.interval)
    ]
    return [*coverages, np.ptp(estimate.prediction_interval)]


def simulate_null_tests(seed: int, task_name: str, size: int) -> tuple[bool, bool]:
    """Return whether two equal models, and three equal subgroups, are found to differ."""
    rng = np.random.default_rng([seed, size])
    task = TASKS[task_name]
    indices = np.arange(size)
    signal = rng.normal(size=size)
    y: Any = signal + rng.normal(0, 0.7, size)
    if task_name == "survival":
        event_time, limit = rng.exponential([np.exp(-signal), np.ones(size)])
        y = create_survival_target(np.minimum(event_time, limit), event_time < limit)
    elif task_name != "number":
        y = (indices % (2 if task_name == "equal classes" else 5) == 0).astype(int)
        signal += 2 * y - 1
    first, second = (
        task.concatenate_outputs(
            [task.compute_outputs(np.outer(scores, [1] if task.score_count == 1 else [0, 1]))]
        )
        for scores in rng.normal(signal, 0.7, (2, size))
    )
    samples = ScoredSamples(task, first, y, indices, indices)
    difference = samples.compare_with(second)
    estimate = samples.estimate_metric()
    assert difference
    assert estimate
    levels = rng.choice(list("abc"), size, p=[0.5, 0.3, 0.2])
    p_value = analyze_subgroups(samples, "level", levels, estimate).p_value
    return difference.is_significant, p_value is not None and p_value < SIGNIFICANCE_LEVEL


def simulate_learning_curve(seed: int, size: int, effect_size: float) -> tuple[str, float]:
    """Return the trend of a study, and the accuracy that twice its samples add."""
    rng = np.random.default_rng([seed, size])
    X, y = simulate_cohort(rng, 2 * size, effect_size, 400, heterogeneity=0)
    results = train(X[:size], y[:size], folds=5, learning_curve=True, **OPTIONS)
    X_test, y_test = simulate_cohort(rng, 600, effect_size, 400, heterogeneity=0)
    accuracy = np.mean(results.model.classify(X_test).calls == y_test)
    gain = ExpressionClassifier(**OPTIONS).fit(X, y).score(X_test, y_test) - accuracy
    return results.metrics["learning_curve"]["trend"], float(gain)


def print_interval_coverage(parallel: Parallel) -> None:
    print(f"{COHORT_STUDY_COUNT} studies in each row, with {NEW_COHORT_COUNT} new cohorts each")
    for cohort_count, heterogeneity in product((2, 3, 5, 10), (0, 0.3)):
        results = parallel(
            delayed(simulate_prediction_interval)(seed, cohort_count, heterogeneity)
            for seed in range(COHORT_STUDY_COUNT)
        )
        coverage, ci_coverage, width = np.mean(results, axis=0)
        print(
            f"{cohort_count} cohorts, heterogeneity {heterogeneity}: coverage {coverage:.0%}, "
            f"width {width:.2f}; coverage of the mean's CI {ci_coverage:.0%}"
        )


def print_null_rates(parallel: Parallel) -> None:
    print(f"{VALIDATION_COUNT} validations in each row")
    for task_name, size in product(TASKS, (25, 100)):
        results = parallel(
            delayed(simulate_null_tests)(seed, task_name, size) for seed in range(VALIDATION_COUNT)
        )
        baseline_rate, subgroup_rate = np.mean(results, axis=0)
        print(
            f"{task_name}, {size} samples: equal models differ in {baseline_rate:.1%}, "
            f"equal subgroups in {subgroup_rate:.1%}"
        )


def print_trend_gains(parallel: Parallel) -> None:
    gains_by_trend = defaultdict(list)
    studies = product(range(CURVE_STUDY_COUNT), (60, 160), (0.5, 0.75, 1.4))
    for trend, gain in parallel(delayed(simulate_learning_curve)(*study) for study in studies):
        gains_by_trend[trend].append(gain)
    for trend, gains in gains_by_trend.items():
        print(
            f"Trend {trend}: {len(gains)} studies, in which twice the samples add "
            f"{np.mean(gains):+.3f} ({min(gains):+.3f} to {max(gains):+.3f})"
        )


def main() -> None:
    parallel = Parallel(-1)
    print_interval_coverage(parallel)
    print_null_rates(parallel)
    print_trend_gains(parallel)
