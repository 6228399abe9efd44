import io

import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from ray_micro.readers import read_expression
from ray_micro.report.components.tables import format_tsv
from ray_micro.report.tables import format_predictions_tsv
from ray_micro.spreadsheet import escape_formula, unescape_formula

cell_texts = st.text("=+-@' \t\r\n\"1.a\x1b", max_size=6)


@given(cell_texts)
def test_formula_escaping_round_trips(text):
    assert unescape_formula(escape_formula(text)) == text


@given(st.lists(cell_texts, min_size=1, max_size=5))
def test_text_is_written_as_one_cell_without_formula(names):
    content = format_tsv(["name", "n"], [[name, 1] for name in names])
    frame = pd.read_csv(io.BytesIO(content), sep="\t", dtype=str, keep_default_na=False)
    expected_names = [name.replace("\r", " ").replace("\x1b", " ") for name in names]
    assert list(map(unescape_formula, frame["name"])) == expected_names
    for cell in frame["name"].str.strip():
        if len(cell) > 1 and cell[0] in "=+-@":
            float(cell)  # raises unless the cell is a signed number


def test_escaped_ids_and_labels_round_trip_through_folds_tsv(tmp_path, make_study, make_run):
    sample_ids = ["=1+1", "@sum", "-a", "'=x", "<script>", "a\tb", 'say "x"', "+1"]
    study = make_study({"=up": 6, "-/-": 6}, genes=["=g"], samples=sample_ids)
    data = study.data
    evaluation = make_run(study).assessment.evaluation
    rows = ([gene, *row] for gene, row in zip(data.genes, data.values.T.tolist(), strict=True))
    (tmp_path / "matrix.tsv").write_bytes(format_tsv(["gene", *data.samples], rows))
    (tmp_path / "folds.tsv").write_bytes(format_predictions_tsv(evaluation))
    loaded = read_expression(tmp_path / "matrix.tsv", samples=tmp_path / "folds.tsv")
    assert (loaded.samples, loaded.genes) == (data.samples, data.genes)
    assert list(loaded.fields["label"]) == ["=up"] * 6 + ["-/-"] * 6
    assert not any("spelled" in note for note in loaded.notes)
