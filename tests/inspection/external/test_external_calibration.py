"""Calibration and net benefit, recomputed by R from the table of predictions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from ray_micro import validate
from ray_micro.metrics.calibration import calibrate_binary, compute_binary_decision_curve


def get_coefficients(results):
    record = results.metrics["calibration"]
    return [
        value
        for name in ("slope", "intercept")
        for value in (record[name], *record[f"{name}_interval"])
    ]


def get_net_benefit(results, threshold):
    curve = results.to_frame("figures/decision").set_index("threshold")
    return curve.loc[threshold, ["net_benefit", "treat_all"]].tolist()


def test_binary_calibration_and_net_benefit_match_r(classifier, simulate, run_r):
    X, y = simulate(n=200, shift=0.7, seed=1)
    mask = (y == "A") | (np.arange(200) % 2 == 0)
    results = validate(classifier, X[mask], y[mask])
    code = """x <- qlogis(d$p_B); a <- glm(d$y ~ x, binomial); b <- glm(d$y ~ offset(x), binomial);
        cat(coef(a)[2], confint.default(a)[2, ], coef(b), confint.default(b),
            mean((d$p_B >= 0.3) * ifelse(d$y, 1, -3 / 7)), mean(ifelse(d$y, 1, -3 / 7)))"""
    expected = run_r(code, results.to_frame().assign(y=(y[mask] == "B").astype(int)))
    # glm computes its standard errors before its last iteration.
    assert_allclose(get_coefficients(results) + get_net_benefit(results, 0.3), expected, atol=1e-3)
    prevalence = np.mean(y[mask] == "B")
    prior_intercept = results.metrics["calibration"]["prior_intercept"]
    assert prior_intercept == pytest.approx(np.log(prevalence / (1 - prevalence)))
    bins = results.to_frame("figures/calibration")
    assert np.average(bins["observed"], weights=bins["n"]) == pytest.approx(prevalence)


def test_numeric_calibration_matches_r(simulate_signal, train_model, run_r):
    X, signal = simulate_signal(60, seed=0)
    model = train_model(X, target=signal)
    X, signal = simulate_signal(80, seed=1)
    results = validate(model, X, target=2 * signal + 1)
    code = """a <- lm(y ~ predicted, d); b <- lm(y - predicted ~ 1, d);
        r <- cor.test(d$y, d$predicted);
        cat(coef(a)[2], confint(a)[2, ], coef(b), confint(b), r$estimate, r$conf.int)"""
    expected = run_r(code, results.to_frame().assign(y=2 * signal + 1))
    correlation = results.metrics["discrimination"]
    actual = [*get_coefficients(results), correlation["value"], *correlation["interval"]]
    assert_allclose(actual, expected, atol=1e-6)


@pytest.fixture(scope="module")
def simulate_follow_up(simulate_signal):
    def simulate_samples(sample_count, seed):
        X, signal = simulate_signal(sample_count, seed)
        event_time, limit = np.random.default_rng(seed + 9).exponential(size=(2, sample_count))
        event_time /= np.exp(signal)
        return X, {"time": np.minimum(event_time, 2 * limit), "event": event_time < 2 * limit}

    return simulate_samples


def test_survival_calibration_and_net_benefit_match_r(simulate_follow_up, train_model, run_r):
    X, target = simulate_follow_up(80, seed=0)
    model = train_model(X, **target, method="cox", horizon=0.8)
    X, target = simulate_follow_up(150, seed=1)
    results = validate(model, X, **target)
    code = """library(survival); d$s <- Surv(d$time, d$event == "True");
        a <- coxph(s ~ risk_score, d);
        d <- d[!is.na(d$event_probability), ]; treated <- d$event_probability >= 0.4;
        risk <- function(s) 1 - summary(survfit(s ~ 1), 0.8, extend = TRUE)$surv;
        benefit <- function(p) p - (1 - p) * 0.4 / 0.6;
        cat(coef(a), confint(a), log(risk(d$s) / mean(d$event_probability)),
            mean(treated) * benefit(risk(d$s[treated])), benefit(risk(d$s)))"""
    expected = run_r(code, results.to_frame().assign(**target))
    actual = get_coefficients(results)[:4] + get_net_benefit(results, 0.4)
    assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("shift", [-60, 0, 25])
def test_extreme_shift_changes_only_intercept(shift):
    rng = np.random.default_rng(0)
    log_odds = rng.normal(0, 2, 200)
    is_case = rng.logistic(size=200) < log_odds
    unshifted, shifted = (
        calibrate_binary("B", log_odds + offset, is_case, np.arange(200)) for offset in (0, shift)
    )
    assert shifted.slope == pytest.approx(unshifted.slope)
    assert shifted.intercept == pytest.approx(unshifted.intercept - shift)


def test_separated_classes_have_no_slope_and_duplicates_do_not_narrow_interval():
    log_odds = np.linspace(-3, 4, 20)
    calibration = calibrate_binary("B", log_odds, log_odds > 0, np.arange(20))
    assert calibration.slope is None
    log_odds = np.tile(log_odds, 3)
    repeated = calibrate_binary("B", log_odds, log_odds > 0, np.arange(60) % 20)
    assert repeated.intercept_interval == pytest.approx(calibration.intercept_interval)


def test_net_benefit_counts_refusals_as_errors_at_given_prevalence():
    risks = np.array([0.9, np.nan, 0.1, np.nan])
    curve = compute_binary_decision_curve("B", risks, np.arange(4) < 2, prevalence=0.2)
    assert curve.model[49] == pytest.approx(0.2 * 0.5 - 0.8 * 0.5)
    assert curve.find_useful_range() is None


def test_adjusted_odds_ratio_matches_r(classifier, simulate, run_r):
    X, y = simulate(n=150, shift=0.6, seed=1)
    grade = np.where(np.random.default_rng(0).normal(y == "B") > 0.5, "high", "low")
    grade[np.flatnonzero(y == "A")[:4]] = "nil"  # its coefficient is infinite
    results = validate(classifier, X, y, covariates={"grade": grade})
    code = """x <- qlogis(d$p_B); x <- x / sqrt(mean((x - mean(x))^2));
        a <- glm(y ~ x + grade, binomial, d); cat(exp(c(coef(a)[2], confint.default(a)[2, ])))"""
    expected = run_r(code, results.to_frame().assign(y=(y == "B").astype(int), grade=grade))
    effect = results.metrics["covariates"]["adjusted_effect"]
    assert_allclose([effect["value"], *effect["interval"]], expected, rtol=1e-4)


def test_survival_baseline_subgroups_and_adjusted_ratio_match_r(
    simulate_follow_up, train_model, run_r
):
    model, baseline = (
        train_model(X, **target, method="cox")
        for X, target in (simulate_follow_up(80, seed=0), simulate_follow_up(40, seed=2))
    )
    X, target = simulate_follow_up(150, seed=1)
    columns = {"site": np.resize(["x", "y"], 150)}
    results = validate(model, X, **target, baseline=baseline, subgroups=columns, covariates=columns)
    code = """library(survival); d$s <- Surv(d$time, d$event == "True"); x <- d$risk_score;
        a <- concordance(coxph(s ~ x, d), coxph(s ~ old, d)); k <- c(1, -1);
        x <- x / sqrt(mean((x - mean(x))^2));
        cat(k %*% coef(a), exp(coef(coxph(s ~ x + site, d))[1]),
            coef(concordance(s ~ risk_score, d[d$site == "x", ], reverse = TRUE)),
            2 * 1.96 * sqrt(k %*% vcov(a) %*% k))"""
    *expected, width = run_r(
        code, results.to_frame().assign(**target, **columns, old=baseline.predict(X))
    )
    metrics = results.metrics
    actual = [
        metrics["baseline"]["difference"],
        metrics["covariates"]["adjusted_effect"]["value"],
        metrics["subgroups"]["site"]["levels"][0]["value"],
    ]
    assert_allclose(actual, expected, rtol=1e-5)
    # R has the infinitesimal jackknife, with no pseudocount.
    assert width < np.ptp(metrics["baseline"]["difference_interval"]) < 1.1 * width
