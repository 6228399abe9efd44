import io
import json
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import auc, balanced_accuracy_score, precision_score

from ray_micro.report.components.tables import format_tsv
from ray_micro.report.outputs import (
    build_comparison_files,
    build_training_files,
    build_validation_files,
)
from ray_micro.report.provenance import Provenance
from ray_micro.workflow.validate import score_predictions


def read_tsv(content):
    return pd.read_csv(io.BytesIO(content), sep="\t", keep_default_na=False)


def test_training_files_are_valid_deterministic_and_match_predictions(any_run):
    files = build_training_files(any_run)
    record = json.loads(files["metrics.json"], parse_constant=pytest.fail)
    folds = read_tsv(files["folds.tsv"])
    assert record["balanced_accuracy"] == pytest.approx(
        balanced_accuracy_score(folds["label"], folds["predicted"])
    )
    assert record["accuracy"] == pytest.approx((folds["label"] == folds["predicted"]).mean())
    assert (record["n_samples"], record["n_genes"]) == any_run.study.data.matrix.shape
    assert len(files["report.html"]) < 700_000
    for name, content in files.items():
        assert re.fullmatch(r"[a-z/.-]+", name)
        if name.endswith(".svg"):
            ElementTree.fromstring(content)
            assert not re.search(rb"\b(nan|inf)\b", content)
            assert content in files["report.html"]
            assert len(read_tsv(files[name.replace(".svg", ".tsv")]))
    assert files == build_training_files(any_run)


def test_figure_data_matches_scikit_learn(full_run):
    files = build_training_files(full_run)
    folds = read_tsv(files["folds.tsv"])
    counts = read_tsv(files["figures/confusion.tsv"]).set_index("label")
    expected_counts = pd.crosstab(folds["label"], folds["predicted"]) / 2
    np.testing.assert_allclose(
        counts.loc[expected_counts.index, expected_counts.columns], expected_counts
    )
    per_class = full_run.assessment.evaluation.per_class.values()
    expected_precisions = sorted(precision_score(folds["label"], folds["predicted"], average=None))
    assert sorted(entry.precision for entry in per_class) == pytest.approx(expected_precisions)
    curves = read_tsv(files["figures/roc.tsv"]).groupby("class", sort=False)
    aucs = [auc(curve["false_positive_rate"], curve["sensitivity"]) for _, curve in curves]
    assert aucs == pytest.approx([entry.auc for entry in per_class])


def test_comparison_ranking_matches_fold_predictions(comparison):
    files = build_comparison_files(comparison)
    ranking = read_tsv(files["comparison.tsv"])
    records = json.loads(files["metrics.json"])["methods"]
    assert list(ranking["method"]) == [record["method"] for record in records]
    assert ranking["balanced_accuracy"].is_monotonic_decreasing
    for row in ranking.itertuples():
        folds = read_tsv(files[f"folds/{row.method}.tsv"])
        expected = balanced_accuracy_score(folds["label"], folds["predicted"])
        assert row.balanced_accuracy == pytest.approx(expected)


@pytest.mark.parametrize("n_samples", [1, 20, 60])
def test_validation_files_handle_absent_classes(full_run, n_samples):
    study = full_run.study
    predictions = full_run.model.classify(study.data.take(range(n_samples)))
    labels = [study.classes[index] for index in study.y[:n_samples]]
    validation = score_predictions(full_run.model, predictions, labels)
    files = build_validation_files(validation, Provenance.from_expression(study.data))
    assert json.loads(files["metrics.json"], parse_constant=pytest.fail)["n_samples"] == n_samples
    assert ("figures/roc.svg" in files) == (n_samples > 1)


def test_every_file_column_and_key_is_documented(full_run, comparison):
    documentation = (Path(__file__).parents[2] / "docs" / "report.md").read_text()
    documented = set(re.findall(r"`([^`]+)`", documentation))
    for files in (build_training_files(full_run), build_comparison_files(comparison)):
        assert set(json.loads(files["metrics.json"])) <= documented
        for name in filter(lambda name: not name.startswith("folds/"), files):
            assert name in documented or Path(name).stem in documented
            if name.endswith(".tsv") and Path(name).stem not in ("heatmap", "confusion"):
                columns = read_tsv(files[name]).columns
                assert set(columns[~columns.str.match(r"p_|fold_")]) <= documented


def test_predict_imports_jinja_only_with_report_option(tmp_path, six_sample_run):
    data = six_sample_run.study.data
    values = np.random.default_rng(0).normal(data.values, 0.3)
    rows = zip(data.samples, "aaabbb", *values.T.tolist(), strict=True)
    (tmp_path / "new.tsv").write_bytes(format_tsv(["sample", "label", *data.genes], rows))
    model_content = build_training_files(six_sample_run)["model.raymicro"]
    (tmp_path / "model.raymicro").write_bytes(model_content)
    code = """if True:
        import sys
        from ray_micro.cli import main
        for options in ([], ["--report", "out"]):
            main(["predict", ".", "new.tsv", "--label", "label", *options], standalone_mode=False)
            assert ("jinja2" in sys.modules) == bool(options)
    """
    process = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    assert all("\t" in line for line in process.stdout.splitlines())
    assert "Report: out/report.html" in process.stderr
    assert (tmp_path / "out" / "figures" / "roc.svg").exists()


def test_truncated_class_names_are_unique_in_legend(many_class_run):
    figure = ElementTree.fromstring(build_training_files(many_class_run)["figures/pca.svg"])
    names = [text.rsplit(" (")[0] for text in figure.itertext() if "tissue" in text]
    assert len(set(names)) == len(many_class_run.study.classes)
