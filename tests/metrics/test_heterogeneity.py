import numpy as np
import pytest
from scipy import stats

from ray_micro.metrics.heterogeneity import (
    compute_heterogeneity_p_value,
    compute_prediction_interval,
)


def test_prediction_interval_matches_r():
    values = np.array([0.71, 0.83, 0.78, 0.66, 0.8, 0.75])
    # R 4.2: predict(lm(values ~ 1), data.frame(row.names = 1), interval = "prediction").
    interval = compute_prediction_interval(values[:, None] + [0, -0.05, 0.05])
    assert interval == pytest.approx((0.582273, 0.927727))


def test_prediction_interval_of_equal_cohorts_reflects_sampling_error():
    low, high = compute_prediction_interval([(1, 0.9, 1)] * 3)
    assert (low, high) == pytest.approx((1 - 0.1 * np.sqrt(4 / 3), 1))
    assert compute_prediction_interval([(1, 0.9, 1)]) is None


def test_heterogeneity_test_is_cochran_q_for_symmetric_intervals():
    values = np.array([0.6, 0.72, 0.8])
    errors = np.array([0.05, 0.03, 0.08])
    mean = np.average(values, weights=errors**-2)
    expected = stats.chi2(2).sf(np.square((values - mean) / errors).sum())
    limits = stats.norm.interval(0.95, values, errors)
    assert compute_heterogeneity_p_value(np.transpose([values, *limits])) == pytest.approx(
        expected, rel=1e-4
    )
