"""Stage 5: reduce a sample's flags to its status and reason."""

from collections.abc import Sequence
from typing import NamedTuple

from ray_micro.model.stages.quality_control import Flag, Status

SEVERITY_ORDER: tuple[Status, ...] = ("ok", "uncertain", "unfamiliar", "refused")
# A refusal comes last, because its message can end with whole sentences of advice.
REASON_ORDER: tuple[Status, ...] = ("unfamiliar", "uncertain", "ok", "refused")


class SampleStatus(NamedTuple):
    """The most severe status among `flags`, and all their messages as one `reason`."""

    status: Status
    reason: str
    flags: tuple[Flag, ...]


def assign_status(flags: Sequence[Flag]) -> SampleStatus:
    """Combine `flags`. Those of equal status keep their order, and no flags means ``ok``."""
    if not flags:
        return SampleStatus("ok", "", ())
    statuses = [flag.status for flag in flags]
    ordered_flags = tuple(sorted(flags, key=lambda flag: REASON_ORDER.index(flag.status)))
    reason = "; ".join([flag.message for flag in ordered_flags])
    return SampleStatus(max(statuses, key=SEVERITY_ORDER.index), str(reason), ordered_flags)
