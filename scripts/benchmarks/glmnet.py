"""The default ``train`` against R's glmnet, and all-gene ridge against scikit-learn's."""

import gzip
import json
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from benchmarks.common import (
    STUDY_NAMES,
    check_out_first_release,
    get_data_directory,
    measure_seconds,
    run_cli,
    simulate_study,
    warm_up_jit_cache,
)
from sklearn.linear_model import RidgeClassifierCV
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from ray_micro import evaluate
from ray_micro.readers import write_parquet

MAX_RUN_COUNT = 5
TIME_BUDGET_SECONDS = 15  # A study is not repeated once glmnet has used this much time on it.
R_SCRIPT_PATH = Path(__file__).with_suffix(".R")


def has_glmnet() -> bool:
    if not shutil.which("Rscript"):
        return False
    command = ["Rscript", "-e", "library(glmnet); library(data.table)"]
    return subprocess.run(command, capture_output=True).returncode == 0


def time_process(*arguments: object) -> tuple[float, bytes]:
    """Run `arguments`, and return the wall time in seconds and the standard output."""
    start_time = time.perf_counter()
    stdout = subprocess.run(list(map(str, arguments)), capture_output=True, check=True).stdout
    return time.perf_counter() - start_time, stdout


def compare_with_glmnet(name: str, directory: Path) -> dict[str, float]:
    """Return both programs' median seconds and balanced errors (%) on study `name`."""
    study_directory = get_data_directory() / "sets" / name
    samples_path = study_directory / "samples.tsv"
    matrix_path = directory / "matrix.tsv"
    output_directory = directory / "run"
    matrix_path.write_bytes(gzip.decompress((study_directory / "expression.tsv.gz").read_bytes()))
    arguments = [matrix_path, "--samples", samples_path, "--out", output_directory, "--overwrite"]
    glmnet_durations = []
    our_durations = []
    while len(our_durations) < MAX_RUN_COUNT and sum(glmnet_durations) < TIME_BUDGET_SECONDS:
        seconds, glmnet_error = time_process("Rscript", R_SCRIPT_PATH, matrix_path, samples_path)
        glmnet_durations.append(seconds)
        seconds, _ = time_process(sys.executable, "-m", "ray_micro", "train", *arguments)
        our_durations.append(seconds)
    metrics = json.loads((output_directory / "metrics.json").read_text())
    glmnet_seconds = float(np.median(glmnet_durations))
    our_seconds = float(np.median(our_durations))
    return {
        "glmnet (s)": glmnet_seconds,
        "ours (s)": our_seconds,
        "speedup": glmnet_seconds / our_seconds,
        "glmnet's error": float(glmnet_error),
        "our error": 100 - 100 * metrics["balanced_accuracy"],
    }


def benchmark_all_gene_models(directory: Path) -> None:
    data = simulate_study(600, 30_000, 4)
    X = data.values
    y = data.fields["label"]
    folds = StratifiedKFold(10, shuffle=True, random_state=0)
    baseline = make_pipeline(StandardScaler(), RidgeClassifierCV(np.logspace(3, 5, 3)))
    seconds = measure_seconds(partial(evaluate, X, y, method="ridge", engine="local"), run_count=3)
    print(f"ridge {seconds:.2f} s")
    for n_jobs in None, -1:
        run_baseline = partial(cross_val_predict, baseline, X, y, cv=folds, n_jobs=n_jobs)
        baseline_seconds = measure_seconds(run_baseline, run_count=3)
        print(
            f"RidgeClassifierCV, n_jobs={n_jobs}: {baseline_seconds:.2f} s, "
            f"{baseline_seconds / seconds:.2f} times as long"
        )
    matrix_path = directory / "matrix.parquet"
    write_parquet(data, matrix_path)
    with check_out_first_release() as release_environment:
        for method in "ridge", "svm", "logistic":
            arguments = ["train", matrix_path, "--method", method, "--out"]
            old_usage = run_cli([*arguments, directory / f"{method}-old"], **release_environment)
            usage = run_cli([*arguments, directory / method])
            speedup = old_usage.seconds / usage.seconds
            print(f"train {method:10}{usage}; 0.1.0 {old_usage}: speedup {speedup:.1f}")


def main() -> None:
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        warm_up_jit_cache(directory / "demo")
        if has_glmnet():
            rows = {name: compare_with_glmnet(name, directory) for name in STUDY_NAMES}
            table = pd.DataFrame(rows).T
            table.loc["mean"] = table.mean()
            print(table.round(2).to_string())
        else:
            print("Skipping the glmnet baseline: it requires R with glmnet and data.table.")
        benchmark_all_gene_models(directory)
