"""Event columns in the notations that users have, and the detection of follow-up columns."""

import numpy as np
import pytest

from ray_micro.errors import InputError
from ray_micro.readers.annotations.follow_up import find_survival_candidates, parse_events


@pytest.mark.parametrize(
    ("event", "censored"),
    [
        ("1", "0"),
        ("1.0", "0,0"),
        ("Dead", "ALIVE"),
        ("TRUE", "False"),
        ("yes", "No"),
        ("1:DECEASED", "0:LIVING"),
        ("1:Recurred/Progressed", "0:DiseaseFree"),
        ("1:DEAD WITH TUMOR", "0:ALIVE OR DEAD TUMOR FREE"),
        ("0:DECEASED", "1:LIVING"),
        ("relapse", "no relapse"),
        ("event", "censored"),
    ],
)
def test_unambiguous_notations_are_parsed(event, censored):
    events = parse_events([event, censored, None, "Unknown"], "status")
    np.testing.assert_array_equal(events, [1, 0, np.nan, np.nan])


@pytest.mark.parametrize(
    ("column", "texts"),
    [
        ("status", ["1", "2"]),
        ("status", ["0", "1", "2"]),
        ("status", ["DOD", "NED"]),
        ("status", ["alive", "dead", "died of other causes"]),
        ("os_censored", ["1", "0"]),
        ("alive", ["yes", "no"]),
    ],
)
def test_ambiguous_notations_require_the_event_value(column, texts):
    with pytest.raises(InputError, match=f"ambiguous.*'{column}=VALUE'"):
        parse_events(texts, column)
    events = parse_events(texts, column, texts[1].swapcase())
    assert np.flatnonzero(events).tolist() == [1]


def test_several_event_values_and_an_absent_one():
    assert parse_events(["0", "1", "2.0"], "status", "1, 2").tolist() == [0, 1, 1]
    assert parse_events(["dead, cancer", "dead"], "status", "dead, cancer").tolist() == [1, 0]
    with pytest.raises(InputError, match="no value 'daed'"):
        parse_events(["dead", "alive"], "status", "daed")


def test_candidates_pair_the_columns_of_each_endpoint(expression):
    indicator = np.arange(20) % 2
    times = np.arange(20) + 0.5
    data = expression(
        np.ones((20, 3)),
        OS_MONTHS=times,
        DFS_MONTHS=times,
        DFS_STATUS=indicator,
        OS_STATUS=indicator + 1,
        er_status=indicator,
        **{"t.dmfs": times, "e.dmfs": indicator},
    )
    assert find_survival_candidates(data) == [
        {"time": "DFS_MONTHS", "event": "DFS_STATUS"},
        {"time": "OS_MONTHS", "event": "OS_STATUS=VALUE"},
        {"time": "t.dmfs", "event": "e.dmfs"},
    ]
