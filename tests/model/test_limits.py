import numpy as np
import pytest
from scipy import stats

from ray_micro.model.domain.limits import (
    FALSE_ALARM_RATE,
    compute_prediction_interval,
    compute_t_multiplier,
)
from ray_micro.model.domain.novelty import NoveltyDetector


def test_multiplier_matches_normal_prediction_interval():
    expected = stats.t.interval(1 - FALSE_ALARM_RATE, 9, scale=np.sqrt(1.1))[1]
    assert compute_t_multiplier(10) == pytest.approx(expected)


@pytest.mark.parametrize("n_samples", [10, 100])
def test_interval_has_nominal_false_alarm_rate(n_samples):
    draws = np.random.default_rng(0).normal(size=(300, n_samples))
    low, high = np.transpose(
        [compute_prediction_interval(values, FALSE_ALARM_RATE, 1) for values in draws]
    )
    rate = np.mean(stats.norm.cdf(low) + stats.norm.sf(high))
    assert FALSE_ALARM_RATE / 2 < rate < 2 * FALSE_ALARM_RATE


def test_permuted_genes_are_detected_without_gene_levels():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(260, 4)) @ rng.normal(size=(4, 300)) + rng.normal(size=(260, 300))
    detector = NoveltyDetector.fit(values[:60], np.arange(60) % 2, np.arange(60), 2, seed=0)
    assert np.mean(detector.compute_novelty_scores(values[60:]) > 1) <= 0.03
    assert np.mean(detector.compute_novelty_scores(rng.permuted(values[60:], axis=1)) > 1) >= 0.97


@pytest.mark.parametrize("n_genes", [30, 1000])
def test_false_alarms_are_rare_if_permuted_genes_are_undetectable(n_genes):
    values = np.random.default_rng(0).normal(size=(600, n_genes))
    detector = NoveltyDetector.fit(values[:100], np.arange(100) % 2, np.arange(100), 1, seed=0)
    assert np.mean(detector.compute_novelty_scores(values[100:]) > 1) <= 2 * FALSE_ALARM_RATE


@pytest.mark.parametrize("scaled_count", [30, 230], ids=["training", "all"])
def test_permuted_genes_are_detected_in_z_scores(scaled_count):
    """The shared factor explains less of a sample than leaving it out of 30 adds to its error."""
    rng = np.random.default_rng(0)
    values = np.outer(rng.choice([-0.35, 0.35], 230), rng.normal(size=1000))
    values += rng.normal(size=values.shape)
    values = (values - values[:scaled_count].mean(axis=0)) / values[:scaled_count].std(axis=0)
    detector = NoveltyDetector.fit(values[:30], np.arange(30) % 2, np.arange(30), 1, seed=0)
    assert np.mean(detector.compute_novelty_scores(values[30:]) > 1) <= 0.05
    assert np.mean(detector.compute_novelty_scores(rng.permuted(values[30:], axis=1)) > 1) >= 0.9
