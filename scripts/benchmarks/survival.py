"""Survival: concordance within and across cohorts, simulations, and speed against glmnet."""

import gzip
import json
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from benchmarks.common import get_data_directory
from benchmarks.glmnet import time_process

from ray_micro import Expression, ExpressionSurvival, evaluate, read_expression
from ray_micro.arrays import Floats
from ray_micro.methods.survival.target import SurvivalTarget, create_survival_target
from ray_micro.metrics.survival.concordance import estimate_concordance

FOLD_COUNT = 5
SEED_COUNT = 50
SIMULATED_SHAPE = (100, 500)
TEST_SAMPLE_COUNT = 2000
TIMED_COHORTS = ("ovarian/mateescu_gse26193", "ovarian/tcga")  # 107 and 300 patients


def read_cohorts(disease_directory: Path) -> Iterator[tuple[str, Expression, SurvivalTarget]]:
    for directory in sorted(disease_directory.iterdir()):
        data = read_expression(directory / "expression.tsv.gz", samples=directory / "samples.tsv")
        time, event = (np.array(data.fields[name], float) for name in ("time", "event"))
        yield directory.name, data, create_survival_target(time, event)


def compute_concordance(scores: Floats, y: SurvivalTarget) -> float:
    estimate = estimate_concordance(scores, y, np.arange(len(y)))
    assert estimate
    return estimate.auc


def compute_within_concordance(data: Expression, y: SurvivalTarget) -> float:
    """Return the mean concordance of folds that are dealt in the order of event and time."""
    folds = np.argsort(np.lexsort((y["time"], y["event"]))) % FOLD_COUNT
    pairs = [(np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in range(FOLD_COUNT)]
    result = evaluate(data, time="time", event="event", folds=pairs, engine="local")
    scores = result.outputs["risk_score"]
    masks = (result.fold == fold for fold in range(FOLD_COUNT))
    return float(
        np.mean([compute_concordance(scores[mask], result.y_true[mask]) for mask in masks])
    )


def benchmark_concordance() -> None:
    rows = []
    for directory in sorted(filter(Path.is_dir, (get_data_directory() / "survival").iterdir())):
        cohorts = list(read_cohorts(directory))
        for name, data, y in cohorts:
            model = ExpressionSurvival(engine="local").fit(data, y[["event", "time"]])
            across = [
                compute_concordance(model.predict(other), other_y)
                for other_name, other, other_y in cohorts
                if other_name != name
            ]
            rows.append(
                (directory.name, name, compute_within_concordance(data, y), np.mean(across))
            )
    table = pd.DataFrame(rows, columns=["disease", "cohort", "within", "across"])
    print(table.round(3).to_string(index=False))
    across_mean = table.groupby("disease")["across"].mean().mean()
    print(f"Mean concordance: {table['within'].mean():.3f} within, {across_mean:.3f} across")


def simulate_cohort(
    rng: np.random.Generator, n_samples: int, effect_size: float
) -> tuple[Floats, SurvivalTarget]:
    """Simulate five modules of 20 genes among noise. The first sets the log hazard."""
    factors = rng.normal(size=(n_samples, 5))
    X = rng.normal(size=(n_samples, SIMULATED_SHAPE[1])) + np.linspace(4, 12, SIMULATED_SHAPE[1])
    X[:, :100] += 0.7 * np.tile(factors, 20)
    event_time = rng.exponential(np.exp(-effect_size * factors[:, 0]))
    follow_up = rng.uniform(0, 2, n_samples)
    return X, create_survival_target(np.minimum(event_time, follow_up), event_time <= follow_up)


def benchmark_intervals() -> None:
    """Compare the cross-validated CI with the final model's concordance on new samples."""
    for effect_size in 0, 0.5, 1:
        rows = []
        for seed in range(SEED_COUNT):
            rng = np.random.default_rng(seed)
            X, y = simulate_cohort(rng, SIMULATED_SHAPE[0], effect_size)
            X_test, y_test = simulate_cohort(rng, TEST_SAMPLE_COUNT, effect_size)
            result = evaluate(X, time=y["time"], event=y["event"], seed=seed, engine="local")
            model = ExpressionSurvival(engine="local").fit(X, y[["event", "time"]])
            truth = compute_concordance(model.predict(X_test), y_test)
            low, high = result.c_index_interval
            rows.append((result.c_index, truth, low <= truth <= high, result.beats_chance))
        estimate, truth, coverage, detected = np.mean(rows, axis=0)
        print(
            f"Log hazard ratio {effect_size}: estimate {estimate:.3f}, true {truth:.3f}, "
            f"coverage {coverage:.0%}, better than chance {detected:.0%}"
        )


def benchmark_speed() -> None:
    """Time a whole ``train``, after one run that warms the caches, and glmnet on the same file."""
    for name in TIMED_COHORTS:
        directory = get_data_directory() / "survival" / name
        samples_path = directory / "samples.tsv"
        with tempfile.TemporaryDirectory() as scratch:
            matrix_path = Path(scratch, "matrix.tsv")
            matrix_path.write_bytes(gzip.decompress((directory / "expression.tsv.gz").read_bytes()))
            command = [sys.executable, "-m", "ray_micro", "train", matrix_path, "--overwrite"]
            command += ["--samples", samples_path, "--time", "time", "--event", "event"]
            durations = [time_process(*command, "--out", f"{scratch}/run")[0] for _ in range(4)]
            seconds = np.median(durations[1:])
            c_index = json.loads(Path(scratch, "run/metrics.json").read_text())["c_index"]
            script_path = Path(__file__).with_suffix(".R")
            glmnet_seconds, output = time_process("Rscript", script_path, matrix_path, samples_path)
        print(
            f"{name}: {seconds:.1f} s (concordance {c_index:.3f}), glmnet {glmnet_seconds:.1f} s "
            f"({float(output):.3f}): speedup {glmnet_seconds / seconds:.1f}"
        )


def main() -> None:
    benchmark_concordance()
    benchmark_intervals()
    if shutil.which("Rscript"):
        benchmark_speed()
    else:
        print("Skipping the speed comparison: it requires R with glmnet.")
