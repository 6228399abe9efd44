"""Wall time of every command, method and option through each interface, at two study sizes."""

import json
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import chdir
from functools import partial
from pathlib import Path
from typing import Any

import httpx
import numpy as np
import pandas as pd
from benchmarks.common import measure_seconds, run_cli, simulate_study

import ray_micro
from ray_micro.tasks.classification import DEFAULT_ENSEMBLE
from tests.cluster import harness

STUDY_SIZES = ((46, 3_500, 2), (520, 26_000, 3))  # (n_samples, n_genes, n_classes)
METHODS = (
    *DEFAULT_ENSEMBLE,
    *("ttest+svm", "ttest+knnsvm", "snr+fuzzy-knn", "ttest+lpp+knn", "portable", "knn", "svm"),
    *("ridge", "shrunken-centroids", "logistic", "naive-bayes", "mlp"),
)
PYTHON_OPTIONS_BY_FLAGS: dict[str, dict[str, Any]] = {
    "--max-genes auto": {"max_genes": "auto"},
    "--max-genes 10 --reference-genes 5": {"max_genes": 10, "reference_genes": 5},
    "--genes genes.txt": {"genes": "genes.txt"},
    "--group donor": {"groups": "donor"},
    "--batch site": {"batches": "site"},
    "--covariate age": {"covariates": ["age"]},
    "--positive c1 --sensitivity 0.9": {"positive": "c1", "sensitivity": 0.9},
    "--permutations 2": {"permutations": 2},
    "--engine ray": {"engine": "ray"},
}

type Timings = Iterator[tuple[str, object]]


def write_inputs(n_samples: int, n_genes: int, n_classes: int) -> None:
    """Write cohort a, and cohort b: a noisy copy with a batch effect and half of the genes."""
    data = simulate_study(n_samples, n_genes, n_classes)
    rng = np.random.default_rng(1)
    matrix = pd.DataFrame(data.values.T, data.genes, data.samples)
    annotations = data.annotations.assign(
        age=rng.integers(30, 80, n_samples), site=np.arange(n_samples) % 3
    )
    donor_numbers = annotations.groupby("label").cumcount() // 2
    annotations["donor"] = annotations.label + donor_numbers.map("-{}".format)
    shifted_matrix = matrix + rng.normal(size=matrix.shape) + rng.normal(0, 2, (n_genes, 1))
    matrix.round(3).to_csv("a.tsv", sep="\t")
    shifted_matrix.iloc[::2].add_prefix("b").round(3).to_csv("b.tsv", sep="\t")
    annotations.to_csv("a_all.tsv", sep="\t")
    annotations[["label"]].to_csv("a_labels.tsv", sep="\t")
    annotations[["label"]].add_prefix("b", axis=0).to_csv("b_labels.tsv", sep="\t")
    Path("genes.txt").write_text("\n".join(data.genes[::3]))


def time_commands() -> Timings:
    cohort_a = "a.tsv --samples a_labels.tsv"
    cohort_b = "b.tsv --samples b_labels.tsv"
    train_options = "--label label --out other --overwrite"
    annotated_train = f"train a.tsv --samples a_all.tsv {train_options} --group none --batch none"
    command_lines = {
        "--help": "--help",
        "inspect": f"inspect {cohort_a}",
        "convert": "convert a.tsv a.parquet",
        "train": f"train {cohort_a} --out run",
        "train, two cohorts": f"train {cohort_a} {cohort_b} {train_options}",
        **{f"train {flags}": f"{annotated_train} {flags}" for flags in PYTHON_OPTIONS_BY_FLAGS},
        **{
            f"train {method}": f"train {cohort_a} {train_options} --method {method}"
            for method in METHODS
        },
        "compare": f"compare {cohort_a}",
        "predict": "predict run a.tsv",
        "predict, another lab": "predict run b.tsv",
        "predict --explain": "predict run a.tsv --explain",
        "predict --report": f"predict run {cohort_b} --report validation",
        "adapt": f"adapt run {cohort_b} --out local",
        "adapt --mixed": "adapt run b.tsv --mixed --out mixed",
    }
    for title, command_line in command_lines.items():
        yield title, run_cli(command_line.split())


def time_python_calls() -> Timings:
    model = ray_micro.load_model("run")
    cohort_a = ray_micro.read_expression("a.tsv", samples="a_all.tsv")
    cohort_b = ray_micro.read_expression("b.tsv", samples="b_labels.tsv")
    both_cohorts = ray_micro.read_expression(
        ["a.tsv", "b.tsv"], samples=["a_labels.tsv", "b_labels.tsv"]
    )
    ungrouped = {"groups": "none", "batches": "none"}
    ray_micro.train(simulate_study(30, 200))  # Triggers the lazy imports.
    functions: dict[str, Callable[[], object]] = {
        "inspect": partial(ray_micro.read_expression, "a.tsv", samples="a_labels.tsv"),
        "train": partial(ray_micro.train, cohort_a, "label", **ungrouped),
        "train, two cohorts": partial(ray_micro.train, both_cohorts, "label"),
        **{
            f"train {flags}": partial(ray_micro.train, cohort_a, "label", **ungrouped | options)
            for flags, options in PYTHON_OPTIONS_BY_FLAGS.items()
        },
        "compare": partial(ray_micro.compare, cohort_a, "label", **ungrouped),
        "predict": partial(model.classify, cohort_a),
        "predict, another lab": partial(model.classify, cohort_b),
        "predict --explain": partial(model.classify, cohort_a, explain=True),
        "predict --report": partial(ray_micro.validate, model, cohort_b, "label"),
        "adapt": partial(model.adapt, cohort_b, "label"),
        "adapt --mixed": partial(model.adapt, cohort_b, mixed=True),
        "predict, one sample": partial(model.classify, cohort_a.take([0])),
    }
    for title, function in functions.items():
        yield title, f"{measure_seconds(function):.3f} s"


def post_prediction(client: httpx.Client, request: dict[str, Any]) -> None:
    client.post("/predict", **request).raise_for_status()


def time_http_requests() -> Timings:
    data = ray_micro.read_expression("a.tsv")
    single_sample_body = json.dumps({"genes": data.genes, "values": data.values[:1].tolist()})
    upload_a = {"file": ("a.tsv", Path("a.tsv").read_bytes())}
    upload_b = {"file": ("b.tsv", Path("b.tsv").read_bytes())}
    requests: dict[str, dict[str, Any]] = {
        "predict": {"files": upload_a},
        "predict, another lab": {"files": upload_b},
        "predict --explain": {"files": upload_a, "params": {"explain": True}},
        "predict, one sample": {"content": single_sample_body, "headers": harness.JSON_HEADERS},
    }
    start_time = time.perf_counter()
    with (
        harness.create_private_environment() as env,
        harness.start_server(Path("run").resolve(), env) as server,
        httpx.Client(base_url=server.url, timeout=120) as client,
    ):
        yield "serve, startup", f"{time.perf_counter() - start_time:.1f} s"
        for title, request in requests.items():
            seconds = measure_seconds(partial(post_prediction, client, request), run_count=3)
            yield title, f"{seconds:.3f} s"


def main() -> None:
    for n_samples, n_genes, n_classes in STUDY_SIZES:
        with tempfile.TemporaryDirectory() as directory, chdir(directory):
            write_inputs(n_samples, n_genes, n_classes)
            columns = {
                "Command": pd.Series(dict(time_commands())),
                "Python": pd.Series(dict(time_python_calls())),
                "HTTP": pd.Series(dict(time_http_requests())),
            }
        print(f"\n{n_samples} x {n_genes}, {n_classes} classes")
        print(pd.DataFrame(columns).fillna("").to_string())
