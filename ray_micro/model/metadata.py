"""How a model was trained and how it performed. A model file stores this as ``about``."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NotRequired, Self, TypedDict

REQUIRED_KEYS = (
    "method",
    "label",
    "scale",
    "n_samples",
    "members",
    "keeps_samples",
    "n_genes_allowed",
    "max_genes",
    "reference_genes",
    "config",
    "seed",
    "versions",
)
OPTIONAL_KEYS = (
    "min_class_patients",
    "trained",
    "cross_validation",
    "primary_estimate",
    "verdict",
    "adapted",
    "housekeeping",
    "training_columns",
)


class MemberRecord(TypedDict):
    """One ensemble member: its pipeline name, its hyperparameters as text, and its weight."""

    method: str
    settings: str
    weight: float


class CrossValidationRecord(TypedDict):
    """The cross-validated metrics of the training run."""

    accuracy: float
    balanced_accuracy: float
    balanced_accuracy_interval: Sequence[float]
    auc: float | None
    confident_coverage: float
    confident_accuracy: float | None
    operating_point: NotRequired[dict[str, Any]]
    new_batch: NotRequired[dict[str, Any] | None]


class VerdictRecord(TypedDict):
    """The conclusion of the training run. The `tone` ``bad`` means not better than chance."""

    headline: str
    tone: str


class AdaptationRecord(TypedDict):
    """The reference samples of one call of `Model.adapt`.

    `classes` has the sample count of each class, or is None if `mixed`. Version 2 has
    `fingerprints`, one hash for each sample, in place of `Model.sample_hashes`.
    """

    n_samples: int
    n_genes: int
    mixed: bool
    classes: dict[str, int] | None
    fingerprints: NotRequired[list[str]]


@dataclass(frozen=True, kw_only=True)
class ModelMetadata:
    """The training settings and results. The attribute names are the stored keys.

    Attributes
    ----------
    label
        The name of the target annotation, if it had one.
    keeps_samples
        Whether a member stores training samples. None in version 1 files, which do not record it.
    min_class_patients
        The number of patients in the smallest class. None before version 3.
    trained
        The training date, in ISO 8601 format.
    primary_estimate
        The fields of the `Estimate` that led the training report. None before version 3.
    housekeeping
        The ids of a panel's housekeeping genes. None before version 3.
    training_columns
        For a panel: the width of the training matrix, then the column of each of the model's genes.
    stored_keys
        The keys that `to_dict` always writes, in order. A loaded model keeps those of its file, so
        that its fingerprint does not change.
    """

    method: str
    label: str | None = None
    scale: str
    n_samples: int
    members: list[MemberRecord]
    keeps_samples: bool | None = None
    n_genes_allowed: int | None = None
    max_genes: int | Literal["auto"] | None
    reference_genes: int | None
    config: dict[str, Any]
    seed: int
    versions: dict[str, str]
    min_class_patients: int | None = None
    trained: str | None = None
    cross_validation: CrossValidationRecord | None = None
    primary_estimate: dict[str, Any] | None = None
    verdict: VerdictRecord | None = None
    adapted: tuple[AdaptationRecord, ...] = ()
    housekeeping: list[str] | None = None
    training_columns: Sequence[int] | None = None
    stored_keys: tuple[str, ...] = field(default=REQUIRED_KEYS, repr=False, compare=False)

    @classmethod
    def from_dict(cls, record: Mapping[str, Any]) -> Self:
        """Parse the stored `record` of any format version. Unknown keys are ignored."""
        values = {key: record[key] for key in record if key in (*REQUIRED_KEYS, *OPTIONAL_KEYS)}
        stored_keys = tuple(key for key in values if key in REQUIRED_KEYS)
        values["adapted"] = tuple(values.get("adapted", ()))
        return cls(**values, stored_keys=stored_keys)

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON-serializable record, without the optional keys that are unset."""
        keys = [*self.stored_keys, *(key for key in OPTIONAL_KEYS if getattr(self, key))]
        record = {key: getattr(self, key) for key in keys}
        if self.adapted:
            record["adapted"] = list(self.adapted)
        return record
