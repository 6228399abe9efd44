import numpy as np
import pandas as pd
import pytest

from ray_micro import ExpressionClassifier, InputError, evaluate


@pytest.fixture(scope="module")
def dataset(simulate):
    X, y = simulate()
    X = pd.DataFrame(X, [f"s{i}" for i in range(60)], [f"g{i}" for i in range(300)])
    return X, pd.Series(y, X.index)


def evaluate_ridge(X, y, **options):
    return evaluate(X, y, method="ttest+ridge", folds=3, engine="local", **options)


def test_series_is_joined_by_index(dataset):
    X, y = dataset
    assert np.array_equal(
        evaluate_ridge(X, y[::-1]).probabilities, evaluate_ridge(X, y.to_numpy()).probabilities
    )
    model = ExpressionClassifier("ttest+ridge", engine="local").fit(X, y)
    assert model.score(X, y[::-1]) == 1


@pytest.mark.parametrize("argument", ["y", "groups", "batches"])
def test_mistyped_id_raises_instead_of_positional_join(dataset, argument):
    X, y = dataset
    mistyped = y[::-1].rename({"s3": "s3x"})
    with pytest.raises(InputError, match=r"s3\b.*s3x"):
        evaluate_ridge(X, **{"y": y, argument: mistyped})


def test_series_with_range_index_is_joined_by_position(dataset):
    X, y = dataset
    assert evaluate_ridge(X, y.reset_index(drop=True)).balanced_accuracy > 0.9


def test_pandas_index_is_accepted_as_ids(dataset):
    X, y = dataset
    model = ExpressionClassifier("ttest+ridge", engine="local").fit(X, y).model_
    predictions = model.classify(X.to_numpy(), genes=X.columns, samples=X.index)
    assert (predictions.samples, predictions.predicted) == (list(X.index), list(y))
