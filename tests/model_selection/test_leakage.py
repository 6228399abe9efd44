"""A held-out prediction depends on neither its own label nor any other test sample."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.feature_selection import SelectKBest
from sklearn.model_selection import GroupKFold, RepeatedStratifiedKFold, StratifiedKFold

from ray_micro import ExpressionClassifier, InputError, evaluate
from ray_micro.methods.folds import FoldSet
from ray_micro.methods.registry import STEPS
from ray_micro.methods.selection.ranking import TTest
from ray_micro.methods.steps import Classifier
from ray_micro.study.study import Study
from ray_micro.training.config import Config
from ray_micro.training.plan import make_plan
from ray_micro.workflow.assessment import CVSettings
from ray_micro.workflow.compare import compare_methods

PAPER_METHODS = ["pca+knn", "kmeans-snr+svm", "ttest+hknnsvm", "lpp+svm", "pgso+svm"]
BASIC_CASES = [
    *({"method": name} for name in ["ensemble", *PAPER_METHODS, "snr+lpp+fuzzy-knn", "ttest+mlp"]),
    {"method": "naive-bayes"},
    {"method": "ridge", "gene_count": 2100},
    {"max_genes": "auto"},
    {"max_genes": 8, "reference_genes": 6},
    {"method": "pca+knn", "config": {"preprocessing": {"per_sample": False, "scaling": "minmax"}}},
]
ALL_CASES = [
    *BASIC_CASES,
    *({"method": f"snr+{name}"} for name in ("knnsvm", "shrunken-centroids", "logistic", "ridge")),
    {"method": "svm", "config": {"preprocessing": {"per_sample": False}}},
    {"method": "ttest+pca+knn", "max_genes": 20, "reference_genes": 10},
    {"gene_count": 30},
]


def generate_noise(seed):
    return np.random.default_rng(seed).normal(size=(50, 1000)), np.arange(50) % 2


def generate_duplicates(noise_sd):
    """Return X, y and the patients, for two samples of each of 40 patients without a signal."""
    rng = np.random.default_rng(0)
    patients = np.repeat(np.arange(40), 2)
    X = rng.normal(size=(40, 300))[patients] + noise_sd * rng.normal(size=(80, 300))
    return X, patients % 2, patients


def test_every_method_scores_at_chance_on_noise():
    classifiers = [name for name, step in STEPS.items() if issubclass(step, Classifier)]
    methods = ["ensemble", *PAPER_METHODS, "snr+ridge", *(f"ttest+{name}" for name in classifiers)]
    config = Config(inner_folds=3, steps={"mlp": {"iterations": 15}, "snr": {"n_genes": 20}})
    plan = make_plan(methods, config, 1000)
    scores = defaultdict(list)
    for seed in range(20):
        study = Study.from_inputs(*generate_noise(seed))
        for assessment in compare_methods(study, plan, CVSettings(3), "local").assessments:
            scores[assessment.evaluation.method].append(assessment.evaluation.balanced_accuracy)
    means = {method: np.mean(values) for method, values in scores.items()}
    assert {method: mean for method, mean in means.items() if not 0.45 <= mean <= 0.55} == {}


def test_gene_selection_outside_folds_scores_above_chance_on_noise():
    scores = []
    for X, y in map(generate_noise, range(20)):
        leaked_features = SelectKBest(k=30).fit_transform(X, y)
        result = evaluate(leaked_features, y, method="ridge", folds=3, engine="local")
        scores.append(result.balanced_accuracy)
    assert np.mean(scores) > 0.7


@pytest.mark.parametrize("case", BASIC_CASES, ids=str)
def test_prediction_is_independent_of_label_and_other_test_samples(simulate, case):
    options = dict(case)
    X, y = simulate(n=36, genes=options.pop("gene_count", 1100), classes=3, shift=1.2)
    X = 2**X
    X[:, 500] = 7
    train, test = next(StratifiedKFold(3).split(X, y))
    before = evaluate(X, y, folds=[(train, test)], engine="local", **options).probabilities
    y[test] = np.roll(y[test], 1)
    X[test[1:]] = np.random.default_rng(1).normal(size=X[test[1:]].shape)  # on another scale, too
    after = evaluate(X, y, folds=[(train, test)], engine="local", **options).probabilities
    assert_array_equal(before[0], after[0])
    assert not np.allclose(before[1:], after[1:])


@pytest.mark.parametrize("case", ALL_CASES, ids=str)
@settings(max_examples=4)
@given(seed=st.integers(0, 999), trains_on_missing=st.booleans(), is_log=st.booleans())
def test_fold_predictions_equal_those_of_estimator_fitted_on_fold(
    simulate, case, seed, trains_on_missing, is_log
):
    """Test samples lack up to half of their genes: random ones, or the most highly expressed."""
    rng = np.random.default_rng(seed)
    options = dict(case)
    gene_count = options.pop("gene_count", 1100)
    X, y = simulate(n=36, genes=gene_count, classes=3, shift=2.5, seed=seed)
    X = X if is_log else 2**X
    folds = list(StratifiedKFold(3).split(X, y))[: 2 if trains_on_missing else 1]
    test_rows = folds[0][1]
    for index, row in enumerate(test_rows[2:]):
        gene_order = np.argsort(-X[row]) if index % 2 else rng.permutation(gene_count)
        X[row, gene_order[: round((index // 2 + 1) / 10 * gene_count)]] = np.nan
    X[test_rows[0]] = rng.permutation(X[test_rows[0]])

    result = evaluate(X, y, folds=folds, engine="local", **options)
    expected = [
        ExpressionClassifier(engine="local", **options).fit(X[train], y[train]).classify(X[test])
        for train, test in folds
    ]
    assert result.status == [status for fold in expected for status in fold.status]
    assert result.reason == [reason for fold in expected for reason in fold.reason]
    expected_probabilities = np.vstack([fold.probabilities for fold in expected])
    assert_allclose(result.probabilities, expected_probabilities, rtol=0, atol=1e-9)
    assert np.isfinite(expected_probabilities[1]).all()


def test_refused_sample_counts_as_error_and_is_reported(simulate):
    X, y = simulate(shift=4)
    options = {"folds": [(range(40), range(40, 60))], "method": "ttest+svm", "engine": "local"}
    X[50:52, 20:] = np.nan
    result = evaluate(X, y, **options)
    assert result.predicted[10:12] == [None, None]
    assert (result.refused, result.accuracy) == pytest.approx((0.1, 0.9))
    assert "counted as wrong: 2 (50, 51)" in result.notes[-1]

    X[40:, 20:] = np.nan
    result = evaluate(X, y, **options)
    assert (result.balanced_accuracy, result.auc, result.log_loss) == (0, None, None)


def test_cached_ranking_is_not_reused_for_other_folds(simulate):
    X, labels = simulate(shift=0)
    y = np.unique(labels, return_inverse=True)[1]
    full_set = FoldSet.from_matrix(X, np.arange(60), y, 0)
    half_set = FoldSet.from_matrix(X, np.arange(30), y[:30], 0)
    TTest().select(full_set, 50)
    (actual,) = TTest().select(replace(full_set, folds=half_set.folds), 20)
    (expected,) = TTest().select(half_set, 20)
    assert_array_equal(actual.genes, expected.genes)


def test_fold_count_gives_same_result_as_scikit_learn_splitter(simulate):
    X, y = simulate()
    actual = evaluate(X, y, method="ridge", folds=5, repeats=2, seed=3, engine="local")
    splitter = RepeatedStratifiedKFold(n_splits=5, n_repeats=2, random_state=3)
    expected = evaluate(X, y, method="ridge", folds=splitter, seed=3, engine="local")
    for name in ("rows", "repeat", "fold", "probabilities"):
        assert_array_equal(getattr(actual, name), getattr(expected, name))


def test_outer_and_inner_folds_do_not_split_groups():
    X, y, patients = generate_duplicates(noise_sd=0.7)
    options = {"method": "knn", "engine": "local"}
    assert evaluate(X, y, groups="none", **options).balanced_accuracy > 0.9
    result = evaluate(X, y, groups=patients, **options)
    assert result.balanced_accuracy < 0.7
    assert len(set(zip(patients[result.rows], result.fold, strict=True))) == 40
    inner_folds = Study.from_inputs(X, y, patients).full_training_set.make_inner_folds(5, 0)
    assert not any(np.isin(patients[train], patients[test]).any() for train, test in inner_folds)
    assert evaluate(X, y, groups=patients, folds=GroupKFold(4), **options).balanced_accuracy < 0.7


def test_folds_do_not_split_near_duplicates():
    X, y, patients = generate_duplicates(noise_sd=0.1)
    result = evaluate(X, y, method="knn", engine="local")
    assert len(set(zip(patients[result.rows], result.fold, strict=True))) == 40
    assert "near-duplicates" in result.notes[0]


def test_overlapping_custom_folds_are_rejected(simulate):
    X, y = simulate()
    with pytest.raises(InputError, match="both training and test"):
        evaluate(X, y, folds=[(np.arange(40), np.arange(39, 60))], engine="local")
    groups = np.arange(60) % 30
    with pytest.raises(InputError, match="both training and test"):
        evaluate(X, y, groups=groups, folds=[(range(40), range(40, 60))], engine="local")
