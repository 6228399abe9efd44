"""The default ensemble against five scikit-learn pipelines, on the same folds of 13 studies."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from benchmarks.common import STUDY_NAMES, ensure_log_scale, read_study_arrays
from joblib import Parallel, delayed
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, log_loss
from sklearn.model_selection import GridSearchCV, RepeatedStratifiedKFold
from sklearn.neighbors import NearestCentroid
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils.class_weight import compute_sample_weight

from ray_micro import evaluate
from ray_micro.arrays import Floats, Ints

SEEDS = (0, 101, 202)  # The last two were not used to choose any default.


def create_grid_search(estimator: Any, parameter: str, values: list[Any]) -> GridSearchCV:
    return GridSearchCV(estimator, {parameter: values}, cv=3, scoring="balanced_accuracy")


def create_baselines(n_genes: int) -> dict[str, Any]:
    svm = SVC(kernel="linear", class_weight="balanced")
    panel_sizes = [min(size, n_genes) for size in (10, 50, 200, 1000)]
    kbest_svm = make_pipeline(StandardScaler(), SelectKBest(), svm)
    return {
        "svm": make_pipeline(StandardScaler(), svm),
        "logistic": make_pipeline(
            StandardScaler(), LogisticRegression(class_weight="balanced", max_iter=1000)
        ),
        "kbest_svm": create_grid_search(kbest_svm, "selectkbest__k", panel_sizes),
        "shrunken": create_grid_search(NearestCentroid(), "shrink_threshold", [0.1, 0.5, 1, 2, 4]),
        "forest": RandomForestClassifier(200, class_weight="balanced", random_state=0),
    }


def run_baselines(X: Floats, y: Ints, train: Ints, test: Ints) -> tuple[dict[str, Ints], Floats]:
    """Return each baseline's calls for the `test` rows, and logistic regression's probabilities."""
    baselines = create_baselines(X.shape[1])
    with warnings.catch_warnings(action="ignore"):  # Constant genes cause warnings.
        calls = {
            name: baseline.fit(X[train], y[train]).predict(X[test])
            for name, baseline in baselines.items()
        }
    return calls, baselines["logistic"].predict_proba(X[test])


def evaluate_study(name: str, seed: int) -> dict[str, float]:
    """Return balanced errors (%) and class-balanced log losses on the folds of `seed`."""
    X, y = read_study_arrays(name)
    folds = list(RepeatedStratifiedKFold(n_splits=5, n_repeats=3, random_state=seed).split(X, y))
    evaluation = evaluate(X, y, folds=folds, engine="local")
    fold_results = Parallel(-1)(
        delayed(run_baselines)(ensure_log_scale(X), y, train, test) for train, test in folds
    )
    fold_calls, fold_probabilities = zip(*fold_results, strict=True)
    y_true = y[evaluation.rows]
    baseline_errors = {}
    for baseline in fold_calls[0]:
        y_predicted = np.concatenate([calls[baseline] for calls in fold_calls])
        baseline_errors[baseline] = 100 - 100 * balanced_accuracy_score(y_true, y_predicted)
    our_error = 100 - 100 * evaluation.balanced_accuracy
    weights = compute_sample_weight("balanced", y_true)
    return {
        "ours": our_error,
        **baseline_errors,
        "ours - best": our_error - min(baseline_errors.values()),
        "our loss": evaluation.log_loss,
        "logistic loss": log_loss(y_true, np.vstack(fold_probabilities), sample_weight=weights),
    }


def main() -> None:
    for seed in SEEDS:
        table = pd.DataFrame({name: evaluate_study(name, seed) for name in STUDY_NAMES}).T
        table.loc["mean"] = table.mean()
        print(f"\nBalanced error (%) and class-balanced log loss, fold seed {seed}")
        print(table.round(2).to_string())
        baseline_means = table.loc["mean", list(create_baselines(n_genes=1))]
        improvement = baseline_means.min() - table.loc["mean", "ours"]
        print(f"Improvement over {baseline_means.idxmin()}: {improvement:.2f} percentage points")
