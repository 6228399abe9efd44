"""The statuses of a class that was left out of training, and of tumours diluted with normal tissue.

A sample is flagged if it is unfamiliar or refused. Percentages are averaged within each study, and
then over the studies.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from benchmarks.cohorts import Metrics, drop_samples, fit_model, read_cohorts
from benchmarks.common import get_data_directory, is_linear_scale
from joblib import Parallel, delayed

from ray_micro import Expression
from ray_micro.arrays import Ints

STUDY_PATTERNS = (
    *("sets/srbct", "sets/all_subtype", "sets/sarcoma", "sets/breast_subtype"),
    *("cohorts/aml_karyotype/mile_gse13159", "cohorts/aml_karyotype/verhaak_gse6891"),
    *("cohorts/tissue_of_origin/su", "multiclass/*/"),
)
UNSEEN_CLASS_COUNT = 4
TEST_STRIDE = 4
DILUTION_COHORTS = ("liver_tumour/roessler_gse14520", "liver_tumour/tcga", "prostate_tumour/tcga")
TUMOUR_FRACTIONS = (0, 0.1, 0.2, 0.3, 0.5, 0.7, 1)


def split_rows(labels: np.ndarray, rows: Ints, stride: int) -> tuple[Ints, Ints]:
    """Return training and test rows. Every `stride`-th of `rows`, ordered by class, is tested."""
    test_rows = rows[np.argsort(labels[rows], kind="stable")][::stride]
    return np.setdiff1d(rows, test_rows), test_rows


def evaluate_unseen_class(data: Expression, unseen_class: str) -> Metrics:
    labels = np.array(data.fields["label"])
    train_rows, test_rows = split_rows(labels, np.flatnonzero(labels != unseen_class), TEST_STRIDE)
    model = fit_model(data.take(train_rows))
    metrics = {}
    for name, rows in (("unseen", np.flatnonzero(labels == unseen_class)), ("known", test_rows)):
        statuses = np.array(model.classify(data.take(rows)).status)
        metrics[f"{name} flagged"] = 100 * np.isin(statuses, ["unfamiliar", "refused"]).mean()
        metrics[f"{name} ok"] = 100 * (statuses == "ok").mean()
    return metrics


def evaluate_study(directory: Path) -> pd.Series:
    data = read_cohorts([directory])
    classes = sorted(set(data.fields["label"]))[:UNSEEN_CLASS_COUNT]
    rows = [evaluate_unseen_class(data, unseen_class) for unseen_class in classes]
    return pd.DataFrame(rows).mean().rename(directory.name)


def evaluate_dilutions(cohort_name: str) -> pd.Series:
    """Return the percentage of mixtures that are ``ok`` as normal, for each tumour fraction.

    Each is of a held-out tumour and normal sample, on the linear scale and at equal totals.
    """
    data = read_cohorts([get_data_directory() / "cohorts" / cohort_name])
    labels = np.array(data.fields["label"])
    _, test_rows = split_rows(labels, np.arange(len(labels)), 2)
    model = fit_model(drop_samples(data, test_rows))
    is_linear = is_linear_scale(data.values)
    values = data.values[test_rows] if is_linear else 2 ** data.values[test_rows]
    tumours = values[labels[test_rows] == "tumour"]
    normals = values[labels[test_rows] == "normal"][: len(tumours)]
    tumours = tumours[: len(normals)]
    tumours *= np.nansum(normals, 1, keepdims=True) / np.nansum(tumours, 1, keepdims=True)
    percentages = {}
    for fraction in TUMOUR_FRACTIONS:
        mixtures = fraction * tumours + (1 - fraction) * normals
        predictions = model.classify(mixtures if is_linear else np.log2(mixtures), genes=data.genes)
        is_missed = (np.array(predictions.status) == "ok") & (predictions.calls == "normal")
        percentages[f"{fraction:.0%}"] = 100 * is_missed.mean()
    return pd.Series(percentages, name=f"{cohort_name} ({len(normals)})")


def main() -> None:
    directories = [
        directory
        for pattern in STUDY_PATTERNS
        for directory in sorted(get_data_directory().glob(pattern))
    ]
    table = pd.DataFrame(Parallel(-1)(map(delayed(evaluate_study), directories)))
    table.loc["mean"] = table.mean()
    print(table.round(1).to_string())
    print("\nMixtures that are ok as normal (%), by the fraction of tumour")
    print(pd.DataFrame(map(evaluate_dilutions, DILUTION_COHORTS)).round().to_string())
