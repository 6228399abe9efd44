import numpy as np
import pytest
from scipy import stats

from ray_micro.tasks.classification import ClassificationTask
from ray_micro.tasks.comparison import compare_outputs

TASK = ClassificationTask(["A", "B"])


def compare_calls(correct, reference_correct, y, groups=None, cohorts=None):
    first, second = (
        TASK.compute_outputs(np.eye(2)[np.where(mask, y, 1 - y)])
        for mask in (correct, reference_correct)
    )
    groups = np.arange(len(y)) if groups is None else groups
    rows = np.arange(len(y))
    return compare_outputs(TASK, first, second, rows, y, groups, cohorts, cross_validated=False)


def simulate_calls(sample_count, seed=0):
    first, second = np.random.default_rng(seed).random((2, sample_count)) < [[0.85], [0.7]]
    return first, second, np.arange(sample_count) % 3 // 2


@pytest.mark.parametrize(("sample_count", "tolerance"), [(240, 0.02), (1500, 0.1)])
def test_difference_in_balanced_accuracy_matches_welch_interval(sample_count, tolerance):
    """The pseudocount widens the CI slightly. Above 300 patients, the blocks add random error."""
    first, second, y = simulate_calls(sample_count)
    halves = (first.astype(float) - second) / 2
    expected = stats.ttest_ind(halves[y == 0], -halves[y == 1], equal_var=False)
    low, high = expected.confidence_interval()
    difference = compare_calls(first, second, y)
    assert difference.value == pytest.approx((low + high) / 2)
    assert np.ptp(difference.interval) == pytest.approx(high - low, rel=tolerance)
    assert difference.is_significant


def test_repeated_samples_do_not_narrow_interval():
    calls = simulate_calls(60)
    repeated = compare_calls(*(np.tile(array, 3) for array in calls), np.arange(180) % 60)
    assert repeated.interval == pytest.approx(compare_calls(*calls).interval)


def test_equal_calls_have_interval_of_positive_width():
    first, _, y = simulate_calls(30)
    difference = compare_calls(first, first, y)
    assert (difference.value, difference.p_value) == (0, 1)
    assert difference.interval[1] > 1 / 30


def test_cohorts_have_equal_weights_and_one_class_cohort_is_excluded():
    first, second, y = simulate_calls(100)
    cohorts = np.repeat([0, 1, 2], [30, 60, 10])
    y[cohorts == 2] = 0
    masks = cohorts == [[0], [1], [2]]
    small, large, single = (compare_calls(first[mask], second[mask], y[mask]) for mask in masks)
    assert single is None
    difference = compare_calls(first, second, y, cohorts=cohorts)
    assert difference.value == pytest.approx((small.value + large.value) / 2)
