"""The ``preprocessing`` section of ``--config``."""

from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict

from ray_micro.methods.preprocessing.scaling import Scaling

_CASE_INSENSITIVE = BeforeValidator(
    lambda value: value.lower() if isinstance(value, str) else value
)
_AutoOrBool = Annotated[Literal["auto"] | bool, _CASE_INSENSITIVE]


class PreprocessingConfig(BaseModel):
    """The transformations that precede every method.

    Attributes
    ----------
    log
        Log-transform the values. By default, if the training values appear to be linear.
    per_sample
        Standardize each sample across its genes. By default true, except in a small table of
        assays or where the inner folds show that it removes the signal.
    scaling
        The scaling of each gene. By default ``none`` before a projection of the whole array,
        ``standard`` in a small table, and otherwise ``damped``.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    log: _AutoOrBool = "auto"
    per_sample: _AutoOrBool = "auto"
    scaling: Annotated[Literal["auto", Scaling], _CASE_INSENSITIVE] = "auto"
