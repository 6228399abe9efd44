"""The options of ``train`` and ``compare``, for the command line and for Python alike.

Imports are deferred, so that ``--help`` and usage errors do not wait for them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from os import PathLike, fspath
from typing import TYPE_CHECKING, Any, Literal

from ray_micro.errors import InputError

if TYPE_CHECKING:
    from ray_micro.study.study import Study
    from ray_micro.training.plan import Plan
    from ray_micro.workflow.assessment import CVSettings

_CLASS_OPTIONS = ("classes", "positive", "sensitivity", "specificity", "prevalence")


@dataclass(frozen=True)
class JobOptions:
    """The user's options, from which the study, the plan and the `cv` settings are built."""

    target: Any = None
    time: Any = None
    event: Any = None
    horizon: float | None = None
    classes: Sequence[str] = ()
    groups: Any = None
    batches: Any = None
    genes: Any = None
    exclude_genes: Any = None
    covariates: Any = ()
    positive: Any = None
    sensitivity: float | None = None
    specificity: float | None = None
    prevalence: float | None = None
    max_genes: int | Literal["auto"] | None = None
    reference_genes: int = 0
    housekeeping: Any = None
    folds: int = 10
    repeats: int = 1
    permutations: int = 0
    learning_curve: bool = False
    seed: int = 0
    engine: Literal["auto", "local", "ray"] = "auto"
    config: Any = None

    @property
    def cv(self) -> CVSettings:
        """The cross-validation settings."""
        from ray_micro.workflow.assessment import CVSettings

        if not isinstance(self.folds, Integral):
            raise InputError(
                "`folds` must be an integer. Pass a splitter or index pairs to `evaluate`.",
                code="invalid_folds",
            )
        return CVSettings(self.folds, self.repeats, self.permutations, self.learning_curve)

    @property
    def input_paths(self) -> dict[str, str]:
        """The options that name a file, by option name."""
        values = {
            name: getattr(self, name)
            for name in ("genes", "exclude_genes", "housekeeping", "config")
        }
        return {
            name: fspath(value)
            for name, value in values.items()
            if isinstance(value, str | PathLike)
        }

    def choose_target(self, labels: Any = None) -> Any:
        """Return the class `labels` or a `TargetSpec`, and reject options that do not apply."""
        from ray_micro.tasks.registry import choose_target
        from ray_micro.tasks.scalar import TargetSpec

        y = choose_target(labels, TargetSpec(self.target, self.time, self.event, self.horizon))
        for option in _CLASS_OPTIONS if y is not labels else ():
            if getattr(self, option) not in (None, (), []):
                raise InputError(
                    t"`{option}` applies only to classification, with `label`.",
                    code="requires_classification",
                )
        return y

    def make_plan(
        self, methods: Sequence[str], n_genes: int, housekeeping_columns: Sequence[int] = ()
    ) -> Plan:
        """Validate the training options, and plan `methods` for a matrix of `n_genes`.

        Without `methods`, it plans those that the task compares by default.
        """
        from ray_micro.tasks.registry import get_task_type
        from ray_micro.training.plan import make_plan

        task_type = get_task_type(self.choose_target())
        return make_plan(
            methods or task_type.comparison_methods,
            self.config,
            n_genes,
            max_genes=self.max_genes,
            reference_genes=self.reference_genes,
            housekeeping_columns=housekeeping_columns,
            seed=self.seed,
            task_type=task_type,
        )

    def build_study(self, X: Any, y: Any) -> Study:
        """Validate the data. `y` is the labels, an annotation's name, or None to detect that."""
        from ray_micro.inputs import resolve_sample_values, to_expression
        from ray_micro.readers.annotations.labels import choose_labels, move_columns_to_annotations

        y = self.choose_target(y)
        data = to_expression(X)
        if isinstance(self.covariates, str | list | tuple):
            names = [self.covariates] if isinstance(self.covariates, str) else self.covariates
            data = move_columns_to_annotations(data, names)
        if self.classes and not isinstance(y, str | None):
            labels = list(map(str, resolve_sample_values(y, data, "label").tolist()))
            data = data.add_annotations(label=labels)
            y = "label"
        label_column = None
        if isinstance(y, str | None):
            data, y, label_column = choose_labels(data, label=y, classes=self.classes)

        from ray_micro.study.study import Study

        return (
            Study.from_inputs(data, y, self.groups, self.batches, label=label_column)
            .restrict_genes(self.genes, self.exclude_genes)
            .with_housekeeping_genes(self.housekeeping)
            .with_operating_target(
                self.positive, self.sensitivity, self.specificity, self.prevalence
            )
            .with_covariates(self.covariates)
        )
