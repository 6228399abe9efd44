import io
import os
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import ray_micro
from ray_micro import ExpressionClassifier, ExpressionRegressor, ExpressionSurvival
from tests.cli.harness import invoke_cli

pytestmark = pytest.mark.skipif(not shutil.which("Rscript"), reason="requires Rscript")

CLASSES = {"A": 'tumeur "primaire"', "B": "=d'Ewing é\\", "C": "NA`); quit(3) #"}
UNUSUAL_GENES = ["5' gène", '3" UTR', "=SUM(A1)", "基因 #1", "a\\b"]


@pytest.fixture(scope="module")
def study(simulate):
    X, y = simulate(n=90, genes=150, classes=3, planted=5, shift=3)
    genes = [*UNUSUAL_GENES, *(f"G{index}" for index in range(145))]
    samples = ['Zoë "1"', "-S 2", "007", *(f"S{index}" for index in range(87))]
    return pd.DataFrame(X, samples, genes), np.array([CLASSES[label] for label in y])


@pytest.fixture(scope="module")
def panel(study):
    X, y = study
    return ExpressionClassifier(max_genes=12, engine="local").fit(X[30:], y[30:]).model_


@pytest.fixture
def run_script(tmp_path):
    """Return a function that exports a model, and runs its script on the samples of a frame."""

    def run_exported_script(model, X, *options, locale="C.UTF-8"):
        model.save(tmp_path / "model.raymicro", overwrite=True)
        invoke_cli("export", tmp_path / "model.raymicro", "--out", tmp_path / "my é", "--overwrite")
        X.T.to_csv(tmp_path / "values.tsv", sep="\t")
        command = ["Rscript", tmp_path / "my é/predict.R", tmp_path / "values.tsv", *options]
        environment = os.environ | {"LC_ALL": locale}
        return subprocess.run(
            command, capture_output=True, env=environment, timeout=120, check=False
        )

    return run_exported_script


@pytest.fixture
def compare(run_script, tmp_path):
    """Return a function that asserts that the script agrees with predict, and returns its table."""

    def compare_with_predict(model, X, *options, **arguments):
        process = run_script(model, X, *options, **arguments)
        assert process.returncode == 0, process.stderr
        actual = read_table(process.stdout)
        result = invoke_cli(
            "predict", tmp_path / "model.raymicro", tmp_path / "values.tsv", *options
        )
        expected = read_table(result.stdout_bytes).drop(columns=["status", "reason"])
        pd.testing.assert_frame_equal(actual, expected, rtol=0, atol=1e-6)
        return actual

    return compare_with_predict


def read_table(content):
    return pd.read_csv(io.BytesIO(content), sep="\t", keep_default_na=False, na_values=[""])


def corrupt_values(X, genes):
    """Return 30 samples, of which some have an outlier or missing values in `genes`."""
    X = X[:30].copy()
    for row, (gene, offset) in enumerate(zip(genes, (15, -9, 6, -5, np.nan), strict=False), 3):
        X.loc[X.index[row], gene] += offset
    X.loc[X.index[9], genes[1:]] = np.nan
    return X


@pytest.mark.parametrize("locale", ["C", "C.UTF-8"])
def test_panel_script_matches_predict(study, panel, compare, locale):
    assert set(UNUSUAL_GENES) & set(panel.genes)
    table = compare(panel, corrupt_values(study[0][panel.genes], panel.genes), locale=locale)
    assert table["predicted"].isna().tolist() == [row == 9 for row in range(30)]


def test_panel_script_converts_units(study, panel, compare):
    X = study[0][:30]
    log_table = compare(panel, X)
    assert compare(panel, 50 * 2**X)["predicted"].equals(log_table["predicted"])
    assert compare(panel, 37 - X, "--scale", "ct")["predicted"].equals(log_table["predicted"])
    wells = pd.concat([41 - X, 42 - X]).rename(index={"S9": "NTC"})
    compare(panel, wells.astype(object).mask(wells > 37, "Undetermined"), "--scale", "ct")


def test_panel_of_low_linear_values_reads_ct_values(study, compare):
    X, y = study
    model = ExpressionClassifier(max_genes=8, engine="local").fit(2 ** (X - 9), y).model_
    assert model.requires_linear_values
    table = compare(model, 35 - X[:30], "--scale", "ct")
    assert_allclose(table.filter(like="p_"), model.predict_proba(2 ** (X[:30] - 9)), atol=1e-4)


def test_panel_rejects_ct_values_without_scale(study, panel, tmp_path):
    (40 - study[0]).to_csv(tmp_path / "ct.csv")
    with pytest.raises(ray_micro.InputError, match="`scale` ct"):
        ray_micro.read_expression(tmp_path / "ct.csv", model=panel)


def test_adapted_panel_script_matches_predict(study, panel, compare):
    X, y = study
    X = X[panel.genes] + np.random.default_rng(0).normal(0, 2, len(panel.genes))
    compare(panel.adapt(X[:15], y[:15]), pd.concat([X[15:40], study[0][40:45][panel.genes]]))


def test_named_method_script_applies_threshold_and_prevalence(study, compare):
    X, y = study
    options = {"positive": CLASSES["B"], "sensitivity": 0.95, "prevalence": 0.1, "folds": 2}
    model = ray_micro.train(
        2 ** X[30:], y[30:], method="ttest+svm", engine="local", **options
    ).model
    compare(model, 2 ** corrupt_values(X, list(X)))
    compare(model, (35 - X[:9]).round(1), "--scale", "ct")


@pytest.mark.parametrize("task", ["regression", "survival"])
def test_scalar_script_matches_predict(study, compare, task):
    X, _ = study
    rng = np.random.default_rng(0)
    target = X.iloc[:, :5].mean(axis=1).to_numpy() + rng.normal(0, 0.3, len(X))
    estimator = ExpressionRegressor(max_genes=8, engine="local")
    if task == "survival":
        estimator = ExpressionSurvival(max_genes=8, engine="local")
        target = np.rec.fromarrays([rng.random(len(X)) < 0.8, np.exp(-target)], names="event,time")
    model = estimator.fit(X[30:], target[30:]).model_
    foreign = X[30:33] + rng.normal(0, 4, X.shape[1])
    table = compare(model, pd.concat([X[:30], foreign]))
    assert table.iloc[:30].notna().to_numpy().mean() > 0.8
    assert table.iloc[30:, -1].isna().all()


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda X: 40 - X, "--scale ct"),
        (lambda X: X.iloc[:, 1:], "lacks 1 of the genes"),
        (lambda X: X.astype(str).replace(r"\.", ",", regex=True), "not a finite number"),
        (lambda X: pd.concat([X, X]), "occur twice"),
    ],
)
def test_script_stops_with_cause(study, panel, run_script, edit, message):
    process = run_script(panel, edit(study[0][panel.genes][:5]))
    assert (process.returncode, process.stdout) == (2, b"")
    assert message in process.stderr.decode()


def test_coefficients_reproduce_log_odds(study, panel, run_script, tmp_path):
    X = study[0][panel.genes][30:]
    run_script(panel, X[:1])
    table = read_table((tmp_path / "my é/coefficients.tsv").read_bytes())
    assert list(table) == ["gene", "role", *(f"weight_{name}" for name in panel.classes)]
    assert not table["gene"].str.startswith("=").any()
    assert "marker" in set(table["role"]) <= {"marker", "housekeeping"}
    intercepts = np.diff(
        np.log(panel.predict_proba(X)) - X.to_numpy() @ table.iloc[:, 2:].to_numpy()
    )
    assert_allclose(intercepts.std(axis=0), 0, atol=1e-5)


@pytest.mark.parametrize("method", ["ttest+knn", "portable"])
def test_other_model_is_refused_by_name(study, tmp_path, method):
    ExpressionClassifier(method, engine="local").fit(*study).save(tmp_path / "model.raymicro")
    result = invoke_cli("export", tmp_path / "model.raymicro", "--out", tmp_path / "export")
    assert result.exit_code == 2
    assert f"({method}) cannot be exported" in result.stderr
    assert not (tmp_path / "export").exists()


def test_export_does_not_replace_model(panel, tmp_path):
    panel.save(path := tmp_path / "predict.R")
    content = path.read_bytes()
    assert invoke_cli("export", path, "--out", tmp_path, "--overwrite").exit_code == 2
    assert path.read_bytes() == content


def test_report_formula_reproduces_predictions(simulate, expression):
    X, y = simulate(genes=150)
    run = ray_micro.train(expression(X), y, max_genes=6, folds=2, engine="local")
    (equation,) = re.findall(r"log odds of B against A = (.*?)&lt;/pre", run._repr_html_())
    values = {f"G{index}": column for index, column in enumerate(X.T)}
    log_odds = eval(equation.replace("\N{MULTIPLICATION SIGN}", "*"), values)
    assert_allclose(1 / (1 + np.exp(-log_odds)), run.model.predict_proba(X)[:, 1], atol=1e-3)
