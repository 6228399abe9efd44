import gzip
import hashlib
import html
import json
import re
import subprocess
from pathlib import Path

import pandas as pd
import pytest

from ray_micro import compare, read_expression, train, validate
from ray_micro.report.provenance import Provenance
from tests.cli.harness import invoke_cli

READING_PATHS = {"matrix": "matrix.tsv.gz", "samples": "samples.tsv", "gene_map": "map.tsv"}
JOB_PATHS = {"genes": "genes.txt", "exclude_genes": "excluded.txt", "config": "config.yaml"}


@pytest.fixture(autouse=True)
def frame(simulate, tmp_path, monkeypatch):
    """Write one file of each role to the working directory. Return the matrix, genes by samples."""
    monkeypatch.chdir(tmp_path)
    X, y = simulate(n=40, genes=40)
    frame = pd.DataFrame(X.T).add_prefix("S").rename(index="probe{}".format).rename_axis("gene")
    frame.iloc[:, :20].to_csv("matrix.tsv.gz", sep="\t")
    frame.iloc[:, 20:].to_csv("new.tsv", sep="\t")
    pd.DataFrame({"sample": frame.columns, "label": y}).to_csv("samples.tsv", sep="\t", index=False)
    Path("map.tsv").write_text("".join(f"probe{index}\tG{index}\n" for index in range(40)))
    Path("genes.txt").write_text("G1\nG2\nG3\nG4\n")
    Path("excluded.txt").write_text("G4\n")
    Path("config.yaml").write_text("inner_folds: 2\n")
    return frame


def create_records(paths):
    return [
        {"role": role, "path": path, "sha256": hashlib.sha256(Path(path).read_bytes()).hexdigest()}
        for role, path in paths.items()
    ]


def list_inputs(data):
    return Provenance.from_expression(data).to_dict()["inputs"]


def test_commands_record_checksum_of_every_input():
    reading = ["--samples", "samples.tsv", "--gene-map", "map.tsv"]
    options = [f"--{role.replace('_', '-')}={path}" for role, path in JOB_PATHS.items()]
    for command in "train", "compare":
        arguments = ["matrix.tsv.gz", *reading, *options, "--method=ridge", "--folds=2"]
        invoke_cli(command, *arguments, "--out", command)
        metrics = json.loads(Path(command, "metrics.json").read_text())
        assert metrics["inputs"] == create_records(READING_PATHS | JOB_PATHS)
    invoke_cli("predict", "train", "new.tsv", *reading, "--report", "validation")
    expected_paths = READING_PATHS | {"matrix": "new.tsv", "model": "train/model.raymicro"}
    metrics = json.loads(Path("validation/metrics.json").read_text())
    assert metrics["inputs"] == create_records(expected_paths)


def test_functions_record_checksum_of_every_input():
    reading = {"samples": "samples.tsv", "gene_map": "map.tsv"}
    data = read_expression("matrix.tsv.gz", **reading)
    options = {role: Path(path) for role, path in JOB_PATHS.items()} | {"folds": 2}
    training = train(data, method="ridge", **options)
    expected = create_records(READING_PATHS | JOB_PATHS)
    assert training.metrics["inputs"] == expected
    assert compare(data, methods=["ridge"], **options).metrics["inputs"] == expected
    validation = validate(training.model, read_expression("new.tsv", **reading))
    assert validation.metrics["inputs"] == create_records(READING_PATHS | {"matrix": "new.tsv"})


def test_directory_uri_records_each_file_that_was_read(frame, tmp_path):
    Path("run").mkdir()
    Path("run/notes.pdf").write_text("not data")
    for sample in "S0", "S1":
        frame[sample].to_csv(f"run/{sample}.tsv", sep="\t")
    assert list_inputs(read_expression((tmp_path / "run").as_uri())) == [
        record | {"path": (tmp_path / record["path"]).as_uri()}
        for sample in ("S0", "S1")
        for record in create_records({"matrix": f"run/{sample}.tsv"})
    ]


def test_tenx_matrix_records_its_sibling_files():
    header = "%%MatrixMarket matrix coordinate integer general"
    Path("matrix.mtx").write_text(f"{header}\n2 2 1\n1 1 5\n")
    Path("features.tsv.gz").write_bytes(gzip.compress(b"ENSG1\tA\nENSG2\tB\n"))
    Path("barcodes.tsv").write_text("AAAC-1\nAAAG-1\n")
    names = [Path(record["path"]).name for record in list_inputs(read_expression("matrix.mtx"))]
    assert names == ["barcodes.tsv", "features.tsv.gz", "matrix.mtx"]


@pytest.mark.parametrize("change", [Path.unlink, lambda path: path.write_text("edited")])
def test_file_that_changed_after_reading_has_no_checksum(change):
    data = read_expression("new.tsv")
    change(Path("new.tsv"))
    assert list_inputs(data) == [{"role": "matrix", "path": "new.tsv", "sha256": None}]


@pytest.mark.parametrize(
    "name", ["-a b.tsv", "it's $HOME & <b>*!.tsv", "-tab\tline\n\\n'é.tsv", "~two  spaces.tsv"]
)
def test_command_in_report_repeats_run(name):
    Path("new.tsv").rename(name)
    Path("samples.tsv").rename(f"-{name}")
    options = [f"--samples=-{name}", "--method=ridge", "--folds=2", "--seed=3"]
    invoke_cli("train", *options, "--extract", r"digit=sample:(\d)$", "--out=first", "--", name)
    page = Path("first/report.html").read_text()
    provenance = page.partition('<section id="provenance">')[2]
    command = html.unescape(re.search(r'<pre class="command">(.*?)</pre>', provenance, re.S)[1])
    shell = ["bash", "-c", f"printf '%s\\0' {command}"]
    output = subprocess.run(shell, capture_output=True, text=True, check=True).stdout
    program, *arguments = output.split("\0")[:-1]
    assert program == "ray-micro"
    assert invoke_cli(*arguments).exit_code == 0
    for file_name in "metrics.json", "folds.tsv", "model.raymicro":
        assert Path("repeated-run", file_name).read_bytes() == Path("first", file_name).read_bytes()
    assert hashlib.sha256(Path(name).read_bytes()).hexdigest() in page
