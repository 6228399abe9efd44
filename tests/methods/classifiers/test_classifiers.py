import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier, NearestCentroid
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC

from ray_micro import ExpressionClassifier
from ray_micro.methods.classes import compute_balanced_weights
from ray_micro.methods.classifiers import svm
from ray_micro.methods.classifiers.hybrid import find_minority_label_samples
from ray_micro.methods.registry import STEPS


@pytest.fixture(params=[(2, 12), (2, 150), (4, 12), (4, 150)], ids=str)
def dataset(request):
    """50 training samples, their imbalanced labels, and 25 test samples."""
    n_classes, n_genes = request.param
    rng = np.random.default_rng(n_classes + n_genes)
    y = np.concatenate([np.arange(40) % n_classes, np.zeros(10, int)])
    X = rng.normal(size=(75, n_genes))
    X[np.arange(50), y] += 2
    return X[:50], y, X[50:]


def fit_and_score(step_name, X, y, X_test, **settings):
    """Return the scores of `X_test`: (n_settings, n_samples, n_classes)."""
    step = STEPS[step_name](**settings)
    return step.fit(X, y, step.grid, 0).compute_scores(X_test).swapaxes(0, 1)


def test_knn_matches_sklearn_for_every_k(dataset):
    X, y, X_test = dataset
    for k, scores in zip((1, 3, 5, 7, 9), fit_and_score("knn", X, y, X_test), strict=True):
        assert_allclose(scores, KNeighborsClassifier(k).fit(X, y).predict_proba(X_test), atol=1e-6)


def test_knn_breaks_ties_by_distance_then_by_last_class():
    X = np.array([[-1.0], [2.0], [9.0]])
    scores = fit_and_score("knn", X, np.array([0, 1, 2]), np.array([[0.0], [1.0], [0.5]]), k=2)[0]
    assert scores.argmax(axis=1).tolist() == [0, 1, 1]


def test_fuzzy_knn_with_crisp_memberships_matches_inverse_distance_weighting(dataset):
    X, y, X_test = dataset
    expected = KNeighborsClassifier(5, weights="distance").fit(X, y).predict_proba(X_test)
    scores = fit_and_score("fuzzy-knn", X, y, X_test, k=5, membership_k=0)[0]
    assert_allclose(scores, expected, atol=1e-6)


def test_fuzzy_knn_memberships_match_keller_formula():
    X = np.array([[0.0], [1.0], [2.1], [9.0]])
    scores = fit_and_score("fuzzy-knn", X, np.array([0, 0, 1, 1]), X[1:2], k=1, membership_k=2)
    assert_allclose(scores[0, 0], [0.51 + 0.49 / 2, 0.49 / 2])


def test_svm_matches_one_vs_rest_libsvm_for_every_c(dataset):
    X, y, X_test = dataset
    grid = (100.0, 0.01, 1.0)
    for c, scores in zip(grid, fit_and_score("svm", X, y, X_test, c=grid), strict=True):
        references = [
            SVC(C=c, kernel="linear").fit(X, y == label, sample_weight=compute_balanced_weights(y))
            for label in range(y.max() + 1)
        ]
        expected = np.column_stack([svc.decision_function(X_test) for svc in references])
        # LIBSVM stops at a dual tolerance of 1e-3.
        assert_allclose(scores * (2 if y.max() == 1 else 1), expected, atol=0.05)


def test_primal_svm_predictions_agree_with_dual(monkeypatch, simulate):
    X, labels = simulate(n=300, genes=30, classes=3)
    X = (X - X.mean(axis=0)).astype(float)
    y = np.unique(labels, return_inverse=True)[1]
    dual_predictions = fit_and_score("svm", X[:200], y[:200], X[200:], c=0.1).argmax(axis=2)
    monkeypatch.setattr(svm, "MAX_GRAM_SAMPLES", 100)
    primal_predictions = fit_and_score("svm", X[:200], y[:200], X[200:], c=0.1).argmax(axis=2)
    assert (primal_predictions == dual_predictions).mean() > 0.95


def test_ridge_matches_sklearn(dataset):
    X, y, X_test = dataset
    weights = compute_balanced_weights(y)
    sum_of_squares = np.square(X - np.average(X, 0, weights)).sum(axis=1) @ weights
    reference = RidgeClassifier(0.5 * sum_of_squares / len(X), class_weight="balanced").fit(X, y)
    scores = 2 * fit_and_score("ridge", X, y, X_test, alpha=0.5)[0] - 1
    expected = reference.decision_function(X_test)
    assert_allclose(scores[:, 1] if y.max() == 1 else scores, expected, atol=1e-9)


def test_logistic_matches_sklearn(dataset):
    X, y, X_test = dataset
    reference = LogisticRegression(alpha=10, class_weight="balanced", tol=1e-8).fit(X, y)
    probabilities = softmax(fit_and_score("logistic", X, y, X_test, c=0.1)[0], axis=1)
    assert_allclose(probabilities, reference.predict_proba(X_test), atol=5e-3)  # solver tolerance


def test_shrunken_centroids_match_sklearn(dataset):
    X, y, X_test = dataset
    reference = NearestCentroid(shrink_threshold=0.5).fit(X, y)
    sd = reference.within_class_std_dev_ + np.median(reference.within_class_std_dev_)
    expected = softmax(-cdist(X_test / sd, reference.centroids_ / sd, "sqeuclidean") / 2, axis=1)
    scores = fit_and_score("shrunken-centroids", X, y, X_test, threshold=0.5)[0]
    assert_allclose(softmax(scores, axis=1), expected, atol=1e-9)


def test_naive_bayes_matches_sklearn(dataset):
    X, y, X_test = dataset
    n_classes = y.max() + 1
    reference = GaussianNB(priors=np.full(n_classes, 1 / n_classes), var_smoothing=1e-3).fit(X, y)
    probabilities = softmax(fit_and_score("naive-bayes", X, y, X_test)[0], axis=1)
    assert_allclose(probabilities, reference.predict_proba(X_test), atol=1e-9)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_mlp_matches_sklearn(dataset):
    X, y, X_test = dataset
    X = X[:, :12]
    X_test = X_test[:, :12]
    reference = MLPClassifier((32,), solver="lbfgs", alpha=1, max_iter=100, random_state=0)
    reference.fit(X, y, sample_weight=compute_balanced_weights(y))
    probabilities = softmax(fit_and_score("mlp", X, y, X_test)[0], axis=1)
    assert_allclose(probabilities, reference.predict_proba(X_test), atol=1e-9)


def test_hybrid_uses_unanimous_neighbors_and_falls_back_to_svm(dataset):
    X, y, X_test = dataset
    X_test = np.vstack([X_test, 1.5 * X])
    keep_mask = ~find_minority_label_samples(X, y, 3)
    votes = KNeighborsClassifier(3).fit(X[keep_mask], y[keep_mask]).predict_proba(X_test)
    svm_scores = fit_and_score("svm", X[keep_mask], y[keep_mask], X_test, c=1)[0]
    expected = np.where(votes.max(axis=1) == 1, votes.argmax(axis=1), svm_scores.argmax(axis=1))
    assert_array_equal(fit_and_score("hknnsvm", X, y, X_test, c=1, k=3)[0].argmax(axis=1), expected)


def test_pruning_marks_mislabeled_sample_and_keeps_singleton_class():
    X = np.concatenate([np.arange(8), 100 + np.arange(8), [3.5]])[:, None]
    y = np.array([0] * 8 + [1] * 4 + [0] + [1] * 3 + [2])
    assert np.flatnonzero(find_minority_label_samples(X, y, 5)).tolist() == [12]


@given(st.integers(0, 999), st.sampled_from([0.01, 1, 30]), st.sampled_from([0.1, 1, 5]))
def test_solvers_reach_sklearn_objective_on_overlapping_classes(seed, c, scale):
    rng = np.random.default_rng(seed)
    y = (np.arange(60) % 3 == 0).astype(int)
    X = scale * (rng.normal(size=(60, 4)) + rng.normal(size=(60, 1)) + y[:, None]) + 20
    X[:5] = X[5:10]  # duplicate samples, some with conflicting labels
    weights = compute_balanced_weights(y)

    def compute_objective(step_name, decision_values, coefficients):
        margins = (2 * y - 1) * decision_values
        losses = np.maximum(1 - margins, 0) if step_name == "svm" else np.logaddexp(0, -margins)
        return losses @ (c * weights) + np.square(coefficients).sum() / 2

    references = {
        "svm": SVC(C=c, kernel="linear"),
        "logistic": LogisticRegression(alpha=1 / c, solver="newton-cholesky"),
    }
    for step_name, reference in references.items():
        reference.fit(X, y, weights)
        expected = compute_objective(step_name, reference.decision_function(X), reference.coef_)
        predictor = STEPS[step_name]().fit(X, y, [c], 0)
        decision_values = predictor.compute_scores(X)[:, 0] @ [-1, 1]
        actual = compute_objective(step_name, decision_values, predictor.weights[:, 0] @ [-1, 1])
        assert actual < 1.002 * expected  # solver tolerance


def test_ridge_on_column_prefixes_matches_separate_fits(dataset):
    X, y, X_test = dataset
    grids = {3: (1, 0.1), 10: (2,), 60: (1,), 140: (10, 1)}
    predictors = STEPS["ridge"]().fit_column_prefixes(X, y, grids, 0)
    for (width, grid), predictor in zip(grids.items(), predictors, strict=True):
        expected = fit_and_score("ridge", X[:, :width], y, X_test[:, :width], alpha=grid)
        scores = predictor.compute_scores(X_test[:, :width]).swapaxes(0, 1)
        assert_allclose(scores, expected, atol=1e-10)


def standardize_logits(logits):
    """Center each row of `logits`, and remove the softmax temperature."""
    centered = logits - logits.mean(axis=1, keepdims=True)
    return centered / centered.std()


@pytest.mark.parametrize("step_name", ["ridge", "svm", "logistic"])
def test_sample_subspace_fit_matches_fit_on_all_genes(step_name, simulate):
    X, labels = simulate(genes=2500, classes=3, planted=100, shift=1)
    X[np.random.default_rng(0).random(X.shape) < 0.01] = np.nan
    settings = {"alpha" if step_name == "ridge" else "c": 0.01}
    preprocessing = {"log": False, "per_sample": False, "scaling": "standard"}
    config = {"preprocessing": preprocessing, "steps": {step_name: settings}}
    model = ExpressionClassifier(step_name, config=config, engine="local").fit(X[:45], labels[:45])
    Z = np.nan_to_num(X - np.nanmean(X[:45], axis=0, dtype=float))
    Z /= Z[:45].std(axis=0)
    y = np.unique(labels[:45], return_inverse=True)[1]
    expected = standardize_logits(fit_and_score(step_name, Z[:45], y, Z[45:], **settings)[0])
    actual = standardize_logits(np.log(model.predict_proba(X[45:])))
    # The tolerance covers float32 products and, except for ridge, an iterative solver.
    assert_allclose(actual, expected, atol=1e-5 if step_name == "ridge" else 0.02)
