"""Small studies that exercise the report's edge cases. Each is trained once per session."""

from dataclasses import replace

import numpy as np
import pytest

from ray_micro.expression import ArrayMatrix, Expression
from ray_micro.study.study import Study
from ray_micro.training.config import load_config
from ray_micro.training.plan import make_plan
from ray_micro.workflow.assessment import CVSettings
from ray_micro.workflow.compare import compare_methods
from ray_micro.workflow.train import run_training


def simulate_study(
    class_sizes,
    n_genes=200,
    shift=3.0,
    seed=0,
    genes=(),
    samples=(),
    groups=None,
    batches=None,
    **expression_fields,
):
    """Return a study in which each class has up to 5 marker genes, raised by `shift`."""
    n_classes = len(class_sizes)
    y = np.repeat(np.arange(n_classes), list(class_sizes.values()))
    X = np.random.default_rng(seed).normal(8, 1, (len(y), n_genes))
    markers = np.arange(min(n_genes, 5 * n_classes))
    X[:, markers] += shift * (y[:, None] == markers % n_classes)
    genes = [*genes, *(f"gene{index}" for index in range(len(genes), n_genes))]
    samples = [*samples, *(f"sample{index}" for index in range(len(samples), len(y)))]
    data = Expression(ArrayMatrix(X.astype(np.float32)), genes, samples, **expression_fields)
    return Study.from_inputs(data, np.array(list(class_sizes))[y], groups, batches)


def build_plan(study, methods, config=None, **options):
    return make_plan(methods, load_config(config), len(study.data.genes), **options)


def train_study(study, method="ttest+ridge", cv=None, **options):
    plan = build_plan(study, [method], **options)
    return run_training(study, plan, cv or CVSettings(folds=3), "local")


@pytest.fixture(scope="session")
def make_study():
    return simulate_study


@pytest.fixture(scope="session")
def make_run():
    return train_study


@pytest.fixture(scope="session")
def injection_names():
    """Names that a browser, spreadsheet, terminal or template engine could interpret."""
    return [
        "<script>alert(1)</script>",
        "$x$",
        "=1+1",
        "[bold]",
        "a\tb",
        "\x1b[31m&amp;",
        "{{ 7*7 }}",
    ]


@pytest.fixture(scope="session")
def full_run(injection_names):
    """A run with every optional part of the report, and `injection_names` in every text field."""
    study = simulate_study(
        dict.fromkeys(injection_names[:5], 12),
        genes=injection_names,
        samples=injection_names,
        batches=[injection_names[index % 7] for index in range(60)],
        descriptions=(injection_names * 30)[:200],
        notes=(injection_names[0],),
    )
    study.data.matrix.values[1] = study.data.matrix.values[0] + 0.001  # a near-duplicate
    y = study.y.copy()
    y[2] = y[-1]  # a label error
    cv = CVSettings(folds=3, repeats=2, permutations=2)
    config = {"ensemble": ["ttest+ridge", "ttest+hknnsvm", "pgso+ridge"], "inner_folds": 2}
    return train_study(replace(study, y=y), "ensemble", cv, config=config, seed=7)


@pytest.fixture(scope="session")
def many_class_run():
    class_sizes = {
        f"Undifferentiated pleomorphic sarcoma, WHO type {index}, of deep soft tissue": 3
        + index % 5
        for index in range(32)
    }
    return train_study(simulate_study(class_sizes, shift=2))


@pytest.fixture(scope="session")
def many_sample_run():
    return train_study(simulate_study({"common": 9000, "rare": 1000}, n_genes=40, shift=0.5))


@pytest.fixture(scope="session")
def six_sample_run():
    return train_study(simulate_study({"a": 3, "b": 3}, shift=8), max_genes=1, reference_genes=4)


@pytest.fixture(scope="session")
def single_feature_run():
    return train_study(simulate_study({0: 20, 1: 20}, n_genes=1), "logistic")


@pytest.fixture(scope="session")
def comparison():
    study = simulate_study({"a": 40, "b": 40}, n_genes=1500, shift=1.5)
    plan = build_plan(study, ["knn", "ttest+ridge", "ttest+logistic"], {"steps": {"knn": {"k": 1}}})
    return compare_methods(study, plan, CVSettings(folds=3), "local")


@pytest.fixture(
    scope="session",
    params=[
        "full_run",
        "many_class_run",
        "many_sample_run",
        "six_sample_run",
        "single_feature_run",
    ],
)
def any_run(request):
    return request.getfixturevalue(request.param)
