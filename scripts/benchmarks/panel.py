"""The default panel in another lab, within one lab, and against the swarm on the same criterion.

For each pair of cohorts of a task, a panel is trained on the genes that both have. The test
samples hold only its genes. Errors are balanced errors (%), with a refusal as incorrect.
"""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import permutations, product
from typing import NamedTuple

import numpy as np
import pandas as pd
from benchmarks.cohorts import (
    Metrics,
    compute_balanced_error,
    evaluate_labelled_adaptation,
    get_task_name,
    has_enough_shared_genes,
    read_all_cohorts,
    score_predictions,
    summarize_by_task,
)
from benchmarks.common import STUDY_NAMES, read_study, read_study_arrays
from benchmarks.panel_swarm import open_swarm_selector
from joblib import Parallel, delayed
from sklearn.model_selection import RepeatedStratifiedKFold

import ray_micro
from ray_micro import Expression, evaluate
from ray_micro.expression import ArrayMatrix
from ray_micro.methods.folds import Fold, FoldSet
from ray_micro.methods.panel.contrast import Contrast
from ray_micro.methods.serial import InMemoryShards
from ray_micro.model.model import Model
from ray_micro.study.preprocessing_config import PreprocessingConfig
from ray_micro.study.sample_statistics import SampleStatistics
from ray_micro.study.study import Study
from ray_micro.training.plan import make_plan
from ray_micro.workflow.train import fit_model

PANEL_SIZE = 20
OTHER_PANEL_SIZES = (10, 50)
SELECTOR_GRID = [
    Contrast(offset_sd=offset_sd, shrinkage=shrinkage, extra_candidates=extra_candidates)
    for offset_sd, shrinkage, extra_candidates in product(
        (1.5, 2, 3), (0.5, 0.6, 0.75), (60, 45, 30)
    )
]
TIMED_STUDIES = ("leukemia", "sarcoma", "breast_rnaseq")


class Pair(NamedTuple):
    task: str
    train: Expression
    test: Expression

    def restrict_to_shared_genes(self) -> tuple[Expression, Expression]:
        test_genes = set(self.test.genes)
        genes = [gene for gene in self.train.genes if gene in test_genes]
        return take_named_genes(self.train, genes), take_named_genes(self.test, genes)


def take_named_genes(data: Expression, genes: Sequence[str]) -> Expression:
    column_by_gene = {gene: column for column, gene in enumerate(data.genes)}
    values = data.values.take([column_by_gene[gene] for gene in genes], axis=1)
    return Expression(
        ArrayMatrix(values), list(genes), data.samples, {"label": data.fields["label"]}
    )


def iterate_pairs() -> Iterator[Pair]:
    for (first, train), (second, test) in permutations(read_all_cohorts().items(), 2):
        if get_task_name(first) == get_task_name(second) and has_enough_shared_genes(train, test):
            yield Pair(get_task_name(first), train, test)


def score_formulas(selectors: Sequence[Contrast], pair: Pair) -> list[float]:
    """Return the error of each selector's bare formula, which skips calibration and the checks."""
    train, test = pair.restrict_to_shared_genes()
    classes, y = np.unique(train.fields["label"], return_inverse=True)
    shards = InMemoryShards(train.values)
    statistics = SampleStatistics.from_shards(shards, len(train.genes))
    data = statistics.normalize_all_samples(PreprocessingConfig())
    rows = np.arange(len(y))
    fold_set = FoldSet(data, (Fold.from_sketch(data.sketch, rows, y, rows),), seed=0)
    errors = []
    for selector in selectors:
        (selection,) = selector.select(fold_set, PANEL_SIZE)
        reference = selection.reference_genes
        values = reference.normalize_values(test.values[:, reference.genes])
        scores = selection.formula.compute_scores(
            np.where(np.isnan(values), reference.profile, values)
        )
        errors.append(compute_balanced_error(classes[scores[:, 0].argmax(axis=1)], test))
    return errors


def choose_selectors(pairs: Sequence[Pair]) -> dict[str, Contrast]:
    """Return for each task the entry of `SELECTOR_GRID` that is best on the other tasks."""
    errors = Parallel(-1)(delayed(score_formulas)(SELECTOR_GRID, pair) for pair in pairs)
    task_errors = pd.DataFrame(errors, [pair.task for pair in pairs]).groupby(level=0).mean()
    for selector, error in zip(SELECTOR_GRID, task_errors.mean(), strict=True):
        print(f"{error:5.1f}  {selector}")
    return {
        task: SELECTOR_GRID[task_errors.drop(task).mean().argmin()] for task in task_errors.index
    }


def fit_panel(data: Expression, size: int, selector: Contrast) -> Model:
    """Fit the default panel, with the constants of `selector`."""
    plan = make_plan(["ensemble"], None, len(data.genes), max_genes=size)
    plan = replace(plan, pipelines=(replace(plan.pipelines[0], selector=selector),))
    return fit_model(Study.from_inputs(data, "label", None, None), plan, "local")


def evaluate_pair(pair: Pair, size: int, selector: Contrast) -> Metrics:
    train, test = pair.restrict_to_shared_genes()
    model = fit_panel(train, size, selector)
    test = take_named_genes(test, model.genes)
    metrics = score_predictions(model.classify(test), test)
    if size == PANEL_SIZE:
        metrics |= evaluate_labelled_adaptation(model, test, np.random.default_rng(0))
    return {"experiment": size, "task": pair.task, **metrics}


def print_transfer(pairs: Sequence[Pair], size: int, selectors: dict[str, Contrast]) -> None:
    rows = Parallel(-1)(delayed(evaluate_pair)(pair, size, selectors[pair.task]) for pair in pairs)
    summary = summarize_by_task(pd.DataFrame(rows)).T.rename(columns=lambda name: name[:8])
    print(summary.round(1).to_string())


def print_swarm_comparison(pairs: Sequence[Pair]) -> None:
    with open_swarm_selector() as swarm:
        errors = [score_formulas([Contrast(), swarm], pair) for pair in pairs]
    table = pd.DataFrame(errors, [pair.task for pair in pairs], ["elimination", "swarm"])
    print(table.groupby(level=0).mean().mean().round(1).to_string())


def evaluate_within_lab(name: str) -> dict[int, float]:
    """Return the error for 10 and 20 genes, on the folds of the ``accuracy`` benchmark."""
    X, y = read_study_arrays(name)
    folds = list(RepeatedStratifiedKFold(n_splits=5, n_repeats=3, random_state=0).split(X, y))
    return {
        size: 100
        - 100 * evaluate(X, y, folds=folds, max_genes=size, engine="local").balanced_accuracy
        for size in (10, PANEL_SIZE)
    }


def print_within_lab() -> None:
    errors = Parallel(-1)(delayed(evaluate_within_lab)(name) for name in STUDY_NAMES)
    table = pd.DataFrame(errors, STUDY_NAMES)
    table.loc["mean"] = table.mean()
    print(table.round(1).to_string())


def print_training_times() -> None:
    ray_micro.train(
        read_study("colon"), "label", engine="local"
    )  # Imports, and fills the JIT cache.
    for name in TIMED_STUDIES:
        data = read_study(name)
        seconds = {}
        for max_genes in (None, 10, PANEL_SIZE, 50, "auto"):
            start_time = time.process_time()
            ray_micro.train(data, "label", max_genes=max_genes, engine="local")
            seconds[max_genes] = round(time.process_time() - start_time, 1)
        print(name, seconds)


def main() -> None:
    pairs = list(iterate_pairs())
    print(f"The bare formula of {PANEL_SIZE} genes on {len(pairs)} pairs, by constants")
    selectors = choose_selectors(pairs)
    for size in (PANEL_SIZE, *OTHER_PANEL_SIZES):
        print(f"\n{size} genes, with the constants that were best on the other tasks")
        print_transfer(pairs, size, selectors)
    print(f"\n{PANEL_SIZE} genes, with the default constants")
    print_transfer(pairs, PANEL_SIZE, dict.fromkeys(selectors, Contrast()))
    print("\nThe bare formula, by search method")
    print_swarm_comparison(pairs)
    print("\nWithin one lab, by panel size")
    print_within_lab()
    print("\nCPU seconds to train, by max_genes")
    print_training_times()
