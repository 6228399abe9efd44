"""Read and validate follow-up times and events."""

from typing import Any

import numpy as np

from ray_micro.arrays import Ints
from ray_micro.errors import InputError
from ray_micro.expression import Expression
from ray_micro.messages import format_truncated_list
from ray_micro.methods.classes import MIN_PATIENTS
from ray_micro.methods.survival.target import SurvivalTarget, create_survival_target

MIN_EVENTS = 10
DEFAULT_HORIZON_QUANTILE = 0.75


def read_survival_target(time: Any, event: Any, data: Expression) -> SurvivalTarget:
    """Encode `time` and `event`: annotation names or values. Missing follow-up has a NaN time."""
    # Prediction imports this module too, and does not need the readers.
    from ray_micro.readers.annotations.follow_up import parse_events, split_event_option
    from ray_micro.readers.annotations.numbers import read_numbers, read_texts

    if time is None or event is None:
        raise InputError(
            "Survival requires both `time` and `event`: the follow-up time of each sample, and "
            "whether it ended with the event.",
            code="incomplete_survival_target",
        )
    event_values = ""
    if isinstance(event, str):
        event, event_values = split_event_option(event, data)
    texts, event_column = read_texts(data, event, "event")
    events = parse_events(
        texts, event_column or str(getattr(event, "name", "") or "event"), event_values
    )
    times, _ = read_numbers(data, time, "time")
    if (times < 0).any():
        samples = format_truncated_list(np.array(data.samples)[times < 0])
        raise InputError(
            t"`time` is negative for {samples}. Correct it, or leave it empty to exclude them.",
            code="negative_time",
        )
    return create_survival_target(np.where(np.isnan(events), np.nan, times), events == 1)


def check_event_count(y: SurvivalTarget, groups: Ints) -> None:
    """Raise `InputError` unless `MIN_EVENTS` of the `groups` have an event, and times differ."""
    event_count = len(np.unique(groups[y["event"]]))
    if event_count < MIN_EVENTS:
        raise InputError(
            t"Only {event_count} patients have an event, and at least {MIN_EVENTS} are required. "
            t"Check that `event` names the right column and value, or add patients.",
            code="too_few_events",
        )
    if y["time"][y["event"]].min() == y["time"].max():
        raise InputError(
            "No sample is followed beyond the first event, so none can be ranked. Check `time`.",
            code="constant_time",
        )


def choose_horizon(y: SurvivalTarget) -> float:
    """Return the time by which most events of `y` have occurred, to two significant digits."""
    return float(f"{np.quantile(y['time'][y['event']], DEFAULT_HORIZON_QUANTILE):.2g}")


def count_at_horizon(y: SurvivalTarget, horizon: float) -> tuple[int, int]:
    """Return the number of events by `horizon`, and of samples that are still at risk then."""
    return int(np.sum(y["event"] & (y["time"] <= horizon))), int(np.sum(y["time"] >= horizon))


def check_horizon(y: SurvivalTarget, horizon: float) -> None:
    """Raise `InputError` if too few samples of `y` determine the risk by `horizon`."""
    if not isinstance(horizon, int | float | np.number):
        raise InputError(t"`horizon` must be a number, not {horizon!r}.", code="invalid_horizon")
    event_count, at_risk_count = count_at_horizon(y, horizon)
    if min(event_count, at_risk_count) < MIN_PATIENTS:
        default = choose_horizon(y)
        raise InputError(
            t"At the `horizon` of {horizon:g}, {event_count:,} events have occurred and "
            t"{at_risk_count:,} samples are still followed; at least {MIN_PATIENTS} of each are "
            t"required. It must be in the unit of `time`, in which most events are by {default:g}.",
            code="invalid_horizon",
        )
