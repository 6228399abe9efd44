import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import RepeatedStratifiedKFold, StratifiedGroupKFold

from ray_micro.model_selection.splits import make_repeated_splits, permute_target
from ray_micro.study.stratification import encode_by_first_occurrence
from ray_micro.study.study import Study

pytestmark = pytest.mark.filterwarnings("ignore:The least populated class")


def build_study(y, groups=None):
    return Study.from_inputs(np.zeros((len(y), 1)), y, groups)


def compute_imbalance(y, test_sets):
    """Return the standard deviation over folds of each class's tested fraction, on average."""
    fractions = [np.bincount(y[test], minlength=3) / np.bincount(y) for test in test_sets]
    return np.std(fractions, axis=0).mean()


@given(st.lists(st.integers(0, 4), min_size=26, max_size=80), st.integers(2, 6), st.integers(0, 99))
def test_ungrouped_folds_match_scikit_learn(labels, fold_count, seed):
    y = np.unique(labels, return_inverse=True)[1]
    splitter = RepeatedStratifiedKFold(n_splits=fold_count, n_repeats=2, random_state=seed)
    expected = [test.tolist() for _, test in splitter.split(y, y)]
    splits = make_repeated_splits(build_study(y), fold_count, 2, seed)
    assert [split.test.tolist() for split in splits] == expected


@pytest.mark.parametrize("is_paired", [False, True])
def test_grouped_folds_keep_groups_and_are_as_balanced_as_scikit_learn(is_paired):
    actual_imbalances = []
    reference_imbalances = []
    for seed in range(30):
        rng = np.random.default_rng(seed)
        groups = encode_by_first_occurrence(rng.integers(0, 50, 150))
        y = rng.choice(3, 150, p=[0.6, 0.25, 0.15])
        y = y if is_paired else y[groups]
        splits = make_repeated_splits(build_study(y, groups), 5, 1, seed)
        test_sets = [split.test for split in splits]
        assert sorted(np.concatenate(test_sets)) == list(range(150))
        for split in splits:
            assert not np.isin(groups[split.test], groups[split.train.rows]).any()
        actual_imbalances.append(compute_imbalance(y, test_sets))
        reference = StratifiedGroupKFold(5, shuffle=True, random_state=seed).split(y, y, groups)
        reference_imbalances.append(compute_imbalance(y, [test for _, test in reference]))
    assert np.mean(actual_imbalances) < 1.05 * np.mean(reference_imbalances)


def test_every_fold_tests_each_class_with_enough_groups():
    groups = np.repeat(np.arange(25), [9, 1, 1, 1, 1, *[2] * 20])
    y = (groups >= 5).astype(int)
    splits = make_repeated_splits(build_study(y, groups), 5, 2, 0)
    assert all(set(y[split.test]) == {0, 1} for split in splits)
    test_sets = [tuple(split.test) for split in splits]
    assert set(test_sets[:5]) != set(test_sets[5:])


@pytest.mark.parametrize("seed", range(5))
def test_permutation_preserves_group_structure(seed):
    y = np.concatenate([np.repeat(np.arange(20) % 2, 2), np.tile([0, 1], 10)])
    study = build_study(y, groups=np.repeat(np.arange(30), 2))
    permuted = permute_target(study, np.random.default_rng(seed)).y.reshape(30, 2)
    assert (permuted[:20, 0] == permuted[:20, 1]).all()
    assert permuted[:20].sum() == 20
    assert (permuted[20:].sum(axis=1) == 1).all()
    assert (permuted.ravel() != y).any()
