"""Validate class labels, and reject continuous measurements and survival data."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ray_micro.errors import InputError
from ray_micro.expression import Expression
from ray_micro.inputs import resolve_sample_values
from ray_micro.messages import Sensitive, format_truncated_list
from ray_micro.readers.annotations.follow_up import find_follow_up_times, format_event_option
from ray_micro.readers.base.column_names import NamePattern
from ray_micro.readers.tables import cells

MAX_CLASSES = 200
# Numeric labels with more distinct values are continuous, unless the median value is frequent.
MAX_INTEGER_CLASSES = 10
MAX_FRACTIONAL_CLASSES = 3
MIN_MEDIAN_CLASS_SIZE = 3

_TIME_COLUMN = NamePattern(
    r".*(time|days|weeks|months|years|surv|followup).*|os|pfs|dfs|rfs|dss|d?mfs"
)
_SURVIVAL_ADVICE = "Pass them as `time`, with `event` for whether each ended with the event."


def resolve_class_labels(y: Any, data: Expression, column: str | None) -> NDArray[Any]:
    """Return one validated label per sample of `data`. `column` names `y` in errors."""
    reject_survival_target(y)
    labels = resolve_sample_values(y, data, "label")
    name = y if isinstance(y, str) else getattr(y, "name", None)
    reject_continuous_target(labels, column or name)
    reject_event_indicator(labels, data, str(column or name))
    classes = np.unique(labels)
    if (class_count := len(classes)) > MAX_CLASSES:
        examples = Sensitive(format_truncated_list(classes))
        raise InputError(
            t"The labels have {class_count:,} distinct values ({examples}), which look like "
            t"measurements or ids, not classes. The limit is {MAX_CLASSES}: check the labels.",
            code="too_many_classes",
        )
    return labels


def reject_survival_target(y: Any) -> None:
    """Raise `InputError` if `y` has two columns or fields, such as a time and an event."""
    field_names = getattr(getattr(y, "dtype", None), "names", None) or ()
    if len(field_names) == 2 or getattr(y, "shape", ())[1:] == (2,):
        raise InputError(
            "The labels have two columns, as survival data has. Pass them as `time` and `event` "
            "for a Cox model, or use ExpressionSurvival.",
            code="survival_target",
        )


def reject_event_indicator(labels: NDArray[Any], data: Expression, column: str) -> None:
    """Raise `InputError` if `column` is an event indicator, and `data` has follow-up times.

    Classes whose times do not overlap were defined at a landmark, and are accepted.
    """
    classes, y = np.unique(labels, return_inverse=True)
    if len(classes) != 2:
        return
    for name, times in find_follow_up_times(data, column).items():
        first, second = (times[(y == index) & ~np.isnan(times)] for index in range(2))
        if (first < second.max(initial=0)).any() and (second < first.max(initial=0)).any():
            event = format_event_option(data, column)
            raise InputError(
                t"'{column}' is an event indicator with follow-up times in '{name}', so a patient "
                t"who was censored early would count as event-free. Model survival instead: "
                t"replace `label` with `time` '{name}' `event` '{event}'. If no patient is "
                t"censored and you need classes, use `extract` 'outcome={column}:.+' and `label` "
                t"outcome.",
                code="event_label",
            )


def reject_continuous_target(labels: NDArray[Any], column: object) -> None:
    """Raise `InputError` if `labels` are fractional floats, or too many distinct numbers."""
    values, counts = np.unique(labels, return_counts=True)
    texts = list(map(str, values.tolist()))
    if not all(cells.is_number(text.removesuffix("+")) for text in texts):
        return
    is_fractional = any(re.search(r"[.,]\d*[1-9]", text) for text in texts)
    max_classes = MAX_FRACTIONAL_CLASSES if is_fractional else MAX_INTEGER_CLASSES
    has_many_values = len(values) > max_classes and np.median(counts) < MIN_MEDIAN_CLASS_SIZE
    if not (has_many_values or (is_fractional and labels.dtype.kind == "f")):
        return
    location = f" in '{column}'" if column else ""
    value_count = len(values)
    examples = Sensitive(format_truncated_list(texts, 3))
    summary = t"The labels{location} are {value_count:,} distinct numbers ({examples})"
    if str(column) in _TIME_COLUMN or any(text.endswith("+") for text in texts):
        raise InputError(
            summary + t", which look like survival times. {_SURVIVAL_ADVICE}",
            code="survival_target",
        )
    raise InputError(
        summary + t": a continuous measurement, not classes. Cut the values at a "
        t"prespecified threshold, or pass them as `target` to predict the number.",
        code="continuous_target",
    )
