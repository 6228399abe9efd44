"""The validated settings of ``--config``."""

from collections.abc import Mapping
from os import PathLike
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, PrivateAttr, ValidationError

from ray_micro.errors import InputError
from ray_micro.methods.registry import STEPS
from ray_micro.methods.steps import Step
from ray_micro.storage import Location, read_bytes, redact_location
from ray_micro.study.preprocessing_config import PreprocessingConfig

MAX_CONFIG_BYTES = 1 << 20


class Config(BaseModel):
    """The settings that have no command-line option.

    Attributes
    ----------
    steps
        By step name, the settings that override its defaults.
    ensemble
        The methods that replace the default members of the ensemble.
    uncertain_below
        A call with a lower probability is ``uncertain``. By default, halfway from chance to 1.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    preprocessing: PreprocessingConfig = PreprocessingConfig()
    steps: dict[str, dict[str, Any]] = {}
    ensemble: tuple[str, ...] = ()
    inner_folds: int = Field(default=5, ge=2, le=100)
    uncertain_below: float | None = Field(default=None, ge=0, le=1)
    _step_types: Mapping[str, type[Step]] = PrivateAttr(STEPS)

    def build_step(self, name: str, defaults: Mapping[str, Any] | None = None) -> Step:
        """Build the step `name`. The user's settings override `defaults`, and those the step's."""
        if name not in self._step_types:
            step_names = ", ".join(self._step_types)
            raise InputError(
                t"There is no step {name!r} for this kind of target. The steps are {step_names}.",
                code="unknown_step",
            )
        step_type = self._step_types[name]
        try:
            return step_type.model_validate({**(defaults or {}), **self.steps.get(name, {})})
        except ValidationError as error:
            problem = format_validation_error(error, "steps", name)
            setting_names = ", ".join(step_type.model_fields)
            raise InputError(
                t"{problem} {name} takes {setting_names}.", code="invalid_step_setting"
            ) from error


ConfigLike = Config | Mapping[str, Any] | str | PathLike[str] | None


def format_validation_error(error: ValidationError, *parent_keys: str) -> str:
    """Return the key path, below `parent_keys`, and the cause of the first failure in `error`."""
    first = error.errors()[0]
    keys = map(str, (*parent_keys, *first["loc"]))
    key_path = ".".join(key for key in keys if "[" not in key) or "The top level"
    if first["type"] == "extra_forbidden":
        return f"{key_path}: no such setting."
    # A setting with a union type has one failure for each member of the union.
    causes = dict.fromkeys(
        failure["msg"]
        for failure in error.errors()
        if failure["input"] == first["input"]
        and failure["loc"][:-1] == first["loc"][:-1]
        and failure["type"] != "extra_forbidden"
    )
    return f"{key_path}: {'; or '.join(causes)}."


def load_config(source: ConfigLike, step_types: Mapping[str, type[Step]] = STEPS) -> Config:
    """Validate a mapping, or the YAML or JSON file at a path or URI, for `step_types`."""
    name = "config"
    settings: Any = source
    if isinstance(source, str | PathLike):
        name = redact_location(source)
        settings = _read_yaml(source, name)
    try:
        config = Config.model_validate(settings or {}).model_copy()
        config._step_types = step_types
        for step_name in config.steps:
            config.build_step(step_name)
    except ValidationError as error:
        problem = format_validation_error(error)
        raise InputError(t"{name}: {problem}", code="invalid_config") from error
    except InputError as error:
        raise InputError(t"{name}: {error.message}", code=error.code) from error
    return config


def _read_yaml(location: Location, name: str) -> Any:
    import yaml

    try:
        return yaml.safe_load(read_bytes(location, limit=MAX_CONFIG_BYTES))
    except yaml.YAMLError as error:
        problem = str(error)
        raise InputError(t"{name} is not valid YAML: {problem}", code="invalid_yaml") from error
