"""Censored survival, from the user's columns to the saved model."""

import json
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import cross_val_score

from ray_micro import (
    Expression,
    ExpressionSurvival,
    InputError,
    compare,
    evaluate,
    load_model,
    train,
    validate,
)
from ray_micro.expression import ArrayMatrix
from ray_micro.methods.survival.cox import fit_cox
from ray_micro.methods.survival.steps import Cox
from ray_micro.methods.survival.target import create_survival_target
from ray_micro.metrics.survival.hazard_ratio import compute_hazard_ratio
from ray_micro.study.study import Study
from ray_micro.tasks.scalar import TargetSpec

GENE_COUNT = 700
HORIZON = 20
COLUMNS = {"time": "months", "event": "status"}
QUICK = {"folds": 3, "engine": "local"}


def simulate_cohort(sample_count=90, seed=0, signal=1.0, **fields):
    """Return the samples, their structured target, and their true risk by `HORIZON`."""
    rng = np.random.default_rng(seed)
    factor = rng.normal(size=sample_count)
    X = rng.normal(size=(sample_count, GENE_COUNT)) / 2 + np.linspace(6, 12, GENE_COUNT)
    X[:, :40] += signal * factor[:, None] * np.tile([1, -1], 20)
    hazard = np.exp(factor) / 30
    event_time = rng.exponential(1 / hazard)
    time = np.minimum(event_time, rng.uniform(5, 90, sample_count))
    y = np.rec.fromarrays([event_time == time, time], names="event,time")
    genes = [f"g{index}" for index in range(GENE_COUNT)]
    samples = [f"s{seed}_{index}" for index in range(sample_count)]
    status = np.where(y.event, "1:DECEASED", "0:LIVING").tolist()
    fields = {"months": list(map(str, time.tolist())), "status": status} | fields
    data = Expression(ArrayMatrix(X.astype(np.float32)), genes, samples, fields)
    return data, y, 1 - np.exp(-hazard * HORIZON)


@pytest.fixture(scope="module")
def run():
    data, _, _ = simulate_cohort(sex=["f", "m"] * 45)
    return train(data, **COLUMNS, horizon=HORIZON, covariates="sex", **QUICK)


def test_report_has_held_out_concordance_and_risk_groups(run):
    metrics = run.metrics
    table = run.to_frame()
    time, event, score, fold = table[["time", "event", "risk_score", "fold"]].to_numpy().T
    pairs = (time[:, None] < time) & (event[:, None] == 1) & (fold[:, None] == fold)
    assert metrics["c_index"] == pytest.approx((score[:, None] > score)[pairs].mean())
    assert (metrics["task"], metrics["verdict"]) == ("survival", "Better than chance")
    assert metrics["hazard_ratio"]["interval"][0] > 1
    low, _, high = metrics["risk_groups"]
    assert high["n_events"] == table.event[table.risk_group == "high"].sum()
    assert low["observed"] < high["observed"]
    assert metrics["covariates"]["adds_value"]
    adjusted = metrics["covariates"]["adjusted_effect"]
    X = np.column_stack([score / score.std(), [int(name[3:]) % 2 for name in table["sample"]]])
    expected = compute_hazard_ratio(X, create_survival_target(time, event), cross_validated=True)
    assert_allclose(
        [adjusted["value"], *adjusted["interval"]], [expected.value, *expected.interval], rtol=1e-6
    )
    assert set(run.genes.gene[:10]) <= {f"g{index}" for index in range(40)}
    for text in (b"Number at risk", b"Calibration at the horizon"):
        assert text in run.files["report.html"]


def test_saved_model_has_calibrated_probabilities(run, tmp_path):
    run.model.save(tmp_path / "model.raymicro")
    model = load_model(tmp_path / "model.raymicro")
    data, _, risk = simulate_cohort(300, seed=1)
    table = model.classify(data).to_frame()
    assert list(table) == ["risk_score", "risk_group", "event_probability", "status", "reason"]
    assert_array_equal(table.risk_score, run.model.predict(data))
    assert model.predict(data.take([3]))[0] == pytest.approx(table.risk_score.iloc[3], rel=1e-12)
    assert np.nanmean(np.abs(table.event_probability - risk)) < 0.08
    assert table.risk_group.value_counts().min() > 60
    assert validate(model, data).metrics["c_index"] > 0.68


def test_model_file_holds_no_follow_up_time(run, tmp_path):
    run.model.save(tmp_path / "model.raymicro")
    numbers = []
    with zipfile.ZipFile(tmp_path / "model.raymicro") as archive:
        json.loads(archive.read("model.json"), parse_float=lambda text: numbers.append(float(text)))
        for name in set(archive.namelist()) - {"model.json"}:
            numbers += np.load(archive.open(name)).ravel().tolist()
    assert not np.isin(simulate_cohort()[1].time, numbers).any()


def test_stored_model_reproduces_recorded_outputs():
    path = Path(__file__).parents[1] / "model/stored/version3_survival.raymicro"
    expected = json.loads(path.with_suffix(".json").read_text())
    predictions = load_model(path).classify(np.array(expected["values"]))
    assert predictions["risk_group"].tolist() == expected["risk_group"]
    assert_allclose(predictions["event_probability"], expected["event_probability"], atol=1e-9)


def test_other_platform_keeps_its_rank_and_gets_groups_after_adaptation(run):
    data, _, risk = simulate_cohort(260, seed=2)
    values = data.values + np.random.default_rng(9).normal(scale=1.5, size=GENE_COUNT)
    values[:, np.arange(GENE_COUNT) % 4 < 2] = np.nan
    data = replace(data, matrix=ArrayMatrix(values.astype(np.float32)))
    reference, test = map(data.take, (np.arange(60), np.arange(60, 260)))
    unadapted = run.model.classify(test)
    assert set(unadapted.status) == {"unfamiliar"}
    assert set(unadapted["risk_group"]) == {""}
    assert np.isnan(unadapted["event_probability"]).all()
    assert np.corrcoef(unadapted["risk_score"], risk[60:])[0, 1] > 0.9
    for mixed in (False, True):
        adapted = run.model.adapt(reference, mixed=mixed).classify(test)
        assert np.nanmean(np.abs(adapted["event_probability"] - risk[60:])) < 0.12
    with pytest.raises(InputError, match="at least 20 reference"):
        run.model.adapt(reference.take(np.arange(12)), mixed=True)


def test_sample_without_enough_genes_is_refused_or_only_ranked(run):
    values = simulate_cohort(2, seed=3)[0].values.copy()
    values[0, :40] = np.nan  # the prognostic genes
    values[1, 120:] = values[1, :40] = np.nan
    ranked, refused = run.model.classify(values).to_records()
    assert (ranked["status"], ranked["risk_group"]) == ("unfamiliar", None)
    assert (refused["status"], refused["risk_score"]) == ("refused", None)


@pytest.mark.parametrize("time_ratio", [3, 30])
def test_cohort_differences_are_not_better_than_chance(time_ratio):
    data, y, _ = simulate_cohort(signal=0)
    batches = 1 - np.arange(90) % 2
    X = data.values + np.random.default_rng(0).normal(size=(2, GENE_COUNT))[batches]
    result = train(X, time=y.time * time_ratio**batches, event=y.event, batches=batches, **QUICK)
    assert result.metrics["c_index"] < 0.6
    assert result.metrics["batch"]["p_value"] < 0.01
    assert not result.metrics["batch"]["confounded"]
    assert result.metrics["verdict"].startswith("No better than chance")
    predictions = result.model.classify(X)
    scores = predictions["risk_score"]
    assert abs(scores[::2].mean() - scores[1::2].mean()) < scores.std() / 4
    has_mixed_units = "different units" in " ".join(result.metrics["warnings"])
    assert has_mixed_units == np.isnan(predictions["event_probability"]).all() == (time_ratio > 7)


def test_repeated_samples_count_as_one_patient():
    data, y, _ = simulate_cohort(40, signal=0)
    noise = np.random.default_rng(0).normal(0, 0.3, (80, GENE_COUNT))
    patients = np.repeat(range(40), 2)
    X = data.values[patients] + noise
    result = evaluate(X, time=y.time[patients], event=y.event[patients], groups=patients, **QUICK)
    assert not result.beats_chance
    assert (result.n_patients, result.n_events) == (40, y.event.sum())


def test_compare_runs_permutations():
    options = {"methods": ["cox", "ttest+rank-ridge"], "permutations": 2}
    best, _ = compare(simulate_cohort(60)[0], **COLUMNS, **options, **QUICK).metrics["methods"]
    assert max(best["permutations"]["scores"]) < best["c_index"]


def test_estimator_works_in_scikit_learn():
    data, y, _ = simulate_cohort()
    estimator = ExpressionSurvival(max_genes=10, engine="local")
    assert cross_val_score(estimator, data.values, y, cv=2).mean() > 0.65
    assert len(estimator.fit(data, y).genes_) == 10
    estimator.set_params(housekeeping=["g100", "g200", "g300"], horizon=HORIZON).fit(data, y)
    assert (len(estimator.model_.genes), estimator.model_.task.horizon) == (13, HORIZON)
    with pytest.raises(InputError, match="structured array"):
        estimator.fit(data, y.time)


def test_engines_give_identical_predictions(ray_engine):
    data, y, _ = simulate_cohort(40)
    local, distributed = (
        ExpressionSurvival(engine=engine).fit(data, y).classify(data).to_records()
        for engine in ("local", "ray")
    )
    assert local == distributed


def test_cox_step_on_wide_input_matches_direct_fit():
    data, y, _ = simulate_cohort(30)
    X = data.values[:, :50].astype(float)
    target = create_survival_target(y.time, y.event)
    expected = fit_cox(X, target, 3 * X.var(axis=0).sum() * np.eye(50)).coefficients
    weights = Cox().fit(X, target, [3.0], 0).weights[:, 0, 0]
    assert_allclose(weights, expected / (X @ expected).std(), atol=1e-4)  # it stops early


def test_missing_follow_up_is_excluded_with_a_note():
    months = [None, "2,5", *map(str, range(12))]
    data, _, _ = simulate_cohort(14, months=months, status=["2", "1", None, *"2" * 11])
    study = Study.from_inputs(data, TargetSpec(time="months", event="Status=2"))
    assert study.y[["time", "event"]][:2].tolist() == [(2.5, False), (1, True)]
    assert "Excluded 2" in study.data.notes[-1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"event": None}, "both `time` and `event`"),
        ({"event": [1, 2] * 20}, "ambiguous"),
        ({"event": "status=dead"}, "no value 'dead'"),
        ({"event": [1] * 9 + [0] * 31}, "Only 9 patients have an event"),
        ({"groups": np.arange(40) % 8}, "patients have an event"),
        ({"time": np.arange(40) - 1}, "negative for s0_0"),
        ({"time": [5] * 40}, "followed beyond"),
        ({"time": ["2020-01-01"] * 40}, "finite numbers"),
        ({"horizon": 1800}, "0 samples are still followed"),
        ({"time": "status", "event": "months"}, "not swapped"),
        ({"horizon": "5y"}, "must be a number"),
        ({"horizon": -1}, "0 events"),
        ({"horizon": np.nan}, "0 events"),
        ({"prevalence": 0.1}, "`prevalence` applies only"),
        ({"method": "ttest+svm"}, "no step 'svm'"),
        ({"time": None, "event": None, "y": "status"}, "`time` 'months' `event` 'status'"),
    ],
)
def test_invalid_outcome_or_option_is_named(options, message):
    with pytest.raises(InputError, match=message):
        train(simulate_cohort(40)[0], **COLUMNS | options)
