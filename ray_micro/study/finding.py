"""The record that a study check gives."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ray_micro.messages import Message


@dataclass(frozen=True)
class StudyFinding:
    """A fault in a study's design or data that bears on its estimate.

    Attributes
    ----------
    figures
        The measurements behind `message`, as JSON values.
    caveat
        The clause that the verdict gains, or an empty string if the fault was corrected.
    invalidates_estimate
        Whether the fault alone can produce the estimate, which then does not beat chance.
    """

    message: Message
    figures: Mapping[str, Any] = field(default_factory=dict)
    caveat: str = ""
    invalidates_estimate: bool = False

    def to_record(self) -> dict[str, Any]:
        """Return its entry of ``findings`` in ``metrics.json``."""
        return {
            "code": self.message.code,
            "message": str(self.message),
            "invalidates_estimate": self.invalidates_estimate,
            **self.figures,
        }
