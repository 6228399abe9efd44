"""Numeric outcomes: R² against RidgeCV on real data, and the intervals' coverage in simulations."""

import numpy as np
from benchmarks.common import get_data_directory, is_linear_scale
from sklearn.linear_model import RidgeCV
from sklearn.metrics import r2_score
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from ray_micro import ExpressionRegressor, evaluate, read_expression
from ray_micro.arrays import Floats

STUDY_NAMES = ("cll_ibrutinib", "liver_toxicity", "riboflavin", "thyroid_age")
SEED_COUNT = 50
GENE_COUNT = 300
TEST_SAMPLE_COUNT = 1000
# The sample count, the signal's fraction of the variance, and whether the noise is skewed.
SCENARIOS = ((60, 0.0, False), (30, 0.6, False), (100, 0.3, False), (60, 0.6, True))


def print_accuracy() -> None:
    print("study, R² of ray_micro, R² of RidgeCV, coverage of the prediction intervals")
    rows = []
    for name in STUDY_NAMES:
        directory = get_data_directory() / "continuous" / name
        data = read_expression(directory / "expression.tsv.gz", samples=directory / "samples.tsv")
        y = np.array(data.fields["target"], float)
        folds = list(KFold(5, shuffle=True, random_state=0).split(y))
        result = evaluate(data, target=y, folds=folds, groups="none", batches="none")
        X = np.log2(data.values + 1.0) if is_linear_scale(data.values) else data.values
        ridge = make_pipeline(StandardScaler(), RidgeCV(np.logspace(-1, 6, 30)))
        reference = r2_score(y, cross_val_predict(ridge, X.astype(float), y, cv=folds))
        rows.append((result.r2, reference, result.interval_coverage))
        print(f"{name:16}", np.round(rows[-1], 3))
    print(f"{'mean':16}", np.mean(rows, axis=0).round(3))


def simulate_samples(
    rng: np.random.Generator, sample_count: int, signal_fraction: float, is_skewed: bool
) -> tuple[Floats, Floats]:
    """Simulate (X, y) with five factors of 20 genes each. The first determines the signal."""
    factors = rng.normal(size=(sample_count, 5))
    X = rng.normal(size=(sample_count, GENE_COUNT))
    X[:, :100] += np.repeat(factors, 20, axis=1)
    noise = rng.exponential(size=sample_count) if is_skewed else rng.normal(size=sample_count)
    return X, signal_fraction**0.5 * factors[:, 0] + (1 - signal_fraction) ** 0.5 * noise


def simulate_run(seed: int, sample_count: int, signal: float, is_skewed: bool) -> list[float]:
    """Compare one study's estimate with its final model's performance on new samples."""
    rng = np.random.default_rng(seed)
    X, y = simulate_samples(rng, sample_count, signal, is_skewed)
    X_test, y_test = simulate_samples(rng, TEST_SAMPLE_COUNT, signal, is_skewed)
    result = evaluate(X, target=y)
    predictions = ExpressionRegressor().fit(X, y).classify(X_test)
    true_r2 = r2_score(y_test, predictions.calls)
    low, high = result.r2_interval
    covered_count = np.sum((predictions["low"] <= y_test) & (y_test <= predictions["high"]))
    coverage = covered_count / np.isfinite(predictions["low"]).sum()
    return [true_r2, result.r2, result.beats_chance, low <= true_r2 <= high, coverage]


def print_coverage() -> None:
    print("scenario, true R², estimate, better than chance, CI coverage, prediction coverage")
    for scenario in SCENARIOS:
        runs = [simulate_run(seed, *scenario) for seed in range(SEED_COUNT)]
        print(f"{scenario!s:20}", np.mean(runs, axis=0).round(3))


def main() -> None:
    print_accuracy()
    print_coverage()
