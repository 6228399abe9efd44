"""The commands as Python functions. Their results display the report in a notebook."""

from __future__ import annotations  # so that signatures can be shown without importing pandas

import html
import io
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any

from ray_micro.errors import InputError
from ray_micro.inputs import to_expression
from ray_micro.messages import format_truncated_list
from ray_micro.model.model import Model
from ray_micro.report.components.formatting import format_interval
from ray_micro.report.outputs import (
    build_comparison_files,
    build_training_files,
    build_validation_files,
)
from ray_micro.report.provenance import Provenance
from ray_micro.report.task_report import TASK_REPORTS
from ray_micro.spreadsheet import unescape_formula
from ray_micro.storage import OutputDirectory, redact_location
from ray_micro.tasks.base import POPULATION_LABELS, Estimate
from ray_micro.tasks.scalar import TargetSpec
from ray_micro.workflow.compare import compare_methods
from ray_micro.workflow.options import JobOptions
from ray_micro.workflow.train import run_training
from ray_micro.workflow.validate import ValidationRequest, validate_model

if TYPE_CHECKING:
    import pandas as pd

_TEXT_COLUMNS = ("gene", "sample", "symbol", "label", "class", "predicted", "description", "reason")
_MAX_LISTED_CHOICES = 30
_MAX_RECORDED_NAMES = 10
_MAX_RECORDED_LENGTH = 200


@dataclass(frozen=True, repr=False)
class Results:
    """A command's output files, in memory.

    Attributes
    ----------
    files
        Each file's content, by its relative path.
    main_table
        The table that `to_frame` returns by default.
    inputs
        The input paths, which `save` never overwrites.
    estimate
        The task's primary metric and its 95% CI. For a comparison, that of the best method.
    """

    command: str
    files: Mapping[str, bytes]
    main_table: str
    inputs: Sequence[str]
    estimate: Estimate

    @cached_property
    def metrics(self) -> dict[str, Any]:
        """The metrics and settings, as in ``metrics.json``."""
        return dict(json.loads(self.files["metrics.json"]))

    def to_frame(self, name: str | None = None) -> pd.DataFrame:
        """Return the table `name`, such as ``"figures/roc"``, or by default `main_table`."""
        import pandas as pd

        name = name or self.main_table
        tables = [path.removesuffix(".tsv") for path in self.files if path.endswith(".tsv")]
        if name not in tables:
            choices = format_truncated_list(tables, _MAX_LISTED_CHOICES)
            raise InputError(
                t"There is no table {name}. Choose from: {choices}.", code="unknown_table"
            )
        converters = dict.fromkeys(_TEXT_COLUMNS, _parse_text_cell)
        return pd.read_csv(io.BytesIO(self.files[f"{name}.tsv"]), sep="\t", converters=converters)

    def save(self, folder: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Write `files` to the directory or URI `folder`. `overwrite` replaces an earlier run."""
        OutputDirectory(folder, self.command, self.inputs, overwrite).write_files(self.files)

    def __repr__(self) -> str:
        estimate = self.estimate
        format_value = TASK_REPORTS[self.metrics["task"]].format_primary_metric
        population = f" {POPULATION_LABELS[estimate.population]}" * (
            estimate.population != "pooled"
        )
        return (
            f"<{self.metrics['verdict']}: {estimate.name.replace('_', ' ')}{population} "
            f"{format_value(estimate.value)} ({format_interval(estimate.interval, format_value)}) "
            f"on {self.metrics['n_samples']:,} samples>"
        )

    def _repr_html_(self) -> str:
        # The iframe isolates the report's CSS from the notebook's.
        report = html.escape(self.files["report.html"].decode())
        style = "width:100%;height:40rem;border:0"
        return f'<iframe sandbox title="Report" style="{style}" srcdoc="{report}"></iframe>'


@dataclass(frozen=True, repr=False)
class TrainingResults(Results):
    """The results of `train`, with the final `model`."""

    model: Model

    @property
    def genes(self) -> pd.DataFrame:
        """The model's gene signature, as in ``genes.tsv``."""
        return self.to_frame("genes")


def train(X: Any, y: Any = None, *, method: str = "ensemble", **options: Any) -> TrainingResults:
    """Run nested cross-validation and fit the final model, as ``ray-micro train`` does.

    Parameters
    ----------
    X
        Shape (n_samples, n_genes): an `Expression`, an AnnData, a DataFrame, an array or a sparse
        matrix.
    y
        Class labels of shape (n_samples,), or the name of an annotation. By default, the only
        annotation that is a label candidate.
    method
        ``"ensemble"``, ``"portable"``, or ``[selector+][projection+]classifier``.
    options
        Instead of `y`, ``target`` is a number to predict, and ``time`` and ``event`` are censored
        survival, with an optional ``horizon``. Each is an annotation's name, or the values.
        The command's other options: ``classes``, ``groups``, ``batches``, ``genes``,
        ``exclude_genes``, ``covariates``, ``positive``, ``sensitivity``, ``specificity``,
        ``prevalence``, ``max_genes``, ``reference_genes``, ``housekeeping``,
        ``folds``, ``repeats``,
        ``permutations``, ``learning_curve``, ``seed``, ``engine`` and ``config``.
        ``covariates`` takes annotation names, or a DataFrame.
    """
    job = _parse_options(options)
    study = job.build_study(X, y)
    plan = job.make_plan([method], len(study.data.genes), study.housekeeping_columns)
    recorded_options = _format_options(method=method, **options)
    provenance = Provenance.from_expression(study.data, recorded_options, **job.input_paths)
    run = run_training(study, plan, job.cv, job.engine)
    return TrainingResults(
        command="train",
        files=build_training_files(run, provenance),
        main_table="folds",
        inputs=provenance.input_locations,
        estimate=run.assessment.evaluation.primary_estimate,
        model=run.model,
    )


def compare(X: Any, y: Any = None, *, methods: Sequence[str] = (), **options: Any) -> Results:
    """Rank `methods` on the same cross-validation folds, as ``ray-micro compare`` does.

    Parameters
    ----------
    X, y, options
        As for `train`.
    methods
        Method names, as for `train`. By default, the ensemble and the five papers' methods.
    """
    job = _parse_options(options)
    methods = [methods] if isinstance(methods, str) else list(methods)
    study = job.build_study(X, y)
    plan = job.make_plan(methods, len(study.data.genes), study.housekeeping_columns)
    recorded_options = _format_options(methods=methods, **options)
    provenance = Provenance.from_expression(study.data, recorded_options, **job.input_paths)
    comparison = compare_methods(study, plan, job.cv, job.engine)
    return Results(
        command="compare",
        files=build_comparison_files(comparison, provenance),
        main_table="comparison",
        inputs=provenance.input_locations,
        estimate=comparison.assessments[0].evaluation.primary_estimate,
    )


def validate(
    model: Model,
    X: Any,
    y: Any = None,
    *,
    target: Any = None,
    time: Any = None,
    event: Any = None,
    groups: Any = None,
    covariates: Any = None,
    subgroups: Any = None,
    baseline: Model | None = None,
) -> Results:
    """Validate `model` on labelled external samples, as ``ray-micro predict --report`` does.

    Parameters
    ----------
    model
        A model from `train`, `load_model` or `Model.adapt`.
    X, y, target, time, event, groups, covariates
        As for `train`. By default, the outcome's annotations are those of training.
    subgroups
        Annotation names or a DataFrame, by whose values the samples are also scored.
    baseline
        Another model of the same outcome, for a paired comparison.
    """
    data = to_expression(X)
    spec = TargetSpec(target, time, event)
    options = {
        "groups": groups,
        "covariates": covariates,
        "subgroups": subgroups,
        "baseline": baseline,
    }
    explicit_options = {
        name: value for name, value in (vars(spec) | options).items() if value is not None
    }
    provenance = Provenance.from_expression(data, _format_options(**explicit_options))
    request = ValidationRequest.from_options(model, data, y, spec, **options)
    validation = validate_model(model, X, model.classify(X), request, data.notes)
    return Results(
        command="predict",
        files=build_validation_files(validation, provenance),
        main_table="predictions",
        inputs=provenance.input_locations,
        estimate=validation.estimate,
    )


def _parse_text_cell(text: str) -> str | None:
    return unescape_formula(text) or None


def _parse_options(options: Mapping[str, Any]) -> JobOptions:
    valid_names = [field.name for field in fields(JobOptions)]
    if unknown_names := format_truncated_list(name for name in options if name not in valid_names):
        choices = format_truncated_list(valid_names, _MAX_LISTED_CHOICES)
        raise InputError(
            t"There is no option {unknown_names}. Choose from: {choices}.", code="unknown_option"
        )
    return JobOptions(**options)


def _format_options(**options: Any) -> list[str]:
    """Return ``name=value`` strings. A per-sample or per-gene value is replaced by its type."""
    return [
        f"{name}={_redact_option(value)!r:.{_MAX_RECORDED_LENGTH}}"
        if _is_recordable(name, value)
        else f"{name}=<{type(value).__name__}>"
        for name, value in options.items()
    ]


def _redact_option(value: Any) -> Any:
    return redact_location(value) if isinstance(value, str | PathLike) else value


def _is_recordable(name: str, value: Any) -> bool:
    """Return whether the `value` of the option `name` is a setting, as opposed to data."""
    if name in ("covariates", "subgroups", "genes", "exclude_genes", "housekeeping") and isinstance(
        value, list | tuple
    ):
        return len(value) <= _MAX_RECORDED_NAMES and all(isinstance(item, str) for item in value)
    return name in ("methods", "classes", "config") or isinstance(
        value, str | int | float | PathLike | None
    )
