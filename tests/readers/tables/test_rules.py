"""Layout inference, and the priority of the sample table over name patterns."""

from copy import deepcopy

import pytest

from ray_micro.limits import Limits
from ray_micro.readers.base.options import ReadOptions
from ray_micro.readers.base.source import Source
from ray_micro.readers.tables.layout import TablePreview
from ray_micro.readers.tables.rules import infer_layout


def format_sample_table(sample_ids):
    return "sample,label\n" + "".join(f"{sample_id},A\n" for sample_id in sample_ids)


def test_inference_does_not_read_file_or_modify_preview(tmp_path):
    source = Source.from_path(tmp_path / "absent.csv", Limits())
    header = ["gene", "Length", "S1", "S2"]
    rows = [["TP53", "900", "1", "2"], ["MYC", "800", "3", "4"]]
    preview = TablePreview(source, deepcopy(header), deepcopy(rows), count_rows=pytest.fail)
    layout = infer_layout(preview, ReadOptions())
    assert (layout.row_axis, layout.text_indices, layout.value_indices) == ("genes", [0, 1], [2, 3])
    assert [note.code for note in layout.notes] == ["row_axis"]
    assert (preview.header, preview.rows) == (header, rows)
    assert infer_layout(preview, ReadOptions()) == layout


@pytest.mark.parametrize("orientation", ["auto", "genes"])
@pytest.mark.parametrize(
    ("content", "sample_ids"),
    [
        pytest.param("gene,cALL1,TALL1\nTP53,1,2\nMYC,3,4", ["cALL1", "TALL1"], id="call"),
        pytest.param(
            "gene,S1,pre_detection\nTP53,1,2\nMYC,3,4", ["S1", "pre_detection"], id="detection"
        ),
        pytest.param("gene,SD,Pos\nTP53,1,2\nMYC,3,4", ["SD", "Pos"], id="gene annotation"),
        pytest.param("gene,S1_TPM,S1_counts\nTP53,1,2\nMYC,3,4", ["S1_TPM", "S1_counts"], id="tpm"),
        pytest.param("gene,S1,Total\nTP53,1,2\nMYC,3,4", ["S1", "Total"], id="summary"),
        pytest.param("id,7days,14days\nTP53,1,2\nMYC,3,4", ["7days", "14days"], id="annotation"),
        pytest.param("X,Y,gene\n1,2,TP53\n3,4,MYC", ["X", "Y"], id="id name in first column"),
        pytest.param("X,Y\nTP53,1,2\nMYC,3,4", ["X", "Y"], id="id name in R header"),
        pytest.param("id,S1,S2\ngene,a,b\nTP53,1,2\nMYC,3,4", ["S1", "S2"], id="second header"),
    ],
)
def test_sample_table_overrides_name_patterns(read, content, sample_ids, orientation):
    data = read(content, format_sample_table(sample_ids), orientation=orientation)
    assert (data.samples, data.genes) == (sample_ids, ["TP53", "MYC"])
    assert data.values.tolist() == [[1, 3], [2, 4]]


def test_sample_table_overrides_name_pattern_with_different_spelling(read):
    data = read("gene,cALL.1,TALL.1\nTP53,1,2\n", format_sample_table(["cALL-1", "TALL-1"]))
    assert data.samples == ["cALL.1", "TALL.1"]


def test_name_patterns_apply_to_columns_outside_sample_table(read):
    content = "gene,Length,GSM1,GSM1.Detection Pval,cALL1,call\nTP53,900,1,0.01,2,P\n"
    data = read(content, format_sample_table(["GSM1", "cALL1"]))
    assert (data.samples, data.values.tolist()) == (["GSM1", "cALL1"], [[1], [2]])
    assert "Not samples: Length, GSM1.Detection Pval, call." in " ".join(data.notes)


def test_orientation_option_overrides_sample_table(tmp_path):
    source = Source.from_path(tmp_path / "absent.csv", Limits())
    preview = TablePreview(source, ["id", "a", "b"], [["c", "1", "2"]], count_rows=lambda: 1)
    options = ReadOptions(orientation="samples", known_samples=["a", "b"])
    assert infer_layout(preview, options).row_axis == "samples"
