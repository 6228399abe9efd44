"""Train on two labs' files, adapt the model to a third lab, and validate it there."""

import io
import json

import numpy as np
import pandas as pd
import pytest

from ray_micro import load_model
from tests.cli.harness import invoke_cli


def build_input_arguments(directory, *lab_names):
    arguments = [directory / f"{name}.tsv" for name in lab_names]
    for name in lab_names:
        arguments += ["--samples", directory / f"{name}_samples.tsv"]
    return arguments


@pytest.fixture(scope="module")
def directory(tmp_path_factory, lab_samples):
    """Three labs' files, and in run/ a model trained on the first two."""
    directory = tmp_path_factory.mktemp("labs")
    samples = pd.Index([f"S{i}" for i in range(40)], name="sample")
    genes = pd.Index([f"G{i}" for i in range(600)], name="gene")
    for lab_index, name in enumerate(["north", "south", "west"]):
        X, y = lab_samples(lab_index)
        matrix = pd.DataFrame(2**X.T if lab_index else X.T, genes, samples)
        matrix[np.arange(600) % 4 != lab_index].to_csv(directory / f"{name}.tsv", sep="\t")
        table = pd.DataFrame({"label": y, "use": ["reference"] * 10 + ["test"] * 30}, samples)
        table.to_csv(directory / f"{name}_samples.tsv", sep="\t")
    inputs = build_input_arguments(directory, "north", "south")
    result = invoke_cli("train", *inputs, "--out", directory / "run", "--engine=local", "--folds=3")
    assert "Balanced accuracy in a new cohort" in " ".join(result.stdout.split())
    return directory


def test_multiple_files_are_read_as_cohorts(directory):
    metrics = json.loads((directory / "run/metrics.json").read_text())
    assert (metrics["group"], metrics["n_samples"], metrics["n_genes"]) == (None, 80, 600)
    assert [batch["name"] for batch in metrics["batch"]["batches"]] == ["north", "south"]
    assert metrics["batch"]["left_out_balanced_accuracy"] > 0.85


def test_validation_of_adapted_model_excludes_reference_samples(directory, tmp_path):
    inputs = build_input_arguments(directory, "west")
    reference_inputs = [*inputs, "--where", "use=reference"]
    adapted_model = tmp_path / "adapted"
    result = invoke_cli("adapt", directory / "run", *reference_inputs, "--out", adapted_model)
    assert "Adapted on 10 samples and 450 genes: A (5), B (5)." in result.stdout

    result = invoke_cli("predict", adapted_model, *inputs, "--report", tmp_path / "report")
    assert (pd.read_csv(io.StringIO(result.stdout), sep="\t").status == "ok").mean() > 0.8
    assert "adapted on them: 10" in " ".join(result.stderr.split())
    assert json.loads((tmp_path / "report/metrics.json").read_text())["accuracy"] > 0.95

    result = invoke_cli("predict", adapted_model, *reference_inputs, "--label", "label")
    assert result.exit_code == 2
    assert "cannot test it" in result.stderr


def test_unlabelled_samples_require_mixed_option(directory, tmp_path):
    arguments = ["adapt", directory / "run", directory / "west.tsv", "--out", tmp_path]
    result = invoke_cli(*arguments)
    assert result.exit_code == 2
    assert "--mixed" in result.stderr
    assert invoke_cli(*arguments, "--mixed").exit_code == 0
    assert load_model(tmp_path).metadata.adapted[0]["mixed"]


def test_adapt_does_not_overwrite_input_model(directory):
    run_directory = directory / "run"
    original_bytes = (run_directory / "model.raymicro").read_bytes()
    inputs = build_input_arguments(directory, "west")
    result = invoke_cli("adapt", run_directory, *inputs, "--out", run_directory, "--overwrite")
    assert result.exit_code == 2
    assert (run_directory / "model.raymicro").read_bytes() == original_bytes
