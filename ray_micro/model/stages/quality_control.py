"""Stage 2: run quality checks. It runs again after stage 4, with the checks that need scores."""

from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

from ray_micro.messages import Message
from ray_micro.model.stages.context import InferenceContext

Status = Literal["ok", "uncertain", "unfamiliar", "refused"]


class Flag(NamedTuple):
    """One finding about a sample, and the `status` that it implies. ``ok`` is informational."""

    status: Status
    message: Message


type QualityCheck[Sample] = Callable[[Sample, InferenceContext], Iterable[Flag]]


def run_quality_checks[Sample](
    checks: Iterable[QualityCheck[Sample]], sample: Sample, context: InferenceContext
) -> list[Flag]:
    """Return the flags that `checks` raise for `sample`, in order, up to the first refusal."""
    flags: list[Flag] = []
    for check in checks:
        for flag in check(sample, context):
            flags.append(flag)
            if flag.status == "refused":
                return flags
    return flags


def is_refused(flags: Iterable[Flag]) -> bool:
    """Return whether any of `flags` implies that the sample gets no prediction."""
    return "refused" in [flag.status for flag in flags]
