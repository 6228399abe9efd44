from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ray_micro import ExpressionClassifier, InputError, read_expression
from ray_micro.readers import write_parquet

# Sample, gene and Ct, with None for a non-detect.
WELLS = [
    *[("S1", "GAPDH", 20), ("S1", "GAPDH", 21), ("S1", "MYC", None), ("S1", "MYC", None)],
    *[("S2", "GAPDH", 19), ("S2", "GAPDH", 19), ("S2", "MYC", 30.25), ("S2", "MYC", None)],
]
EXPECTED_VALUES = [[19.5, 0], [21, 9.75]]


def format_wells(template, non_detect, wells=WELLS):
    return "".join(
        template.format(well=f"A{number}", sample=sample, gene=gene, ct=ct or non_detect) + "\n"
        for number, (sample, gene, ct) in enumerate(wells, 1)
    )


QUANTSTUDIO_RESULTS = (
    "Well Position\tOmit\tSample Name\tTarget Name\tTask\tCT\tCt Mean\n"
    + format_wells("{well}\tfalse\t{sample}\t{gene}\tUNKNOWN\t{ct}\t1", "Undetermined")
    + "B1\ttrue\tS1\tMYC\tUNKNOWN\t9\t1\nB2\tfalse\tcurve\tMYC\tSTANDARD\t12\t1\nB3\tfalse\n"
)
EXPORTS = {
    "QuantStudio": "* Block Type = 96\n\n[Sample Setup]\nWell\tSample Name\n1\tS1\n\n[Results]\n"
    + QUANTSTUDIO_RESULTS
    + "\n[Melt Curve Raw Data]\nWell\tReading\tTemperature\tFluorescence\tA\tB\tC\tD\n"
    + "1\t1\t60\t5\t1\t1\t1\t1\n",
    "CFX": "File Name,run.pcrd\nRun Started,01/02/2020\n\n,Well,Fluor,Target,Content,Sample,Cq\n"
    + format_wells(",{well},SYBR,{gene},Unkn-01,{sample},{ct}", "NaN")
    + ",B1,SYBR,MYC,Std-01,curve,12\n,B2,SYBR,MYC,Pos Ctrl,pool,12\n,B3,SYBR,MYC,NTC,,NaN\n",
    "CFX, decimal comma": "Well;Fluor;Target;Content;Sample;Cq\n"
    + format_wells("{well};SYBR;{gene};Unkn;{sample};{ct}", "N/A").replace(".", ","),
    "LightCycler 96": "Color\tPosition\tSample Name\tGene Name\tCq\tExcluded\tSample Type\n"
    + format_wells("255\t{well}\t{sample}\t{gene}\t{ct}\tUnchecked\tUnknown", "-")
    + "255\tB1\tS1\tMYC\t9\tChecked\tUnknown\n255\tB2\tmix\tMYC\t36\tUnchecked\tNegative control\n",
    "LightCycler 480": "Experiment: run\nInclude\tColor\tPos\tName\tCp\tConcentration\tTarget\n"
    + format_wells("True\t255\t{well}\t{sample}\t{ct}\t\t{gene}", "")
    + "False\t255\tB1\tS1\t9\t\tMYC\nTrue\t128\tB2\tStandard 1\t12\t1E+06\tMYC\n",
    "Fluidigm": "Chip Run Info,run.bml,136,96.96,GE,ROX,EvaGreen,2020\nExport Type,Table Results\n"
    + "Experiment Information," * 5
    + "EvaGreen,EvaGreen,EvaGreen\nChamber,Sample,Sample,EvaGreen,EvaGreen,Ct,Ct,Ct\n"
    + "ID,Name,Type,Name,Type,Value,Quality,Call\n"
    + format_wells("S01-{well},{sample},Unknown,{gene},Test,{ct},1,Pass", 999)
    + "S02-A1,S1,Unknown,MYC,Test,9,0.1,Fail\nS03-A1,mix,NTC,MYC,Test,999,0,Fail\n",
    "cycle limit": "sample,gene,Ct\n" + format_wells("{sample},{gene},{ct}", 40),
    "zero": "sample,gene,Cq\n" + format_wells("{sample},{gene},{ct}", "0.00"),
}


def assert_expected_matrix(data):
    assert (data.samples, data.genes) == (["S1", "S2"], ["GAPDH", "MYC"])
    assert_array_equal(data.values, EXPECTED_VALUES)
    assert data.preparation.ct_scale == "ct"


@pytest.mark.parametrize("name", EXPORTS)
@pytest.mark.parametrize("scale", ["auto", "ct"])
def test_instrument_export_is_converted(read, name, scale):
    assert_expected_matrix(read(EXPORTS[name], scale=scale))


def test_results_sheet_is_selected(tmp_path):
    rows = [line.split("\t") for line in QUANTSTUDIO_RESULTS.splitlines()]
    signals = pd.DataFrame({"Well": 1, "Cycle": range(400), "Target Name": "MYC", "Rn": 0.5})
    with pd.ExcelWriter(path := tmp_path / "run.xlsx") as writer:
        signals.to_excel(writer, sheet_name="Amplification Data", index=False)
        results = pd.DataFrame(map(dict, map(enumerate, [*[["Block Type", "96"]] * 45, *rows])))
        results.to_excel(writer, sheet_name="Results", index=False, header=False)
    assert_expected_matrix(read_expression(path))


@pytest.mark.parametrize("text", ["Undetermined", "No Ct", "N/A", "ND", "999", "40", ">40", "-1"])
@pytest.mark.parametrize(
    "template",
    [
        "gene,S1,S1,S2,S2,NTC\nGAPDH,20,21,19,19,{0}\nMYC,{0},{0},30.25,{0},38\n",
        "gene,S1,S2\nGAPDH,20,19\nGAPDH,21,19\nMYC,{0},30.25\nMYC,{0},{0}\n",
        "sample,GAPDH,MYC\nS1,20,{0}\nS1,21,{0}\nS2,19,30.25\nS2,19,{0}\nH2O,{0},{0}\n",
        "sample,gene,value\n" + format_wells("{sample},{gene},{ct}", "{0}"),
    ],
)
def test_replicates_and_non_detects_in_any_layout(read, template, text):
    assert_expected_matrix(read(template.format(text), scale="ct"))


def test_missing_value_is_not_non_detect(read):
    data = read("gene,S1,S2,S3\nA,NA,,NaN\nB,20,21,22\n", scale="ct")
    assert_array_equal(data.values, [[np.nan, 20], [np.nan, 19], [np.nan, 18]])


def test_non_detect_is_not_above_detected_value_past_cycle_40(read):
    data = read("gene,S1,S2\nA,42.5,30\nB,Undetermined,Undetermined\nC,20,20\n", scale="ct")
    assert_array_equal(data.values, [[-2.5, -2.5, 20], [10, 0, 20]])


def test_zero_is_valid_delta_ct(read):
    data = read("gene,S1,S2\nGAPDH,0,0\nMYC,-1,6\n", scale="ct")
    assert_array_equal(data.values, [[20, 21], [20, 14]])


def test_quantities_are_not_converted(read):
    export = "Sample,Target,Ct,RQ\nS1,A,20,1\nS1,B,21,2\nS2,A,22,3\nS2,B,23,400\n"
    assert_array_equal(read(export, value_column="RQ").values, [[1, 2], [3, 400]])
    assert_array_equal(read(export, scale="expression").values, [[20, 21], [22, 23]])
    with pytest.raises(InputError, match="not Ct values: they exceed 100 for B"):
        read(export, value_column="RQ", scale="ct")


def test_matrix_with_non_detects_suggests_scale(read):
    data = read("gene,S1,S2\nA,20,No Ct\nB,20,21\n")
    assert "unconverted_ct_values" in [note.code for note in data.notes]


def test_export_without_targets_is_rejected(read):
    with pytest.raises(InputError, match="add a column 'Target'"):
        read("Include\tColor\tPos\tName\tCp\tConcentration\nTrue\t255\tA1\tS1\t20\t\n")


def test_export_without_samples_is_rejected(read):
    with pytest.raises(InputError, match="Add a column 'Sample'"):
        read("Well,Fluor,Target,Cq\n" + format_wells("{well},SYBR,{gene},{ct}", "NaN"))


def test_converted_file_is_not_converted_again(read, tmp_path):
    write_parquet(read(EXPORTS["CFX"]), path := tmp_path / "plate.parquet")
    assert_expected_matrix(read_expression(path, scale="ct"))


def test_training_scale_is_default_for_raw_ct_values_only(read):
    def create_model(content):
        data = read(content, scale="ct")
        return SimpleNamespace(genes=data.genes, preparation=data.preparation, rejects_raw_ct=False)

    ct_table = "gene,S1,S2\nGAPDH,20.5,19\nMYC,Undetermined,30.25\n"
    log_table = "gene,S1,S2\nGAPDH,9,8\nMYC,3,4\n"
    assert_expected_matrix(read(ct_table, model=create_model(ct_table)))
    assert_allclose(read(log_table, model=create_model(ct_table)).values, [[9, 3], [8, 4]])
    with pytest.raises(InputError, match="opposite sign"):
        read(log_table, model=create_model(log_table))


def test_scale_is_rejected_for_cohorts_of_ct_and_log_values(write):
    paths = [
        write("gene,S1,S2\nA,25,26\nB,30,31\n", "a.csv"),
        write("gene,S3\nA,5\nB,6\n", "b.csv"),
    ]
    with pytest.raises(InputError, match="applies to every file"):
        read_expression(paths, scale="ct")


def test_real_sds_export(real_data):
    data = read_expression(real_data / "exports/SDS_sample.txt")
    assert data.matrix.shape == (1, 191)
    assert not np.isnan(data.values).any()
    assert data.to_frame().loc["Sample01", "Gene3"] == pytest.approx(40 - 27.90011)


def test_ct_offset_does_not_change_predictions(simulate, expression, write):
    X, y = simulate(n=60, genes=200)
    X -= X.mean(axis=0)  # without gene levels, only the range of the values identifies a platform
    model = ExpressionClassifier(engine="local").fit(expression(X[:50]), y[:50]).model_
    log_values = expression(X[50:]).to_frame()
    data = read_expression(write((27 - log_values).to_csv()), scale="ct")
    assert_allclose(model.predict_proba(data), model.predict_proba(log_values), atol=1e-4)
