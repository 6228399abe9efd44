"""The base class of the scikit-learn estimators that wrap a single step."""

from typing import Any, ClassVar

import numpy as np
from sklearn.base import (
    BaseEstimator,
)
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from ray_micro.arrays import Floats, Ints
from ray_micro.errors import InputError
from ray_micro.estimators.pipeline import resolve_seed
from ray_micro.training.config import Config


class StepEstimator(BaseEstimator):  # type: ignore[misc]
    """An estimator whose parameters are the settings of the step `_step_name`."""

    _step_name: ClassVar[str]

    def _build_step(self) -> tuple[Any, int]:
        """Return the step, validated from the estimator's parameters, and the integer seed."""
        settings = self.get_params(deep=False)
        seed = resolve_seed(settings.pop("random_state", 0))
        settings |= settings.pop("settings", None) or {}
        return Config().build_step(self._step_name, settings), seed

    def _validate_training_data(self, X: Any, y: Any) -> tuple[Floats, Ints]:
        """Set ``classes_``, and return `X` as float64 and `y` as indices into ``classes_``."""
        X, y = validate_data(self, X, y, dtype=np.float64, order="C")
        check_classification_targets(y)
        self.classes_, y = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise InputError(
                "At least two classes are required; `y` has only one class.", code="single_class"
            )
        return X, y
