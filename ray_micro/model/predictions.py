"""The predictions for a set of samples, and warnings about the set as a whole."""

from __future__ import annotations  # so that signatures can be shown without loading pandas

import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ray_micro.arrays import Floats
from ray_micro.errors import InputError
from ray_micro.messages import Message, Sensitive, format_truncated_list
from ray_micro.model.explanation import Explanation
from ray_micro.model.metadata import ModelMetadata
from ray_micro.model.stages.quality_control import Status
from ray_micro.tasks.base import Task
from ray_micro.tasks.classification import as_classification

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["Predictions", "Status", "get_batch_warnings"]

# A batch gets a warning if its count of flagged samples exceeds all the limits for that count.
MAX_FLAGGED_FRACTION = 0.2
MAX_UNFAMILIAR_COUNT = 1
MAX_EXCESS_FLAGGED_COUNT = 2
MAX_EXCESS_FLAGGED_SD = 3  # binomial standard deviations

_SCORER_ADVICE = (
    "A refused sample has no class, so scikit-learn's scorers fail on it, and cross_val_score then "
    "returns NaN for its fold. The default scoring and ray_micro.evaluate count it as an error."
)


@dataclass(frozen=True, repr=False)
class Predictions:
    """One entry for each sample. A refused sample has no class, and NaN probabilities.

    Attributes
    ----------
    probabilities
        Shape (n_samples, n_classes), with columns in the order of `classes`.
    balanced_probabilities, decision_probabilities
        The probabilities under equal priors, and shifted so that the largest is the call. They
        differ from `probabilities` only for a model with a prevalence or a threshold.
    notes
        About the model, and about the input as a whole.
    why
        The explanation of each call, if requested.
    columns
        The outputs of a model without classes, which indexing by name returns. `predicted` has the
        first, and the probabilities have no columns.
    domain_names
        The domain that scored each sample. None if it is refused, or belongs to no domain.
    """

    samples: Sequence[str]
    predicted: list[Any]
    status: list[Status]
    reason: list[str]
    probabilities: Floats
    classes: list[Any]
    balanced_probabilities: Floats
    decision_probabilities: Floats
    notes: tuple[str, ...] = ()
    why: list[Explanation | None] | None = None
    columns: dict[str, NDArray[Any]] = field(default_factory=dict)
    domain_names: Sequence[str | None] = ()

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self.columns[name]

    @property
    def calls(self) -> NDArray[Any]:
        """`predicted` as an array."""
        if self.columns:
            return np.array(self.predicted, float)
        return np.array(self.predicted, dtype=object if None in self.predicted else None)

    def reindex_outputs(self, task: Task) -> Predictions:
        """Use the columns of `task`. A class that the model lacks has probability 0."""
        if self.columns:
            return self
        classes = as_classification(task).classes
        selection = np.array(self.classes, object)[:, None] == np.array(classes, object)
        return replace(
            self,
            classes=classes,
            probabilities=self.probabilities @ selection,
            balanced_probabilities=self.balanced_probabilities @ selection,
            decision_probabilities=self.decision_probabilities @ selection,
        )

    def check_refusals(self) -> Predictions:
        """Warn if any sample is refused, and raise `InputError` if all are. Return `self`."""
        refused_count = self.status.count("refused")
        if refused_count:
            row = self.status.index("refused")
            sample_id = self.samples[row]
            reason = Sensitive(self.reason[row])  # it may quote the sample's extreme values
            message = Message(t"Refused sample {sample_id}: {reason}", code="refused_samples")
            if refused_count == len(self.status):
                raise InputError(message.template, code=message.code)
            warnings.warn(
                f"{message} ({refused_count} in all; see classify). {_SCORER_ADVICE}", stacklevel=3
            )
        return self

    def to_records(self) -> list[dict[str, Any]]:
        """Return one JSON-serializable record for each sample."""
        class_names = [str(name) for name in self.classes]
        columns = format_columns(self.columns)
        records = []
        for row, predicted in enumerate(self.predicted):
            probabilities = dict(zip(class_names, self.probabilities[row].tolist(), strict=True))
            outputs = {name: column[row] for name, column in columns.items()}
            record = {
                "sample": self.samples[row],
                **(outputs or {"predicted": predicted}),
                "status": self.status[row],
                "reason": self.reason[row],
            }
            if self.classes:
                record["probabilities"] = {} if predicted is None else probabilities
            if self.why is not None:
                explanation = self.why[row]
                record["why"] = explanation.to_dict() if explanation else None
            records.append(record)
        return records

    def to_columns(self) -> dict[str, Sequence[Any]]:
        """Return the table of predictions, by column name."""
        columns: dict[str, Sequence[Any]] = {
            "sample": self.samples,
            **(format_columns(self.columns) or {"predicted": self.predicted}),
            "status": self.status,
            "reason": self.reason,
        }
        for name, probabilities in zip(self.classes, self.probabilities.T.tolist(), strict=True):
            columns[f"p_{name}"] = probabilities
        if self.why is not None:
            columns["why"] = [str(explanation or "") for explanation in self.why]
        return columns

    def to_frame(self) -> pd.DataFrame:
        """Return the table that ``predict`` writes, indexed by sample."""
        import pandas as pd

        return pd.DataFrame(self.to_columns()).set_index("sample")

    def __repr__(self) -> str:
        calls = self.status if self.columns else self.predicted
        counts = Counter("refused" if call is None else call for call in calls)
        summary = format_truncated_list(f"{count:,} {name}" for name, count in counts.most_common())
        return f"Predictions({summary})"


def format_columns(columns: Mapping[str, NDArray[Any]]) -> dict[str, list[Any]]:
    """Convert `columns` to lists, with None for NaN and for the empty string."""
    return {
        name: [None if value != value or value == "" else value for value in column.tolist()]
        for name, column in columns.items()
    }


def get_batch_warnings(statuses: Sequence[str], metadata: ModelMetadata) -> list[str]:
    """Warn if so many `statuses` are flagged that the other predictions are unreliable too.

    The expected fraction of flagged samples is the cross-validated one in `metadata`.
    """
    sample_count = len(statuses)
    unfamiliar_count = statuses.count("unfamiliar")
    flagged_count = unfamiliar_count + statuses.count("uncertain")
    record = metadata.cross_validation
    expected_fraction = 1 - record["confident_coverage"] if record else 1
    expected_sd = (sample_count * expected_fraction * (1 - expected_fraction)) ** 0.5
    max_count = MAX_FLAGGED_FRACTION * sample_count
    max_excess = max(MAX_EXCESS_FLAGGED_COUNT, max_count, MAX_EXCESS_FLAGGED_SD * expected_sd)
    if unfamiliar_count > max(MAX_UNFAMILIAR_COUNT, max_count):
        code = "many_unfamiliar_samples"
        finding = (
            t"{unfamiliar_count:,} of {sample_count:,} samples are unlike the training samples"
        )
    elif flagged_count - expected_fraction * sample_count > max_excess:
        code = "many_uncertain_samples"
        finding = (
            t"{flagged_count:,} of {sample_count:,} calls are uncertain or unfamiliar, compared "
            t"with {expected_fraction:.0%} in cross-validation"
        )
    else:
        return []
    advice = (
        t", so this may be another tissue, disease or platform. Treat the other calls as "
        t"unreliable too, even those that are ok: the model knows only samples like those it "
        t"was trained on."
    )
    return [Message(finding + advice, code=code)]
