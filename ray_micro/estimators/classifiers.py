"""The nearest-neighbor and SVM steps as scikit-learn classifiers."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import (
    ClassifierMixin,
)
from sklearn.utils.validation import check_is_fitted, validate_data

from ray_micro.arrays import Floats, Ints
from ray_micro.estimators.base import StepEstimator
from ray_micro.methods.classifiers.hybrid import HybridPredictor
from ray_micro.methods.steps import Classifier, Predictor


class _Classifier(ClassifierMixin, StepEstimator):  # type: ignore[misc]
    def fit(self, X: Any, y: Any) -> Self:
        """Fit the classifier to `X` (n_samples, n_features) and the labels `y`."""
        X, y = self._validate_training_data(X, y)
        step: Classifier
        step, seed = self._build_step()
        self.predictor_: Predictor = step.fit(X.copy(), y, step.grid[:1], seed)
        return self

    def decision_function(self, X: Any) -> Floats:
        """Return the scores of `X`: (n_samples, n_classes), or second minus first if binary."""
        scores = self._compute_scores(X)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: Any) -> NDArray[Any]:
        """Return the class with the highest score, for each row of `X`."""
        class_indices = self._compute_scores(X).argmax(axis=1)
        labels: NDArray[Any] = self.classes_[class_indices]
        return labels

    def _compute_scores(self, X: Any) -> Floats:
        check_is_fitted(self)
        X = validate_data(self, X, reset=False, dtype=np.float64)
        return self.predictor_.compute_scores(X)[:, 0]


class KNNClassifier(_Classifier):
    """Predict the most frequent class among the `k` nearest neighbors.

    A tied vote goes to the class with the smaller sum of distances.

    Parameters
    ----------
    k
        The number of voting neighbors.
    balanced
        Give each class the same total weight.
    """

    _step_name = "knn"

    def __init__(self, k: int = 5, *, balanced: bool = False) -> None:
        self.k = k
        self.balanced = balanced


class FuzzyKNNClassifier(_Classifier):
    """Average the neighbors' memberships, weighted by distance (Keller, Gray and Givens 1985).

    Parameters
    ----------
    k
        The number of voting neighbors.
    membership_k
        The number of neighbors that determine a training sample's memberships.
    fuzziness
        A neighbor's weight is ``distance ** (-2 / (fuzziness - 1))``.
    """

    _step_name = "fuzzy-knn"

    def __init__(self, k: int = 5, *, membership_k: int = 5, fuzziness: float = 3.0) -> None:
        self.k = k
        self.membership_k = membership_k
        self.fuzziness = fuzziness

    def predict_proba(self, X: Any) -> Floats:
        """Return the memberships of `X` in ``classes_``: (n_samples, n_classes)."""
        return self._compute_scores(X)


class OneAgainstAllSVM(_Classifier):
    """Fit one-vs-rest linear support vector machines, and predict the highest-scoring class.

    Parameters
    ----------
    c
        The penalty for margin violations. Smaller values regularize more.
    balanced
        Give each class the same total weight.
    """

    _step_name = "svm"

    def __init__(self, c: float = 1.0, *, balanced: bool = True) -> None:
        self.c = c
        self.balanced = balanced


class KNNSVMClassifier(_Classifier):
    """Predict the class of the `k` nearest neighbors if unanimous, otherwise the SVM's.

    Parameters
    ----------
    k
        The number of voting neighbors.
    c
        The penalty for margin violations. Smaller values regularize more.
    balanced
        Give each class the same total weight.
    """

    _step_name = "knnsvm"

    def __init__(self, k: int = 5, *, c: float = 1.0, balanced: bool = True) -> None:
        self.k = k
        self.c = c
        self.balanced = balanced


class HKNNSVMClassifier(KNNSVMClassifier):
    """Fit `KNNSVMClassifier` without the samples that their neighbors outvote.

    Parameters
    ----------
    k
        The number of voting neighbors.
    c
        The penalty for margin violations. Smaller values regularize more.
    balanced
        Give each class the same total weight.
    """

    _step_name = "hknnsvm"

    @property
    def pruned_(self) -> Ints:
        """The row indices of the pruned training samples, which may be mislabeled."""
        assert isinstance(self.predictor_, HybridPredictor)
        return self.predictor_.pruned_indices
