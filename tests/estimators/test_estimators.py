import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from ray_micro import ExpressionClassifier, ExpressionRegressor, InputError, estimators

ESTIMATORS = [
    ExpressionClassifier("ttest+ridge", engine="local"),
    ExpressionRegressor("ttest+ridge", engine="local"),
    *(getattr(estimators, name)() for name in estimators.__all__),
]


@parametrize_with_checks(ESTIMATORS)
def test_estimator_passes_sklearn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_unmoderated_t_test_selection_matches_f_classif(simulate, n_classes):
    X, y = simulate(classes=n_classes)
    selector = estimators.TTestSelector(40, moderation=0, per_class=False).fit(X, y)
    reference = SelectKBest(k=40).fit(X.astype(float), y)
    assert_array_equal(selector.get_support(), reference.get_support())


def test_selector_scores_match_reference_statistics(simulate):
    X, y = simulate()
    X = X.astype(float)
    X_a = X[y == "A"]
    X_b = X[y == "B"]
    ratios = np.abs(X_a.mean(0) - X_b.mean(0)) / (X_a.std(0, ddof=1) + X_b.std(0, ddof=1))
    unmoderated_scores = estimators.TTestSelector(moderation=0).fit(X, y).scores_
    assert_allclose(unmoderated_scores**2, SelectKBest().fit(X, y).scores_, atol=1e-9)
    for selector in (estimators.SNRSelector(), estimators.KMeansSNRSelector()):
        assert_allclose(selector.fit(X, y).scores_, ratios)
    moderated_scores = estimators.TTestSelector().fit(X, y).scores_
    assert_array_equal(estimators.PGSOSelector().fit(X, y).scores_, moderated_scores)


def test_gram_pca_matches_sklearn_pca(simulate):
    X = simulate()[0].astype(float)
    estimator = estimators.GramPCA(5).fit(X[:40])
    reference = PCA(5, svd_solver="full").fit(X[:40])
    assert_allclose(np.abs(estimator.transform(X)), np.abs(reference.transform(X)), atol=1e-9)


def test_estimators_support_pipeline_and_grid_search(simulate):
    X, y = simulate()
    pipeline = make_pipeline(
        estimators.PGSOSelector(8), estimators.LPP(3), estimators.HKNNSVMClassifier()
    )
    search = GridSearchCV(pipeline, {"lpp__n_components": [2, 3]}, cv=3).fit(X, y)
    assert search.best_score_ > 0.9


def test_hybrid_classifier_reports_pruned_indices(simulate):
    X, y = simulate(genes=12, shift=4)
    y[7] = "B" if y[7] == "A" else "A"
    assert estimators.HKNNSVMClassifier().fit(X, y).pruned_.tolist() == [7]


def test_invalid_setting_is_named_in_error(simulate):
    X, y = simulate()
    with pytest.raises(InputError, match="fitness"):
        estimators.PGSOSelector(settings={"fitness": "best"}).fit(X, y)


def test_expression_classifier_supports_cross_val_score(simulate):
    X, y = simulate()
    estimator = ExpressionClassifier(engine="local")
    assert cross_val_score(estimator, X, y, cv=3, scoring="roc_auc").mean() > 0.95
