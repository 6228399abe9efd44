"""The `inspect` and `convert` commands."""

import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from ray_micro.cli import main

MATRIX = "gene,S1,S2,S3,S4\nA,1.5,2,3,4\nB,5,NA,7,8\nA,2.5,2,3,4\n"
TABLE = "sample,patient,kind\nS1,P1,[red]x\nS2,P1,y\x1b[2J\nS3,P2,[red]x\nS4,P2,y\x1b[2J\n"


def run_cli(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False, color=True)


@pytest.fixture
def study_arguments(write):
    return write(MATRIX), "--samples", write(TABLE, "table.csv")


def test_inspect_prints_summary_and_reader_notes(study_arguments):
    text = run_cli("inspect", *study_arguments).stdout
    for fragment in (
        "4: S1, S2, S3",
        "from 2 to 8",
        "Missing   1 (12.5%)",
        "could be kind (--label)",
        "patient: 2 groups, which no fold splits (--group)",
        "[red]x (2)",
        "Rows are genes: the column names match the sample table",
        "mean of their values: A",
    ):
        assert fragment in text
    assert "\x1b" not in text


def test_inspect_accepts_annotation_only_table(write):
    summary = json.loads(run_cli("inspect", write(TABLE), "--json").stdout)
    assert (summary["n_samples"], summary["n_genes"]) == (4, 0)
    assert summary["annotations"]["patient"] == {"P1": 2, "P2": 2}
    assert "only annotations" in run_cli("inspect", write("2 2 1\n# A B\n0 1\n")).stdout


def test_convert_preserves_inspect_summary(study_arguments, tmp_path):
    output_path = tmp_path / "new" / "converted.parquet"
    assert "4 samples x 2 genes" in run_cli("convert", *study_arguments, output_path).stdout
    before = json.loads(run_cli("inspect", *study_arguments, "--json").stdout)
    after = json.loads(run_cli("inspect", output_path, "--json").stdout)
    assert {**before, "notes": None} == {**after, "notes": None}
    assert (after["n_missing"], after["genes"]) == (1, ["A", "B"])

    result = run_cli("convert", *study_arguments, output_path)
    assert (result.exit_code, result.stdout) == (2, "")
    assert "--overwrite" in result.stderr
    options = ["--where", "patient=P1", "--overwrite"]
    assert "2 samples" in run_cli("convert", *study_arguments, output_path, *options).stdout


def test_text_and_parquet_are_read_without_heavy_imports(study_arguments, tmp_path):
    output_path = tmp_path / "converted.parquet"
    run_cli("convert", *study_arguments, output_path)
    code = (
        "import sys; from ray_micro.readers import read_expression as read;"
        "read(sys.argv[1], samples=sys.argv[2]); read(sys.argv[3]).values;"
        "print({'pandas', 'ray', 'sklearn'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", code, study_arguments[0], study_arguments[2], output_path]
    assert subprocess.check_output(command, text=True).strip() == "set()"
