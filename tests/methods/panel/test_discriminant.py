"""The panel's linear algebra, against scikit-learn, least squares and exhaustive refitting."""

import numpy as np
from numpy.testing import assert_allclose
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from ray_micro.methods.panel.design import Design
from ray_micro.methods.panel.discriminant import (
    Discriminant,
    compute_pair_differences,
    compute_precision,
    compute_separation,
    eliminate_genes,
)


def test_unshrunken_discriminant_matches_scikit_learn(simulate):
    X, labels = simulate(n=90, genes=6, classes=3, planted=2, shift=1)
    y = np.unique(labels, return_inverse=True)[1]
    scores = Discriminant(shrinkage=0).fit(X.astype(float), y, [0], 0).compute_scores(X)[:, 0]
    expected = LinearDiscriminantAnalysis().fit(X.astype(float), y).decision_function(X)
    assert_allclose(np.diff(scores), np.diff(expected), rtol=0.04, atol=1e-4)  # n or n - 3


def test_effects_ignore_platform_offsets_in_unbalanced_design():
    cell_platforms = np.array([0, 0, 1, 1, 2])
    cell_classes = np.array([0, 1, 1, 2, 2])
    cells = np.repeat(np.arange(5), [3, 9, 4, 2, 20])
    rng = np.random.default_rng(0)
    effects = rng.normal(size=(3, 4))
    effects -= effects.mean(axis=0)
    profiles = rng.normal(0, 5, (3, 4))
    values = profiles[cell_platforms[cells]] + effects[cell_classes[cells]]
    statistics = Design.from_cells(cells, cell_platforms, cell_classes).compute_statistics(values)
    assert_allclose(statistics.effects, effects, atol=1e-9)
    assert_allclose(statistics.profiles, profiles, atol=1e-9)


def test_elimination_matches_refitting_at_each_step():
    rng = np.random.default_rng(0)
    covariance = np.cov(rng.normal(size=(14, 30)))
    effects = rng.normal(size=(3, 14))
    constraints = np.array([np.ones(14), rng.normal(size=14)])

    def compute_subset_separation(genes):
        differences = compute_pair_differences(effects[:, genes])
        precision = compute_precision(covariance[np.ix_(genes, genes)], constraints[:, genes])
        return compute_separation(np.vecdot(differences @ precision, differences))

    genes = list(range(14))
    while len(genes) > 7:
        subsets = [genes[:index] + genes[index + 1 :] for index in range(len(genes) - 2)]
        genes = max(subsets, key=compute_subset_separation)
    precision = compute_precision(covariance, constraints)
    assert eliminate_genes(effects, precision, 12, 5).tolist() == genes[:-2]
