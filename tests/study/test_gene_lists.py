import numpy as np
import pytest
from numpy.testing import assert_allclose

from ray_micro import ExpressionClassifier, InputError, evaluate

METHODS = ["ensemble", "portable", "ridge", "pca+knn", "lpp+svm", "kmeans-snr+svm", "pgso+svm"]
MARKER_GENES = [f"G{index}" for index in range(10)]


@pytest.mark.parametrize("method", METHODS)
def test_excluded_genes_stay_in_model_with_zero_weight(simulate, expression, method):
    X, y = simulate(shift=4)
    classifier = ExpressionClassifier(method, exclude_genes=MARKER_GENES, engine="local")
    model = classifier.fit(expression(X), y).model_
    assert len(model.genes) == 300
    assert not model.importance[:10].any()
    assert model.portable is None or not model.portable.effects[:, :10].any()


@pytest.mark.parametrize("method", METHODS)
def test_only_listed_genes_are_features(simulate, expression, method):
    X, y = simulate()
    listed_genes = [f"G{index}" for index in range(5, 25)]
    classifier = ExpressionClassifier(method, genes=[*listed_genes, "TYPO"], engine="local")
    assert set(classifier.fit(expression(X[:40]), y[:40]).genes_) <= set(listed_genes)
    assert classifier.score(expression(X[40:]), y[40:]) >= 0.85
    assert "match no gene: TYPO." in classifier.notes_[0]


def test_normalization_uses_unlisted_genes(simulate, expression):
    X, y = simulate()
    classifier = ExpressionClassifier("ridge", genes=MARKER_GENES[:3], engine="local")
    expected = classifier.fit(expression(X), y).predict_proba(expression(X))
    assert_allclose(classifier.predict_proba(expression(1.2 * X + 1)), expected, atol=1e-4)


def test_excluding_marker_genes_gives_chance_accuracy(simulate, expression, tmp_path):
    X, y = simulate(n=80, genes=2000, planted=3, shift=3)
    list_path = tmp_path / "list"
    list_path.write_text("G0\nG1\nG2\n")
    options = {"folds": 4, "engine": "local"}
    assert evaluate(expression(X), y, genes=list_path, **options).balanced_accuracy > 0.9
    assert not evaluate(expression(X), y, exclude_genes=list_path, **options).beats_chance


@pytest.mark.parametrize("option", ["genes", "exclude_genes"])
def test_gene_list_without_match_is_rejected(simulate, expression, option):
    X, y = simulate()
    with pytest.raises(InputError, match=f"`{option}` matches nothing: it has Xist"):
        evaluate(expression(X), y, **{option: np.array(["Xist"])})
