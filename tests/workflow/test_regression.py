"""Numeric outcomes, from the user's column to the saved model."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.feature_selection import f_regression
from sklearn.linear_model import Ridge
from sklearn.metrics import mean_absolute_error, r2_score

from ray_micro import (
    Expression,
    ExpressionRegressor,
    InputError,
    compare,
    evaluate,
    load_model,
    train,
    validate,
)
from ray_micro.expression import ArrayMatrix
from ray_micro.methods.classifiers.ridge import RidgeRegression
from ray_micro.metrics.regression import estimate_r2
from ray_micro.storage import CheckpointStore
from ray_micro.study.study import Study
from ray_micro.tasks.regression import RegressionTask
from ray_micro.tasks.scalar import TargetSpec
from ray_micro.workflow.compare import compare_methods
from ray_micro.workflow.options import JobOptions

GENE_COUNT = 300
QUICK = {"folds": 3, "engine": "local"}


def simulate_study(sample_count=60, seed=0, signal=1.0, **fields):
    """Return log-scale values, and an ``age`` whose signal is in the first 20 genes."""
    rng = np.random.default_rng(seed)
    factor = rng.normal(size=sample_count)
    X = rng.normal(size=(sample_count, GENE_COUNT)) / 2 + np.linspace(6, 12, GENE_COUNT)
    X[:, :20] += signal * factor[:, None] * np.tile([1, -1], 10)
    y = 50 + 10 * factor + 3 * rng.normal(size=sample_count)
    genes = [f"g{index}" for index in range(GENE_COUNT)]
    samples = [f"s{seed}_{index}" for index in range(sample_count)]
    fields = {"age": list(map(str, y.tolist()))} | fields
    return Expression(ArrayMatrix(X.astype(np.float32)), genes, samples, fields), y


def shift_platform(data):
    offsets = np.random.default_rng(9).normal(scale=1.5, size=GENE_COUNT)
    return replace(data, matrix=ArrayMatrix((data.values + offsets).astype(np.float32)))


@pytest.fixture(scope="module")
def run():
    return train(simulate_study()[0], target="age", **QUICK)


@pytest.mark.parametrize("gene_count", [8, 80])
def test_ridge_matches_scikit_learn(gene_count):
    data, y = simulate_study(30)
    X = data.values[:, :gene_count].astype(float)
    reference = Ridge(alpha=0.5 * X.var(axis=0).sum()).fit(X, y)
    scores = RidgeRegression().fit(X, y, [0.5], 0).compute_scores(X)
    assert_allclose(scores[:, 0, 0], reference.predict(X), rtol=1e-9)


def test_metrics_match_scikit_learn(run):
    table = run.to_frame()
    assert run.metrics["task"] == "regression"
    assert run.metrics["verdict"] == "Better than chance"
    # The table has nine significant digits.
    assert run.metrics["r2"] == pytest.approx(r2_score(table.observed, table.predicted))
    assert run.metrics["mae"] == pytest.approx(mean_absolute_error(table.observed, table.predicted))
    assert set(run.genes.gene[:10]) <= {f"g{index}" for index in range(20)}
    assert b"Observed against predicted" in run.files["report.html"]
    assert "suspects.tsv" not in run.files


def test_validation_has_one_correlation_without_refused_samples(run):
    data, y = simulate_study(seed=1)
    data.values[:5] = np.nan
    results = validate(run.model, data)
    expected = np.corrcoef(run.model.classify(data)["predicted"][5:], y[5:])[0, 1]
    assert results.metrics["statuses"]["refused"] == 5
    assert results.metrics["correlation"] == pytest.approx(expected)
    assert results.metrics["discrimination"]["value"] == pytest.approx(expected)


def test_saved_model_has_calibrated_intervals(run, tmp_path):
    run.model.save(tmp_path / "model.raymicro")
    model = load_model(tmp_path / "model.raymicro")
    data, y = simulate_study(400, seed=1)
    table = model.classify(data).to_frame().reset_index()
    assert list(table) == ["sample", "predicted", "low", "high", "status", "reason"]
    assert_array_equal(table.predicted, run.model.predict(data))
    assert model.predict(data.take([3]))[0] == pytest.approx(table.predicted[3], rel=1e-12)
    assert 0.8 < np.mean((table.low <= y) & (y <= table.high)) < 0.97
    assert validate(model, data).metrics["r2"] == pytest.approx(r2_score(y, table.predicted))


def test_stored_file_reproduces_recorded_outputs():
    path = Path(__file__).parents[1] / "model/stored/version3_regression.raymicro"
    expected = json.loads(path.with_suffix(".json").read_text())
    predictions = load_model(path).classify(np.array(expected["values"]))
    assert_allclose(predictions.calls, expected["scores"], atol=1e-6)
    assert_allclose(predictions["high"], expected["high"], atol=1e-6)


def test_refused_sample_has_no_outputs(run):
    (record,) = run.model.classify(np.ones((1, GENE_COUNT))).to_records()
    assert record["status"] == "refused"
    assert record["predicted"] is record["low"] is record["high"] is None


def test_prediction_that_depends_on_one_outlier_is_not_ok():
    data, _ = simulate_study(80, signal=0)
    X = data.values.astype(float)
    config = {"steps": {"ttest": {"n_genes": 1}}}
    model = ExpressionRegressor("ttest+ridge", config=config, engine="local").fit(X, X[:, 150])
    sample = X[:1].copy()
    sample[0, 150] = X[:, 150].mean() + 3.5 * X[:, 150].std()
    predictions = model.classify(sample)
    assert predictions.status == ["uncertain"]
    assert "depends on a value outside the training range: x150" in predictions.reason[0]


def test_other_platform_gets_intervals_only_after_adaptation(run):
    data, y = simulate_study(230, seed=2)
    reference, test = map(shift_platform(data).take, (np.arange(30), np.arange(30, 230)))
    unadapted = run.model.classify(test)
    assert "ok" not in unadapted.status
    assert np.isnan(unadapted["low"]).all()
    adapted = run.model.adapt(reference).classify(test)
    assert r2_score(y[30:], adapted["predicted"]) > 0.8
    assert 0.8 < np.mean((adapted["low"] <= y[30:]) & (y[30:] <= adapted["high"])) < 0.98
    unlabelled = run.model.adapt(reference, mixed=True).classify(test)
    assert r2_score(y[30:], unlabelled["predicted"]) > 0.7
    assert np.isnan(unlabelled["low"]).all()
    with pytest.raises(InputError, match="contradict"):
        run.model.adapt(reference, target=-y[:30])


def test_patients_are_not_split():
    data, y = simulate_study(30, signal=0)
    X = np.repeat(data.values, 2, axis=0) + np.random.default_rng(0).normal(
        0, 0.3, (60, GENE_COUNT)
    )
    result = evaluate(X, target=np.repeat(y, 2), groups=np.repeat(range(30), 2), **QUICK)
    assert result.r2 < 0.1
    assert not result.beats_chance


def test_batch_effect_is_not_better_than_chance():
    data, y = simulate_study(signal=0)
    batches = np.arange(60) % 3
    X = data.values + np.random.default_rng(0).normal(size=(3, GENE_COUNT))[batches]
    result = train(X, target=y + 40 * batches, batches=batches, method="ridge", **QUICK)
    assert result.metrics["r2"] > 0.8
    assert result.metrics["batch"]["confounded"]
    assert result.metrics["verdict"].startswith("No better than chance")


def test_genes_that_were_filtered_by_correlation_invalidate_the_estimate():
    rng = np.random.default_rng(0)
    X = rng.normal(8, size=(60, 5000))
    y = rng.normal(size=60)
    top_genes = np.argsort(-f_regression(X, y)[0])[:120]
    result = evaluate(X[:, top_genes], target=y, method="ridge", **QUICK)
    assert result.r2 > 0.5
    assert [finding.message.code for finding in result.findings] == ["prefiltered_genes"]
    assert not result.beats_chance


def test_genes_are_selected_within_batches():
    data, y = simulate_study(90)
    batches = np.arange(90) % 2
    X = data.values.copy()
    X[:, 100:140] += 3 * batches[:, None] * np.tile([1, -1], 20)
    model = ExpressionRegressor(max_genes=6, engine="local").fit(X, y + 50 * batches, None, batches)
    assert set(model.genes_) <= {f"x{index}" for index in range(20)}


def test_panel_reads_only_its_genes_and_keeps_a_common_signal():
    data, y = simulate_study(260, signal=0)
    X = data.values.astype(float)
    X[:, :20] += y[:, None] / 10  # no gene falls
    config = {"preprocessing": {"per_sample": True}}
    model = (
        ExpressionRegressor(max_genes=8, config=config, engine="local").fit(X[:60], y[:60]).model_
    )
    assert len(model.genes) == 8
    panel = X[60:, [int(gene[1:]) for gene in model.genes]]
    assert r2_score(y[60:], model.predict(panel)) > 0.75
    assert_allclose(model.predict(panel[:5] + 2), model.predict(panel[:5]), rtol=1e-5)


def test_compare_runs_permutations_and_covariates():
    data, _ = simulate_study(40, sex=["f", "m"] * 20)
    options = {"methods": ["ridge", "pca+ridge"], "permutations": 2, "covariates": "sex"}
    best, _ = compare(data, target="age", **options, **QUICK).metrics["methods"]
    assert max(best["permutations"]["scores"]) < 0.3 < best["r2"]
    assert best["covariates"]["adds_value"]


def test_unit_of_target_does_not_change_predictions():
    data, y = simulate_study(40)
    first, second = (
        ExpressionRegressor(engine="local").fit(data, target).predict(data)
        for target in (y, 1e-9 * y)
    )
    assert_allclose(1e-9 * first, second, rtol=1e-6)  # the sample subspace is in float32


def test_engines_give_identical_predictions(ray_engine):
    data, y = simulate_study(40)
    local, distributed = (
        ExpressionRegressor(engine=engine).fit(data, y).classify(data).to_records()
        for engine in ("local", "ray")
    )
    assert local == distributed


def test_checkpoint_restores_held_out_outputs(tmp_path, monkeypatch):
    monkeypatch.setattr("ray_micro.engine.checkpoint.MIN_WRITE_INTERVAL_SECONDS", -1)
    job = JobOptions(target="age", **QUICK)
    study = job.build_study(simulate_study(30)[0], None)
    store = CheckpointStore(str(tmp_path / "run"), command="compare")
    arguments = (study, job.make_plan(["ridge"], GENE_COUNT), job.cv, "local")
    expected = compare_methods(*arguments, checkpoint_store=store).assessments[0].evaluation
    monkeypatch.delattr("ray_micro.training.trainer.Trainer.tune_methods")
    resumed = compare_methods(*arguments, checkpoint_store=store).assessments[0].evaluation
    assert resumed.to_columns() == expected.to_columns()


def test_r2_interval_counts_patients():
    errors, deviations = np.random.default_rng(0).normal(size=(2, 30)) * [[1], [2]]
    columns = (errors, deviations, np.arange(30))
    value, interval = estimate_r2(*columns, cross_validated=True)
    repeated = estimate_r2(*(np.tile(column, 3) for column in columns), cross_validated=True)
    assert_allclose([repeated[0], *repeated[1]], [value, *interval])


def test_missing_targets_are_excluded_with_a_note():
    data, _ = simulate_study(7, age=["1,5", None, "2,25", "Unknown", "-3", "1e2", "4"])
    study = Study.from_inputs(data, TargetSpec("AGE"), groups=list("aabbccd"))
    assert study.y.tolist() == [1.5, 2.25, -3, 100, 4]
    assert study.groups.tolist() == [0, 1, 2, 2, 3]
    assert "Excluded 2" in study.data.notes[-1]
    values = [1, "NA", None, np.nan, "2", np.float32(3), ""]
    assert Study.from_inputs(data, TargetSpec(values)).y.tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("values", "code"),
    [
        (np.arange(40) % 3, "discrete_target"),
        (np.maximum(np.arange(40.0) - 34, 0), "skewed_target"),
        (np.exp(np.arange(40) / 3), "skewed_target"),
    ],
)
def test_unusual_distribution_gets_a_note_and_full_strata(values, code):
    task = RegressionTask()
    assert [note.code for note in task.get_notes(values, np.arange(40))] == [code]
    assert np.bincount(task.get_strata(values)).min() >= 10


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": [7] * 20}, "constant"),
        ({"target": [0] * 19 + [1]}, "constant, or nearly"),
        ({"target": [None] * 20}, "No sample has a value"),
        ({"target": [*range(19), ">10"]}, "finite numbers"),
        ({"target": [*range(19), np.inf]}, "finite numbers"),
        ({"target": ["1,200"] * 20}, "thousands"),
        ({"target": [1, 2]}, "shape"),
        ({"y": [1] * 10 + [2] * 9 + [3]}, "number itself, use `target`"),
        ({"target": "age", "y": "age"}, "`label` and `target`"),
        ({"target": "age", "time": "age"}, "`target` and `time`"),
        ({"target": "age", "positive": "a"}, "`positive` applies only"),
        ({"target": "age", "method": "portable"}, "portable applies only"),
        ({"target": "age", "method": "ttest+svm"}, "no step 'svm'"),
        ({"target": "age", "config": {"uncertain_below": 0.5}}, "`uncertain_below` applies"),
    ],
)
def test_invalid_target_or_option_is_named(options, message):
    with pytest.raises(InputError, match=message):
        train(simulate_study(20)[0], **options)
