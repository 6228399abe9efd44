"""Decision thresholds and incremental value of the default method, in simulated studies."""

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.stats import norm

from ray_micro import train
from ray_micro.arrays import Floats

STUDY_COUNT = 100
GENE_COUNT = 300
CLINICAL_AUC = 0.7


def simulate_samples(rng: np.random.Generator, y: np.ndarray, effect_size: float) -> Floats:
    """Simulate log-scale samples in which 20 genes are `effect_size` higher where `y` is 1."""
    X = rng.normal(np.linspace(5, 11, GENE_COUNT), 1, (len(y), GENE_COUNT))
    X[:, :: GENE_COUNT // 20] += effect_size * y[:, None]
    return X


def measure_sensitivity(seed: int, case_count: int, effect_size: float) -> float:
    """Train for 95% sensitivity, and return the sensitivity on 1,000 new cases."""
    rng = np.random.default_rng([seed, case_count])
    y = np.repeat([0, 1], [100, case_count])
    X = simulate_samples(rng, y, effect_size)
    model = train(X, y, positive=1, sensitivity=0.95, folds=2, engine="local").model
    predictions = model.classify(simulate_samples(rng, np.ones(1000), effect_size))
    return float(np.mean(np.array(predictions.predicted) == 1))


def estimate_incremental_value(seed: int, true_gain: float) -> tuple[bool, float]:
    """Return whether the AUC gain is significant, and its estimate.

    Expression measures the covariate, and a latent factor that adds `true_gain` to the AUC.
    """
    rng = np.random.default_rng([seed, 1])
    y = np.arange(200) % 2
    clinical_effect, joint_effect = 2**0.5 * norm.ppf([CLINICAL_AUC, CLINICAL_AUC + true_gain])
    age = rng.normal(clinical_effect * y)
    latent_factor = rng.normal((joint_effect**2 - clinical_effect**2) ** 0.5 * y)
    X = simulate_samples(rng, y, 0)
    X[:, 1::15] += age[:, None]
    X[:, 2::15] += latent_factor[:, None]
    results = train(X, y, covariates=pd.DataFrame({"age": age}), engine="local")
    metrics = results.metrics["covariates"]
    return metrics["adds_value"], metrics["gain"]


def main() -> None:
    parallel = Parallel(-1)
    seeds = range(STUDY_COUNT)
    for case_count, effect_size in (50, 0.4), (100, 0.8):
        sensitivities = parallel(
            delayed(measure_sensitivity)(seed, case_count, effect_size) for seed in seeds
        )
        low, high = np.quantile(sensitivities, [0.05, 0.95])
        print(
            f"95% sensitivity target, {case_count} cases: mean {np.mean(sensitivities):.1%} "
            f"(5th to 95th percentile {low:.0%} to {high:.0%})"
        )
    for true_gain in 0, 0.1:
        estimates = parallel(delayed(estimate_incremental_value)(seed, true_gain) for seed in seeds)
        significant_fraction, mean_gain = np.mean(estimates, axis=0)
        print(
            f"True AUC gain {true_gain}: significant in {significant_fraction:.0%}, "
            f"mean estimate {mean_gain:+.3f}"
        )
