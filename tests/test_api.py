"""The Python functions and their results."""

import json

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from sklearn.model_selection import cross_val_score

from ray_micro import (
    ExpressionClassifier,
    InputError,
    compare,
    evaluate,
    read_expression,
    train,
    validate,
)
from tests.cli.harness import invoke_cli

FAST_OPTIONS = {"folds": 3, "engine": "local"}


def test_api_and_cli_write_identical_outputs(simulate, expression, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = simulate(shift=1)
    frame = expression(X).to_frame().assign(label=y, score=X[:, 0] + 1, site=["a", "a", "b"] * 20)
    frame.to_csv("study.csv")
    data = read_expression("study.csv", where=["site=a"])
    run = train(data, covariates=["score"], positive="B", specificity=0.8, **FAST_OPTIONS)
    run.save("api")
    options = "--where site=a --covariate score --positive B --specificity 0.8 --folds 3"
    result = invoke_cli("train", "study.csv", *options.split(), "--engine=local", "--out=cli")
    assert "For B, sensitivity is" in result.output
    assert "score" not in run.model.genes
    for name in "model.raymicro", "folds.tsv", "genes.tsv":
        assert (tmp_path / "api" / name).read_bytes() == (tmp_path / "cli" / name).read_bytes()
    metrics = json.loads((tmp_path / "cli/metrics.json").read_text())
    assert metrics | {"options": [], "command": None} == run.metrics | {"options": []}
    report = (tmp_path / "cli/report.html").read_text()
    for expected in "study.csv", "site=a", metrics["date"], "--folds 3", run.model.fingerprint:
        assert expected in report
    with pytest.raises(InputError) as raised:
        run.save("api")
    assert raised.value.code == "output_not_empty"

    result = invoke_cli("predict", "cli", "study.csv", "--explain")
    header, first_row, *_ = (line.split("\t") for line in result.stdout.splitlines())
    assert header[-1] == "why"
    assert first_row[-1].count(" = ") == 5


def test_results_have_short_repr_html_and_tables(simulate):
    X, y = simulate()
    run = train(X, y, **FAST_OPTIONS)
    comparison = compare(X, y, methods=["ridge", "pca+knn"], **FAST_OPTIONS)
    validation = validate(run.model, *simulate(seed=1))
    predictions = run.model.classify(X)
    evaluation = evaluate(X, y, **FAST_OPTIONS)
    for result in run, comparison, validation, run.model, predictions, evaluation:
        assert len(repr(result)) < 120
    assert run.estimate.value == pytest.approx(run.metrics["balanced_accuracy"])
    assert "balanced accuracy" in repr(validation)
    assert run._repr_html_().startswith("<iframe sandbox")
    assert "Better than chance" in run._repr_html_()
    assert set(comparison.to_frame().method) == {"ridge", "pca+knn"}
    assert list(predictions.to_frame()) == ["predicted", "status", "reason", "p_A", "p_B"]
    assert_allclose(evaluation.to_frame().p_A, run.to_frame().p_A, atol=1e-8)
    assert np.isinf(run.to_frame("figures/roc").threshold[0])


def test_unknown_option_is_rejected(simulate):
    with pytest.raises(InputError, match="no option fold"):
        train(*simulate(), fold=3)


def test_anndata_and_sparse_inputs_match_dense_input(simulate):
    X, y = simulate()
    obs = pd.DataFrame({"label": pd.Categorical(y), "age": np.arange(60.0)}, map(str, range(60)))
    var = pd.DataFrame(index=[f"x{i}" for i in range(300)])
    X_sparse = scipy.sparse.csr_matrix(X)
    adata = anndata.AnnData(X_sparse, obs, var)
    expected = ExpressionClassifier("ridge").fit(X, y).predict_proba(X)
    classifier = ExpressionClassifier("ridge").fit(X_sparse, y)
    assert_allclose(classifier.predict_proba(X_sparse), expected)
    model = train(adata, method="ridge", covariates="age", **FAST_OPTIONS).model
    assert_allclose(model.predict_proba(adata[:, ::-1]), expected, atol=1e-9)
    assert ExpressionClassifier("ridge").fit(adata, "label").score(adata, "label") == 1


def test_refused_sample_in_cross_val_score_warns_and_counts_as_error(simulate):
    X, y = simulate(shift=4)
    X[0, 5:] = np.nan
    with pytest.warns(UserWarning, match="cross_val_score.*NaN"):
        scores = cross_val_score(ExpressionClassifier("ttest+ridge"), X, y, cv=3)
    assert scores[0] == 19 / 20


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (np.linspace(0.5, 9, 60), "a continuous measurement.*Cut the values"),
        ([str(20 + i) for i in range(60)], "a continuous measurement"),
        (pd.Series(range(60), name="OS_months"), "survival times.*`time`"),
        ([f"{i}{'+' * (i % 2)}" for i in range(60)], "survival times"),
        (np.ones(60, [("event", bool), ("time", float)]), "survival data.*Cox"),
        (np.ones((60, 2)), "survival data"),
    ],
)
def test_continuous_and_survival_targets_are_rejected(simulate, labels, cause):
    X, _ = simulate()
    with pytest.raises(InputError, match=cause):
        train(X, labels)


def test_recorded_options_omit_per_sample_values(simulate):
    X, y = simulate()
    covariates = {"age": (np.arange(60) + 20.25).tolist()}
    donors = [f"donor{i // 2}" for i in range(60)]
    run = train(X, y, method="ridge", covariates=covariates, groups=donors, **FAST_OPTIONS)
    assert {"covariates=<dict>", "groups=<list>", "folds=3"} <= set(run.metrics["options"])
