"""Automatic detection of patients and batches."""

import numpy as np
import pytest

from ray_micro.errors import InputError
from ray_micro.expression import ArrayMatrix, Expression
from ray_micro.readers import find_batches, find_patients
from ray_micro.readers.annotations.labels import find_label_candidates

PAIRS = "P1|P1|P2|P2|P3|P3"
HALVES = "x|x|x|y|y|y"


def create_study(samples="a|b|c|d|e|f", **columns):
    fields = {name: [cell or None for cell in text.split("|")] for name, text in columns.items()}
    return Expression(ArrayMatrix(np.empty((6, 0), np.float32)), [], samples.split("|"), fields)


def get_patient_indices(data):
    values = find_patients(data, "label").values
    return [values.index(value) for value in values]


@pytest.mark.parametrize(
    "name",
    [
        "Patient ID",
        "patient_no",
        "pt_id",
        "SUBJID",
        "USUBJID",
        "donor:ch1",
        "bcr_patient_barcode",
        "case_submitter_id",
        "Characteristics[individual]",
        "case",
        "mouse",
        "Animal #",
        "participant.code",
        "original_donor_id",
    ],
)
def test_patient_column_is_detected_by_name(name, read):
    assert find_patients(create_study(**{name: PAIRS}), None).name == name
    assert find_patients(create_study(**{name: PAIRS}), name) is None
    data = read(f"sample,A,{name},B\nS1,1,7,2\nS2,3,7,4\nS3,3,12,4\n")
    assert (data.genes, find_patients(data, None).values) == (["A", "B"], ["7", "7", "12"])


@pytest.mark.parametrize(
    "columns",
    [
        {"case": "case|control|case|control|Case|control"},
        {"case": "0|1|0|1|0|1"},
        {"case": "1|2|1|2|1|2"},
        {"donor": "living|deceased|living|deceased|living|living"},
        {"subject": "AML|AML|ALL|ALL|CML|CML", "label": "a|a|b|b|c|c"},
        {"patient_age": "50|50|61|61|70|70"},
        {"patient_status": PAIRS, "subject status": PAIRS, "transcript_id": PAIRS},
        {"patient": "1|2|3|4|5|6"},
        {"patient": "P1|P1|P1|P1|P1|P1"},
        {"patient": "P1|P2|unknown|unknown|-|-"},
        {"source": "GTEX_LUNG|GTEX_LUNG|GTEX_SKIN|GTEX_SKIN|TCGA-BRCA|TCGA-BRCA"},
    ],
    ids=str,
)
def test_non_identifying_columns_are_not_patient_ids(columns):
    assert find_patients(create_study(**columns), "label") is None


def test_patient_ids_are_normalized_and_missing_ids_stay_separate():
    assert get_patient_indices(create_study(patient="P 1|p1|||c|c")) == [0, 0, 2, 3, 4, 4]


@pytest.mark.parametrize(
    "pattern",
    ["TCGA-AB-000{}-01{}", "TCGA.AB.000{}.11{}", "GTEX-1117{}-0226-{}", "TARGET-10-PAKSW{}-03{}"],
)
def test_patients_are_detected_from_barcodes(pattern):
    ids = "|".join(pattern.format(i // 2, "AB"[i % 2]) for i in range(6))
    for data in create_study(ids), create_study(file=ids):
        assert (find_patients(data, None).name, get_patient_indices(data)) == (
            "barcode",
            [0, 0, 2, 2, 4, 4],
        )
    assert find_patients(create_study(ids, patient=PAIRS), None).name == "patient"
    with pytest.raises(InputError, match=r"donor and barcode .* `groups`.*none"):
        find_patients(create_study(ids, donor=HALVES), None)


def test_patient_columns_are_merged_unless_they_conflict():
    consistent_data = create_study(patient=PAIRS, donor="7|7|8|8|9|9", case_id="1|2|3|4|5|6")
    assert find_patients(consistent_data, None).name == "patient"
    assert get_patient_indices(create_study(patient="P1|P1|P2|||", donor="||P1|P1|P3|P3")) == [
        0,
        0,
        2,
        2,
        4,
        4,
    ]
    with pytest.raises(InputError, match="patient and donor"):
        find_patients(create_study(patient=PAIRS, donor="7|8|7|8|9|9"), None)


@pytest.mark.parametrize(
    "name",
    [
        "batch",
        "Batch ID",
        "seq_batch",
        "site",
        "Centre",
        "center_name",
        "lab",
        "institution",
        "hospital",
        "Sample_Plate",
        "run",
        "flow cell",
        "chip",
        "scan date:ch1",
        "study",
        "dataset",
        "series_id",
        "platform_id",
        "tissue_source_site",
    ],
)
def test_batch_column_is_detected_by_name(name):
    data = create_study(**{name: "1|1|2|2||"}, kind=HALVES)
    assert find_batches(data, "kind").values == ["1", "1", "2", "2", "(none)", "(none)"]
    assert find_batches(data, name) is None
    assert find_label_candidates(data) == ["kind"]
    assert find_label_candidates(create_study(**{name: HALVES})) == [name]


def test_anatomical_unique_and_constant_columns_are_not_batches():
    sites = {f"{kind} site": HALVES for kind in ("tumour", "biopsy", "primary", "tissue")}
    assert find_batches(create_study(**sites, Run="1|2|3|4|5|6", lab="x|x|x|x|x|x"), None) is None


def test_coarsest_batch_column_has_precedence():
    batches = find_batches(
        create_study(plate=PAIRS, site=HALVES, study=HALVES, cohort=HALVES), None
    )
    assert (batches.name, batches.alternatives) == ("cohort", ("study", "site", "plate"))
