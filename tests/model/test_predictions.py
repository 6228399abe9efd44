from dataclasses import replace

import pytest

from ray_micro.model.predictions import get_batch_warnings


@pytest.mark.parametrize(
    ("ok_count", "uncertain_count", "unfamiliar_count", "coverage", "expected_prefix"),
    [
        (46, 30, 1, 0.96, "31 of 77 calls are uncertain or unfamiliar, compared with 4% in"),
        (46, 30, 1, 0.65, None),  # the cross-validated fraction
        (2, 2, 0, 0.96, None),  # too few samples
        (6, 0, 4, 0.96, "4 of 10 samples are unlike"),
    ],
)
def test_batch_with_many_flagged_samples_gets_warning(
    lab_model, ok_count, uncertain_count, unfamiliar_count, coverage, expected_prefix
):
    statuses = ["ok"] * ok_count + ["uncertain"] * uncertain_count
    statuses += ["unfamiliar"] * unfamiliar_count
    metadata = replace(lab_model.metadata, cross_validation={"confident_coverage": coverage})
    batch_warnings = get_batch_warnings(statuses, metadata)
    assert len(batch_warnings) == (1 if expected_prefix else 0)
    assert all(warning.startswith(expected_prefix) for warning in batch_warnings)


def test_record_has_documented_json_keys(lab_model, lab_samples):
    (record,) = lab_model.classify(lab_samples(1, n=1)[0], explain=True).to_records()
    assert list(record) == ["sample", "predicted", "status", "reason", "probabilities", "why"]
    assert list(record["why"]) == ["called", "against", "log_odds", "baseline", "genes"]
    gene_keys = ["gene", "label", "log_odds", "value", "ranges", "description"]
    assert list(record["why"]["genes"][0]) == gene_keys
