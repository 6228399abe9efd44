"""Each paper's published results and our reproduction, which fits on training samples only."""

from collections.abc import Iterator
from functools import cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from benchmarks.common import STUDY_NAMES, read_study, read_study_arrays
from sklearn.model_selection import RepeatedStratifiedKFold

from ray_micro import Expression, ExpressionClassifier, evaluate
from ray_micro.arrays import Ints
from ray_micro.metrics.classification import compute_calls
from ray_micro.model_selection.cross_validation import evaluate_splits
from ray_micro.model_selection.splits import Split
from ray_micro.study.study import Study
from ray_micro.training.config import Config
from ray_micro.training.plan import make_plan
from ray_micro.training.trainer import open_trainer


class LabelNoiseResult(NamedTuple):
    """Published errors (%) of HKNNSVM, KNNSVM, SVM and k-NN, without and with flipped labels."""

    clean_errors: str
    noisy_errors: str
    flip_count: int


REPEAT_COUNT = 20
SWAIN_ERRORS_BY_K = {1: "9 6 6 6 5", 3: "6 7 4 3 3", 5: "7 8 5 6 5", 7: "7 6 5 5 5", 9: "8 6 7 9 8"}
SWAIN_PREPROCESSING = {"log": False, "per_sample": False, "scaling": "minmax"}
KOURID_ACCURACIES_BY_CLUSTER_COUNT = {5: "98.6 / 98.6", 10: "100 / 95.8"}
MEI_RESULTS = {
    "colon": LabelNoiseResult("9.75 11.97 12.39 12.22", "10.78 18.92 20.61 12.86", 5),
    "breast_estrogen": LabelNoiseResult("6.33 7.85 7.94 12.19", "9.74 18.26 19.0 15.41", 4),
    "all_subtype": LabelNoiseResult("2.20 1.75 1.74 3.69", "2.03 4.08 3.07 3.53", 6),
}


@cache
def read_leukemia() -> Expression:
    return read_study("leukemia")


def count_test_errors(method: str, **config: Any) -> int:
    """Return the number of errors of `method` on the original train/test split of `leukemia`."""
    data = read_leukemia()
    is_train = np.array(data.fields["split"]) == "train"
    evaluation = evaluate(
        data.values,
        data.fields["label"],
        method=method,
        folds=[(is_train, ~is_train)],
        config=config,
    )
    return round(len(evaluation.rows) * (1 - evaluation.accuracy))


def reproduce_pca_knn() -> None:
    def format_error_counts(k: int, preprocessing: dict[str, Any]) -> str:
        error_counts = []
        for n_components in (2, 5, 8, 10, 15):
            steps = {"pca": {"n_components": n_components}, "knn": {"k": k}}
            error_counts.append(
                count_test_errors("pca+knn", preprocessing=preprocessing, steps=steps)
            )
        return " ".join(map(str, error_counts))

    print("A. pca+knn: errors among 34 test samples, with 2, 5, 8, 10 and 15 components")
    print(f"{'k':3}{'paper':12}{'its preprocessing':20}our preprocessing")
    for k, published in SWAIN_ERRORS_BY_K.items():
        reproduced = format_error_counts(k, SWAIN_PREPROCESSING)
        print(f"{k:<3}{published:12}{reproduced:20}{format_error_counts(k, {})}")


def reproduce_kmeans_snr() -> None:
    def format_accuracies(**settings: Any) -> str:
        config = {"steps": {"kmeans-snr": settings}}
        evaluations = (
            evaluate(read_leukemia(), "label", method=method, repeats=REPEAT_COUNT, config=config)
            for method in ("kmeans-snr+svm", "kmeans-snr+knn")
        )
        return " / ".join(f"{100 * evaluation.accuracy:.1f}" for evaluation in evaluations)

    print("\nB. kmeans-snr: 10-fold accuracy (%) on leukemia, SVM / k-NN")
    for cluster_count, published in KOURID_ACCURACIES_BY_CLUSTER_COUNT.items():
        print(
            f"{cluster_count} clusters: paper {published}; "
            f"one gene each {format_accuracies(clusters=cluster_count, per_cluster=1)}; "
            f"default {format_accuracies(clusters=cluster_count)}"
        )


def generate_folds(y: Ints) -> Iterator[tuple[Ints, Ints]]:
    return RepeatedStratifiedKFold(n_splits=5, n_repeats=REPEAT_COUNT, random_state=0).split(y, y)


def flip_labels(y: Ints, flip_count: int, rng: np.random.Generator) -> Ints:
    """Change `flip_count` random labels of `y` in place, and return their indices."""
    rows = rng.choice(len(y), flip_count, replace=False)
    class_count = y.max() + 1
    y[rows] = (y[rows] + rng.integers(1, class_count, flip_count)) % class_count
    return rows


def compute_noisy_label_errors(
    name: str, flip_count: int, methods: list[str], steps: dict[str, Any]
) -> list[float]:
    """Return the test error (%) of each of `methods`, with `flip_count` flips per training set."""
    X, y = read_study_arrays(name)
    study = Study.from_inputs(X, y)
    rng = np.random.default_rng(0)
    splits = [Split(study.take_training_set(train), test) for train, test in generate_folds(y)]
    for split in splits:
        flip_labels(split.train.y, flip_count, rng)
    plan = make_plan(methods, Config(steps=steps), X.shape[1])
    with open_trainer(study, plan, "local") as trainer:
        results_by_split = evaluate_splits(trainer, splits)
    calls = np.hstack(
        [
            [compute_calls(result.predictions.probabilities) for result in method_results]
            for method_results in results_by_split
        ]
    )
    y_true = study.y[np.concatenate([split.test for split in splits])]
    return list(100 * (calls != y_true).mean(axis=1))


def compute_pruned_fraction(name: str, flip_count: int) -> float:
    """Return the fraction of flipped labels whose samples HKNNSVM prunes."""
    X, y = read_study_arrays(name)
    rng = np.random.default_rng(0)
    pruned_masks = []
    for train, _ in generate_folds(y):
        y_train = y[train]
        flipped_rows = flip_labels(y_train, flip_count, rng)
        model = ExpressionClassifier("ttest+hknnsvm").fit(X[train], y_train).model_
        predictor = model.domains[0].members[0].predictor
        pruned_masks.append(np.isin(flipped_rows, predictor.pruned_indices))
    return float(np.mean(pruned_masks))


def reproduce_hybrid() -> None:
    print("\nC. ttest+hknnsvm: 5-fold error (%) of HKNNSVM, KNNSVM, SVM (tuned) and k-NN")
    methods = [f"ttest+{classifier}" for classifier in ("hknnsvm", "knnsvm", "svm", "knn")]
    for name, paper in MEI_RESULTS.items():
        conditions = {0: paper.clean_errors, paper.flip_count: paper.noisy_errors}
        for flip_count, published in conditions.items():
            errors = compute_noisy_label_errors(name, flip_count, methods, {})
            reproduced = " ".join(f"{error:.1f}" for error in errors)
            (untuned_error,) = compute_noisy_label_errors(
                name, flip_count, ["ttest+svm"], {"svm": {"c": 1}}
            )
            print(
                f"{name}, {flip_count} flipped: paper {published}; ours {reproduced}; "
                f"SVM with C = 1 {untuned_error:.1f}"
            )
        pruned_fraction = compute_pruned_fraction(name, paper.flip_count)
        print(f"{name}: {pruned_fraction:.0%} of the flipped labels were pruned")


def reproduce_lpp() -> None:
    methods = ("lpp+svm", "pca+svm", "mlp", "ensemble")
    error_counts = ", ".join(f"{method} {count_test_errors(method)}" for method in methods)
    print(f"\nD. Errors among 34 test samples (the paper's table is unavailable): {error_counts}")


def reproduce_swarm() -> None:
    print("\nE. pgso (paper: 96% accuracy for early against late stage, on TCGA)")
    print(f"{'':36}accuracy balanced sensitivity  specificity  MAE  RMSE")
    for name in ("ovarian_tcga", "ovarian_stage", "ovarian_missing"):
        data = read_study(name)
        for selector, classifier in product(("", "pgso+"), ("svm", "mlp", "naive-bayes")):
            method = selector + classifier
            evaluation = evaluate(data, "label", method=method, folds=5, repeats=REPEAT_COUNT)
            early = evaluation.per_class["early"]
            print(
                f"{name:17}{method:19}{evaluation.accuracy:8.3f}{evaluation.balanced_accuracy:9.3f}"
                f"{early.sensitivity:12.3f}{early.specificity:12.3f}"
                f"{evaluation.mae:6.2f}{evaluation.rmse:6.2f}"
            )
        print(
            f"{name}: majority-class rate {evaluation.majority_rate:.3f}; sensitivity is for early"
        )


def compare_selectors() -> None:
    print("\nMean balanced error (%) on the 13 studies, with at most 10 genes")
    paper_config = {"steps": {"pgso": {"fitness": "crisp", "update": "sigmoid"}}}
    for title, method, config in (
        ("ttest+svm", "ttest+svm", None),
        ("pgso+svm", "pgso+svm", None),
        ("the paper's fitness and rule", "pgso+svm", paper_config),
    ):
        accuracies = []
        for name in STUDY_NAMES:
            X, y = read_study_arrays(name)
            evaluation = evaluate(
                X, y, method=method, config=config, max_genes=10, folds=5, repeats=3
            )
            accuracies.append(evaluation.balanced_accuracy)
        print(f"{title:30}{100 - 100 * np.mean(accuracies):.1f}")


def main() -> None:
    reproduce_pca_knn()
    reproduce_kmeans_snr()
    reproduce_hybrid()
    reproduce_lpp()
    reproduce_swarm()
    compare_selectors()
