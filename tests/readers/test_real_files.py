"""Real files, checked against the ground truth in answers.json."""

import json
from collections import Counter

import numpy as np
import pytest

from ray_micro.readers import choose_labels, read_annotations, read_expression


@pytest.fixture(scope="module")
def file_directory(real_data):
    return real_data / "files"


@pytest.fixture(scope="module")
def answers(file_directory):
    return json.loads((file_directory / "answers.json").read_text())


def normalize_label_counts(counts):
    """Strip quotes from the labels in `counts`, and drop missing labels."""
    return {
        label.removeprefix("b'").strip("'"): count
        for label, count in counts.items()
        if label not in ("", "NA")
    }


def test_real_files_match_ground_truth(file_directory, answers, subtests):
    for name, answer in answers.items():
        with subtests.test(name):
            n_rows = answer.get("n_features", 0)
            data = (read_expression if n_rows else read_annotations)(file_directory / name)
            n_dropped = len(answer.get("summary_rows_to_drop", []))
            assert len(data.samples) == answer["n_samples"]
            assert len(data.genes) in (
                n_rows - answer.get("repeated_feature_ids", 0),
                n_rows - n_dropped,
            )
            assert set(data.genes).isdisjoint(answer.get("summary_rows_to_drop", []))
            if answer.get("first_sample"):
                first_ids = [data.samples[0], *(column[0] for column in data.fields.values())]
                assert answer["first_sample"] in first_ids
            if n_rows:
                assert data.genes[0] == str(answer["first_feature"])
                assert data.values[0, 0] == pytest.approx(float(answer["first_value"]), rel=1e-6)
                assert np.isnan(data.values).sum() == answer["n_missing"]
            if "sample_order" in answer:
                assert data.samples == answer["sample_order"].split()

            labels = answer.get("labels", {})
            if "tokens" in answer:
                label_counts = Counter(data.fields["label"])
                assert list(label_counts.values()) == list(answer["tokens"].values())
                assert list(label_counts) == answer["names_line"][1:].split()
            elif all(isinstance(counts, dict) for counts in labels.values()):
                for column, counts in labels.items():
                    assert Counter(filter(None, data.fields[column])) == normalize_label_counts(
                        counts
                    )
            else:
                assert Counter(choose_labels(data)[1]) == normalize_label_counts(labels)


@pytest.mark.parametrize(
    ("matrix", "table", "label", "counts"),
    [
        ("kaggle/data_set_ALL_AML_train.csv", "kaggle/actual.csv", None, [11, 27]),
        ("kaggle/data_set_ALL_AML_independent.csv", "kaggle/actual.csv", None, [14, 20]),
        ("genepattern/all_aml_train.gct", "genepattern/all_aml_train.cls", None, [11, 27]),
        (
            "geo/gse201926_raw_counts.tsv.gz",
            "geo/gse201926_series_matrix.txt.gz",
            "diagnosis",
            [4, 8],
        ),
        (
            "cbioportal/data_expression_median.txt",
            "cbioportal/data_clinical_samples.txt",
            None,
            [2, 58, 80, 129, 232],
        ),
    ],
)
def test_matrix_and_sample_table_give_expected_class_counts(
    file_directory, matrix, table, label, counts
):
    _, labels, _ = choose_labels(
        read_expression(file_directory / matrix, samples=file_directory / table), label=label
    )
    assert sorted(Counter(labels).values()) == counts


def test_h5ad_raw_layer_is_read(file_directory, answers):
    name = "h5ad/10x_pbmc68k_reduced.h5ad"
    assert (
        read_expression(file_directory / name, layer="raw").values[0, 0]
        == answers[name]["first_value_raw"]
    )
