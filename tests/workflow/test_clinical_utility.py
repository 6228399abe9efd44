"""Thresholds, prevalence and incremental value. `scripts/benchmark decisions` has more studies."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import recall_score, roc_auc_score

from ray_micro import InputError, train, validate
from ray_micro.model.serialization import deserialize_model, serialize_model

FAST_OPTIONS = {"method": "ttest+ridge", "folds": 4, "engine": "local"}


def generate_clinical_study(independent_effect, sample_count=200):
    """Return X, y and the covariates. Expression reflects age, and `independent_effect`."""
    rng = np.random.default_rng(0)
    y = np.arange(sample_count) % 2
    age = rng.normal(0.8 * y)
    independent_factor = rng.normal(independent_effect * y)
    X = rng.normal(8, 1, (sample_count, 300))
    X[:, :20] += age[:, None]
    X[:, 20:40] += independent_factor[:, None] * np.resize([1, -1], 20)
    missing_mask = rng.random(sample_count) < 0.1
    grade = np.where(missing_mask, None, rng.choice(["I", "II", "ii "], sample_count))
    return X, y, pd.DataFrame({"age": np.exp(age), "grade": grade})


@pytest.mark.parametrize("method", ["ttest+ridge", "portable"])
@pytest.mark.parametrize(("metric", "label"), [("sensitivity", "B"), ("specificity", "A")])
def test_operating_target_is_reached_on_new_samples(simulate, method, metric, label):
    X, y = simulate(n=2000, shift=0.6, seed=99)
    options = FAST_OPTIONS | {"method": method, "folds": 2, "positive": "b", metric: 0.95}
    rates = []
    for seed in range(4):
        model = train(*simulate(n=200, shift=0.6, seed=seed), **options).model
        rates.append(np.mean(model.predict(X)[y == label] == label))
    assert 0.92 <= np.mean(rates) <= 0.985


def test_operating_point_matches_predictions(simulate):
    X, y = simulate(n=150, classes=3, shift=0.8)
    run = train(X, y, positive="B", sensitivity=0.9, prevalence=0.02, **FAST_OPTIONS)
    point = run.metrics["operating_point"]
    folds = run.to_frame()
    sensitivity = recall_score(folds.label == "B", folds.predicted == "B")
    specificity = recall_score(folds.label != "B", folds.predicted != "B")
    assert (point["sensitivity"], point["specificity"]) == pytest.approx((sensitivity, specificity))
    assert run.metrics["per_class"]["B"]["sensitivity"] == pytest.approx(sensitivity)
    true_positives = 0.02 * sensitivity
    true_negatives = 0.98 * specificity
    assert point["ppv"] == pytest.approx(true_positives / (true_positives + 0.98 - true_negatives))
    assert point["npv"] == pytest.approx(true_negatives / (true_negatives + 0.02 - true_positives))

    X_new, y_new = simulate(n=300, classes=3, shift=0.8, seed=1)
    predictions = deserialize_model(serialize_model(run.model), "file").classify(X_new)
    probabilities = predictions.probabilities
    runner_up = probabilities[:, [0, 2]].max(axis=1)
    pairwise_probabilities = probabilities[:, 1] / (probabilities[:, 1] + runner_up)
    assert ((pairwise_probabilities > point["threshold"]) == (predictions.calls == "B")).all()

    balanced = train(X, y, **FAST_OPTIONS).model.classify(X_new)
    expected = balanced.probabilities * [0.49, 0.02, 0.49]
    expected /= expected.sum(axis=1, keepdims=True)
    # An outlier is ignored if it changes the call, and that depends on the threshold.
    reason_pairs = zip(predictions.reason, balanced.reason, strict=True)
    comparable_mask = np.array(["ignored" not in "".join(pair) for pair in reason_pairs])
    assert comparable_mask.mean() > 0.95
    assert_allclose(probabilities[comparable_mask], expected[comparable_mask], atol=1e-9)

    validated_point = validate(run.model, X_new, y_new).metrics["operating_point"]
    expected_sensitivity = np.mean(predictions.calls[y_new == "B"] == "B")
    assert validated_point["sensitivity"] == pytest.approx(expected_sensitivity)


def test_too_few_positives_for_target_gives_warning(simulate):
    run = train(*simulate(n=24), positive="B", sensitivity=0.95, **FAST_OPTIONS)
    expected = "Too few samples for a sensitivity of 95%: 12 patients"
    assert any(expected in warning for warning in run.metrics["warnings"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sensitivity": 0.9}, "`sensitivity` requires `positive`"),
        ({"positive": "Z"}, "there is no Z. Choose from: A, B"),
        ({"positive": "B", "prevalence": 5}, "between 0 and 1"),
        ({"positive": "B", "sensitivity": 0.9, "specificity": 0.9}, "cannot meet both"),
    ],
)
def test_invalid_operating_target_is_rejected(simulate, options, message):
    with pytest.raises(InputError, match=message):
        train(*simulate(n=24), **options)


@pytest.mark.parametrize(("independent_effect", "adds_value"), [(0, False), (1.5, True)])
@pytest.mark.parametrize("method", ["ttest+ridge", "portable"])
def test_incremental_value_requires_independent_signal(independent_effect, adds_value, method):
    X, y, covariates = generate_clinical_study(independent_effect)
    options = FAST_OPTIONS | {"method": method}
    run = train(X, y, covariates=covariates, **options)
    result = run.metrics["covariates"]
    assert result["adds_value"] == adds_value
    assert result["auc"]["expression"] == pytest.approx(run.metrics["auc"])
    assert result["auc"]["clinical"] == pytest.approx(roc_auc_score(y, covariates.age), abs=0.05)
    assert result["missing"] == {"age": 0, "grade": covariates.grade.isna().sum()}
    assert ("Expression adds to age, grade." in run.files["report.html"].decode()) == adds_value
    assert run.model.fingerprint == train(X, y, **options).model.fingerprint


@pytest.mark.parametrize(
    ("column", "message"),
    [("label", "is the label"), ("constant", "the same"), ("name", "40 categories")],
)
def test_unusable_covariate_is_rejected(expression, column, message):
    X, y, _ = generate_clinical_study(0, sample_count=40)
    data = expression(X, label=y, constant=[1] * 40, name=[f"x{row}" for row in range(40)])
    with pytest.raises(InputError, match=message):
        train(data, "label", covariates=[column])


def test_expression_has_no_incremental_value_on_nki_cohort(real_set):
    covariates = ["age", "grade", "size_cm", "node", "er"]
    run = train(real_set("breast_nki"), "label", covariates=covariates, engine="local")
    assert 0.6 < run.metrics["covariates"]["auc"]["clinical"] < 0.78
    assert not run.metrics["covariates"]["adds_value"]
