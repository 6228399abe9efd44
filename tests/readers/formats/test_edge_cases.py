"""Irregular output of real programs, and files without a matrix."""

import io

import openpyxl
import pandas as pd
import pytest

from ray_micro import InputError

ARFF = (
    "@relation r\n@attribute g1 numeric\n@attribute '5\\'-NT' numeric % an enzyme\n"
    "@attribute class {ALL,'A,ML'}\n@data\n"
)
SERIES = (
    '!Series_title\t"x"\n!Sample_description\t{}\n!Sample_characteristics_ch1\t"type: a"\t"type: b"'
    '\n!series_matrix_table_begin\n"ID_REF"\t"GSM1"\t"GSM2"\n"p1"\t1\t2\n!series_matrix_table_end\n'
)
FAMILY = (
    "^DATABASE = Geo\n^SERIES = GSE1\n^PLATFORM = GPL1\n!platform_table_begin\nID\tGene Symbol\n"
    "p1\tA\n!platform_table_end\n"
) + "".join(
    f"^SAMPLE = GSM{i}\n!Sample_characteristics_ch1 = type: t{i}\n!sample_table_begin\n"
    f"ID_REF\tABS_CALL\tVALUE\n{rows}\n!sample_table_end\n"
    for i, rows in enumerate(["p1\tP\t1\np2\tA\t2", "p2\tP\t4\np1\tP\t3"])
)


@pytest.mark.parametrize(
    "rows",
    [
        "1,2,ALL\n3,4,'A,ML'",
        '1,2,ALL % first\n3, 4, "A,ML"',
        "1\t2\tALL\n3 4 'A,ML'",
        "1,2,ALL,{5}\n3,4,'A,ML', {0.5}",
        "{0 1, 1 2},{5}\n{0 3,1 4,2 'A,ML'} % last",
    ],
)
def test_arff_row_syntax_matches_weka(read, rows):
    data = read(ARFF + rows)
    assert (data.genes, data.values.tolist()) == (["g1", "5'-NT"], [[1, 2], [3, 4]])
    assert data.fields == {"class": ["ALL", "A,ML"]}


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ('"one\rtwo"\t"x"', "one two"),
        ('"a "normal" one"\t"x"', 'a "normal" one'),
        ('"a ""normal"" one"\t"x"', 'a "normal" one'),
        ('"2""\t"1""', '2"'),
    ],
)
def test_geo_cells_have_unescaped_quotes(read, cells, expected):
    data = read(SERIES.format(cells))
    assert (data.fields["description"][0], data.fields["type"]) == (expected, ["a", "b"])


def test_gct_description_may_have_unpaired_quote(read):
    data = read('#1.2\n2\t1\nName\tDescription\ta\ng1\t"5 prime\t1\ng2\tna\t2\n')
    assert (data.descriptions[0], data.values.tolist()) == ('"5 prime', [[1, 2]])


def test_soft_family_joins_samples_by_probe_id(read):
    data = read(FAMILY)
    assert (data.values.tolist(), data.fields) == ([[1, 2], [3, 4]], {"type": ["t0", "t1"]})


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8", "utf-8-sig"])
@pytest.mark.parametrize("ascii_row_count", [0, 20_000])
def test_text_encoding_is_detected(read, encoding, ascii_row_count):
    rows = [f"G{i}\tplain\t1\t2" for i in range(ascii_row_count)] + ["SSB\tSjögren antigen\t3\t4"]
    matrix = "\r\n".join(["gene\tdescription\tS1\tS2", *rows]).encode(encoding)
    data = read(matrix, "sample,site\r\nS1,Hôpital Nord\r\nS2,Köln\r\n".encode(encoding))
    assert data.descriptions[-1] == "Sjögren antigen"
    assert data.fields == {"site": ["Hôpital Nord", "Köln"]}


@pytest.mark.parametrize("as_parquet", [False, True])
@pytest.mark.parametrize("columns", [["S1", "S2"], ["tumour", "normal"]])
def test_counts_without_ids_are_rejected(read, as_parquet, columns):
    frame = pd.DataFrame([[i * 7 % 300, i] for i in range(300, 900)], columns=columns)
    with pytest.raises(InputError, match="no gene ids"):
        read(frame.to_parquet() if as_parquet else frame.to_csv(index=False))


@pytest.mark.parametrize(
    "first_sheet",
    [
        [["gene", "a", "b"], ["old", 1, 2]],
        [["Run", "Info"], ["Operator", "Ann"]],
        [["Samples", 2], ["Genes", 50], ["Lane", 3]],
        [["sample", "age", "weight"], ["a", 50, 70], ["b", 60, 80]],
    ],
)
def test_matrix_sheet_is_selected(read, first_sheet):
    book = openpyxl.Workbook()
    sheets = book.active, book.create_sheet("data")
    matrix = [["gene", "a", "b"], *([f"g{i}", i, 2.5] for i in range(50))]
    for sheet, rows in zip(sheets, (first_sheet, matrix), strict=True):
        for row in rows:
            sheet.append(row)
    book.active = 1
    sheets[0].sheet_state = "hidden" if first_sheet[0][0] == "gene" else "visible"
    book.save(content := io.BytesIO())
    assert read(content.getvalue()).matrix.shape == (2, 50)


@pytest.mark.parametrize(
    ("signature", "description"),
    [
        (b"\x89PNG\r\n\x1a\n", "a picture"),
        (b"\xff\xd8\xff\xe0", "a picture"),
        (b"%PDF-1.7\n", "a PDF"),
        (b"<!DOCTYPE html>", "a web page"),
        (b"BAM\x01", "sequencing reads"),
        (b"[CEL]\n", "raw array scan"),
        (b"TYPE\ttext\ttext\nFEPARAMS\tProtocol_Name\n", "Agilent Feature Extraction"),
        (b'\xef\xbb\xbf"TYPE","text"\r\n"FEPARAMS","Protocol_Name"\r\n', "Agilent"),
        (b'ATF\t1.0\n30\t57\n"Type=GenePix Results 3"\n', "GenePix"),
        (b"%%MatrixMarket matrix coordinate real general\n1 1 0\n", "Matrix Market"),
    ],
)
def test_unsupported_format_is_identified(read, signature, description):
    with pytest.raises(InputError, match=description):
        read(signature + b"1" * 20)
