from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from ray_micro.engine import open_engine
from ray_micro.errors import InputError
from ray_micro.methods.selection.swarm.fitness import (
    compute_fuzzy_dependencies,
    encode_fuzzy_tables,
)
from ray_micro.methods.selection.swarm.rough_sets import dependency
from ray_micro.methods.selection.swarm.search import run_swarms
from ray_micro.methods.selection.swarm.settings import SwarmSettings
from ray_micro.methods.serial import create_serial_pool

SWARM_SETTINGS = st.fixed_dictionaries(
    {
        "fitness": st.sampled_from(["fuzzy", "crisp"]),
        "update": st.sampled_from(["sparse", "sigmoid"]),
        "genetic": st.booleans(),
        "particles": st.integers(2, 7),
        "iterations": st.integers(1, 6),
        "max_samples": st.sampled_from([10, 500]),
    }
)


def run_search(tables, max_genes=10, seed=0, workers=create_serial_pool, **settings):
    settings = SwarmSettings(**settings)
    return run_swarms(tables, max_genes=max_genes, settings=settings, seed=seed, workers=workers)


@st.composite
def draw_edge_case_table(draw):
    """Draw a read-only table of any shape, with singleton classes and constant genes."""
    class_sizes = draw(st.lists(st.integers(1, 12), min_size=1, max_size=5))
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    y = rng.permutation(np.repeat(range(len(class_sizes)), class_sizes))
    X = rng.normal(size=(len(y), draw(st.integers(1, 30))))
    X[:, rng.random(X.shape[1]) < draw(st.sampled_from([0, 0.6, 1]))] = 0.1
    X.flags.writeable = False
    return X, y


@given(draw_edge_case_table(), st.integers(1, 12), SWARM_SETTINGS)
def test_result_is_valid_subset_with_monotonic_history(table, max_genes, settings):
    (result,) = run_search([table], max_genes, **settings)
    assert 1 <= len(result.genes) <= max_genes
    assert result.genes.tolist() == sorted(set(result.genes) & set(range(table[0].shape[1])))
    assert 0 <= result.fitness == result.fitness_history[-1] <= 1 + 1e-6
    assert (np.diff(result.fitness_history) >= 0).all()
    assert result.evaluation_count == settings["particles"] * len(result.fitness_history)


@given(
    st.lists(draw_edge_case_table(), min_size=2, max_size=4),
    SWARM_SETTINGS,
    st.sampled_from([2, 3, "particles"]),
)
def test_result_is_independent_of_other_tables_and_worker_count(tables, settings, actors):
    with open_engine("local") as engine:
        results = run_search(tables, workers=engine.open_pool, actors=actors, **settings)
    for table, result in zip(tables, results, strict=True):
        (expected,) = run_search([table], **settings)
        assert result.genes.tolist() == expected.genes.tolist()
        assert result.fitness_history.tolist() == expected.fitness_history.tolist()


@pytest.mark.parametrize("update", ["sparse", "sigmoid"])
def test_reported_fitness_matches_returned_genes(update):
    rng = np.random.default_rng(0)
    X = rng.integers(3, size=(60, 9)).astype(float)
    y = rng.integers(2, size=60)
    # Two equal rows with different labels keep the dependency of all genes below 1.
    X[1] = X[0]
    y[:2] = (0, 1)

    (crisp_result,) = run_search([(X, y)], 4, fitness="crisp", update=update, alpha=0.8)
    relative_dependency = dependency(X, y, crisp_result.genes) / dependency(X, y)
    sparsity = (9 - len(crisp_result.genes)) / 9
    assert crisp_result.fitness == pytest.approx(0.8 * relative_dependency + 0.2 * sparsity)

    (fuzzy_result,) = run_search([(X, y)], 4, update=update, alpha=1)
    values, labels = encode_fuzzy_tables([(X, y)], 4)
    subsets = fuzzy_result.genes.astype(np.int32)[None, None]
    assert fuzzy_result.fitness == compute_fuzzy_dependencies(values, labels, subsets).item()


@pytest.mark.parametrize("update", ["sparse", "sigmoid"])
@pytest.mark.parametrize("seed", range(12))
def test_crisp_swarm_finds_minimum_reduct(update, seed):
    rng = np.random.default_rng(seed)
    X = rng.integers(2 + seed % 2, size=(40, 10))
    # The labels are the parity of two or three genes, or random.
    parity = X[:, rng.choice(10, 2 + seed % 3 % 2, replace=False)].sum(axis=1) % 2
    y = parity if seed % 3 < 2 else rng.integers(3, size=40)
    full_dependency = dependency(X, y)
    subsets = (subset for size in range(1, 11) for subset in combinations(range(10), size))
    minimum_reduct = next(genes for genes in subsets if dependency(X, y, genes) == full_dependency)
    (result,) = run_search([(X.astype(float), y)], seed=seed, fitness="crisp", update=update)
    assert dependency(X, y, result.genes) == full_dependency
    assert len(result.genes) == len(minimum_reduct)


@pytest.mark.parametrize("seed", range(5))
def test_default_swarm_finds_xor_gene_pair(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(160, 12))
    bits = rng.integers(2, size=(160, 2))
    X[:, [7, 11]] = 2 * bits + 0.3 * X[:, [7, 11]]
    (result,) = run_search([(X, bits[:, 0] ^ bits[:, 1])], 2, seed)
    assert result.genes.tolist() == [7, 11]


def test_default_swarm_matches_exhaustive_search():
    rng = np.random.default_rng(0)
    y = np.arange(60) % 3
    tables = [(rng.normal(size=(60, 14)) + rng.normal(size=(3, 14))[y], y) for _ in range(10)]
    subsets = [[*c, -1, -1, -1][:4] for size in range(1, 5) for c in combinations(range(14), size)]
    subsets = np.array(subsets, np.int32)[:, None].repeat(10, axis=1)
    values, labels = encode_fuzzy_tables(tables, 4)
    expected = compute_fuzzy_dependencies(values, labels, subsets).max(axis=0)
    assert [result.fitness for result in run_search(tables, 4, alpha=1)] == expected.tolist()


def test_subsampling_preserves_marker_of_rare_class():
    y = np.repeat([0, 1, 2], [3000, 3000, 5])
    X = np.random.default_rng(0).normal(size=(len(y), 12))
    X[y == 1, 4] += 4
    X[y == 2, 9] += 4
    assert run_search([(X, y)], 2, max_samples=60)[0].genes.tolist() == [4, 9]


def test_noiseless_marker_is_selected_among_constant_genes():
    X = np.full((20, 8), 0.1)
    y = np.arange(20) % 2
    X[:, 5] = y
    assert run_search([(X, y)])[0].genes.tolist() == [5]


def test_seed_and_settings_change_fitness_history():
    table = (np.random.default_rng(0).normal(size=(40, 100)), np.arange(40) % 2)
    variants = [{}, {"seed": 1}, {"genetic": False}, {"update": "sigmoid"}, {"fitness": "crisp"}]
    results = [run_search([table], **variant)[0] for variant in variants]
    assert len({result.fitness_history.tobytes() for result in results}) == 5


def test_missing_values_raise_input_error():
    with pytest.raises(InputError, match="missing"):
        run_search([(np.array([[1.0], [np.nan]]), np.array([0, 1]))])


@pytest.mark.parametrize(
    "settings", [{"particles": 1}, {"actors": 0}, {"alpha": 0}, {"partcles": 9}]
)
def test_invalid_settings_raise_validation_error(settings):
    with pytest.raises(ValidationError):
        SwarmSettings(**settings)
