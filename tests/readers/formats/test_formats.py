"""GEO, GCT, CLS, ARFF, workbooks and h5ad, on small files and corrupt copies of them."""

import contextlib
import datetime
import io

import anndata
import h5py
import numpy as np
import openpyxl
import pandas as pd
import pytest
import scipy.io.arff
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from ray_micro.errors import InputError
from ray_micro.limits import Limits
from ray_micro.readers import read_annotations, read_expression

SERIES = """!Series_title\t"A study"
!Sample_title\t"first"\t"second"
!Sample_geo_accession\t"GSM1"\t"GSM2"
!Sample_characteristics_ch1\t"age: 50"\t"Tissue: liver: left"
!Sample_characteristics_ch1\t"tissue: lung"\t""
!series_matrix_table_begin
"ID_REF"\t"GSM1"\t"GSM2"
"A"\t1\t2
"B"\t3\tnull
!series_matrix_table_end
"""
GDS = """^DATABASE = Geo
^SUBSET = GDS1_1
!subset_description = liver
!subset_sample_id = GSM2
!subset_type = tissue
^DATASET = GDS1
#GSM1 = Value for GSM1
!dataset_table_begin
ID_REF\tIDENTIFIER\tGSM1\tGSM2\tGene ID
A\tTP53\t1\t2\t7157
B\tMYC\t3\tnull\t4609
!dataset_table_end
"""
GCT = "#1.2\n2\t2\nName\tDescription\tGSM1\tGSM2\nA\t5\t1\t2\nB\t6\t3\t\n"
GCT3 = "#1.3\n2\t2\t0\t1\nid\tGSM1\tGSM2\ndose\t10\t-666\nA\t1\t2\nB\t3\tNaN\n"
ARFF = """% a comment
@RELATION study
@attribute id string
@attribute 'A' numeric
@attribute B REAL
@attribute kind {'a b',c}
@data
GSM1, 1, 3, 'a b'
"GSM2",2,?,c
"""
CLS = "2 2 1\n# ALL AML\n0 1\n"
CSV = 'gene,about,GSM1,GSM2\nA,"x, y",1,2\nB,z,3,NA\n'
VALUES = [[1, 3], [2, np.nan]]


def build_workbook(**sheets):
    book = openpyxl.Workbook()
    content = io.BytesIO()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(content)
    return content.getvalue()


XLSX = build_workbook(
    values=[["Title"], [], [None, "gene", "GSM1", "GSM2"], [None, "A", 1, "2"], [None, "B", 3.0]],
    other=[["gene", 1, 2], [datetime.datetime(2024, 3, 1), 5, 6]],
)


@pytest.mark.parametrize(
    ("content", "fields"),
    [
        (
            SERIES,
            {"title": ["first", "second"], "age": ["50", None], "Tissue": ["lung", "liver: left"]},
        ),
        (GDS, {"tissue": [None, "liver"]}),
        (GCT, {}),
        (GCT3, {"dose": ["10", None]}),
        (ARFF, {"kind": ["a b", "c"]}),
        (XLSX, {}),
    ],
    ids=["series", "gds", "gct", "gct3", "arff", "xlsx"],
)
def test_format_reads_as_matrix_and_sample_table(read, content, fields):
    data = read(content)
    assert (data.samples, data.genes, data.fields) == (["GSM1", "GSM2"], ["A", "B"], fields)
    assert_array_equal(data.values, VALUES)
    if fields:
        joined = read("gene,GSM2,GSM1\nX,1,2\n", content)
        assert all(joined.fields[name] == column[::-1] for name, column in fields.items())


def test_series_without_values_annotates_another_matrix(read):
    empty_series = SERIES.replace('"A"\t1\t2\n"B"\t3\tnull\n', "")
    assert read(CSV, empty_series).fields["age"] == ["50", None]
    with pytest.raises(InputError, match="pass it with `samples`"):
        read(empty_series)


@pytest.mark.parametrize(
    ("tokens", "labels"),
    [("0 1", "ALL AML"), ("1 0", "AML ALL"), ("AML\nALL", "AML ALL"), ("y x", "ALL AML")],
)
def test_cls_codes_map_to_class_names(read, tokens, labels):
    assert read(GCT, CLS.replace("0 1", tokens)).fields["label"] == labels.split()


@pytest.mark.parametrize(
    ("content", "samples", "message"),
    [
        (SERIES.rsplit("!", 1)[0], None, "ends in the middle"),
        (SERIES[:90], None, "ends before its table begins"),
        (SERIES.replace('\t"second"', ""), None, "line 2: it has 1 cells for 2 samples"),
        (SERIES.replace("GSM1", "GSM9", 1), None, "line 3: these samples differ"),
        ("^SERIES = GSE1\n^SAMPLE = GSM1\n", None, "no expression values"),
        (GCT.replace("2\t2", "3\t2"), None, "line 2: it declares 3 genes but has 2"),
        (GCT.replace("2\t2", "2\t3"), None, "declares 3 samples but its header names 2"),
        (GCT, "3 2 1\n# ALL AML\n0 1 1\n", "labels 3 samples by position, but .* has 2"),
        (GCT, CLS.replace("0 1", "0"), "declares 2 samples but has 1"),
        (GCT, CLS.replace("0 1", "ALL CML"), "do not match its classes"),
        (ARFF.replace("?", "low"), None, "line 9: 'low' in column B"),
        (ARFF.split("@data")[0], None, "no rows"),
        (XLSX[:-40], None, "not a readable workbook"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_corrupt_file_error_has_cause(read, content, samples, message):
    with pytest.raises(InputError, match=message):
        read(content, samples)


def test_dense_and_sparse_arff_match_scipy(read):
    header = "@relation r\n@attribute A numeric\n@attribute B numeric\n@attribute class {x,y}\n"
    dense = header + "@data\n0,1.5,x\n2,0,y\n0,0,x\n"
    expected, _ = scipy.io.arff.loadarff(io.StringIO(dense))
    for content in dense, header + "@data\n{1 1.5}\n{0 2, 2 y}\n{}\n":
        data = read(content)
        assert_array_equal(data.values.T, [expected["A"], expected["B"]])
        assert data.fields["class"] == [label.decode() for label in expected["class"]]


def test_sheet_option_selects_sheet(read):
    data = read(XLSX, sheet="other")
    assert (data.samples, data.genes) == (["1", "2"], ["2024-03-01"])
    assert "look like dates" in data.notes[-1]
    with pytest.raises(InputError, match=r"no sheet 'x'. Choose from: Sheet, values, other"):
        read(XLSX, sheet="x")
    table = build_workbook(clinical=[["sample", "grade"], ["GSM2", 3], ["GSM1", 1.0]])
    assert read(CSV, table).fields == {"grade": ["1", "3"]}


def test_oversized_sheet_is_rejected_before_loading(read):
    book = openpyxl.Workbook()
    content = io.BytesIO()
    book.active["A1"] = book.active["XFD1048576"] = 1
    book.save(content)
    with pytest.raises(InputError, match="a sheet spans more than"):
        read(content.getvalue())


@pytest.fixture
def h5ad_path(tmp_path):
    study = anndata.AnnData(
        np.array(VALUES),
        obs=pd.DataFrame(
            {"label": pd.Categorical(["x", None])}, pd.Index(["GSM1", "GSM2"], object)
        ),
        var=pd.DataFrame({"symbol": ["TP53", "MYC"]}, ["A", "B"], dtype=object),
        layers={"counts": scipy.sparse.csr_matrix([[0, 7], [8, 0]])},
    )
    with anndata.settings.override(allow_write_nullable_strings=True):
        study.write_h5ad(tmp_path / "study.h5ad")
    return tmp_path / "study.h5ad"


def test_h5ad_layers_and_annotations(h5ad_path):
    data = read_expression(h5ad_path)
    assert_array_equal(data.values, VALUES)
    assert (data.genes, data.fields) == (["A", "B"], {"label": ["x", None]})
    assert "`layer` can choose counts" in data.notes[-1]
    counts = read_expression(h5ad_path, layer="counts", known_genes=["MYC"])
    assert (counts.genes, counts.values.tolist()) == (["TP53", "MYC"], [[0, 7], [8, 0]])
    assert read_annotations(h5ad_path).fields == data.fields
    with pytest.raises(InputError, match=r"no layer 'tpm'. Choose from: X, counts"):
        read_expression(h5ad_path, layer="tpm")


def test_h5ad_rejects_oversized_truncated_and_linked_files(h5ad_path, write):
    for limits in Limits(genes=1), Limits(decompressed_bytes=50):
        with pytest.raises(InputError, match="the limit"):
            read_expression(h5ad_path, limits=limits)
    with pytest.raises(InputError, match="not a readable h5ad"):
        read_expression(write(h5ad_path.read_bytes()[:3000]))
    with h5py.File(h5ad_path, "r+") as file:
        file["layers/more"] = h5py.ExternalLink(write(b"", "other.h5"), "X")
    with pytest.raises(InputError, match="is a link"):
        read_expression(h5ad_path)


@pytest.mark.parametrize("content", [CSV, SERIES, GCT, ARFF, XLSX], ids=range(5))
@pytest.mark.parametrize(
    "limit", [{"genes": 1}, {"samples": 1}, {"cells": 3}, {"decompressed_bytes": 30}]
)
def test_size_limits_apply_to_every_format(read, content, limit):
    with pytest.raises(InputError, match=r"^upload.*the limit"):
        read(content, limits=Limits(**limit), name="upload")


def test_line_count_and_length_limits(read):
    with pytest.raises(InputError, match="more than 1,008 lines"):
        read("#\n" * 2000 + CSV, limits=Limits(genes=2, samples=2))
    with pytest.raises(InputError, match="line 1: it is longer than the limit of 10"):
        read(CSV, limits=Limits(line_length=10))


INSERTIONS = [
    *"\t,;\n\"'#!{} 0-.A?\0é²",
    "",
    "NA",
    "inf",
    "99999999999999",
    "gene",
    "sample",
    "\n\n",
]
EDITS = st.tuples(st.floats(0, 1), st.integers(0, 12), st.sampled_from(INSERTIONS))


@settings(max_examples=150)
@pytest.mark.parametrize("content", [CSV, SERIES, GDS, GCT, GCT3, ARFF, CLS], ids=range(7))
@given(edits=st.lists(EDITS, min_size=1, max_size=4))
def test_mutated_text_is_read_or_raises_input_error(tmp_path_factory, content, edits):
    for relative_offset, deleted_count, insertion in edits:
        start = int(relative_offset * len(content))
        content = content[:start] + insertion + content[start + deleted_count :]
    path = tmp_path_factory.getbasetemp() / "damaged.txt"
    path.write_text(content, encoding="utf-8")
    for reader in read_expression, read_annotations:
        with contextlib.suppress(InputError):
            data = reader(path)
            assert data.values.shape == (len(data.samples), len(set(data.genes)))
            assert all(len(column) == len(data.samples) for column in data.fields.values())
            assert not np.isinf(data.values).any()


@pytest.mark.parametrize("transposed", [False, True])
def test_samples_on_other_sheets_are_reported(read, transposed):
    def build_rows(samples):
        rows = [["id", *samples], *([f"gene{i}", *[1.5] * len(samples)] for i in range(3))]
        return list(zip(*rows, strict=True)) if transposed else rows

    other_samples = [f"T{i}" for i in range(450)]
    data = read(
        build_workbook(
            a=build_rows(["S1", "S2"]), b=build_rows(other_samples), logs=build_rows(["S1", "S2"])
        )
    )
    (note,) = [note for note in data.notes if "Excluded" in note]
    assert note.startswith("Excluded 450 samples on sheet 'b': T0, T1")


@pytest.mark.parametrize("position", [1, 2, 3])
def test_column_of_spreadsheet_errors_is_reported(read, position):
    rows = [["gene", "S1", "S2"], ["A", "1", "2"], ["B", "3", "4"]]
    for row, cell in zip(rows, ["S9", "#DIV/0!", "#DIV/0!"], strict=True):
        row.insert(position, cell)
    data = read("\n".join(map(",".join, rows)))
    assert "in place of values: S9." in data.notes[-1]
    assert not data.descriptions


def test_sample_named_x_is_not_a_header(read):
    assert read("sample,A,B\nX,1.5,2.5\nY,3,4\n").samples == ["X", "Y"]


def test_sheet_cell_limit_is_reported(read):
    book = openpyxl.Workbook()
    content = io.BytesIO()
    book.active["A1"] = book.active["FZ1048576"] = 1
    book.save(content)
    with pytest.raises(InputError, match="more than 100,000,000 cells"):
        read(content.getvalue())


def test_sparse_arff_size_is_checked_before_expansion(read):
    header = "@relation a\n@attribute g numeric\n@attribute h numeric\n@data\n"
    with pytest.raises(InputError, match="more than 10 values"):
        read(header + "{broken}\n" * 6, limits=Limits(cells=10))


def test_memory_error_becomes_input_error(read, monkeypatch):
    monkeypatch.setattr("ray_micro.readers.tables.cells.parse_number_rows", lambda *_: bytes(2**62))
    with pytest.raises(InputError, match="not enough memory"):
        read(CSV)
