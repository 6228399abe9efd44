"""The cohort pairs of `cohorts`, with the training cohort and then the test cohort in each unit.

The other cohort of a pair is used as published. Metrics are averaged within each task, and then
over the tasks.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from benchmarks import cohorts as cohort_benchmark
from benchmarks.cohorts import INCORRECT_SUFFIX, Cohorts, Metrics, get_task_name
from benchmarks.common import is_linear_scale
from joblib import Parallel, delayed

from ray_micro import Expression
from ray_micro.expression import ArrayMatrix

FLOOR_QUANTILE = 0.1


def convert_to_all_units(data: Expression) -> dict[str, Expression]:
    """Return `data` in each unit. Log ratios are against the first sample, which they omit."""
    X = data.values.astype(float)
    logs = np.log2(np.maximum(X, 0) + 1) if is_linear_scale(X) else X
    sd = np.nanstd(logs, axis=0)
    matrices = {
        "linear": np.maximum(2**logs, 2 ** np.nanquantile(logs, FLOOR_QUANTILE)),
        "log2": logs,
        "log ratios": logs - logs[0],
        "z-scores": (logs - np.nanmean(logs, axis=0)) / np.where(sd > 0, sd, 1),
    }
    converted = {
        unit: replace(data, matrix=ArrayMatrix(values.astype(np.float32)))
        for unit, values in matrices.items()
    }
    converted["log ratios"] = converted["log ratios"].take(range(1, len(X)))
    return converted


def evaluate_cohort(directory: Path, cohorts: Cohorts) -> list[Metrics]:
    """Train on the cohort at `directory`, and return a row for each test cohort and cell."""
    data = cohorts[directory]
    model = cohort_benchmark.fit_model(data)
    unit_models = {
        unit: cohort_benchmark.fit_model(converted)
        for unit, converted in convert_to_all_units(data).items()
    }
    rows = []
    for test_directory, test in cohorts.items():
        if test is data or not cohort_benchmark.has_enough_shared_genes(data, test):
            continue
        cells = {f"train {unit}": (fitted, test) for unit, fitted in unit_models.items()}
        for unit, converted in convert_to_all_units(test).items():
            cells[f"test {unit}"] = model, converted
        for cell, (cell_model, samples) in cells.items():
            metrics = cohort_benchmark.score_predictions(cell_model.classify(samples), samples)
            rows.append({"cell": cell, "task": get_task_name(test_directory), **metrics})
    return rows


def print_summary(title: str, means: pd.DataFrame) -> None:
    for name in ("confident", "ok"):
        means[name + INCORRECT_SUFFIX] *= 100 / means[name]
    print(f"\n{title}\n{means.round(1).to_string()}")


def main() -> None:
    cohorts = cohort_benchmark.read_all_cohorts()
    cohort_rows = Parallel(-1)(
        delayed(evaluate_cohort)(
            directory, {path: cohorts[path] for path in cohorts if path.parent == directory.parent}
        )
        for directory in cohorts
    )
    table = pd.DataFrame([row for rows in cohort_rows for row in rows])
    means = table.groupby(["cell", "task"]).mean()
    print_summary("By cell", means.groupby("cell").mean())
    print_summary("By task, over all cells", means.groupby("task").mean())
    confident_errors = 100 * means["confident" + INCORRECT_SUFFIX] / means["confident"]
    print("\nConfident calls that are incorrect (%)")
    print(confident_errors.unstack(0).round().to_string())
