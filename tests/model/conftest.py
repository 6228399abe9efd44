import pytest

from ray_micro import ExpressionClassifier


@pytest.fixture(scope="session")
def fit_model():
    """Return a function that fits a `Model` on the local engine."""

    def fit_local_model(X, y, method="ensemble", **options):
        return ExpressionClassifier(method, engine="local", **options).fit(X, y).model_

    return fit_local_model


@pytest.fixture(scope="session")
def lab_model(fit_model, lab_samples):
    """The default model, fitted to the samples of lab 1."""
    return fit_model(*lab_samples(1))
