import json
from collections import Counter

import pytest

from ray_micro.errors import InputError
from ray_micro.readers import read_annotations

MATRIX = "gene,S1,S2,S3\nG,1,2,3\n"
TABLE = "sample,label\nS3,c\nS1,a\nS2,b\n"


@pytest.mark.parametrize(
    "table",
    [
        TABLE,
        "\ufeff" + TABLE.replace("\n", "\r\n\r\n").replace(",", " ; "),
        "Clinical data\n" + TABLE,
        "Clinical data,\n,\n" + TABLE,
        "#Sample\tLabel\n#STRING\tSTRING\n" + TABLE.replace(",", "\t"),
        TABLE.replace("S", "s"),
        TABLE + "S1,a\n",
        TABLE.replace("sample", "chip"),
        "label,array name\nc,S3\na,S1\nb,S2\n",
        '"label"\n"S3" "c"\n"S1" "a"\n"S2" "b"\n',
        ",sample,label\n1,S3,c\n2,S1,a\n3,S2,b\n",
        'sample,label,note\nS3,c,"two\nlines, here"\nS1,a,\nS2,b,\n',
    ],
)
def test_labels_are_joined_by_id_in_matrix_order(read, table):
    data = read(MATRIX, table)
    assert (data.samples, data.fields["label"]) == (["S1", "S2", "S3"], ["a", "b", "c"])


def test_headerless_table_keeps_first_sample(read):
    assert list(read(MATRIX, "S3,c\nS1,a\nS2,b\n").fields.values()) == [["a", "b", "c"]]


def test_unmatched_samples_are_reported_and_excluded(read):
    data = read(MATRIX, "sample,label\nS3,c\nS1,a\nS9,z\n")
    assert (data.samples, data.values.tolist()) == (["S1", "S3"], [[1], [3]])
    assert data.notes[-2].endswith("table.txt: S2.")
    assert data.notes[-1].endswith("matrix.txt: S9.")


@pytest.mark.parametrize(
    ("matrix_id", "table_id"),
    [
        ("X1A.2", "1A-2"),
        ("TCGA.A1.01", "TCGA-A1-01"),
        ("/data/run/KO_1Aligned.sortedByCoord.out.bam", "KO_1"),
        ("C:\\bam\\KO-1.sorted.bam", "KO-1"),
        ("TCGA.A1.A0SD.01A.11R", "TCGA-A1-A0SD-01"),
        ("GSM123_liver.CEL.gz", "GSM123"),
    ],
)
def test_inexact_ids_are_matched_and_reported(read, matrix_id, table_id):
    data = read(f"gene,S1,{matrix_id}\nA,1,2\n", f"sample,label\n{table_id},b\nS1,a\n")
    assert (data.samples, data.fields["label"]) == (["S1", matrix_id], ["a", "b"])
    assert table_id in data.notes[-1]


def test_inexact_match_must_be_one_to_one(read):
    data = read("gene,S1,A.1\nA,1,2\n", "sample,label\nS1,a\nA-1,b\nA 1,c\n")
    assert data.samples == ["S1"]


def test_ids_and_labels_are_parsed_as_strings(read):
    data = read("gene,001,1,NA\nA,1,2,3\n", "sample,label\nNA,None\n1,NA\n001,007\n")
    assert (data.samples, data.fields["label"]) == (["001", "1", "NA"], ["007", None, "None"])


@pytest.mark.parametrize(
    ("matrix", "table", "message"),
    [
        (MATRIX, "sample,label\nP1,a\nP2,b\n", "matrix has S1, S2, S3; .*'sample' has P1, P2"),
        ("gene,1,2\nA,5,6\n", "sample,age\nP1,1\nP2,2\n", "No sample id"),
        ("gene,1,2\nG,5,6\n", ",sample,label\n1,P2,a\n2,P1,b\n", "No sample id"),
        (MATRIX, TABLE + "S1,z\n", "S1 has two rows that differ in 'label'"),
        (MATRIX, TABLE + "S4\n", "table.txt, line 5"),
        (MATRIX, "", "table.txt: it is empty"),
    ],
)
def test_invalid_sample_table_raises(read, matrix, table, message):
    with pytest.raises(InputError, match=message):
        read(matrix, table)


def test_patient_barcode_matches_tumour_aliquots_only(read):
    aliquots = [
        "TCGA-AA-0001-01A-11R",
        "TCGA-AA-0001-11A-11R",
        "TCGA.AA.0002.01B",
        "TCGA-AA-0003-01",
    ]
    matrix = f"gene,{','.join(aliquots)}\nTP53,1,2,3,4\n"
    table = "bcr_patient_barcode,stage\nTCGA-AA-0002,II\ntcga-aa-0001,I\n"
    data = read(matrix, table)
    assert (data.samples, data.fields["stage"]) == (aliquots[:3:2], ["I", "II"])
    assert any("Excluded 1 of normal tissue" in note and aliquots[1] in note for note in data.notes)
    assert read(matrix, table, where=["tcga_tissue=tumour"]).values.tolist() == [[1], [3]]
    assert read(matrix, f"{table}TCGA-AA-0001-11,none\n").fields["stage"] == ["I", "none", "II"]
    with pytest.raises(InputError, match=r"No sample remains.*normal tissue"):
        read(f"gene,{aliquots[1]}\nTP53,1\n", table)


def test_normal_aliquot_does_not_join_by_patient_column(read):
    table = "PATIENT_ID,SAMPLE_ID,stage\nTCGA-AA-0001,TCGA-AA-0001-01,I\n"
    data = read("gene,TCGA-AA-0001-01A,TCGA-AA-0001-10A\nTP53,1,2\n", table)
    assert data.samples == ["TCGA-AA-0001-01A"]
    assert any("TCGA-AA-0001-10A" in note for note in data.notes)


def test_gdc_clinical_table_is_keyed_by_case(real_data, read):
    path = real_data / "exports" / "gdc_clinical.tsv"
    truth = json.loads((path.parent / "answers.json").read_text())[path.name]["truth"]
    data = read_annotations(path)
    assert (len(data.samples), data.samples[:3]) == (truth["n_samples"], truth["first_samples"])
    for name, counts in truth["annotation_counts"].items():
        assert Counter(filter(None, data.fields[name])) == counts
    aliquot = f"{data.samples[0]}-01A-11R"
    assert read(f"gene,{aliquot}\nTP53,1\n", path.read_text()).samples == [aliquot]


def test_conflicting_sample_rows_give_missing_values(read):
    rows = [
        f"{sample},ERR{i},{sample}_{mate}.fq,{sample}-kind"
        for i, sample in enumerate("ab")
        for mate in (1, 2)
    ]
    sheet = "\n".join(["Source Name,Comment[ENA_RUN],Scan Name,Factor Value[kind]", *rows])
    data = read("gene,ERR1,ERR0\nTP53,1,2\n", sheet)
    assert data.fields["Factor Value[kind]"] == ["b-kind", "a-kind"]
    assert data.fields["Scan Name"] == [None, None]


def test_extract_derives_annotation_by_regex(read):
    matrix = "gene,x_1,y_2\nTP53,1,2\n"
    table = "sample,a:b\nx_1,LCS-039A\ny_2,other\n"
    data = read(matrix, table, extract=[r"patient=a:b:(LCS-\d+)[AB]", "label=sample:^[a-z]"])
    assert (data.fields["patient"], data.fields["label"]) == (["LCS-039", None], ["x", "y"])
    for rule, cause in (
        ("p=sample:(", "not a valid regular"),
        ("p=sample:z", "matches none"),
        ("p", "expected NEW="),
    ):
        with pytest.raises(InputError, match=cause):
            read(matrix, extract=[rule])


def test_summary_column_is_excluded_unless_sample_table_lists_it(read):
    matrix = "gene,S1,S2,Total\nTP53,1,2,3\n"
    assert read(matrix).samples == ["S1", "S2"]
    assert read(matrix, "sample,label\nS1,a\nS2,b\nTotal,a\n").samples == ["S1", "S2", "Total"]
