import os
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests marked slow")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if item.get_closest_marker("slow") and not config.getoption("--slow"):
            item.add_marker(pytest.mark.skip(reason="requires --slow"))
        # One worker runs each file, whose tests share fixtures. One runs all server tests, because
        # some of Serve's ports are not configurable.
        uses_serve = item.path.parent.name == "serve" or "serving" in item.path.name
        item.add_marker(pytest.mark.xdist_group("serve" if uses_serve else item.path.stem))


@pytest.fixture(scope="session")
def real_data():
    """Return the directory of public data sets (sets/, cohorts/) and example files (files/)."""
    directory = os.environ.get("RAY_MICRO_DATA")
    if not directory:
        pytest.skip("set RAY_MICRO_DATA to the directory of real data sets")
    return Path(directory).resolve()


@pytest.fixture(scope="session")
def ray_engine():
    """Yield one embedded Ray engine for the whole session."""
    from ray_micro.engine import open_engine

    with open_engine("ray") as engine:
        yield engine


@pytest.fixture(scope="session")
def real_set(real_data):
    """Return a cached reader of the labelled data set `name`, filtered by `where`."""
    from ray_micro import read_expression

    @cache
    def read_study(name, *where):
        directory = real_data / "sets" / name
        return read_expression(
            directory / "expression.tsv.gz", samples=directory / "samples.tsv", where=where
        )

    return read_study


@pytest.fixture(scope="session")
def simulate():
    """Return a simulator of log-scale (X, y), where X has shape (`n`, `genes`).

    Each class but the first has `planted` marker genes, which are `shift` higher.
    """

    def simulate_samples(n=60, genes=300, classes=2, planted=10, shift=2.0, seed=0):
        rng = np.random.default_rng(seed)
        y = rng.permutation(np.arange(n) % classes)
        X = rng.normal(size=(n, genes)) + np.random.default_rng(genes).uniform(4, 12, genes)
        for label in range(1, classes):
            X[y == label, (label - 1) * planted : label * planted] += shift
        return X.astype(np.float32), np.array(list("ABCDEFGHIJ"))[y]

    return simulate_samples


@pytest.fixture(scope="session")
def expression():
    """Return a factory that wraps `X` in an Expression, with `fields` as annotations.

    `genes` are the suffixes of the gene ids, and default to the column indices.
    """
    from ray_micro.expression import ArrayMatrix, Expression

    def create_expression(X, genes=None, **fields):
        gene_ids = [f"G{suffix}" for suffix in (range(X.shape[1]) if genes is None else genes)]
        sample_ids = [f"S{row}" for row in range(len(X))]
        fields = {name: list(map(str, values)) for name, values in fields.items()}
        return Expression(ArrayMatrix(np.asarray(X, np.float32)), gene_ids, sample_ids, fields)

    return create_expression


@pytest.fixture(scope="session")
def lab_samples():
    """Return a simulator of log-scale (X, y) with `n` samples of 600 genes and a batch effect.

    `lab` seeds the per-gene batch effect, whose standard deviation is `offsets`. In every lab,
    class B is `shift` higher in the first 30 genes and `shift` lower in the next 30.
    """

    def simulate_lab_samples(lab, n=40, shift=1.5, offsets=1.5, seed=0, labels="AB"):
        y = np.resize(list(labels), n)
        gene_means = np.random.default_rng(0).uniform(6, 12, 600)
        gene_means += offsets * np.random.default_rng([lab, 1]).normal(size=600)
        X = np.random.default_rng([lab, seed, 2]).normal(gene_means, 0.7, (n, 600))
        X[y == "B", :60] += shift * np.repeat([1, -1], 30)
        return X, y

    return simulate_lab_samples


@pytest.fixture(scope="session")
def real_cohort(real_data):
    """Return a reader of the cohorts of `task` at `indices`, in order of directory name."""
    from ray_micro import read_expression

    def read_cohorts(task, *indices):
        all_directories = sorted((real_data / "cohorts" / task).glob("*/"))
        directories = [all_directories[index] for index in indices]
        return read_expression(
            [directory / "expression.tsv.gz" for directory in directories],
            samples=[directory / "samples.tsv" for directory in directories],
        )

    return read_cohorts
