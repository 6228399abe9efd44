import numpy as np
import pytest

from ray_micro import InputError, train
from ray_micro.inspection import learning_curve

OPTIONS = {"method": "ttest+ridge", "folds": 3, "engine": "local", "learning_curve": True}


@pytest.mark.parametrize(
    ("shift", "trend", "text"),
    [
        (0.6, "rising", "are likely to help"),
        (2, "flat", "are unlikely"),
        (0, "no_signal", "judged"),
    ],
)
def test_trend_follows_signal_strength(simulate, shift, trend, text):
    X, y = simulate(n=240 if trend == "rising" else 60, genes=1500, planted=15, shift=shift, seed=1)
    results = train(X, y, **OPTIONS)
    curve = results.metrics["learning_curve"]
    assert curve["trend"] == trend
    assert text in results.files["report.html"].decode()
    table = results.to_frame("figures/learning")
    fractions = table["n_patients"] / (len(y) * 2 / 3)
    assert fractions.tolist() == pytest.approx([0.25, 0.5, 0.75, 1], abs=0.03)
    values = table["balanced_accuracy"]
    assert values[3] == pytest.approx(results.metrics["balanced_accuracy"])
    assert curve["gain"]["value"] == pytest.approx(values[3] - values[1])


def test_subsets_keep_patients_whole_and_exclude_left_out_cohort(simulate, monkeypatch):
    X, _ = simulate(n=120)
    patients = np.arange(120) // 2
    cohorts = patients % 3
    target = X[:, :20].sum(axis=1)
    recorded_splits = []

    def record_splits(trainer, splits, **options):
        recorded_splits.extend(splits)
        return run_cross_validation(trainer, splits, **options)

    run_cross_validation = learning_curve.run_cross_validation
    monkeypatch.setattr(learning_curve, "run_cross_validation", record_splits)
    metrics = train(X, target=target, groups=patients, batches=cohorts, **OPTIONS).metrics
    assert len(recorded_splits) == 9
    for split in recorded_splits:
        assert set(np.bincount(patients[split.train.rows])) == {0, 2}
        assert not np.isin(cohorts[split.test], cohorts[split.train.rows]).any()
    curve = metrics["learning_curve"]
    assert curve["population"] == "new_cohort"
    _, half, _, full = (point["value"] for point in curve["points"])
    assert full == metrics["batch"]["left_out"]["value"]
    assert curve["gain"]["value"] == pytest.approx(full - half)


def test_too_small_study_is_rejected_by_name(simulate):
    with pytest.raises(InputError, match="too few patients for `learning_curve`"):
        train(*simulate(n=8), **OPTIONS)
