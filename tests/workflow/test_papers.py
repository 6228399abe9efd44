"""The papers' experiments, on the papers' data."""

import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler

from ray_micro import evaluate
from ray_micro.study.control_rows import drop_control_rows

PAPER_PREPROCESSING = {"log": False, "per_sample": False, "scaling": "minmax"}


def get_train_mask(data):
    return np.array(data.fields["split"]) == "train"


def evaluate_golub_split(data, **options):
    train_mask = get_train_mask(data)
    return evaluate(data, "label", folds=[(train_mask, ~train_mask)], engine="local", **options)


@pytest.mark.parametrize("k", [1, 3, 5, 7, 9])
def test_pca_knn_with_paper_preprocessing_matches_scikit_learn(real_set, k):
    data = drop_control_rows(real_set("leukemia"))
    X = data.values.astype(float)
    y = np.array(data.fields["label"])
    train_mask = get_train_mask(data)
    for component_count in (2, 5, 8, 10, 15):
        steps = {"pca": {"n_components": component_count}, "knn": {"k": k}}
        config = {"preprocessing": PAPER_PREPROCESSING, "steps": steps}
        result = evaluate_golub_split(data, method="pca+knn", config=config)
        reference = make_pipeline(
            MinMaxScaler(), PCA(component_count, svd_solver="full"), KNeighborsClassifier(k)
        )
        reference.fit(X[train_mask], y[train_mask])
        assert result.predicted == reference.predict(X[~train_mask]).tolist()


@pytest.mark.parametrize("method", ["ensemble", "lpp+svm"])
def test_golub_split_has_at_most_two_errors(real_set, method):
    result = evaluate_golub_split(real_set("leukemia"), method=method)
    assert round(34 * (1 - result.accuracy)) <= 2
