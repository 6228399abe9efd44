"""``train``, ``predict``, ``compare`` and ``demo``: outputs, exit statuses and imports."""

import io
import json
import subprocess
import sys

import pandas as pd
import pytest
from numpy.testing import assert_allclose

from ray_micro import load_model, read_expression
from tests.cli.harness import invoke_cli


def invoke_train(directory, out, *options, matrix="matrix.tsv", samples="samples.tsv"):
    inputs = [directory / matrix, "--samples", directory / samples]
    return invoke_cli("train", *inputs, "--out", out, "--engine", "local", "--folds", 3, *options)


def list_imported_modules(directory, *arguments):
    command = [sys.executable, "-X", "importtime", "-m", "ray_micro", *arguments]
    process = subprocess.run(command, cwd=directory, capture_output=True, text=True, check=True)
    return {line.split("|")[-1].strip() for line in process.stderr.splitlines()}


@pytest.fixture(scope="module")
def directory(tmp_path_factory, simulate):
    """A study of three classes, and in run/ a model trained on its first 30 samples."""
    directory = tmp_path_factory.mktemp("study")
    X, y = simulate(n=42, genes=200, classes=3)
    samples = pd.Index([f"S{i}" for i in range(42)], name="sample")
    genes = pd.Index([f"G{i}" for i in range(200)], name="gene")
    pd.DataFrame(X.T, genes, samples).to_csv(directory / "matrix.tsv", sep="\t")
    table = pd.DataFrame({"label": y, "split": ["train"] * 30 + ["test"] * 12}, samples)
    table[::-1].to_csv(directory / "samples.tsv", sep="\t")
    assert invoke_train(directory, directory / "run", "--where", "split=train").exit_code == 0
    return directory


def test_train_writes_metrics_folds_and_genes(directory):
    metrics = json.loads((directory / "run/metrics.json").read_text())
    assert (metrics["n_samples"], metrics["n_genes"], metrics["engine"]) == (30, 200, "local")
    folds = pd.read_csv(directory / "run/folds.tsv", sep="\t")
    assert " ".join(folds) == "sample repeat fold label predicted p_A p_B p_C status reason"
    assert (folds.label == folds.predicted).mean() == pytest.approx(metrics["accuracy"])
    assert (directory / "run/genes.tsv").read_text().startswith("gene\t")


def test_predict_matches_python_api_and_reports_accuracy(directory):
    matrix = directory / "matrix.tsv"
    options = ["--samples", directory / "samples.tsv", "--where", "split=test"]
    result = invoke_cli("predict", directory / "run", matrix, *options)
    calls = pd.read_csv(io.StringIO(result.stdout), sep="\t")
    assert list(calls)[:4] == ["sample", "predicted", "status", "reason"]
    expected = load_model(directory / "run").predict_proba(read_expression(matrix))[30:]
    assert_allclose(calls.filter(like="p_"), expected, atol=1e-8)
    assert "balanced accuracy" in result.stderr.lower()


def test_replacing_earlier_run_requires_overwrite(directory, tmp_path):
    assert invoke_train(directory, tmp_path, "--method", "ridge").exit_code == 0
    result = invoke_train(directory, tmp_path, "--method", "knn")
    assert result.exit_code == 2
    assert "--overwrite" in result.stderr
    assert load_model(tmp_path).metadata.method == "ridge"
    assert invoke_train(directory, tmp_path, "--method", "knn", "--overwrite").exit_code == 0
    assert load_model(tmp_path).metadata.method == "knn"


def test_classes_and_config_options_apply_to_model(directory, tmp_path):
    (tmp_path / "config.yaml").write_text("steps:\n  ttest: {n_genes: 7}\n")
    options = ["--classes", "A", "--classes", "rest=B,C", "--config", tmp_path / "config.yaml"]
    result = invoke_train(directory, tmp_path / "run", "--method", "ttest+svm", *options)
    assert result.exit_code == 0
    assert load_model(tmp_path / "run").classes == ["A", "rest"]
    assert len(pd.read_csv(tmp_path / "run/genes.tsv", sep="\t")) == 7


def test_compare_lists_each_method(directory):
    inputs = [directory / "matrix.tsv", "--samples", directory / "samples.tsv"]
    result = invoke_cli("compare", *inputs, "--method=pca+knn", "--method=svm", "--engine=local")
    assert result.exit_code == 0
    assert "pca+knn" in result.stdout
    assert "svm" in result.stdout


def test_train_reports_unmatched_sample_ids(directory, tmp_path):
    sample_table = tmp_path / "samples.tsv"
    sample_table.write_text((directory / "samples.tsv").read_text().replace("S17\t", "extra17\t"))
    result = invoke_train(directory, tmp_path / "run", "--method", "ridge", samples=sample_table)
    assert result.exit_code == 0
    assert "S17" in result.stderr
    assert "extra17" in result.stderr


@pytest.mark.parametrize(
    ("input_name", "corrupt_text", "expected_phrases"),
    [
        ("matrix", None, ["broken.tsv"]),
        ("matrix", lambda text: text.replace("\nG7\t", "\nG7\t1\t"), ["broken.tsv", "line 9"]),
        ("matrix", lambda text: text.replace("\nG7\t", "\nG7\thigh"), ["high", "line 9"]),
        ("samples", lambda text: text.replace("S", "patient"), ["patient", "S0"]),
        ("samples", lambda text: text.replace("B", "A").replace("C", "A"), ["only one class"]),
    ],
)
def test_invalid_file_exits_with_status_2_and_cause(
    directory, tmp_path, input_name, corrupt_text, expected_phrases
):
    path = tmp_path / "broken.tsv"
    if corrupt_text:
        path.write_text(corrupt_text((directory / f"{input_name}.tsv").read_text()))
    result = invoke_train(directory, tmp_path / "run", **{input_name: path})
    assert result.exit_code == 2
    for phrase in expected_phrases:
        assert phrase in result.stderr
    assert not (tmp_path / "run").exists()


def test_truncated_model_exits_with_status_2(directory, tmp_path):
    (tmp_path / "partial").write_bytes((directory / "run/model.raymicro").read_bytes()[:5000])
    result = invoke_cli("predict", tmp_path / "partial", directory / "matrix.tsv")
    assert result.exit_code == 2
    assert "partial is truncated" in result.stderr


@pytest.mark.parametrize("command", ["--help", "train --help", "predict run matrix.tsv"])
def test_help_and_predict_import_no_heavy_library(directory, command):
    modules = list_imported_modules(directory, *command.split())
    assert "click" in modules
    assert not modules & {"ray", "sklearn", "numba", "scipy"}


def test_help_imports_no_array_library(directory):
    assert not list_imported_modules(directory, "--help") & {"numpy", "pyarrow", "pydantic"}


def test_default_train_does_not_import_sklearn_pandas_or_ray(directory, tmp_path):
    arguments = ["train", "matrix.tsv", "--samples", "samples.tsv", "--out", tmp_path]
    modules = list_imported_modules(directory, *arguments)
    assert modules & {"numba", "ray", "sklearn", "pandas"} == {"numba"}


def test_demo_trains_on_ray(ray_engine, tmp_path):
    assert invoke_cli("demo", "--out", tmp_path).exit_code == 0
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert metrics["engine"] == "ray"
    assert metrics["balanced_accuracy"] > 0.9
