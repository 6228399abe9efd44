"""False positives in structured null studies, and single-value outliers, with default options."""

from dataclasses import replace

import numpy as np
from benchmarks.common import create_expression, read_study_arrays
from joblib import Parallel, delayed

from ray_micro import Expression, ExpressionClassifier, evaluate
from ray_micro.arrays import Floats, Ints

SEED_COUNT = 20
GENE_COUNT = 1000
SPIKE_IN_COUNT = 92
CORRUPTED_GENE_COUNT = 10
NULL_DESIGNS = ("donors", "undeclared lanes", "six replicates", "unequal sites", "batch-centred")
LEAK_DESIGNS = ("shared patients", "unequal depth", "spike-in mix", "SMOTE")
OUTLIER_STUDIES = ("prostate", "leukemia", "colon", "srbct", "all_subtype", "breast_rnaseq")


def create_study(X: Floats, **columns: Ints) -> Expression:
    fields = {name: [f"{name}{code}" for code in codes] for name, codes in columns.items()}
    return create_expression(X.astype(np.float32), fields)


def simulate_null_study(design: str, seed: int) -> Expression:
    """Simulate one of `NULL_DESIGNS`: correlated samples, and no class effect on expression."""
    rng = np.random.default_rng(seed)
    gene_means = rng.uniform(4, 12, GENE_COUNT)

    def simulate_groups(group_count: int, group_size: int, noise_sd: float) -> tuple[Floats, Ints]:
        groups = np.repeat(np.arange(group_count), group_size)
        X = rng.normal(gene_means, 1, (group_count, GENE_COUNT))[groups]
        return X + rng.normal(0, noise_sd, X.shape), groups

    if design == "donors":
        X, donors = simulate_groups(8, 25, noise_sd=2)
        return create_study(X, label=donors % 2, donor=donors)
    if design == "undeclared lanes":
        X, patients = simulate_groups(20, 2, noise_sd=0)
        return create_study(rng.poisson(2 ** (X - 5)), label=patients % 2)
    if design == "six replicates":
        X, patients = simulate_groups(16, 6, noise_sd=0.4)
        return create_study(X, label=patients % 2)
    X, sites = simulate_groups(4, 40, noise_sd=1.5)
    y = (rng.random(len(X)) < np.where(sites % 2, 0.8, 0.2)).astype(int)
    if design == "batch-centred":
        site_means = np.array([X[sites == site].mean(axis=0) for site in np.unique(sites)])
        X += gene_means - site_means[sites]
    return create_study(X, label=y, site=sites)


def simulate_leak(design: str, seed: int) -> Expression:
    """Simulate one of `LEAK_DESIGNS`: 60 samples, whose classes differ only by an artifact."""
    rng = np.random.default_rng(seed)
    y = np.repeat([0, 1], 30)
    X = rng.normal(rng.uniform(4, 12, GENE_COUNT), 1, (len(y), GENE_COUNT))
    if design == "shared patients":
        rows = np.r_[0:45, 15:60]
        cohorts = np.repeat([0, 1], 45)
        X = X[rows] + rng.normal(0, 1.5, (2, GENE_COUNT))[cohorts]
        X += rng.normal(0, 0.5, X.shape)
        return create_study(X, label=rng.permutation(y)[rows], cohort=cohorts)
    if design == "unequal depth":
        depths = rng.lognormal(np.log(20) * y, 0.5)
        return create_study(rng.poisson(2 ** (X - 8) * depths[:, None]), label=y)
    if design == "spike-in mix":
        X[y == 1, :SPIKE_IN_COUNT] += np.resize([2, 0, -0.6, -1], SPIKE_IN_COUNT)
        data = create_study(X, label=y)
        spike_ins = [f"ERCC-{index:05}" for index in range(SPIKE_IN_COUNT)]
        return replace(data, genes=spike_ins + data.genes[SPIKE_IN_COUNT:])
    first_rows = rng.integers(10, size=20)
    second_rows = (first_rows + rng.integers(1, 10, 20)) % 10
    X[10:30] = X[first_rows] + rng.random((20, 1)) * (X[second_rows] - X[first_rows])
    return create_study(X, label=y)


def is_false_positive(design: str, seed: int) -> bool:
    simulate = simulate_leak if design in LEAK_DESIGNS else simulate_null_study
    return evaluate(simulate(design, seed), "label", engine="local").beats_chance


def evaluate_outliers(name: str, max_genes: int | None) -> str:
    """Corrupt each top-weighted gene in turn in the test samples of 3 folds. Return a table row."""
    X, y = read_study_arrays(name)
    fold_masks = []
    for test in np.array_split(np.random.default_rng(0).permutation(len(y)), 3):
        classifier = ExpressionClassifier(max_genes=max_genes, engine="local")
        model = classifier.fit(np.delete(X, test, axis=0), np.delete(y, test)).model_
        X_test = X[test][:, [int(gene[1:]) for gene in model.genes]]
        variants = [X_test]
        for gene in np.argsort(-model.importance, kind="stable")[:CORRUPTED_GENE_COUNT]:
            for outlier in (0, -99, 100 * X_test[:, gene]):
                X_corrupted = X_test.copy()
                X_corrupted[:, gene] = outlier
                variants.append(X_corrupted)
        results = [model.classify(variant) for variant in variants]
        is_ok = np.array([predictions.status for predictions in results]) == "ok"
        is_incorrect = np.array([predictions.calls for predictions in results]) != y[test]
        fold_masks.append([is_ok, is_ok & is_incorrect])
    ok_rates, error_rates = 100 * np.concatenate(fold_masks, axis=2).mean(axis=2)
    increases = (error_rates[1:] - error_rates[0]).reshape(CORRUPTED_GENE_COUNT, -1).max(axis=0)
    cells = "".join(f"{increase:7.1f}" for increase in increases)
    return f"{name:15} {max_genes or 'all':>5} {ok_rates[0]:9.1f} {cells}"


def main() -> None:
    parallel = Parallel(-1)
    print(f"False positives (better than chance) among {SEED_COUNT} null studies")
    for design in NULL_DESIGNS + LEAK_DESIGNS:
        flags = parallel(delayed(is_false_positive)(design, seed) for seed in range(SEED_COUNT))
        print(f"{design:17}", sum(flags))
    print("\nMaximum increase in incorrect ok calls from one outlier (percentage points)")
    print(f"{'':15} genes  clean ok       0    -99  x 100")
    rows = parallel(
        delayed(evaluate_outliers)(name, max_genes)
        for name in OUTLIER_STUDIES
        for max_genes in (None, 10)
    )
    print(*rows, sep="\n")
