import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from ray_micro.metrics.intervals import compute_wilson_interval


@pytest.mark.parametrize("correct_count", [0, 7, 20])
def test_wilson_interval_matches_scipy(correct_count):
    binomial_test = stats.binomtest(correct_count, 20)
    expected_low = binomial_test.proportion_ci(method="wilson").low
    expected_high = binomial_test.proportion_ci(method="wilsoncc").high
    actual = compute_wilson_interval(np.array(correct_count / 20), np.array(20.0))
    assert_allclose(actual, (expected_low, expected_high), atol=1e-6)
