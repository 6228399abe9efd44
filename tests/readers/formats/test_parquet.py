"""Converted Parquet files and ordinary Parquet tables."""

import json
import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from moto.server import ThreadedMotoServer
from numpy.testing import assert_array_equal

from ray_micro.engine.local import LocalEngine
from ray_micro.errors import InputError
from ray_micro.expression import ArrayMatrix, Expression
from ray_micro.limits import Limits
from ray_micro.readers import read_expression, write_parquet
from ray_micro.readers.formats import parquet_table

VALUES = np.random.default_rng(0).normal(size=(5, 2500)).astype(np.float32)
VALUES[1, ::7] = np.nan
GENES = [f"g{i}" for i in range(2500)]
SAMPLES = list("abcde")
FIELDS = {"label": ["x", "y", None, "x", "é"]}
STUDY = Expression(ArrayMatrix(VALUES), GENES, SAMPLES, FIELDS, [f"about {g}" for g in GENES])
RANGES = [(0, 1024), (1024, 2048), (2048, 2500), (1000, 2050), (7, 8), (0, 2500)]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "study.parquet"


def assert_streams_ranges(matrix):
    subset = matrix.take(np.array([4, 1, 0])).take(np.array([1, 0]))
    for start, stop in RANGES:
        assert_array_equal(matrix.read(start, stop), VALUES[:, start:stop])
        assert_array_equal(subset.read(start, stop), VALUES[[1, 4], start:stop])
    matrix.read(0, 1024)
    assert len(pickle.dumps(matrix)) < 1000
    assert_array_equal(pickle.loads(pickle.dumps(matrix)).read(0, 2500), VALUES)


def test_converted_file_round_trips_and_is_read_lazily(path, monkeypatch):
    write_parquet(STUDY, path)
    monkeypatch.chdir(path.parent)
    data = read_expression(path.name)
    monkeypatch.chdir(path.anchor)
    assert (data.genes, data.samples, data.fields) == (GENES, SAMPLES, FIELDS)
    assert data.descriptions == STUDY.descriptions
    assert_streams_ranges(data.matrix)
    assert_array_equal(np.stack(pd.read_parquet(path)["values"]), VALUES.T)


def test_version_1_file_is_readable():
    data = read_expression(Path(__file__).with_name("version1.parquet"))
    assert (data.genes, data.samples) == (["TP53", "MYC"], ["S1", "S2"])
    assert (data.fields, data.descriptions) == ({"label": ["A", None]}, ["p53", "c-Myc"])
    assert_array_equal(data.values, [[1.5, 3], [2, np.nan]])


def test_version_1_file_with_two_row_groups_is_readable():
    data = read_expression(Path(__file__).with_name("version1_two_groups.parquet"))
    values = np.arange(3 * 1100.0).reshape(3, 1100) % 7
    values[1, 1050] = np.nan
    assert (data.genes[-1], data.fields) == ("g1099", {"label": ["x", "y", None]})
    assert_array_equal(data.values, values)


def test_write_is_atomic_and_requires_overwrite(path):
    write_parquet(STUDY, path)
    with pytest.raises(InputError, match="`overwrite`"):
        write_parquet(STUDY, path)
    with pytest.raises(InputError, match="Cannot write"):
        write_parquet(replace(STUDY, genes=GENES[:2000]), path, overwrite=True)
    assert list(path.parent.iterdir()) == [path]
    write_parquet(read_expression(path, where=["label=x"]), path, overwrite=True)
    assert_array_equal(read_expression(path.as_uri()).values, VALUES[[0, 3]])


def test_object_store_round_trip(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        options = "?scheme=http&region=us-east-1&allow_bucket_creation=true&endpoint_override="
        bucket = f"s3://key:secret@bucket{{}}{options}127.0.0.1:{server.get_host_and_port()[1]}"
        pa.fs.FileSystem.from_uri(bucket.format(""))[0].create_dir("bucket")
        write_parquet(STUDY, bucket.format("/study.parquet"))
        assert_array_equal(read_expression(bucket.format("/study.parquet")).values, VALUES)
        with pytest.raises(InputError, match=r"^s3://bucket/absent: there is no such file"):
            read_expression(bucket.format("/absent"))
    finally:
        server.stop()


def test_newer_modified_truncated_and_oversized_files_are_rejected(path, write):
    write_parquet(STUDY, path)
    for limits in Limits(genes=2499), Limits(samples=4), Limits(decompressed_bytes=1000):
        with pytest.raises(InputError, match="the limit"):
            read_expression(path, limits=limits)
    with pytest.raises(InputError, match="cannot be read"):
        read_expression(write(path.read_bytes()[:-100]))
    table = pq.read_table(path)
    manifest = json.loads(pq.read_metadata(path).metadata[b"ray_micro"])
    for version, message in (2, "Upgrade"), (1, "Convert the data again"):
        metadata = {"ray_micro": json.dumps({**manifest, "version": version})}
        pq.write_table(table.replace_schema_metadata(metadata), path)
        with pytest.raises(InputError, match=message):
            read_expression(path)


@pytest.mark.parametrize("shape", ["index", "column", "samples in rows"])
def test_pandas_table_round_trip(path, shape):
    frame = pd.DataFrame(VALUES.astype(float), SAMPLES, GENES)
    {
        "index": frame.T,
        "column": frame.T.reset_index(names="gene"),
        "samples in rows": frame.assign(label=pd.Categorical(FIELDS["label"])),
    }[shape].to_parquet(path)
    data = read_expression(path)
    assert (data.genes, data.samples) == (GENES, SAMPLES)
    assert data.fields == (FIELDS if shape == "samples in rows" else {})
    assert_array_equal(data.values, VALUES)


@pytest.mark.parametrize("row_group_size", [700, 10_000])
def test_large_table_of_gene_rows_is_streamed(path, monkeypatch, row_group_size):
    monkeypatch.setattr(parquet_table, "_MAX_IN_MEMORY_CELLS", 0)
    pd.DataFrame(VALUES.T, GENES, SAMPLES).to_parquet(path, row_group_size=row_group_size)
    assert_streams_ranges(read_expression(path).matrix)


def test_integer_columns_duplicate_ids_and_sample_table(path, read):
    pd.DataFrame({"GeneID": [7, 7, 9], "a": [1, 3, 5], "b": [1.0, None, 2]}).to_parquet(path)
    data = read_expression(path)
    assert (data.genes, data.values.tolist()) == (["7", "9"], [[2, 5], [1, 2]])
    pd.DataFrame({"sample": ["b", "a"], "grade": [2, None]}).to_parquet(path)
    assert read("gene,a,b\nG,1,2\n", path.read_bytes()).fields == {"grade": [None, "2"]}


@pytest.mark.parametrize(
    ("column", "message"),
    [([1, -np.inf], "b has a value that is infinite"), (["1", "2"], "b is not stored as numbers")],
)
def test_infinite_and_text_columns_are_rejected(path, column, message):
    pd.DataFrame({"gene": ["A", "B"], "a": [1, 2], "b": column}).to_parquet(path)
    with pytest.raises(InputError, match=message):
        read_expression(path)


def test_scattered_genes_of_one_row_group_are_decoded_once(path, monkeypatch):
    monkeypatch.setattr(parquet_table, "_MAX_IN_MEMORY_CELLS", 0)
    values = np.random.default_rng(0).normal(size=(40_000, 3)).astype(np.float32)
    calls = []
    pd.DataFrame(values, [f"G{i}" for i in range(40_000)], list("abc")).to_parquet(path)
    matrix = read_expression(path).matrix
    iter_batches = parquet_table.ColumnMatrix._iter_batches
    monkeypatch.setattr(
        parquet_table.ColumnMatrix,
        "_iter_batches",
        lambda *args: calls.append(args) or iter_batches(*args),
    )
    genes = np.array([0, 5000, 9000, 9001, 30_000, 39_999])
    gathered = LocalEngine().shard_matrix(matrix).gather_genes(genes)
    assert (gathered.T.tolist(), len(calls)) == (values[genes].tolist(), 1)
