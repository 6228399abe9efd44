"""Patients, replicates and faulty samples are detected without any option."""

import numpy as np
import pytest

from ray_micro import Expression, InputError, evaluate
from ray_micro.study.study import Study
from ray_micro.training.plan import make_plan
from ray_micro.training.trainer import open_trainer


def generate_replicates(patient_count, replicate_count, noise_sd, gene_count=500):
    """Return the samples, and each one's patient."""
    rng = np.random.default_rng(0)
    patients = np.repeat(np.arange(patient_count), replicate_count)
    X = rng.normal(rng.uniform(4, 12, gene_count), 1, (patient_count, gene_count))[patients]
    return X + rng.normal(0, noise_sd, X.shape), patients


def validate_samples(X, y):
    study = Study.from_inputs(X, y)
    with open_trainer(study, make_plan(["ridge"], None, len(study.data.genes)), "local") as trainer:
        return trainer.study


@pytest.mark.parametrize("column", ["donor", "Subject ID", "individual", "patient_id"])
def test_patient_column_groups_folds(expression, column):
    X, patients = generate_replicates(8, 15, 2.5)
    data = expression(X, label=patients % 2, **{column: patients})
    grouped = evaluate(data, "label", method="ttest+ridge", engine="local")
    assert (grouped.group, grouped.beats_chance) == (column, False)
    ungrouped = evaluate(data, "label", method="ttest+ridge", groups="None", engine="local")
    assert (ungrouped.group, ungrouped.beats_chance) == (None, True)


def test_detected_and_explicit_groups_give_same_result_in_paired_study(expression):
    X, patients = generate_replicates(20, 2, 0.7)
    X[::2, :20] += 1.5
    data = expression(X, label=np.arange(40) % 2, patient=patients)
    detected = evaluate(data, "label", engine="local")
    explicit = evaluate(data, "label", groups="patient", engine="local")
    assert detected.beats_chance
    assert np.array_equal(detected.probabilities, explicit.probabilities)


def test_tcga_barcodes_group_vials_by_patient(expression):
    X, patients = generate_replicates(12, 2, 3)
    barcodes = [
        f"TCGA-AB-{patient:04d}-01{'AB'[row % 2]}-11R-A00Z-07"
        for row, patient in enumerate(patients)
    ]
    data = expression(X)
    study = validate_samples(Expression(data.matrix, data.genes, barcodes), patients % 2)
    assert study.groups.tolist() == list(patients)


def test_conflicting_patient_columns_are_rejected(expression):
    X, patients = generate_replicates(12, 4, 3)
    data = expression(X, label=patients % 2, donor=patients, subject=np.arange(48) % 7)
    with pytest.raises(InputError, match=r"donor.*subject.*`groups`"):
        Study.from_inputs(data, "label")


@pytest.mark.parametrize(
    ("patient_count", "replicate_count", "noise_sd", "gene_count"),
    [(20, 2, 0.4, 500), (16, 6, 0.4, 500), (8, 30, 0.3, 500), (20, 3, 0.2, 40)],
)
def test_undeclared_replicates_are_grouped(patient_count, replicate_count, noise_sd, gene_count):
    X, patients = generate_replicates(patient_count, replicate_count, noise_sd, gene_count)
    assert validate_samples(X, patients % 2).groups.tolist() == list(patients)


def test_sequencing_lanes_of_real_libraries_are_grouped(real_set):
    libraries = real_set("lcl_counts", "split=train").values[:20].astype(int)
    rng = np.random.default_rng(0)
    lanes = np.vstack([rng.multinomial(counts, [0.5, 0.5]).T for counts in libraries])
    patients = np.arange(40) // 2
    assert validate_samples(lanes, patients % 2).groups.tolist() == list(patients)


@pytest.mark.parametrize("name", ["leukemia", "colon", "prostate", "all_subtype", "sarcoma", "cns"])
def test_distinct_real_patients_are_not_grouped(real_set, name):
    assert not validate_samples(real_set(name), "label").near_duplicates


def test_well_separated_classes_are_not_grouped(simulate):
    assert not validate_samples(*simulate(n=30, classes=3, planted=100, shift=8)).near_duplicates


def test_sample_with_many_missing_values_is_reported(simulate):
    X, y = simulate()
    X[7, :220] = np.nan
    assert "7 (73%)" in validate_samples(X, y).notes[0]


def test_log_and_linear_samples_are_converted_to_one_scale(simulate):
    X, y = simulate()
    X[30:] = 2 ** X[30:]
    result = evaluate(X, y, method="ttest+svm", engine="local")
    assert result.balanced_accuracy > 0.95
    assert "two scales" in result.notes[0]


def test_training_set_with_single_group_is_tuned(simulate):
    X, y = simulate(n=80, shift=1.2)
    groups = np.arange(80) // 40
    folds = [(range(40), range(40, 80))]
    options = {"method": "ttest+ridge", "max_genes": "auto", "engine": "local"}
    result = evaluate(X, y, groups=groups, folds=folds, **options)
    assert result.balanced_accuracy > 0.8
    assert "tuned within groups" in result.notes[-1]
