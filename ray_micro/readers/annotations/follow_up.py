"""Parse event indicators, and find the annotations that hold follow-up times and events."""

import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from ray_micro.arrays import Floats
from ray_micro.errors import InputError
from ray_micro.expression import Expression
from ray_micro.readers.base.column_names import NamePattern, normalize_name, normalize_value
from ray_micro.readers.base.redaction import format_cells

MAX_EVENT_VALUES = 20  # causes of death may be several
MIN_DISTINCT_TIMES = 4
MIN_DISTINCT_TIME_FRACTION = 0.2  # of the samples; fewer values are the design of a time course

_ENDPOINT = (
    "(os|pfs|dfs|rfs|dss|efs|d?mfs|drfs|bcss|pfi|dfi|(overall|.+free|.+specific)?surv(ival)?)"
)
_EVENT = (
    "(event|death|dead|died|deceased|relapsed?|recurrence|recurred|progression|progressed"
    "|metastasis)"
)
_EVENT_COLUMN = NamePattern(
    rf".*(event|censor(ed|ing)?|vitalstatus|{_ENDPOINT}status)(ch\d)?|e?{_ENDPOINT}"
    rf"|(event|status){_ENDPOINT}|({_EVENT}|censor(ed)?)(status|indicator|observed)?|fustat"
)
_STATUS_VALUE = NamePattern(r"[012]|[01]?(alive|living|dead|deceased|censored)")
_TIME_UNIT = "(time|days|weeks|months|years|yrs)"
_TIME_COLUMN = NamePattern(
    rf"(.*({_ENDPOINT}|{_EVENT}|censor(ed)?|followup|fu))?{_TIME_UNIT}+(ch\d)?|t?{_ENDPOINT}"
    rf"|followup|duration|{_TIME_UNIT}(to)?(last)?({_ENDPOINT}|{_EVENT}|censor(ed)?|followup)"
)
# In such a column, 1 or yes may mean that there was no event.
_NEGATED_COLUMN = NamePattern(r".*(cens(or(ed|ing)?)?|alive|living|survived|survivor|free)(ch\d)?")
_ROLE_WORDS = re.compile(rf"{_TIME_UNIT}|status|event|^[te](?=[a-z]{{1,3}}s$)")
_BOOLEANS = {"1": 1, "true": 1, "t": 1, "yes": 1, "y": 1} | dict.fromkeys(
    ("0", "false", "f", "no", "n"), 0
)
_EVENT_WORD = NamePattern(rf"{_EVENT}+")
_CENSORED_WORD = NamePattern(rf"alive|living|censored|no[nt]?{_EVENT}|(disease|{_EVENT})free")
_CBIOPORTAL_VALUE = re.compile(r"([01]):(.+)")


def parse_events(texts: Sequence[str | None], column: str, event_values: str = "") -> Floats:
    """Return 1 for an event, 0 for censoring and NaN where `texts` are missing or ``unknown``.

    `event_values` lists the texts that mean an event, with commas. Without it, they must be
    unambiguous, or `InputError` is raised.

    >>> parse_events(["1:DECEASED", "0:LIVING", None], "OS_STATUS").tolist()
    [1.0, 0.0, nan]
    """
    keys = {text: _normalize_event(text) for text in texts if text}
    keys = {text: key for text, key in keys.items() if key != "unknown"}
    values = format_cells(sorted(keys))
    if (value_count := len(keys)) > MAX_EVENT_VALUES:
        raise InputError(
            t"`event` '{column}' has {value_count:,} distinct values ({values}), so it is not an "
            t"event indicator. Check that `time` and `event` are not swapped.",
            code="ambiguous_event",
        )
    indicators: dict[str, int | None]
    if event_values:
        event_keys = {_normalize_event(event_values)} & set(keys.values())
        event_keys = event_keys or set(map(_normalize_event, event_values.split(",")))
        if not event_keys <= set(keys.values()):
            raise InputError(
                t"`event`: column '{column}' has no value '{event_values}'. It has {values}.",
                code="unknown_event_value",
            )
        indicators = {text: key in event_keys for text, key in keys.items()}
    else:
        indicators = {text: _parse_event(key, column) for text, key in keys.items()}
    if None in indicators.values():
        raise InputError(
            t"The event column '{column}' is ambiguous: which of {values} means that the event "
            t"occurred? Name it with `event` '{column}=VALUE'; all other values are then censored.",
            code="ambiguous_event",
        )
    return np.array([indicators.get(text or "", np.nan) for text in texts], float)


def _normalize_event(text: str) -> str:
    return re.sub(r"(?<=\d)[.,]0+$", "", normalize_value(text))


def _parse_event(key: str, column: str) -> int | None:
    coded = _CBIOPORTAL_VALUE.fullmatch(key)
    word = coded[2] if coded else key
    if word in _EVENT_WORD or word in _CENSORED_WORD:
        return int(word in _EVENT_WORD)
    return None if column in _NEGATED_COLUMN else _BOOLEANS.get(coded[1] if coded else key)


def find_follow_up_times(data: Expression, event_column: str) -> dict[str, Floats]:
    """Return the annotations that could be the times of `event_column`, the likeliest first.

    There are none unless its name suggests an event indicator. A time is NaN if not a number.
    """
    is_status = event_column.casefold() == "status" and all(
        text in _STATUS_VALUE for text in data.fields.get(event_column, ()) if text
    )
    if not (is_status or event_column in _EVENT_COLUMN):
        return {}
    candidates = {}
    for name, texts in data.fields.items():
        if name != event_column and name in _TIME_COLUMN:
            times = np.array([_parse_time(text or "") for text in texts])
            min_count = max(MIN_DISTINCT_TIMES, MIN_DISTINCT_TIME_FRACTION * len(times))
            if len(np.unique(times[~np.isnan(times)])) >= min_count:
                candidates[name] = times
    endpoint = _get_endpoint(event_column)
    names = sorted(candidates, key=lambda name: _get_endpoint(name) != endpoint)
    return {name: candidates[name] for name in names}


def _parse_time(text: str) -> float:
    number = re.fullmatch(r"(\d*[.,]?\d+)\+?", text)
    return float(number[1].replace(",", ".")) if number else np.nan


def _get_endpoint(column: str) -> str:
    """Return what the names of an endpoint's time and event columns share, such as ``os``."""
    return _ROLE_WORDS.sub("", normalize_name(column))


def format_event_option(data: Expression, column: str) -> str:
    """Return `column`, with ``=VALUE`` appended if the user must name the value of an event."""
    with suppress(InputError):
        parse_events(data.fields.get(column, ()), column)
        return column
    return f"{column}=VALUE"


def find_survival_candidates(data: Expression) -> list[dict[str, str]]:
    """Return the likely values of the options ``time`` and ``event``, one pair per endpoint."""
    return [
        {"time": next(iter(times)), "event": format_event_option(data, name)}
        for name, texts in data.fields.items()
        if len(set(texts)) <= MIN_DISTINCT_TIMES and (times := find_follow_up_times(data, name))
    ]


def split_event_option(option: str, data: Expression) -> tuple[str, str]:
    """Split COLUMN=VALUE. The value is empty if there is none, or `option` is a column's name."""
    column, _, values = option.partition("=")
    return (option, "") if option in data.fields else (column.strip(), values.strip())
