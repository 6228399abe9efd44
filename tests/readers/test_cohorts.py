"""Reading several matrices as one multi-cohort study."""

import json
import pickle

import numpy as np
import pytest
from click.testing import CliRunner
from numpy.testing import assert_array_equal

from ray_micro.cli import main
from ray_micro.errors import InputError
from ray_micro.expression import ArrayMatrix, Expression
from ray_micro.limits import Limits
from ray_micro.readers import find_patients, read_expression, write_parquet
from ray_micro.readers.assembly.stacking import StackedMatrix
from ray_micro.readers.base.source import Source
from ray_micro.readers.cohorts import derive_cohort_names

TP53 = "ENSG00000141510"


@pytest.fixture
def matrix_paths(write):
    return [
        write(f"gene,S1,S2\n{TP53}.1,1,2\nMYC,3,4\n", "a.csv"),
        write(f"gene,S2,S3\nESR1,5,6\n{TP53}.2,7,8\n", "b.csv"),
    ]


def test_cohorts_are_stacked_over_gene_union(matrix_paths, write):
    tables = [
        write("sample,label,patient\nS1,x,P1\nS2,y,P2\n", "s.csv"),
        write("sample,Label,patient,cohort\nS3,x,P1,old\nS2,z,P3,old\n", "t.csv"),
    ]
    data = read_expression(matrix_paths, samples=tables)
    assert (data.genes, data.samples) == (
        [f"{TP53}.1", "MYC", "ESR1"],
        ["S1", "a:S2", "b:S2", "S3"],
    )
    assert_array_equal(
        data.values.T, [[1, 2, 7, 8], [3, 4, np.nan, np.nan], [np.nan, np.nan, 5, 6]]
    )
    assert (data.fields["label"], data.fields["cohort"]) == ([*"xyzx"], [*"aabb"])
    assert data.fields["original cohort"] == [None, None, "old", "old"]
    assert find_patients(data, "label").values == ["P1", "P2", "P3", "P1"]
    for fragment in "All cohorts: Rows are genes", "a:S2", "counts as one patient: P1":
        assert sum(fragment in note for note in data.notes) == 1
    assert read_expression(matrix_paths, where=["cohort=b"]).samples == ["b:S2", "S3"]
    assert not read_expression(matrix_paths[:1]).fields

    options = [argument for table in tables for argument in ("--samples", table)]
    result = CliRunner().invoke(
        main, list(map(str, ["inspect", *matrix_paths, *options, "--json"]))
    )
    summary = json.loads(result.stdout)
    assert (summary["group"]["name"], summary["batch"]["name"]) == ("patient", "cohort")


def test_shared_sample_table_is_joined_by_cohort(matrix_paths, write):
    table = write("sample,cohort,label\nS1,a,w\nS2,a,x\nS2,b,y\nS3,b,z\nS9,b,z\n")
    data = read_expression(matrix_paths, samples=table)
    assert data.fields == {"label": [*"wxyz"], "cohort": [*"aabb"]}
    assert [note[-15:] for note in data.notes if "Excluded" in note] == ["any matrix: S9."]
    with pytest.raises(InputError, match="one row for samples in several cohorts: S2"):
        read_expression(matrix_paths, samples=write("sample,label\nS1,x\nS2,y\nS3,z\n"))


def test_invalid_cohort_inputs_raise(matrix_paths, write):
    probe_path = write("gene,S7\n1007_s_at,1\n", "c.csv")
    for paths, tables, message in (
        ([matrix_paths[0], f"{matrix_paths[0].parent}/./a.csv"], None, "given twice"),
        ([*matrix_paths, probe_path], None, "Cohort c shares no gene"),
        (matrix_paths, [probe_path] * 3, "3 tables for 2 matrices"),
        ([], None, "at least one"),
    ):
        with pytest.raises(InputError, match=message):
            read_expression(paths, samples=tables)
    mapped = read_expression([*matrix_paths, probe_path], gene_map=write("1007_s_at,MYC\n"))
    assert mapped.values[-1, 1] == 1


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        ("A/expression.tsv.gz B/expression.tsv.gz", "A B"),
        ("d/lab.1.tsv.gz d/lab.2.csv", "lab.1 lab.2"),
        ("A/x.tsv A/y.tsv B/x.tsv", "A/x A/y B/x"),
        ("x.tsv x.csv", "x.tsv x.csv"),
        ("s3://b/A/x.tsv?region=rng s3://b/B/x.tsv", "A B"),
    ],
)
def test_cohort_names_are_derived_from_paths(paths, expected):
    assert (
        derive_cohort_names([Source.from_path(path, Limits()) for path in paths.split()])
        == expected.split()
    )


@pytest.mark.parametrize("shuffled", [False, True])
def test_parquet_cohorts_are_streamed_only_if_gene_order_matches(tmp_path, shuffled):
    rng = np.random.default_rng(0)
    cohort_values = rng.random((3, 4, 9000), np.float32)
    paths = []
    for index, values in enumerate(cohort_values):
        columns = np.flatnonzero(rng.random(9000) < 0.9)
        columns = rng.permutation(columns) if shuffled else columns
        values[:, np.setdiff1d(np.arange(9000), columns)] = np.nan
        paths.append(tmp_path / f"{index}.parquet")
        part = Expression(ArrayMatrix(values[:, columns]), list(map(str, columns)), [*"abcd"])
        write_parquet(part, paths[-1])
    data = read_expression(paths)
    assert isinstance(data.matrix, ArrayMatrix if shuffled else StackedMatrix)
    expected = cohort_values.reshape(12, -1)[:, list(map(int, data.genes))]
    assert_array_equal(data.values, expected)
    rows = [9, 0, 11, 2, 9]
    matrix = pickle.loads(pickle.dumps(data.take(rows).matrix))
    assert_array_equal(matrix.read(1000, 8500), expected[rows, 1000:8500])
