"""No part of a URI's secret may reach a message or an output file."""

import traceback

import pandas as pd
import pytest

from ray_micro import InputError, load_model, read_expression, train
from ray_micro.storage import redact_location
from tests.cli.harness import invoke_cli

SECRET = "Zq7x"
# Each is rejected before any connection is attempted.
INVALID_URIS = [
    f"s3://key:{SECRET}@lab:port/study.tsv",
    f"s3://key:{SECRET}/{SECRET}@lab:port/study.tsv",
    f"s3://key:/{SECRET}@lab:port/study.tsv",
    f"s3://key:{SECRET}@{SECRET} {SECRET}?{SECRET}#{SECRET}@lab:port/study.tsv",
    f"s3://key:{SECRET}/{SECRET}/lab/study.tsv",
    f"s3:/key:{SECRET}@lab/study.tsv",
    f" S3://key:{SECRET}@lab/study.tsv",
    f"gs://{SECRET}@lab:port/study.tsv?token=a {SECRET}",
    f"unknown+scheme://key:{SECRET}@lab/study.tsv",
]


@pytest.fixture
def study_directory(simulate, tmp_path, monkeypatch):
    X, y = simulate(n=20, genes=40)
    frame = pd.DataFrame(X).add_prefix("G").assign(label=y).rename(index="S{}".format)
    frame.to_csv(tmp_path / "study.csv", index_label="sample")
    (tmp_path / "genes.txt").write_text("G1\nG2\nG3\n")
    (tmp_path / "config.yaml").write_text("inner_folds: 2\n")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    "location",
    ["a:b@c/study?.tsv", "s3://lab/a:b@c.tsv", "file:///data/a b.tsv", "http://127.0.0.1:8265"],
)
def test_location_without_secret_is_unchanged(location):
    assert redact_location(location) == location


@pytest.mark.parametrize("uri", INVALID_URIS)
@pytest.mark.parametrize("read", [read_expression, load_model])
def test_traceback_of_invalid_uri_omits_secret(read, uri):
    with pytest.raises(InputError, match=r"study\.tsv") as raised:
        read(uri)
    assert SECRET not in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize(
    "command",
    [
        "{}",
        "demo {}",
        "inspect {}",
        "serve {}",
        "predict {} study.csv",
        "convert study.csv {}",
        "train study.csv --out {}",
        *(
            f"train study.csv --out results --{option} {{}}"
            for option in ("samples", "gene-map", "genes", "config", "folds", "engine")
        ),
    ],
)
def test_command_error_omits_secret(study_directory, command):
    result = invoke_cli(*command.format(INVALID_URIS[1]).split())
    assert result.exit_code == 2
    assert SECRET not in result.output


@pytest.mark.parametrize("file_name", ["genes.txt", "study.csv"])
def test_error_about_file_content_omits_query_string(study_directory, file_name):
    uri = f"{study_directory.as_uri()}/{file_name}?token={SECRET}"
    for command in ["train", "study.csv", "--out", "results", "--config", uri], ["serve", uri]:
        output = invoke_cli(*command).output
        assert file_name in output
        assert SECRET not in output


def test_output_files_omit_query_string(study_directory):
    data, genes, config = (
        f"{study_directory.as_uri()}/{name}?token={SECRET}"
        for name in ("study.csv", "genes.txt", "config.yaml")
    )
    results = train(read_expression(data), method="ridge", folds=2, genes=genes, config=config)
    assert not [name for name, content in results.files.items() if SECRET.encode() in content]
