"""Survival statistics against R's survival package, on data with tied times and two cohorts."""

import shutil
import subprocess

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import roc_auc_score

from ray_micro.methods.survival.cox import compute_baseline_hazard, fit_cox
from ray_micro.methods.survival.target import compute_gehan_scores, create_survival_target
from ray_micro.metrics.survival import concordance
from ray_micro.metrics.survival.concordance import estimate_concordance, estimate_horizon_auc
from ray_micro.metrics.survival.curves import compute_kaplan_meier
from ray_micro.metrics.survival.hazard_ratio import compute_hazard_ratio

R_SCRIPT = """
library(survival)
d <- read.table(file("stdin"), col.names = c("time", "event", "cohort", "patient", "a", "b", "c"))
emit <- function(name, values) cat(name, sprintf("%.15g", values), "\\n")
control <- coxph.control(eps = 1e-11)
fit <- coxph(Surv(time, event) ~ a + b + c + strata(cohort), d, control = control)
emit("cox", c(coef(fit), fit$loglik[2]))
emit("ratio", c(summary(fit)$conf.int[1, c(1, 3, 4)], summary(fit)$coefficients[1, 5]))
emit("ridge", coef(coxph(
  Surv(time, event) ~ ridge(a, b, c, theta = 20, scale = FALSE) + strata(cohort), d,
  control = control)))
index <- concordance(
  Surv(time, event) ~ a + strata(cohort), d, reverse = TRUE, cluster = patient)
emit("concordance", c(index$concordance, index$var))
curve <- summary(survfit(Surv(time, event) ~ 1, d), times = 0:12)
emit("curve", c(curve$surv, curve$std.err, curve$n.risk))
single <- coxph(Surv(time, event) ~ a, d, control = control)
emit("hazard", c(coef(single), summary(survfit(single, data.frame(a = 0)), times = 6)$cumhaz))
"""


@pytest.fixture(scope="module")
def cohorts():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(150, 3)).round(1)  # so that scores tie too
    cohort = np.arange(150) % 2
    event_time = np.ceil(rng.exponential(6 * (1 + cohort) / np.exp(X @ [0.8, -0.4, 0])))
    follow_up = rng.integers(1, 20, 150)
    y = create_survival_target(np.minimum(event_time, follow_up), event_time <= follow_up, cohort)
    return X, y, np.arange(150) // 3


@pytest.fixture(scope="module")
def r_results(cohorts, tmp_path_factory):
    if not shutil.which("Rscript"):
        pytest.skip("requires Rscript")
    X, y, patients = cohorts
    table = np.column_stack([y["time"], y["event"], y["cohort"], patients, X])
    script = tmp_path_factory.mktemp("survival") / "oracle.R"
    script.write_text(R_SCRIPT)
    text = "".join(" ".join(map(str, row)) + "\n" for row in table)
    output = subprocess.check_output(["Rscript", script], input=text, text=True)
    return {name: np.array(values, float) for name, *values in map(str.split, output.splitlines())}


def test_cox_matches_r(cohorts, r_results):
    X, y, _ = cohorts
    fit = fit_cox(X, y, np.zeros((3, 3)))
    assert_allclose([*fit.coefficients, fit.log_likelihood], r_results["cox"], atol=1e-8)
    assert_allclose(fit_cox(X, y, 20 * np.eye(3)).coefficients, r_results["ridge"], atol=1e-8)


def test_hazard_ratio_matches_r(cohorts, r_results):
    X, y, _ = cohorts
    ratio = compute_hazard_ratio(X, y)
    assert_allclose([ratio.value, *ratio.interval, ratio.p_value], r_results["ratio"], rtol=1e-6)


@pytest.mark.parametrize("chunk_pairs", [100, 1 << 20])
def test_concordance_and_variance_match_r(cohorts, r_results, monkeypatch, chunk_pairs):
    monkeypatch.setattr(concordance, "MAX_CHUNK_PAIRS", chunk_pairs)
    X, y, patients = cohorts
    estimate = estimate_concordance(X[:, 0], y, patients)
    variance = estimate.influence @ estimate.influence
    assert_allclose([estimate.auc, variance], r_results["concordance"], rtol=1e-9)


def test_kaplan_meier_matches_r(cohorts, r_results):
    curve = compute_kaplan_meier(cohorts[1])
    times = np.arange(13)
    standard_errors = np.sqrt(np.append(0, curve.variance[:12]))
    actual = [*curve.get_survival(times), *standard_errors, *curve.count_at_risk(times)]
    assert_allclose(actual, r_results["curve"], atol=1e-9)


def test_baseline_hazard_matches_r(cohorts, r_results):
    X, y, _ = cohorts
    slope, expected = r_results["hazard"]
    pooled = create_survival_target(y["time"], y["event"])
    assert compute_baseline_hazard(slope * X[:, 0], pooled, 6) == pytest.approx(expected, abs=1e-9)


def test_horizon_auc_is_weighted_auc_of_known_outcomes(cohorts):
    X, y, patients = cohorts
    y = create_survival_target(y["time"], y["event"])
    known_mask = y["event"] | (y["time"] >= 6)
    censoring = compute_kaplan_meier(create_survival_target(y["time"], ~y["event"]))
    weights = 1 / censoring.get_survival(np.minimum(y["time"], 6) - 0.5)
    expected = roc_auc_score(
        y["event"] & (y["time"] <= 6), X[:, 0], sample_weight=weights * known_mask
    )
    estimate = estimate_horizon_auc(X[:, 0], y, patients, 6, y["cohort"])
    assert estimate.auc == pytest.approx(expected)


def test_gehan_scores_count_comparable_pairs_in_each_cohort(cohorts):
    _, y, _ = cohorts
    time = y["time"]
    is_first = (time[:, None] < time) | ((time[:, None] == time) & ~y["event"])
    pairs = is_first & y["event"][:, None] & (y["cohort"][:, None] == y["cohort"])
    assert_allclose(compute_gehan_scores(y), (pairs.sum(axis=1) - pairs.sum(axis=0)) / 75)


def test_undefined_statistics_are_none():
    time = np.arange(20.0)
    y = create_survival_target(time, time < 10)
    assert compute_hazard_ratio((time < 10).astype(float)[:, None], y) is None
    assert compute_hazard_ratio(np.ones((20, 1)), y) is None
    assert estimate_concordance(time, create_survival_target(time, False), np.arange(20)) is None
