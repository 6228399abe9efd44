import pytest

from ray_micro.inspection.external.verdict import find_frequent_statuses
from ray_micro.inspection.verdict import Verdict, grade_estimate
from ray_micro.tasks.base import Estimate


@pytest.mark.parametrize(
    ("value", "low", "expected"),
    [
        (0.9, 0.625, Verdict("Better than chance", "good")),
        (0.9, 0.62, Verdict("Only weakly better than chance", "caution")),
        (0.76, 0.5, Verdict("Too few samples to rule out chance", "caution")),
        (0.75, 0.5, Verdict("No better than chance, on this evidence", "bad")),
    ],
)
def test_verdict_changes_at_documented_thresholds(value, low, expected):
    assert grade_estimate(Estimate("any_metric", value, (low, 1.0), baseline=0.5)) == expected


def test_caveat_downgrades_only_positive_verdict():
    assert Verdict("A", "good").add_caveat("b").add_caveat("c") == Verdict(
        "A, but b, and c", "caution"
    )
    assert Verdict("A", "bad").add_caveat("b") == Verdict("A, and b", "bad")


def test_status_is_frequent_only_above_one_fifth_of_samples():
    assert find_frequent_statuses({"ok": 35, "refused": 12, "unfamiliar": 13}) == ["unfamiliar"]
