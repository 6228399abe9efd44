"""Nested cross-validation and single-sample latency, against scikit-learn on all cores."""

import os
import tempfile
import warnings
from functools import partial
from typing import Any

import numpy as np
from benchmarks.common import ensure_log_scale, measure_seconds, read_study_arrays
from scipy.stats import zscore
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_predict
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.svm import SVC

from ray_micro import ExpressionClassifier, evaluate
from ray_micro.arrays import Floats, Ints
from ray_micro.engine import open_engine

STUDY_NAMES = ("prostate", "breast_rnaseq")
RUN_COUNT = 3
PREDICTION_COUNT = 1000
BASELINE_CONFIGS = {  # These reproduce the preprocessing of the scikit-learn pipelines.
    "pca+knn": {"preprocessing": {"log": False, "per_sample": False, "scaling": "minmax"}},
    "ttest+svm": {
        "preprocessing": {"log": False, "per_sample": False, "scaling": "standard"},
        "steps": {"ttest": {"moderation": 0, "per_class": False}},
    },
}


def run_baseline_search(method: str, X: Floats, y: Ints, *, scale_genes: bool = True) -> None:
    """Run 10 x 5 nested cross-validation over our default grid, with cached transformers."""
    grid: dict[str, Any]
    if method == "ttest+svm":
        scaler = StandardScaler()
        steps = [SelectKBest(), OneVsRestClassifier(SVC(kernel="linear", class_weight="balanced"))]
        grid = {
            "selectkbest__k": [30, 50, 100, 200, 500],
            "onevsrestclassifier__estimator__C": [0.01, 0.1, 1],
        }
    else:
        scaler = MinMaxScaler()
        steps = [PCA(random_state=0), KNeighborsClassifier()]
        grid = {
            "pca__n_components": [2, 5, 8, 10, 15],
            "kneighborsclassifier__n_neighbors": [1, 3, 5, 7, 9],
        }
    if scale_genes:
        steps.insert(0, scaler)
    with tempfile.TemporaryDirectory() as cache_directory:
        pipeline = make_pipeline(*steps, memory=cache_directory)
        search = GridSearchCV(pipeline, grid, scoring="balanced_accuracy")
        outer_folds = StratifiedKFold(10, shuffle=True, random_state=0)
        cross_val_predict(search, X, y, cv=outer_folds, n_jobs=-1)


def benchmark_nested_search(name: str) -> None:
    X, y = read_study_arrays(name)
    X_log = ensure_log_scale(X)
    for method, config in BASELINE_CONFIGS.items():
        baseline_seconds = measure_seconds(partial(run_baseline_search, method, X_log, y))
        run_search = partial(evaluate, X_log, y, method=method, config=config)
        durations = {
            "local": measure_seconds(partial(run_search, engine="local"), RUN_COUNT),
            "Ray cold": measure_seconds(partial(run_search, engine="ray")),
        }
        with open_engine("ray"):
            run_search(engine="ray")
            durations["Ray warm"] = measure_seconds(partial(run_search, engine="ray"), RUN_COUNT)
        if method == "ttest+svm":
            run_ensemble = partial(evaluate, X, y, engine="local")
            durations["default ensemble"] = measure_seconds(run_ensemble, RUN_COUNT)
        print(f"{name}, nested {method}, genes scaled: scikit-learn {baseline_seconds:.1f} s")
        for title, seconds in durations.items():
            print(f"  {title:28}{seconds:7.2f} s  speedup {baseline_seconds / seconds:5.1f}")


def benchmark_unscaled_pca(name: str) -> None:
    """Time the default preprocessing of ``pca``: samples standardized, and genes only centered."""
    X, y = read_study_arrays(name)
    X_standardized = zscore(ensure_log_scale(X), axis=1)
    baseline_seconds = measure_seconds(
        partial(run_baseline_search, "pca+knn", X_standardized, y, scale_genes=False)
    )
    seconds = measure_seconds(partial(evaluate, X, y, method="pca+knn", engine="local"), RUN_COUNT)
    print(
        f"{name}, nested pca+knn, default preprocessing: scikit-learn {baseline_seconds:.1f} s, "
        f"ours {seconds:.2f} s, speedup {baseline_seconds / seconds:.1f}"
    )


def benchmark_prediction_latency(name: str) -> None:
    X, y = read_study_arrays(name)
    X_log = ensure_log_scale(X)
    baseline = make_pipeline(
        SimpleImputer(), StandardScaler(), SelectKBest(k=100), SVC(kernel="linear")
    ).fit(X_log, y)
    for method in ("ttest+svm", "ensemble"):
        classifier = ExpressionClassifier(method, engine="local").fit(X, y)
        baseline_seconds = measure_seconds(partial(baseline.predict, X_log[:1]), PREDICTION_COUNT)
        seconds = measure_seconds(partial(classifier.predict, X[:1]), PREDICTION_COUNT)
        print(
            f"{name}, one sample, {method}: {1000 * seconds:.2f} ms against "
            f"{1000 * baseline_seconds:.2f} ms, speedup {baseline_seconds / seconds:.1f}"
        )


def main() -> None:
    warnings.simplefilter("ignore")  # SelectKBest warns about constant genes.
    os.environ["PYTHONWARNINGS"] = "ignore"
    # Fill the JIT cache.
    evaluate(np.random.default_rng(0).normal(size=(30, 200)), np.arange(30) % 2)
    for name in STUDY_NAMES:
        benchmark_prediction_latency(name)
        benchmark_nested_search(name)
        benchmark_unscaled_pca(name)
