"""The verdict, subgroups, baseline and covariates of an external validation."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import balanced_accuracy_score, r2_score, roc_auc_score

from ray_micro import InputError, validate
from tests.cli.harness import invoke_cli


def get_finding_codes(results):
    return [finding["code"] for finding in results.metrics["findings"]]


def test_shifted_lab_is_told_to_adapt_and_adaptation_clears_finding(classifier, simulate):
    X, y = simulate(n=80, shift=1.5, seed=1)
    assert get_finding_codes(validate(classifier, X, y)) == []
    X[:, :10] += 1.5
    results = validate(classifier, X, y)
    assert results.metrics["auc"] > 0.95 > 0.6 > results.metrics["balanced_accuracy"]
    assert get_finding_codes(results) == ["shifted_scores"]
    assert "adapt" in results.metrics["verdict"]
    assert "No better" not in results.metrics["verdict"]
    adapted = validate(classifier.adapt(X[:20], y[:20]), X, y, baseline=classifier)
    assert get_finding_codes(adapted) == []
    comparison = adapted.metrics["baseline"]
    assert comparison["n_samples"] == 60
    assert comparison["difference_interval"][0] > 0.2


@pytest.mark.parametrize(("class_count", "offset"), [(2, 0), (2, 2), (4, 0)])
def test_swapped_labels_are_named(simulate, train_model, class_count, offset):
    model = train_model(*simulate(classes=class_count))
    X, y = simulate(classes=class_count, seed=1)
    X[:, :10] += offset
    results = validate(model, X, [{"A": "B", "B": "A"}.get(label, label) for label in y])
    assert results.metrics["verdict"].startswith("The labels may be swapped")
    assert results.metrics["findings"][0]["labels"] == {"A": "B", "B": "A"}


def test_samples_without_signal_have_no_finding(classifier, simulate):
    results = validate(classifier, *simulate(n=100, shift=0, seed=1))
    assert get_finding_codes(results) == []
    assert results.metrics["verdict"].startswith("No better than chance")


def test_numeric_shift_reversal_subgroups_and_baseline(simulate_signal, train_model):
    X, signal = simulate_signal(60, seed=0)
    model = train_model(X, target=signal)
    baseline = train_model(X, target=np.roll(signal, 1))
    X, signal = simulate_signal(80, seed=1)
    assert get_finding_codes(validate(model, X, target=signal + 2)) == ["shifted_scores"]
    assert get_finding_codes(validate(model, X, target=-signal)) == ["reversed_outcome"]
    columns = {"site": np.resize(["x", "y"], 80)}
    results = validate(
        model, X, target=signal, subgroups=columns, covariates=columns, baseline=baseline
    )
    metrics = results.metrics
    assert metrics["findings"] == []
    expected = r2_score(signal[::2], model.predict(X[::2]))
    assert metrics["subgroups"]["site"]["levels"][0]["value"] == pytest.approx(expected)
    expected = metrics["r2"] - r2_score(signal, baseline.predict(X))
    assert metrics["baseline"]["difference"] == pytest.approx(expected)
    assert metrics["baseline"]["is_significant"]
    assert metrics["covariates"]["adds_value"]


def test_subgroups_account_for_every_sample_and_detect_heterogeneity(classifier, simulate):
    X, y = simulate(n=200, shift=1.2, seed=1)
    X[100:] = simulate(n=100, shift=0, seed=2)[0]
    site = ["<b>North"] * 50 + ["<B>NORTH"] * 50 + ["South"] * 90 + ["East"] * 3 + [None] * 7
    age = np.random.default_rng(0).integers(30, 80, 200)
    results = validate(classifier, X, y, subgroups=pd.DataFrame({"site": site, "age": age}))
    by_site, by_age = results.metrics["subgroups"].values()
    north, east, _, missing = by_site["levels"]
    assert [level["n"] for level in by_site["levels"]] == [100, 3, 90, 7]
    assert north["value"] == pytest.approx(
        balanced_accuracy_score(y[:100], classifier.predict(X[:100]))
    )
    assert (east["value"], east["exclusion"]) == (None, "fewer than 5 patients")
    assert missing["exclusion"]
    assert by_site["p_value"] < 0.001 < 0.05 < by_age["p_value"]
    assert by_age["levels"][0]["n"] == np.sum(age <= np.median(age))
    assert b"<b>North" not in results.files["report.html"]


@pytest.mark.parametrize(("noise", "adds_value"), [(0.2, False), (1.5, True)])
def test_added_value_requires_information_beyond_covariate(classifier, simulate, noise, adds_value):
    X, y = simulate(n=150, shift=0.8, seed=1)
    marker = np.random.default_rng(0).normal(y == "B", noise)
    metrics = validate(classifier, X, y, covariates={"marker": marker}).metrics
    aucs = metrics["covariates"]["auc"]
    assert metrics["covariates"]["adds_value"] == adds_value
    assert aucs["expression"] == pytest.approx(metrics["auc"])
    assert aucs["clinical"] == pytest.approx(roc_auc_score(y, marker), abs=0.08)


def test_baseline_comparison_excludes_its_training_samples(classifier, simulate, train_model):
    X, y = simulate(n=100, shift=1.0, seed=1)
    baseline = train_model(X[:30], y[:30])
    metrics = validate(classifier, X, y, baseline=baseline).metrics
    first, second = (
        balanced_accuracy_score(y[30:], model.predict(X[30:])) for model in (classifier, baseline)
    )
    assert (metrics["n_samples"], metrics["baseline"]["n_samples"]) == (100, 70)
    assert metrics["baseline"]["difference"] == pytest.approx(first - second)
    with pytest.raises(InputError, match="`baseline` was trained"):
        validate(classifier, X[:30], y[:30], baseline=baseline)


def test_unusable_options_are_rejected_by_name(classifier, simulate, expression):
    X, y = simulate(n=40, seed=1)
    data = expression(X, label=y, site=["x"] * 40)
    model = replace(classifier, genes=data.genes)
    other_model = replace(model, task=replace(model.task, classes=["A", "C"]))
    for options, message in [
        ({"subgroups": "site"}, "The subgroup 'site' is the same"),
        ({"subgroups": "label"}, "cannot be among the `subgroups`"),
        ({"covariates": "label"}, "cannot be among the `covariates`"),
        ({"subgroups": "sex"}, "`subgroups`"),
        ({"baseline": other_model}, "`baseline` must have the model's target"),
        ({"baseline": "old.raymicro"}, "`baseline` must be a model"),
        ({"target": "site"}, "`target` does not apply"),
    ]:
        with pytest.raises(InputError, match=message):
            validate(model, data, "label", **options)


def test_deliberate_threshold_is_no_shift_and_prevalence_is_used(simulate, train_model):
    options = {"positive": "A", "sensitivity": 0.95, "prevalence": 0.1}
    model = train_model(*simulate(n=90, shift=0.7), **options)
    results = validate(model, *simulate(n=200, shift=0.7, seed=1))
    assert get_finding_codes(results) == []
    calibration = results.metrics["calibration"]
    assert (calibration["outcome"], calibration["prior"]) == ("A", 0.1)
    assert calibration["overall"]["predicted"] == pytest.approx(results.to_frame()["p_A"].mean())
    assert results.to_frame("figures/decision")["treat_all"][9] == pytest.approx(0)


@pytest.mark.parametrize("labels", ["ABC", "AB", "C"])
def test_analyses_handle_refusals_and_absent_classes(simulate, train_model, labels):
    model = train_model(*simulate(classes=3))
    X, y = simulate(n=90, classes=3, seed=1)
    X[:9, 1:] = np.nan
    mask = np.isin(y, list(labels))
    columns = {"site": np.resize(["x", "y"], mask.sum())}
    options = {"covariates": columns, "baseline": model} if len(labels) > 1 else {}
    metrics = validate(model, X[mask], y[mask], subgroups=columns, **options).metrics
    assert metrics["findings"] == []
    assert sum(level["n"] for level in metrics["subgroups"]["site"]["levels"]) == mask.sum()
    if options:
        assert metrics["baseline"]["n_refused"] == mask[:9].sum()
        assert metrics["baseline"]["difference"] == 0
        assert metrics["covariates"]["adds_value"]


def test_command_line_matches_python_and_records_baseline(simulate, train_model, tmp_path):
    X, y = simulate(n=120, genes=50, shift=0.8)
    frame = pd.DataFrame(X, [f"s{row}" for row in range(120)], [f"g{i}" for i in range(50)])
    model = train_model(frame[:30], y[:30])
    baseline = train_model(frame[30:60], y[30:60])
    model.save(tmp_path / "new.raymicro")
    baseline.save(tmp_path / "old.raymicro")
    columns = pd.DataFrame({"age": np.arange(120) % 41, "sex": ["f", "m"] * 60}, frame.index)
    frame.join(columns).assign(label=y).to_csv(tmp_path / "data.csv", index_label="sample")
    result = invoke_cli(
        *("predict", tmp_path / "new.raymicro", tmp_path / "data.csv", "--label", "label"),
        *("--covariate", "age", "--subgroup", "sex", "--baseline", tmp_path / "old.raymicro"),
        *("--report", tmp_path / "report"),
    )
    assert result.exit_code == 0, result.output
    metrics = json.loads((tmp_path / "report" / "metrics.json").read_text())
    expected = validate(
        model, frame, y, covariates=columns["age"], subgroups=columns["sex"], baseline=baseline
    ).metrics
    assert metrics["subgroups"] == expected["subgroups"]
    assert metrics["baseline"] == expected["baseline"]
    assert metrics["covariates"]["auc"] == pytest.approx(expected["covariates"]["auc"])
    assert "baseline" in [file["role"] for file in metrics["inputs"]]
