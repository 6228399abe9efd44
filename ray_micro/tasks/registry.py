"""Selects the task from the user's options."""

from typing import Any

from ray_micro.errors import InputError
from ray_micro.tasks.base import Task
from ray_micro.tasks.classification import ClassificationTask
from ray_micro.tasks.regression import RegressionTask
from ray_micro.tasks.scalar import TARGET_ADVICE, TargetSpec
from ray_micro.tasks.survival import SurvivalTask


def choose_target(labels: Any, spec: TargetSpec) -> Any:
    """Return `spec` if any of its options is set, and otherwise the class `labels`."""
    options = spec.specified_options
    if not options:
        return labels
    if spec.find_unsuitable_options(get_task_type(spec), labels):
        first, second, *_ = options if labels is None else ["label", *options]
        cause = t"`{first}` and `{second}` cannot be combined. "
        raise InputError(cause + TARGET_ADVICE, code="conflicting_targets")
    return spec


def get_task_type(y: Any) -> type[Task]:
    """Return the task that encodes `y`, a result of `choose_target`."""
    if not isinstance(y, TargetSpec):
        return ClassificationTask
    return SurvivalTask if y.target is None else RegressionTask
