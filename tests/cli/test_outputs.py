"""Overwrite protection, and the errors for exhausted disk space or memory."""

import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ray_micro
from ray_micro import ExpressionClassifier, load_model
from ray_micro.errors import InputError
from tests.cli.harness import invoke_cli

INPUTS = "x.tsv --samples s.tsv"
NEW_INPUTS = "new.tsv --samples s.tsv"
FAST_OPTIONS = "--method ridge --folds 3 --engine local"


def invoke_command(command_line):
    return invoke_cli(*command_line.split())


def run_subprocess(command_line, **options):
    command = [sys.executable, "-m", "ray_micro", *command_line.split()]
    return subprocess.run(command, stderr=subprocess.PIPE, text=True, timeout=300, **options)


def snapshot_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def template_directory(tmp_path_factory, simulate):
    """Input files, and the outputs of each command."""
    directory = tmp_path_factory.mktemp("template")
    X, y = simulate(n=24, genes=120)
    new_values = np.random.default_rng(0).normal(X, 0.3)
    samples = pd.Index([f"S{i}" for i in range(24)], name="sample")
    genes = pd.Index([f"G{i}" for i in range(120)], name="gene")
    pd.DataFrame(X.T, genes, samples).to_csv(directory / "x.tsv", sep="\t")
    pd.DataFrame(new_values.T, genes, samples).to_csv(directory / "new.tsv", sep="\t")
    pd.DataFrame({"label": y}, samples).to_csv(directory / "s.tsv", sep="\t")
    (directory / "map.tsv").write_text("".join(f"{gene}\t{gene}\n" for gene in genes))
    (directory / "config.yaml").write_text("inner_folds: 3\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        for command_line in (
            f"train {INPUTS} {FAST_OPTIONS} --out run",
            f"compare {INPUTS} {FAST_OPTIONS} --out ranking",
            f"predict run {NEW_INPUTS} --out calls.tsv --report validation",
            "convert x.tsv x.parquet",
        ):
            assert invoke_command(command_line).exit_code == 0
    (directory / "saved").mkdir()
    shutil.copy(directory / "run/model.raymicro", directory / "saved")
    shutil.copy(directory / "run/model.raymicro", directory / "renamed")
    return directory


@pytest.fixture(autouse=True)
def _working_directory(template_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(template_directory, tmp_path / "work"))


@pytest.mark.parametrize(
    ("command_line", "cause"),
    [
        (f"predict run {INPUTS} --report run", "results of train"),
        (f"compare {INPUTS} {FAST_OPTIONS} --out run", "results of train"),
        (f"train {INPUTS} {FAST_OPTIONS} --out ranking", "results of compare"),
        (f"train {INPUTS} {FAST_OPTIONS} --out validation", "results of predict"),
        (f"train {INPUTS} {FAST_OPTIONS} --out saved", "is a model"),
        ("predict run x.tsv --out run/genes.tsv", "results of train"),
        ("predict run x.tsv --out run/model.raymicro", "is an input"),
        ("predict run x.tsv --out run/../x.tsv", "is an input"),
        (f"predict run {INPUTS} --out s.tsv", "is an input"),
        ("predict run x.tsv --gene-map map.tsv --out map.tsv", "is an input"),
        ("predict run x.tsv --out renamed", "is a model"),
        ("predict run x.tsv --out x.parquet", "is a Parquet matrix"),
        (f"predict run {NEW_INPUTS} --out new/report.html --report new", "its own report.html"),
        (f"predict run {NEW_INPUTS} --out new/figures --report new", "its own figures"),
        (f"predict run {NEW_INPUTS} --out new --report new/inner", "--report needs a directory"),
        ("convert x.parquet x.parquet", "is an input"),
        (f"convert {INPUTS} s.tsv", "is an input"),
        ("convert x.tsv renamed", "is a model"),
        ("convert x.tsv calls.tsv", "is a table of calls"),
    ],
)
def test_overwrite_rejects_protected_files(command_line, cause):
    original_files = snapshot_files()
    result = invoke_command(f"{command_line} --overwrite")
    assert result.exit_code == 2
    assert snapshot_files() == original_files
    assert cause in result.stderr


@pytest.mark.parametrize("command", ["train", "compare"])
@pytest.mark.parametrize("input_name", ["x.tsv", "s.tsv", "map.tsv", "config.yaml"])
def test_input_with_output_file_name_is_not_overwritten(command, input_name):
    Path("data").mkdir()
    shutil.copy(input_name, "data/suspects.tsv")
    original_files = snapshot_files()
    inputs = f"{INPUTS} --gene-map map.tsv --config config.yaml"
    inputs = inputs.replace(input_name, "data/suspects.tsv")
    result = invoke_command(f"{command} {inputs} {FAST_OPTIONS} --out data --overwrite")
    assert result.exit_code == 2
    assert snapshot_files() == original_files
    assert "suspects.tsv is an input" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "report_directory", "table_path"),
    [
        ("run new.tsv", None, "run/calls.tsv"),
        ("saved new.tsv", None, "saved/calls.tsv"),
        (f"run {NEW_INPUTS}", "run/validation", "run/calls.tsv"),
        (f"run {NEW_INPUTS}", "new", "new/calls.tsv"),
        (f"run {NEW_INPUTS}", "new", "new/predictions.tsv"),
    ],
)
def test_predict_writes_and_overwrites_table_inside_results_directory(
    arguments, report_directory, table_path
):
    command_line = f"predict {arguments} --out {table_path}"
    if report_directory:
        command_line += f" --report {report_directory}"
    assert invoke_command(command_line).exit_code == 0
    assert invoke_command(command_line).exit_code == 2
    assert invoke_command(f"{command_line} --overwrite").exit_code == 0
    assert invoke_command(f"train {INPUTS} {FAST_OPTIONS} --out run --overwrite").exit_code == 0
    assert Path(table_path).read_bytes() == Path("calls.tsv").read_bytes()
    if report_directory:
        assert Path(report_directory, "report.html").exists()


def test_estimator_save_overwrites_only_standalone_model_files(simulate):
    classifier = ExpressionClassifier("knn", engine="local").fit(*simulate(n=24, genes=50))
    classifier.save("renamed", overwrite=True)
    assert load_model("renamed").metadata.method == "knn"
    for path in ("run/model.raymicro", "calls.tsv", "x.parquet"):
        with pytest.raises(InputError, match="even with `overwrite`"):
            classifier.save(path, overwrite=True)


def test_predict_reports_samples_missing_from_sample_table():
    Path("s.tsv").write_text(Path("s.tsv").read_text().replace("S17\t", "extra17\t"))
    result = invoke_command(f"predict run {INPUTS}")
    assert result.exit_code == 0
    assert "S17" in result.stderr


@pytest.mark.parametrize("unbuffered", ["", "1"])
@pytest.mark.parametrize(
    ("command_line", "max_bytes"), [("predict run x.tsv", 100), ("inspect x.tsv", 0), ("--help", 0)]
)
def test_full_stdout_exits_with_status_2(command_line, max_bytes, unbuffered):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, max_bytes))

    env = os.environ | {"PYTHONUNBUFFERED": unbuffered, "PYTHONDONTWRITEBYTECODE": "1"}
    with Path("stdout.txt").open("w") as file:
        process = run_subprocess(command_line, stdout=file, env=env, preexec_fn=limit_file_size)
    assert process.returncode == 2
    assert process.stderr.splitlines()[-1].startswith("error: Cannot write the output")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")
def test_out_of_memory_exits_with_status_2():
    def limit_memory():
        resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))

    with Path("huge").open("wb") as file:
        file.truncate(3 << 30)  # A sparse file uses no disk space.
    env = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    process = run_subprocess("predict huge x.tsv", env=env, preexec_fn=limit_memory)
    assert process.returncode == 2
    assert process.stderr.startswith("error: Out of memory")


@pytest.mark.slow
def test_train_runs_without_writable_jit_cache():
    package_directory = Path(ray_micro.__file__).parent
    shutil.copytree(package_directory, "ray_micro", ignore=shutil.ignore_patterns("__pycache__"))
    # A regular file named __pycache__ prevents even root from creating the cache directory.
    for module_path in Path("ray_micro").rglob("__init__.py"):
        module_path.with_name("__pycache__").touch()
    env = {"HOME": os.devnull, "PYTHONPATH": str(Path.cwd())}
    command_line = f"train {INPUTS} {FAST_OPTIONS} --out new"
    process = run_subprocess(command_line, env=env, stdout=subprocess.DEVNULL)
    assert process.returncode == 0, process.stderr
    import_command = [sys.executable, "-c", "import ray_micro.methods.selection.swarm.search"]
    subprocess.run(import_command, env=env, check=True)
