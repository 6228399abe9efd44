"""Single-sample cross-cohort prediction with default options, against top-scoring pairs.

Errors are balanced errors (%) in which a refused sample counts as incorrect. Each metric is
averaged within each task, and then over the tasks.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from benchmarks.common import get_data_directory, is_linear_scale
from benchmarks.pairs import predict_top_scoring_pairs
from joblib import Parallel, delayed
from sklearn.metrics import recall_score

from ray_micro import Expression, ExpressionClassifier, InputError, read_expression
from ray_micro.arrays import Floats, Ints
from ray_micro.model.model import Model
from ray_micro.model.predictions import Predictions

MIN_SHARED_GENES = 300  # Between the training cohorts and a test cohort.
CONFIDENT_PROBABILITY = 0.9
REFERENCE_SAMPLES_PER_CLASS = 5
REFERENCE_DRAW_COUNT = 3
MAX_SINGLE_CLASS_REFERENCE_SIZE = 20
MIN_MIXED_SAMPLES_PER_CLASS = 4
OTHER_TISSUE_SAMPLE_COUNT = 20  # Per cohort.
MULTI_TISSUE_TASKS = ("sex", "tissue_of_origin")
# `summarize_by_task` reports "X incorrect" as a percentage of the samples in "X".
INCORRECT_SUFFIX = " incorrect"

type Metrics = dict[str, Any]
type Cohorts = dict[Path, Expression]  # By directory, which is cohorts/TASK/COHORT.


def get_task_name(cohort_directory: Path) -> str:
    return cohort_directory.parent.name


def read_cohorts(directories: Sequence[Path]) -> Expression:
    """Read the cohorts in `directories` as one study."""
    return read_expression(
        [directory / "expression.tsv.gz" for directory in directories],
        samples=[directory / "samples.tsv" for directory in directories],
    )


def read_all_cohorts() -> Cohorts:
    directories = sorted((get_data_directory() / "cohorts").glob("*/*/"))
    return {directory: read_cohorts([directory]) for directory in directories}


def fit_model(data: Expression, max_genes: int | None = None) -> Model:
    return ExpressionClassifier(max_genes=max_genes, engine="local").fit(data, "label").model_


def has_enough_shared_genes(train: Expression, test: Expression) -> bool:
    return len(set(train.genes) & set(test.genes)) >= MIN_SHARED_GENES


def drop_samples(data: Expression, rows: Ints) -> Expression:
    return data.take(np.setdiff1d(np.arange(len(data.samples)), rows))


def switch_scale(X: Floats) -> Floats:
    """Convert linear `X` to log2, or log2 `X` to linear."""
    return np.log2(np.maximum(X, 0) + 1) if is_linear_scale(X) else 2**X


def compute_balanced_error(calls: Sequence[object], data: Expression) -> float:
    """Return the balanced error (%) of `calls`, over the classes that `data` contains."""
    labels = data.fields["label"]
    classes = sorted(set(labels))
    return 100 - 100 * recall_score(labels, list(map(str, calls)), labels=classes, average="macro")


def score_predictions(predictions: Predictions, data: Expression, prefix: str = "") -> Metrics:
    """Return the balanced error and percentages of all samples, with `prefix` on each key.

    The common denominator allows averaging over cohorts before one is divided by another.
    """
    is_incorrect = np.array(predictions.predicted, object) != np.array(data.fields["label"], object)
    is_confident = predictions.probabilities.max(axis=1) > CONFIDENT_PROBABILITY
    statuses = np.array(predictions.status)
    masks = {
        "refused": statuses == "refused",
        "unfamiliar": statuses == "unfamiliar",
        "confident": is_confident,
        f"confident{INCORRECT_SUFFIX}": is_confident & is_incorrect,
        "ok": statuses == "ok",
        f"ok{INCORRECT_SUFFIX}": (statuses == "ok") & is_incorrect,
    }
    metrics = {f"{prefix}{name}": 100 * mask.mean() for name, mask in masks.items()}
    return metrics | {f"{prefix}error": compute_balanced_error(predictions.predicted, data)}


def adapt_if_accepted(model: Model, reference: Expression, *, mixed: bool) -> Model | None:
    """Return `model` adapted to `reference`, or None if `Model.adapt` rejects `reference`."""
    try:
        return model.adapt(reference, None if mixed else "label", mixed=mixed)
    except InputError:
        return None


def evaluate_single_class_reference(model: Model, test: Expression, rows: Ints) -> Metrics:
    """Adapt on the `rows` of `test`, which have one class, and score the other samples."""
    held_out = drop_samples(test, rows)
    metrics: Metrics = {}
    for name, mixed in (("one class, labelled", False), ("one class, mixed", True)):
        adapted_model = adapt_if_accepted(model, test.take(rows), mixed=mixed)
        error = np.nan
        if adapted_model is not None:
            error = compute_balanced_error(adapted_model.classify(held_out).predicted, held_out)
        metrics[f"{name}: rejected"] = 100 * (adapted_model is None)
        metrics[f"{name}: error"] = error
    return metrics


def evaluate_labelled_adaptation(
    model: Model, test: Expression, rng: np.random.Generator
) -> Metrics:
    """Adapt on a few labelled samples of each class of `test`, and score the others."""
    labels = np.array(test.fields["label"])
    rows_by_class = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    draw_metrics = []
    for _ in range(REFERENCE_DRAW_COUNT):
        reference_rows = np.concatenate(
            [rng.choice(rows, REFERENCE_SAMPLES_PER_CLASS, replace=False) for rows in rows_by_class]
        )
        held_out = drop_samples(test, reference_rows)
        adapted_model = adapt_if_accepted(model, test.take(reference_rows), mixed=False)
        metrics = score_predictions(
            (adapted_model or model).classify(held_out), held_out, "labelled "
        )
        draw_metrics.append(metrics | {"labelled rejected": 100 * (adapted_model is None)})
    return dict(pd.DataFrame(draw_metrics).mean())


def evaluate_adaptation(model: Model, test: Expression) -> Metrics:
    """Score `model` after adaptation to `test`. A rejected adaptation leaves `model` unchanged."""
    rng = np.random.default_rng(0)
    labels = np.array(test.fields["label"])
    rows_by_class = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    mixed_model = adapt_if_accepted(model, test, mixed=True)
    mixed_metrics = score_predictions((mixed_model or model).classify(test), test, "mixed ")
    mixed_metrics["mixed rejected"] = 100 * (mixed_model is None)

    draw_metrics = [evaluate_labelled_adaptation(model, test, rng)]
    for rows in rows_by_class:
        reference_size = min(MAX_SINGLE_CLASS_REFERENCE_SIZE, len(rows) // 2)
        reference_rows = rng.permutation(rows)[:reference_size]
        if reference_size >= MIN_MIXED_SAMPLES_PER_CLASS * len(rows_by_class):
            draw_metrics.append(evaluate_single_class_reference(model, test, reference_rows))
    return {**pd.DataFrame(draw_metrics).mean(), **mixed_metrics}


def evaluate_transfer(train: Expression, model: Model, test: Expression) -> Metrics:
    """Score `model`, which was fitted on `train`, and the baseline on `test`."""
    baseline_error = compute_balanced_error(predict_top_scoring_pairs(train, test), test)
    return score_predictions(model.classify(test), test) | {"top-scoring pairs": baseline_error}


def evaluate_robustness(model: Model, test: Expression) -> Metrics:
    """Classify `test` on the other scale, and with each sample's values permuted."""
    X = test.values
    calls = np.array(model.classify(X, genes=test.genes).predicted, object)
    rescaled_calls = np.array(model.classify(switch_scale(X), genes=test.genes).predicted, object)
    X_permuted = np.random.default_rng(0).permuted(X, axis=1)
    permuted_statuses = np.array(model.classify(X_permuted, genes=test.genes).status)
    return {
        "same call in another unit": 100 * np.mean(calls == rescaled_calls),
        "permuted ok": 100 * np.mean(permuted_statuses == "ok"),
    }


def evaluate_within_cohort(data: Expression) -> Metrics:
    """Train on a random half of `data`, and run `evaluate_robustness` on the other half."""
    train, test = np.array_split(np.random.default_rng(0).permutation(len(data.samples)), 2)
    return evaluate_robustness(fit_model(data.take(train)), data.take(test))


def evaluate_other_tissues(task_name: str, model: Model, cohorts: Cohorts) -> Metrics:
    """Return the percentage of samples from other single-tissue tasks that `model` calls ok."""
    statuses = np.concatenate(
        [
            model.classify(data.take(range(OTHER_TISSUE_SAMPLE_COUNT))).status
            for directory, data in cohorts.items()
            if get_task_name(directory) not in (task_name, *MULTI_TISSUE_TASKS)
        ]
    )
    return {"ok": 100 * np.mean(statuses == "ok")}


def run_experiments(directory: Path, cohorts: Cohorts) -> Iterator[tuple[str, Metrics]]:
    """Yield (experiment, metrics) with the cohort at `directory` as training set, then test set."""
    data = cohorts[directory]
    task_name = get_task_name(directory)
    other_directories = [
        other for other in cohorts if get_task_name(other) == task_name and other != directory
    ]
    model = fit_model(data)
    for test_directory in other_directories:
        test = cohorts[test_directory]
        if not has_enough_shared_genes(data, test):
            continue
        yield (
            "Cohort pairs",
            evaluate_transfer(data, model, test) | evaluate_robustness(model, test),
        )
        yield "Adapted", evaluate_adaptation(model, test)
    yield "Held-out samples of the same cohort", evaluate_within_cohort(data)
    if task_name not in MULTI_TISSUE_TASKS:
        yield "Other tissues", evaluate_other_tissues(task_name, model, cohorts)
    if len(other_directories) > 1:
        pooled = read_cohorts(other_directories)
        if has_enough_shared_genes(pooled, data):
            yield "Leave-one-cohort-out", evaluate_transfer(pooled, fit_model(pooled), data)


def evaluate_cohort(directory: Path, cohorts: Cohorts) -> list[Metrics]:
    """Return the results of `run_experiments` as table rows."""
    return [
        {"experiment": experiment, "task": get_task_name(directory), **metrics}
        for experiment, metrics in run_experiments(directory, cohorts)
    ]


def summarize_by_task(rows: pd.DataFrame) -> pd.DataFrame:
    """Average one experiment's `rows` within each task, and append the mean over tasks."""
    summary = rows.dropna(axis=1, how="all").drop(columns="experiment").groupby("task").mean()
    summary.loc["mean"] = summary.mean()
    for column in summary.columns:
        if column.endswith(INCORRECT_SUFFIX):
            summary[column] *= 100 / summary[column.removesuffix(INCORRECT_SUFFIX)]
    return summary


def main() -> None:
    cohorts = read_all_cohorts()
    cohort_rows = Parallel(-1)(
        delayed(evaluate_cohort)(directory, cohorts) for directory in cohorts
    )
    table = pd.DataFrame([row for rows in cohort_rows for row in rows])
    for experiment, rows in table.groupby("experiment", sort=False):
        summary = summarize_by_task(rows).T.round(1).rename(columns=lambda name: name[:8])
        print(f"\n{experiment}: {len(rows)} tests\n{summary.to_string()}")
