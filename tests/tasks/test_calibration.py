import numpy as np
import pytest
from scipy import optimize
from scipy.special import log_softmax

from ray_micro.tasks.calibration import fit_ensemble_weights, fit_inverse_temperatures


def test_inverse_temperature_minimizes_log_loss():
    y = np.arange(3000) % 3
    scores = 40 * (np.random.default_rng(0).normal(size=(3000, 3)) + np.eye(3)[y])

    def compute_log_loss(factor):
        return -log_softmax(factor * scores, axis=1)[np.arange(3000), y].mean()

    expected = optimize.minimize_scalar(compute_log_loss, bounds=(0, 1)).x
    # The tolerance allows for the smoothed targets.
    assert fit_inverse_temperatures(scores[None], y)[0] == pytest.approx(expected, rel=0.01)


def test_constant_candidate_has_no_ensemble_weight():
    scores = np.random.default_rng(0).normal(size=(2, 30, 2))
    scores[1] = [0.3, 0.7]
    assert fit_ensemble_weights(scores, np.arange(30) % 2, is_ensemble=True).weights[1] == 0
