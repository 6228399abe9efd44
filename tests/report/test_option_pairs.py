"""For every pair of options, each output of ``train`` agrees with the model, or it is refused."""

import json
import re
from itertools import combinations, product
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from ray_micro import load_model
from ray_micro.report.task_report import TASK_REPORTS
from tests.cli.harness import invoke_cli
from tests.report.harness import extract_methods, extract_text

SAMPLE_COUNT = 60
GENES = [f"gene{index}" for index in range(120)]
ALLOWED_GENES = GENES[::2]
PANEL_SIZE = 4
OUTCOMES = {
    "classes": ["--label", "label"],
    "survival": ["--time", "time", "--event", "event"],
    "number": ["--target", "dose"],
}
OPTIONS = {
    "cohorts": ["--batch", "cohort"],
    "panel": ["--max-genes", PANEL_SIZE],
    "threshold": ["--positive", "case", "--sensitivity", 0.8],
    "covariates": ["--covariate", "age"],
    "genes": ["--genes", "genes.txt"],
    "method": ["--method", "ttest+ridge"],
}
# A covering array of strength 2. A threshold requires classes.
RUNS = [
    "classes cohorts panel threshold covariates genes",
    "classes cohorts threshold method",
    "classes cohorts covariates",
    "classes panel threshold genes method",
    "survival cohorts panel covariates genes method",
    "survival",
    "number cohorts panel",
    "number covariates genes method",
]
REFUSED_RUNS = ["survival threshold", "number threshold"]


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """Write two cohorts, in which every outcome depends on the first ten genes."""
    path = tmp_path_factory.mktemp("study")
    rng = np.random.default_rng(0)
    is_case = np.arange(SAMPLE_COUNT) % 2
    signal = 3 * is_case + rng.normal(0, 0.5, SAMPLE_COUNT)
    cohorts = np.arange(SAMPLE_COUNT) * 2 // SAMPLE_COUNT
    X = rng.normal(8, 1, (SAMPLE_COUNT, len(GENES))) + rng.normal(0, 1, len(GENES))
    X += rng.normal(0, 1.2, (2, len(GENES)))[cohorts]
    X[:, :10] += np.outer(signal, np.repeat([1, -1], 5))
    samples = pd.Index([f"sample{index}" for index in range(SAMPLE_COUNT)], name="sample")
    pd.DataFrame(X, samples, GENES).T.rename_axis("gene").to_csv(path / "matrix.tsv", sep="\t")
    annotations = {
        "label": np.where(is_case, "case", "control"),
        "time": np.exp(5 - signal + rng.normal(0, 0.2, SAMPLE_COUNT)),
        "event": (np.arange(SAMPLE_COUNT) % 5 > 0).astype(int),
        "dose": signal,
        "age": rng.integers(30, 80, SAMPLE_COUNT),
        "cohort": np.array(["north", "south"])[cohorts],
    }
    pd.DataFrame(annotations, samples).to_csv(path / "samples.tsv", sep="\t")
    (path / "genes.txt").write_text("\n".join(ALLOWED_GENES))
    (path / "config.yaml").write_text("inner_folds: 2\n")
    return path


def invoke_train(directory, name):
    outcome, *options = name.split()
    arguments = [*OUTCOMES[outcome], *(word for option in options for word in OPTIONS[option])]
    if outcome == "survival":
        arguments = ["ttest+cox" if word == "ttest+ridge" else word for word in arguments]
    if "cohorts" not in options:
        arguments += ["--batch", "none"]
    inputs = ["matrix.tsv", "--samples", "samples.tsv", "--config", "config.yaml"]
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        return invoke_cli(
            "train", *inputs, *arguments, "--folds=2", "--engine=local", "--out", name
        )


@pytest.fixture(scope="module", params=RUNS)
def run(request, directory):
    result = invoke_train(directory, request.param)
    assert result.exit_code == 0, result.output
    path = directory / request.param
    files = {"report.html": (path / "report.html").read_bytes()}
    return SimpleNamespace(
        options=request.param.split(),
        terminal=" ".join(result.stdout.split()),
        text=extract_text(files),
        methods=extract_methods(files),
        model=load_model(path),
        metrics=json.loads((path / "metrics.json").read_text()),
        genes=pd.read_csv(path / "genes.tsv", sep="\t"),
        folds=pd.read_csv(path / "folds.tsv", sep="\t"),
    )


def test_runs_cover_every_pair_of_option_values():
    runs = [name.split() for name in RUNS]
    for first, second in combinations(OPTIONS, 2):
        values = {(first in run, second in run) for run in runs}
        assert len(values) == 4, (first, second)
    runs += [name.split() for name in REFUSED_RUNS]
    for outcome, option in product(OUTCOMES, OPTIONS):
        values = {option in run for run in runs if outcome in run}
        assert len(values) == 2, (outcome, option)


@pytest.mark.parametrize("name", REFUSED_RUNS)
def test_unsupported_pair_is_refused_by_name(directory, name):
    result = invoke_train(directory, name)
    assert result.exit_code == 2
    assert "--positive applies only to classification" in result.stderr
    assert not (directory / name).exists()


def test_primary_estimate_leads_every_output(run):
    estimate = run.metrics["primary_estimate"]
    assert estimate == run.model.metadata.primary_estimate
    assert estimate["population"] == ("new_cohort" if "cohorts" in run.options else "pooled")
    assert run.metrics["verdict"] == run.model.metadata.verdict["headline"]
    assert run.metrics["fingerprint"] == run.model.fingerprint
    format_value = TASK_REPORTS[run.metrics["task"]].format_primary_metric
    for text in run.terminal, run.text:
        lead = text.partition(run.metrics["verdict"])[2].partition(" (95% CI")[0]
        assert lead.endswith(f" is {format_value(estimate['value'])}")
        assert ("in a new cohort" in lead) == ("cohorts" in run.options)


def test_methods_describe_fitted_model(run):
    members = run.model.metadata.members
    pipelines = {member["method"] for member in members if member["weight"]}
    assert members == run.metrics["members"]
    names = {"linear formula"} if run.metrics["method"] == "formula" else pipelines
    assert all(name in run.methods for name in names)
    normalization = run.model.domains[0].preprocessor.normalization
    assert not set(re.findall(r"(\S+) \([\d.]+%\)", run.methods)) - pipelines
    expected = {
        "2-fold nested cross-validation": True,
        "log2(": normalization.log not in ("none", "panel"),
        "centred on the mean of the panel": normalization.log == "panel",
        "an ensemble of": len(pipelines) > 1,
        "portable model": bool(run.model.portable),
        "leave-one-cohort-out": bool(run.metrics["batch"]),
        "housekeeping": bool(run.metrics["references"]),
        "sensitivity of 80% for case": bool(run.model.decision),
        "covariates (age)": bool(run.metrics["covariates"]),
        "60 of the 120 genes": run.model.metadata.n_genes_allowed == len(ALLOWED_GENES),
    }
    assert {phrase: phrase in run.methods for phrase in expected} == expected


def test_no_option_is_ignored(run):
    is_applied = {
        "cohorts": run.metrics["batch"] is not None,
        "panel": len(run.metrics["panel"] or GENES) <= PANEL_SIZE,
        "threshold": run.model.decision is not None,
        "covariates": run.metrics["covariates"] is not None,
        "genes": set(run.genes["gene"]) <= set(ALLOWED_GENES),
        "method": {member["method"] for member in run.metrics["members"]}
        <= {"ttest+ridge", "ttest+cox"},
    }
    assert {option for option in OPTIONS if is_applied[option]} >= set(run.options[1:])
    assert ("Expression adds" in run.terminal) == bool(
        run.metrics["covariates"] and run.metrics["covariates"]["adds_value"]
    )


def test_gene_table_agrees_with_model(run):
    importance = pd.Series(run.model.importance, run.model.genes)
    assert list(run.genes["weight"]) == pytest.approx(list(importance[run.genes["gene"]]))
    assert f"Top genes: {run.genes['gene'][0]} (" in run.terminal
    assert f" 1 {run.genes['gene'][0]} " in run.text
    if "panel" in run.options:
        panel = run.metrics["panel"]
        assert set(importance[importance > 0].index) <= set(panel) == set(run.genes["gene"])
        assert re.search(rf"(formula of|panel had) {len(panel)} gene", run.methods)
        assert ("requires only" in run.terminal) == (len(run.model.genes) == len(panel))


def test_held_out_predictions_agree_with_metrics(run):
    folds = run.folds
    assert len(folds) == run.metrics["n_samples"] == SAMPLE_COUNT
    if "classes" in run.options:
        sensitivities = (folds["predicted"] == folds["label"]).groupby(folds["label"]).mean()
        assert run.metrics["balanced_accuracy"] == pytest.approx(sensitivities.mean())
        assert f"case 30 {sensitivities['case']:.1%}" in run.terminal
        assert f"case 30 {sensitivities['case']:.1%}" in run.text
    elif "number" in run.options:
        errors = folds["predicted"] - folds["observed"]
        assert run.metrics["mae"] == pytest.approx(errors.abs().mean())
    else:
        assert run.metrics["n_events"] == folds["event"].sum()
