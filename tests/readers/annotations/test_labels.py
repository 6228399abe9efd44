import pytest

from ray_micro.errors import InputError
from ray_micro.readers import choose_labels, get_annotation
from ray_micro.study.covariates import read_covariates

MATRIX = "gene,a,b,c,d,e,f\nG,1,2,3,4,5,6\n"


@pytest.fixture
def read_study(read):
    def read_with_columns(where=(), **columns):
        rows = zip("abcdef", *(text.split("|") for text in columns.values()), strict=True)
        return read(MATRIX, "\n".join(map("\t".join, [["sample", *columns], *rows])), where=where)

    return read_with_columns


def test_label_is_named_column_or_only_candidate(read_study):
    binary = "x|x|x|y|y|y"
    ages = "31|32|33|34|35|36"
    assert choose_labels(read_study(sex=binary, Class=binary))[2] == "Class"
    assert choose_labels(read_study(age=ages, batch=binary, relapse=binary))[2] == "relapse"
    assert choose_labels(read_study(sex=binary, relapse=binary), label="SEX")[2] == "sex"
    with pytest.raises(InputError, match="`label`: sex, relapse"):
        choose_labels(read_study(sex=binary, relapse=binary))
    with pytest.raises(InputError, match=r"no column 'stage'. Choose from: sex"):
        choose_labels(read_study(sex=binary), label="stage")


def test_missing_annotations_raise(read):
    with pytest.raises(InputError, match="`samples`"):
        choose_labels(read(MATRIX))
    with pytest.raises(InputError, match=r"`group`: .*`samples`"):
        get_annotation(read(MATRIX), "patient", "`group`")


def test_unlabelled_samples_are_excluded_and_counted(read_study):
    data, labels, _ = choose_labels(read_study(label="x||NA|None|[Not Available]| x "))
    assert (labels, data.values.tolist()) == (["x", "None", "x"], [[1], [4], [6]])
    assert "Excluded 3 without a label in 'label': b, c, e." in data.notes


@pytest.mark.parametrize(
    ("classes", "samples", "expected"),
    [
        (["I", "III"], "acf", "I III I"),
        (["I,III"], "acf", "I III I"),
        (["early=I, II", "late=III,IV, spread"], "abcdf", "early early late late early"),
        (["IV, spread", "n=0"], "de", "IV, spread n=0"),
    ],
)
def test_classes_are_kept_or_merged(read_study, classes, samples, expected):
    data, labels, _ = choose_labels(read_study(label="I|II|III|IV, spread|n=0|I"), classes=classes)
    assert ("".join(data.samples), " ".join(labels)) == (samples, expected)
    assert "`classes` does not name" in data.notes[-1]


@pytest.mark.parametrize(
    ("classes", "message"),
    [(["V"], "no label 'V'. Choose from: I, II"), (["a=I", "b=I,II"], "'I' in two classes")],
)
def test_invalid_classes_raise(read_study, classes, message):
    with pytest.raises(InputError, match=message):
        choose_labels(read_study(label="I|I|I|II|II|II"), classes=classes)


def test_labels_differing_by_case_require_explicit_classes(read_study):
    data = read_study(label="AA|Aa|AA|B|B|Aa")
    with pytest.raises(InputError, match="'AA' and 'Aa'"):
        choose_labels(data)
    assert set(choose_labels(data, classes=["AA=AA,Aa", "B"])[1]) == {"AA", "B"}
    assert set(choose_labels(data, classes=["AA", "Aa", "B"])[1]) == {"AA", "Aa", "B"}


def test_numeric_label_column_is_removed_from_matrix(read):
    table = "sample,A,relapsed,B\nS1,1,0,2\nS2,3,1,4\n"
    for data in read(table), read(table, table):
        data, labels, _ = choose_labels(data, label="relapsed")
        assert (data.genes, data.values.tolist()) == (["A", "B"], [[1, 2], [3, 4]])
        assert labels == ["0", "1"]
    with pytest.raises(InputError, match="`annotation_columns` 'relapsed'"):
        get_annotation(read(table), "relapsed", "`batch`")


def test_where_filters_samples_and_validates_conditions(read_study):
    columns = {"site": "x|y|z|x|y|z", "split": "train|train|train|test|test|test"}
    assert read_study(["site=x", "site=z", "split=test"], **columns).samples == ["d", "f"]
    assert "Excluded 4 of 6 samples" in read_study(["site=x"], **columns).notes[-1]
    for where, message in (
        (["site"], "COLUMN=VALUE"),
        (["site=w"], "no value 'w'. Choose from: x, y, z"),
        (["lab=x"], "no column 'lab'"),
    ):
        with pytest.raises(InputError, match=message):
            read_study(where, **columns)


@pytest.mark.parametrize("placeholder", ["'--", "--", "not reported", "Not Reported", "Unknown"])
def test_placeholder_is_not_a_class(read_study, placeholder):
    data, labels, _ = choose_labels(read_study(label=f"G1|G2|{placeholder}|G1|G2|{placeholder}"))
    assert (data.samples, labels) == (list("abde"), ["G1", "G2"] * 2)


@pytest.mark.parametrize(
    ("column", "expected"),
    [("0|0.0|1|1.0|0|1", "0|0|1|1|0|1"), ("1.1|1.10|2.0|++|+-|--", "1.1|1.10|2.0|++|+-|--")],
)
def test_only_equal_integer_labels_are_merged(read_study, column, expected):
    assert choose_labels(read_study(label=column))[1] == expected.split("|")


def test_overflowing_extract_pattern_raises(read):
    with pytest.raises(InputError, match="not a valid regular expression"):
        read(MATRIX, extract=["patient=sample:S{99999999999}"])


def test_annotation_columns_accepts_one_string(read):
    data = read("sample,TP53,MYC,bmi\nS1,1,3,20\nS2,2,4,30\n", annotation_columns="bmi")
    assert (data.genes, data.fields) == (["TP53", "MYC"], {"bmi": ["20", "30"]})


def test_ambiguous_thousands_separator_in_covariate_raises(read_study):
    with pytest.raises(InputError, match="decimal mark or a thousands separator"):
        read_covariates(read_study(dose="950|1,234|2,100|800|700|600"), "dose")
    covariates, _ = read_covariates(read_study(dose="9|1,234|2,5|8|7|6"), "dose")
    assert covariates["dose"][:3].tolist() == [9, 1.234, 2.5]
