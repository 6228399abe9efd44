"""Coverage of the 95% CI, and permutation p-values under the null, in simulated studies."""

import numpy as np
from joblib import Parallel, delayed
from scipy import stats
from sklearn.metrics import balanced_accuracy_score

from ray_micro import ExpressionClassifier, evaluate
from ray_micro.arrays import Floats, Ints
from ray_micro.study.study import Study
from ray_micro.training.config import Config
from ray_micro.training.plan import make_plan
from ray_micro.workflow.assessment import CVSettings
from ray_micro.workflow.compare import compare_methods

STUDY_COUNT = 100
GENE_COUNT = 300
TEST_SAMPLE_COUNT = 4000
EFFECT_SIZES_BY_CLASS_SIZES = {
    (3, 3): (2, 3.5),
    (4, 4): (1.7, 3),
    (3,) * 20: (1.8,),
    (4,) * 20: (1.5,),
    (30, 30): (0, 0.75, 1.4),
    (45, 15): (0, 0.75, 1.4),
}


def simulate_samples(
    rng: np.random.Generator, class_sizes: tuple[int, ...], effect_size: float
) -> tuple[Floats, Ints]:
    """Simulate (X, y). Each class but the first has 10 genes that are `effect_size` higher."""
    y = np.repeat(np.arange(len(class_sizes)), class_sizes)
    X = rng.normal(size=(len(y), GENE_COUNT))
    return X + effect_size * (y[:, None] - 1 == np.arange(GENE_COUNT) // 10), y


def simulate_interval(
    seed: int, class_sizes: tuple[int, ...], effect_size: float
) -> tuple[float, float, float]:
    """Return the final model's balanced accuracy on new samples, and the bounds of its 95% CI."""
    rng = np.random.default_rng(seed)
    X, y = simulate_samples(rng, class_sizes, effect_size)
    test_class_sizes = (TEST_SAMPLE_COUNT // len(class_sizes),) * len(class_sizes)
    X_test, y_test = simulate_samples(rng, test_class_sizes, effect_size)
    y_predicted = ExpressionClassifier().fit(X, y).predict(X_test)
    low, high = evaluate(X, y).balanced_accuracy_interval
    return balanced_accuracy_score(y_test, y_predicted), low, high


def simulate_null_p_value(seed: int) -> float:
    X, y = simulate_samples(np.random.default_rng(seed), (20, 20), effect_size=0)
    plan = make_plan(["ttest+ridge"], Config(inner_folds=3), GENE_COUNT, seed=seed)
    cv = CVSettings(folds=5, permutations=19)
    comparison = compare_methods(Study.from_inputs(X, y), plan, cv, "local")
    permutation_test = comparison.assessments[0].permutations
    assert permutation_test
    return permutation_test.p_value


def main() -> None:
    parallel = Parallel(-1)
    seeds = range(STUDY_COUNT)
    print(f"The default ensemble, {STUDY_COUNT} studies in each row")
    for class_sizes, effect_sizes in EFFECT_SIZES_BY_CLASS_SIZES.items():
        for effect_size in effect_sizes:
            results = parallel(
                delayed(simulate_interval)(seed, class_sizes, effect_size) for seed in seeds
            )
            true_accuracy, low, high = np.array(results).T
            coverage = np.mean((low <= true_accuracy) & (true_accuracy <= high))
            print(
                f"{len(class_sizes)} classes of {sorted(set(class_sizes))}: "
                f"true accuracy {true_accuracy.mean():.2f}, coverage {coverage:.1%}, "
                f"width {np.mean(high - low):.2f}"
            )
    p_values = np.array(parallel(delayed(simulate_null_p_value)(seed) for seed in seeds))
    histogram = np.bincount(np.ceil(p_values * 5 - 1e-9).astype(int) - 1)
    print(
        f"Permutation p-values under the null: mean {p_values.mean():.2f}, "
        f"{np.mean(p_values <= 0.05):.1%} at or below 0.05, five-bin histogram "
        f"{histogram.tolist()} (chi-squared p = {stats.chisquare(histogram).pvalue:.2f})"
    )
