"""Delimited text: dialects, headers, orientation and invalid input."""

import bz2
import csv
import gzip
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from ray_micro.errors import InputError
from ray_micro.readers import choose_labels, read_expression

REFERENCE_CSV = "gene,S1,S2,S3\nTP53,1.5,2,-3\nMYC,4,NA,6.25\nEGFR,7,8,9\n"
VALUES = [[1.5, 4, 7], [2, np.nan, 8], [-3, 6.25, 9]]
REFERENCE_TSV = REFERENCE_CSV.replace(",", "\t")
HEADER, BODY = REFERENCE_CSV.split("\n", 1)


def format_lines(template, text=REFERENCE_CSV):
    return "".join(template.format(line) + "\n" for line in text.splitlines())


DIALECTS = {
    "commas": REFERENCE_CSV,
    "tabs": REFERENCE_TSV,
    "spaces": REFERENCE_CSV.replace(",", "  "),
    "decimal commas": REFERENCE_CSV.replace(",", ";").replace(".", ","),
    "decimal commas and tabs": REFERENCE_TSV.replace(".", ","),
    "quoted decimal commas": REFERENCE_CSV.replace("1.5", '"1,5"').replace("6.25", '"6,25"'),
    "windows": "\ufeff" + REFERENCE_CSV.replace("\n", "\r\n"),
    "old mac": REFERENCE_CSV.replace("\n", "\r"),
    "no final newline": REFERENCE_CSV.strip(),
    "gzip": gzip.compress(REFERENCE_CSV.encode()),
    "bzip2": bz2.compress(REFERENCE_CSV.encode(), 1),
    "all quoted": format_lines('"{}"', REFERENCE_CSV.replace(",", '","')),
    "padded": format_lines(" {} ", REFERENCE_CSV.replace(",", " , ")),
    "empty rows": "\n" + REFERENCE_CSV.replace("\n", "\n,,,\n\n"),
    "empty last columns": format_lines("{},,"),
    "empty first column": format_lines(",{}"),
    "separator after values": f"{HEADER}\n" + format_lines("{},", BODY),
    "title": "Study 7\n" + REFERENCE_CSV,
    "padded titles": "Study 7,,,\nExported,today,,\n,,,\n" + REFERENCE_CSV,
    "title with commas": "Liver, kidney, lung, heart\n" + REFERENCE_TSV,
    "comments": "# made by, a, b, program\n" + REFERENCE_CSV,
    "commented header": "# note\n#" + REFERENCE_CSV,
    "sep line": "sep=;\n" + REFERENCE_CSV.replace(",", ";"),
    "upper case": REFERENCE_CSV.upper(),
    "empty is missing": REFERENCE_CSV.replace("NA", ""),
    "excel's missing": REFERENCE_CSV.replace("NA", "#N/A"),
    "typeset minus": REFERENCE_CSV.replace("-", "\u2212"),
    "exponents": REFERENCE_CSV.replace("1.5", "+15E-1"),
    "row numbers": f'"",{HEADER}\n'
    + "".join(f'"{i}",{line}\n' for i, line in enumerate(BODY.split(), 1)),
    "description first": f"Description,{HEADER}\n" + format_lines('"a, ""b""\nc",{}', BODY),
    "description last": f"{HEADER},about\n" + format_lines("{},5' end", BODY),
    "stray inch mark": format_lines('{}\t3" probe', REFERENCE_TSV),
    "totals": REFERENCE_CSV + "Total,12.5,10,12.25\n",
    "htseq": REFERENCE_CSV + "__no_feature,9,9,9\n__ambiguous,1,1,1\n",
    "featurecounts": "Geneid,Chr,Start,End,Strand,Length,S1,S2,S3\n"
    + "".join(line.replace(",", ",1;1,5,9,+,4,", 1) + "\n" for line in BODY.split()),
    "cbioportal": "Hugo_Symbol,Entrez_Gene_Id,S1,S2,S3\n"
    + "".join(line.replace(",", ",7157,", 1) + "\n" for line in [*BODY.split(), ",1,2,3"]),
    "calls": "gene,S1,call,S2,call,S3,S3.Detection Pval\nTP53,1.5,A,2,P,-3,.1\n"
    "MYC,4,P,NA,A,6.25,.2\nEGFR,7,M,8,P,9,0\n",
    "ids last": "S1,S2,S3,gene\n1.5,2,-3,TP53\n4,NA,6.25,MYC\n7,8,9,EGFR\n",
    "transposed with totals": "sample,TP53,MYC,EGFR\nS1,1.5,4,7\nS2,2,,8\nS3,-3,6.25,9\nSum,0,1,2",
    "transposed": "sample,TP53,MYC,EGFR\nS1,1.5,4,7\nS2,2,NA,8\nS3,-3,6.25,9\n",
}


def assert_matches_reference(data):
    assert (data.genes, data.samples) == (["TP53", "MYC", "EGFR"], ["S1", "S2", "S3"])
    assert data.values.dtype == np.float32
    assert_array_equal(data.values, VALUES)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_dialect_matches_reference(read, dialect):
    assert_matches_reference(read(DIALECTS[dialect]))


@pytest.mark.parametrize("header", ["S1,S2,S3", '"S1","S2","S3"', "S1,S2,S3,", ",S1,S2,S3"])
def test_header_may_omit_id_column_name(read, header):
    assert_matches_reference(read(f"{header}\n{BODY}", known_genes=["MYC"]))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (HEADER, "line 1: there are no rows"),
        (
            REFERENCE_CSV.replace("4,NA", "4"),
            "line 3: the row 'MYC' has 3 cells, but the table has 4",
        ),
        (REFERENCE_CSV.replace("2,-3", "2,-3,0"), "line 2: the row 'TP53' has 5 cells"),
        (REFERENCE_CSV.replace("2,-3", "2").replace(",8", ",8,8"), "line 2: the row 'TP53' has 3"),
        (REFERENCE_CSV.replace(",S3", ""), "line 1: the header has 3 names"),
        (REFERENCE_CSV.replace("S2", ""), "column 3 has values but no name"),
        (REFERENCE_CSV.replace("S2", "S1"), "more than once: S1"),
        (REFERENCE_CSV.replace("8", "high"), "line 4: 'high' in column S2 is not a number"),
        (REFERENCE_CSV.replace("1.5", "<LOD"), "line 2: '<LOD' in column S1"),
        (REFERENCE_CSV.replace("1.5", "x").replace("4", "x"), "line 2: 'x' in column S1"),
        (REFERENCE_CSV.replace("8", "-Inf"), "line 4: '-Inf' in column S2 is infinite"),
        (REFERENCE_CSV.replace("8", "1e39"), "too large"),
        (REFERENCE_TSV.replace("8", "1,234.5"), "thousands separators"),
        ("gene\tS1\tS2\nA\t1,234\t56\n", "`decimal` comma"),
        ("gene\tS1\tS2\nA\t1.500\t56\n", "`decimal` point"),
        ("GSM1,GSM2,GSM3\n1.5,2,3\n4,5,6\n", "no gene ids"),
        ("gene;S1;S2\nA;1.234;56\n", "`decimal` point"),
        (REFERENCE_CSV.replace("MYC", '"MYC'), "line 3: a quote is not closed"),
        (REFERENCE_CSV.replace("TP53", '"TP53').replace("EGFR", 'EGFR"'), "line 2: a quote"),
        (BODY, "Add a header row"),
        (REFERENCE_CSV.replace("MYC", "M\0C"), "line 3: this is not text"),
        (gzip.compress(REFERENCE_CSV.encode())[:-12], "cannot be read"),
        ("sample,label\nS1,A\nS2,B\n", "pass it with `samples`"),
        (REFERENCE_CSV.replace("gene", "id"), "`orientation` genes"),
    ],
)
def test_invalid_input_error_has_cause_and_location(read, content, message):
    with pytest.raises(InputError, match=message) as error:
        read(content)
    assert "matrix.txt" in str(error.value)


def test_missing_file_and_empty_directory_are_rejected(tmp_path):
    with pytest.raises(InputError, match="absent: there is no such file"):
        read_expression(tmp_path / "absent")
    with pytest.raises(InputError, match="directory contains no tables"):
        read_expression(tmp_path)


def test_decimal_option_resolves_ambiguous_comma(read):
    data = read("gene\tS1\tS2\nA\t1,125\t56\n", decimal="comma")
    assert data.values.tolist() == [[1.125], [56]]


def test_invalid_value_in_later_block_reports_line_number(read):
    rows = [f"G{i},1.25,2.25" for i in range(60_000)]
    rows[55_000] = "G55000,1,two"
    with pytest.raises(InputError, match="line 55002: 'two' in column B"):
        read("\n".join(["gene,A,B", *rows]))


@pytest.mark.parametrize(
    ("header", "sample"),
    [
        ("gene\tS1\n", "S1"),
        ("id\t7\n", "7"),
        ("S1\n", "S1"),
        ("Title\ngene\tS1\n", "S1"),
        ("gene\tsample\n", "sample"),
        ("\tS1\n", "S1"),
        ("", "matrix"),
    ],
)
def test_single_sample_column(read, header, sample):
    data = read(f"{header}TP53\t1\nMYC\t2\n")
    assert (data.samples, data.genes, data.values.tolist()) == ([sample], ["TP53", "MYC"], [[1, 2]])


def test_single_sample_row(read):
    data = read("TP53,MYC,EGFR\n1,2,3\n", known_genes=["TP53", "EGFR"])
    assert (data.genes, data.values.tolist()) == (["TP53", "MYC", "EGFR"], [[1, 2, 3]])


@pytest.mark.parametrize(
    ("options", "genes"),
    [
        ({"samples": "id,label\na,x\nb,y\n"}, ["c", "d"]),
        ({"samples": "id,label\nc,x\nd,y\n"}, ["a", "b"]),
        ({"known_genes": ["a", "b"]}, ["a", "b"]),
        ({"known_genes": ["d"]}, ["c", "d"]),
        ({"orientation": "samples"}, ["a", "b"]),
        ({"orientation": "genes"}, ["c", "d"]),
    ],
)
def test_orientation_follows_options_and_known_ids(read, options, genes):
    assert read("id,a,b\nc,1,2\nd,3,4\n", **options).genes == genes


def test_numeric_sample_ids_are_not_entrez_ids(read):
    matrix = "GeneID,1,2,3\n1,5,5,5\n2,6,6,6\n3,7,7,7\n9,8,8,8\n"
    assert read(matrix, known_genes=["1", "2", "3", "9"]).samples == ["1", "2", "3"]
    assert read(matrix, "patient,label\n1,A\n2,B\n9,B\n").samples == ["1", "2"]


def test_xena_gene_column_named_sample(read):
    assert read("sample\tTCGA-A-01\tTCGA-B-01\nTP53\t1\t2\nMYC\t3\t4\n").genes == ["TP53", "MYC"]


@pytest.mark.parametrize(
    "content",
    [
        f"{HEADER}\nclass,0,1,1\n{BODY}",
        f"class,0,1,1\n{REFERENCE_CSV}",
        "id,TP53,MYC,EGFR,class\nS1,1.5,4,7,0\nS2,2,NA,8,1\nS3,-3,6.25,9,1\n",
    ],
)
def test_numeric_class_labels_are_not_genes(read, content):
    data, labels, _ = choose_labels(read(content))
    assert_matches_reference(data)
    assert labels == ["0", "1", "1"]


def test_serial_numbers_are_sample_ids(read):
    data = read("Nr,A,class\n1,5,x\n2,6,x\n3,7,y\n4,8,y\n")
    assert (data.samples, data.genes) == (["1", "2", "3", "4"], ["A"])


def test_repeated_column_names_become_labels(read):
    data = read("gene,pos,pos,neg,neg\nA,1,2,3,4\n")
    assert data.fields == {"label": ["pos", "pos", "neg", "neg"]}


def test_annotation_columns_option_accepts_numeric_column(read):
    data = read("sample,bmi,A,B\nS1,20,1,2\nS2,30,3,4\n", annotation_columns=["BMI"])
    assert (data.genes, data.fields) == (["A", "B"], {"bmi": ["20", "30"]})


def test_gene_id_column_follows_option_or_known_genes(read):
    matrix = "probe,symbol,S1,S2\np1,TP53,1,2\np2,TP53,3,NA\np3,MYC,5,6\n"
    assert read(matrix).genes == ["p1", "p2", "p3"]
    assert read(matrix).descriptions == ["TP53", "TP53", "MYC"]
    for data in read(matrix, gene_column="Symbol"), read(matrix, known_genes=["MYC"]):
        assert (data.genes, data.values.tolist()) == (["TP53", "MYC"], [[2, 5], [2, 6]])
    with pytest.raises(InputError, match=r"no column 'hugo'. Choose from: probe, symbol"):
        read(matrix, gene_column="hugo")


def test_gene_map_translates_ids(read, write):
    matrix = "gene,S1\nENSG00000141510.14,1\np1,2\np2,3\np3,4\n"
    pairs = write("from,to\nENSG00000141510,TP53\np1,A\np1,B\np3,TP53\n", "map.csv")
    data = read(matrix, gene_map=pairs)
    assert (data.genes, data.values.tolist()) == (["TP53", "p2"], [[2.5, 3]])
    assert any("several ids: p1" in note for note in data.notes)
    with pytest.raises(InputError, match="Put the matrix's ids first"):
        read(matrix, gene_map=write("TP53,ENSG00000141510\n", "map.csv"))


@given(
    st.integers(1, 30),
    st.integers(1, 6),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
    st.text("ab ,;'\"é", max_size=6),
    st.booleans(),
)
def test_pandas_csv_round_trip(
    tmp_path_factory, n_genes, n_samples, sep, quoting, id_infix, transposed
):
    values = np.random.default_rng(n_genes).lognormal(0, 9, (n_samples, n_genes)).astype("f4")
    values[1:, 1::3] = np.nan
    samples = [f"s{id_infix}{i}" for i in range(n_samples)]
    genes = [f"g{i}" for i in range(n_genes)]
    frame = pd.DataFrame(values, samples, genes)
    text = io.StringIO()
    (frame if transposed else frame.T).to_csv(text, sep=sep, quoting=quoting, index_label="id")
    path = tmp_path_factory.getbasetemp() / "pandas.txt"
    path.write_text(text.getvalue(), encoding="utf-8")
    data = read_expression(path, known_genes=genes)
    assert (data.samples, data.genes) == (samples, genes)
    assert_array_equal(data.values, values)
