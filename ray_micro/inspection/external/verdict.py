"""Decides the verdict of an external validation."""

from collections.abc import Callable, Mapping, Sequence

from ray_micro.inspection.verdict import MAX_STATUS_FRACTION, Verdict, grade_estimate
from ray_micro.study.finding import StudyFinding
from ray_micro.tasks.base import Estimate

MAX_VALIDATION_DROP = 0.05  # from the cross-validated estimate, for accuracy to have "held"
_METRIC_NAMES = {"balanced_accuracy": "accuracy", "c_index": "concordance", "r2": "R²"}
_FINDING_VERDICTS = {
    "swapped_labels": Verdict("The labels may be swapped", "bad"),
    "reversed_outcome": Verdict("Worse than chance: the outcome may be reversed", "bad"),
    "shifted_scores": Verdict(
        "Ranks better than chance, but the predictions are shifted: adapt the model", "caution"
    ),
}


def decide_validation_verdict(
    estimate: Estimate | None,
    training_estimate: Estimate | None,
    findings: Sequence[StudyFinding],
    status_counts: Mapping[str, int],
    format_value: Callable[[float], str],
) -> Verdict:
    """Grade `estimate`, which is None for one class, against `training_estimate` if there is one.

    `format_value` formats the primary metric, which the headline quotes if it fell for a reason
    other than refusals.
    """
    statuses = find_frequent_statuses(status_counts)
    if findings:
        verdict = _FINDING_VERDICTS[findings[0].message.code]
    elif estimate is None:
        verdict = Verdict("One class is not enough to judge the model", "caution")
    else:
        verdict = grade_estimate(estimate)
        metric = _METRIC_NAMES[estimate.name]
        if training_estimate and estimate.value < training_estimate.value - MAX_VALIDATION_DROP:
            values = map(format_value, (training_estimate.value, estimate.value))
            change = "from {} to {}".format(*values)
            if estimate.interval[1] >= training_estimate.value:
                change += ", perhaps by chance"
            if "refused" not in statuses:
                verdict = verdict.add_caveat(f"{metric} fell {change}")
        elif training_estimate and estimate.beats_chance:
            verdict = Verdict(f"{verdict.headline}, and {metric} held", verdict.tone)
    if statuses:
        verdict = verdict.add_caveat(f"many samples are {' or '.join(statuses)}")
    return verdict


def find_frequent_statuses(status_counts: Mapping[str, int]) -> list[str]:
    """Return which of ``refused`` and ``unfamiliar`` exceed `MAX_STATUS_FRACTION` of samples."""
    total = sum(status_counts.values())
    return [
        status
        for status in ("refused", "unfamiliar")
        if status_counts.get(status, 0) / total > MAX_STATUS_FRACTION
    ]
