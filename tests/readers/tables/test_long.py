"""Long tables, and tables whose ids repeat."""

import gzip
import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from ray_micro import InputError
from ray_micro.limits import Limits
from ray_micro.readers.tables.long import text_reader

SYMBOLS = ["TP53", "MYC", "EGFR", "BRCA1", "CD3E", "ESR1"]
QPCR_HEADER = "Well,Omit,Sample Name,Target Name,Task,CT,Ct Mean,Ct SD\n"


def make_long_frame(n_samples=3, genes=SYMBOLS):
    index = pd.MultiIndex.from_product(
        [[f"P{number}" for number in range(n_samples)], genes], names=["sample", "gene"]
    )
    return pd.DataFrame({"value": np.arange(len(index)) + 0.5}, index).reset_index()


def assert_matches_pivot(data, frame):
    expected = frame.pivot(index="sample", columns="gene", values="value")
    assert (sorted(data.samples), sorted(data.genes)) == (list(expected.index), list(expected))
    assert_array_equal(data.values, expected.loc[data.samples, data.genes])


def get_note(data, code):
    return next(note for note in data.notes if note.code == code)


@pytest.mark.parametrize(
    "header",
    [
        ["sample", "gene", "value"],
        ["SampleID", "Assay", "NPX"],
        ["patient_id", "symbol", "log2 TPM"],
        ["tube", "gene_id", "x2"],
        ["subject", "analyte_label", "level"],
        ["Var2", "Var1", "value"],
        ["variable", "name", "value"],
        ["name", "gene", "value"],
        ["sample", "target", "count"],
    ],
    ids="-".join,
)
@pytest.mark.parametrize("order", [[0, 1, 2], [1, 2, 0]], ids=str)
def test_columns_are_found_by_name_or_content(read, header, order):
    frame = make_long_frame()
    content = frame.set_axis(header, axis=1).iloc[:, order].to_csv(index=False)
    assert_matches_pivot(read(content), frame)


@pytest.mark.parametrize("sample_column", ["sample", "tube"])
@pytest.mark.parametrize(("n_samples", "n_genes", "key"), [(3, 600, "sample"), (600, 3, "gene")])
@pytest.mark.parametrize("file_format", ["csv", "parquet"])
def test_preview_may_hold_one_id(read, sample_column, n_samples, n_genes, key, file_format):
    frame = make_long_frame(n_samples, [f"G{index}" for index in range(n_genes)]).sort_values(key)
    renamed = frame.rename(columns={"sample": sample_column})
    content = getattr(renamed, f"to_{file_format}")(index=False)
    assert_matches_pivot(read(content, limits=Limits(genes=600)), frame)


def test_value_column_may_be_first(read):
    frame = make_long_frame()
    assert_matches_pivot(read(frame.iloc[:, ::-1].to_csv(index=False)), frame)


def test_numeric_ids_are_read_as_text(read):
    data = read("sample,gene_id,count\n1,7157,5\n1,672,6\n007,7157,7\n007,672,8\n")
    assert (data.samples, data.genes) == (["1", "007"], ["7157", "672"])


@pytest.mark.parametrize(("name", "table"), [("id", None), ("tube", "id,label\n1,a\n2,b\n")])
def test_numeric_sample_column_is_found(read, name, table):
    assert read(f"gene,{name},value\nA,1,5\nB,1,6\nA,2,7\nB,2,8\n", table).samples == ["1", "2"]


def test_sample_table_selects_sample_column(read):
    frame = make_long_frame().assign(run=lambda rows: "R" + rows["sample"])
    content = frame.rename(columns={"sample": "tube"}).to_csv()
    assert read(content, "id,label\nP0,a\nP2,b\n").samples == ["P0", "P2"]


def test_columns_constant_per_sample_are_annotations(read):
    frame = make_long_frame(4)
    frame["patient"] = np.repeat(["A", "B"], 12)
    frame["bmi"] = np.repeat([20, 21, 22, 23], 6)
    frame["description"] = frame["gene"].str.lower() + " protein"
    frame["TPM"] = frame["value"] * 2
    data = read(frame.to_csv(), value_column="value")
    assert_matches_pivot(data, frame)
    assert data.fields == {"patient": list("AABB"), "bmi": ["20", "21", "22", "23"]}
    assert data.descriptions[0] == "tp53 protein"
    assert read(frame.to_csv()).preparation.value_column == "TPM"


def test_absent_rows_are_missing_and_reported(read):
    frame = make_long_frame()[:-2]
    data = read(frame.to_csv(index=False))
    assert_matches_pivot(data, frame)
    assert "P2" in get_note(data, "incomplete_long_table")


@pytest.mark.parametrize(
    "encode",
    [
        pytest.param(lambda text: text.encode("utf-16"), id="utf-16"),
        pytest.param(lambda text: gzip.compress(text.encode()), id="gzip"),
        pytest.param(lambda text: "Title\r\r" + text.replace("\n", "\r"), id="title"),
        pytest.param(lambda text: text.replace(",", ";").replace(".", ","), id="decimal commas"),
        pytest.param(lambda text: text.replace(",", " "), id="spaces"),
        pytest.param(lambda text: text.replace("\n", ",,\n,,,,\n"), id="empty cells"),
        pytest.param(lambda text: text.replace(",MYC", ', "MYC"'), id="padded quotes"),
    ],
)
def test_blocks_of_any_dialect_are_concatenated(read, monkeypatch, encode):
    monkeypatch.setattr(text_reader, "_BLOCK_CHARACTERS", 1000)
    monkeypatch.setattr("ray_micro.readers.base.source._TEXT_CHUNK_BYTES", 512)
    frame = make_long_frame(40)
    assert_matches_pivot(read(encode(frame.to_csv(index=False))), frame)


def test_invalid_value_in_later_block_reports_line_number(read, monkeypatch):
    monkeypatch.setattr(text_reader, "_BLOCK_CHARACTERS", 1000)
    monkeypatch.setattr("ray_micro.readers.base.source._TEXT_CHUNK_BYTES", 512)
    content = make_long_frame(200).to_csv(index=False).replace(",1100.5", ",high")
    with pytest.raises(InputError, match="line 1102: 'high' in column value"):
        read(content)


def test_worksheet_is_pivoted(read):
    frame = make_long_frame()
    frame.to_excel(content := io.BytesIO(), index=False, startrow=2)
    assert_matches_pivot(read(content.getvalue()), frame)


@pytest.mark.parametrize("file_format", ["csv", "parquet"])
@pytest.mark.parametrize("limits", [{"genes": 5}, {"samples": 2}, {"cells": 17}], ids=str)
def test_limits_apply_to_pivoted_matrix(read, file_format, limits):
    content = getattr(make_long_frame(), f"to_{file_format}")(index=False)
    with pytest.raises(InputError, match="which is the limit"):
        read(content, limits=Limits(**limits))


def test_olink_controls_are_excluded_and_repeated_assays_averaged(read):
    rows = [
        f"{sample},{sample_type},OID{index},{assay},{index},{offset + index}\n"
        for offset, sample, sample_type in (
            (0, "A1", "SAMPLE"),
            (10, "PC", "PLATE_CONTROL"),
            (20, "PC", "PLATE_CONTROL"),
            (30, "A2", "SAMPLE"),
        )
        for index, assay in enumerate(["IL6", "TNF", "IL6"])
    ]
    data = read("SampleID,Sample_Type,OlinkID,Assay,LOD,NPX\n" + "".join(rows))
    assert (data.samples, data.genes) == (["A1", "A2"], ["IL6", "TNF"])
    assert data.values.tolist() == [[1, 1], [31, 31]]
    assert "PC" in get_note(data, "control_rows")


def test_qpcr_wells_are_averaged(read):
    preamble = "".join(f"* Setting {index} = on\n" for index in range(40)) + "\n[Results]\n"
    wells = (
        "1,false,S1,GAPDH,UNKNOWN,20,21,1\n2,false,S1,GAPDH,UNKNOWN,22,21,1\n"
        "3,true,S1,GAPDH,UNKNOWN,35\n4,false,S1,MYC,UNKNOWN,Undetermined\n"
        "5,false,S2,GAPDH,UNKNOWN,19\n6,false,S2,MYC,UNKNOWN,30\n"
        "7,false,S2,MYC,UNKNOWN,Undetermined\n8,false,Water,MYC,NTC,Undetermined\n9,false\n"
    )
    data = read(preamble + QPCR_HEADER + wells + "\nAnalysis Type,Singleplex\n")
    assert (data.samples, data.genes) == (["S1", "S2"], ["GAPDH", "MYC"])
    assert_array_equal(40 - data.values, [[21, 40], [19, 30]])
    assert data.preparation.value_column == "CT"


def test_undetermined_is_missing_value_but_valid_label(read):
    content = "gene,S1,S2,S3\nA,Undetermined,Undetermined,undetermined\nB,20,No Ct,30\n"
    data = read(content, "sample,label\nS1,Undetermined\nS2,a\nS3,b\n")
    assert_array_equal(data.values, [[np.nan, 20], [np.nan, np.nan], [np.nan, 30]])
    assert data.fields["label"][0] == "Undetermined"


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda rows: rows.replace("P2", "P0"), "several rows for the same gene: P0"),
        (lambda rows: rows.assign(sample="P0", visit=rows["sample"]), "differ in visit"),
        (
            lambda rows: rows.assign(sample="P", day=rows["sample"]).rename(
                columns={"value": "Ct"}
            ),
            "differ in day",
        ),
        (lambda rows: rows.mask(rows == "P1"), "no id in column 'sample'"),
        (lambda rows: rows.drop(columns="sample"), "18 rows, but only 6 gene ids"),
        (lambda rows: rows.drop(columns="sample").assign(z=np.arange(18) // 6), "only 6 gene ids"),
        (
            lambda rows: rows.rename(columns={"value": "A"}).assign(B=1.5, C=np.arange(18)),
            "differ in sample",
        ),
    ],
)
def test_rows_of_different_samples_are_never_averaged(read, edit, message):
    with pytest.raises(InputError, match=message):
        read(edit(make_long_frame()).to_csv(index=False))


def test_replicate_probes_are_averaged(read):
    wide_rows = "".join(f"{gene},{value},2,3\n" for gene in SYMBOLS for value in (1, 3))
    assert read("gene,S1,S2,S3\n" + wide_rows).values[0].tolist() == [2] * 6
    content = make_long_frame().drop(columns="sample").to_csv(index=False)
    assert read(content, gene_column="gene").values[0, 0] == 6.5


@pytest.mark.parametrize(
    ("content", "shape"),
    [
        ("gene,patient,control\nTP53,0,1\nMYC,0,3\nEGFR,5,6\n", (2, 3)),
        ("gene,species,S1\nTP53,human,1\nMYC,human,3\nEGFR,human,6\n", (1, 3)),
        ("probe,array,signal\np1,A,1\np2,A,3\np3,B,6\np4,B,7\n", (1, 4)),
        (
            "sample,patient,target,CP,TP53,EGFR,MYC\n"
            + "".join(f"S{i},P{i // 2},{'ab'[i % 2]},{i},{i},{i},{i}\n" for i in range(6)),
            (6, 4),
        ),
    ],
)
def test_wide_table_is_not_pivoted(read, content, shape):
    assert read(content).matrix.shape == shape
