"""The ``predict`` command."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

import click

from ray_micro import storage
from ray_micro.cli.command import Command
from ray_micro.cli.console import print_notes, write_stdout
from ray_micro.cli.invocation import record_provenance
from ray_micro.cli.options import (
    classes_option,
    event_option,
    group_option,
    label_option,
    target_option,
    time_option,
)
from ray_micro.cli.reading import ReadingOptions, reading_options
from ray_micro.errors import InputError
from ray_micro.messages import Message

if TYPE_CHECKING:
    from ray_micro.model.model import Model
    from ray_micro.model.predictions import Predictions

_REPORT_TABLE_NAME = "predictions.tsv"


@click.command(cls=Command)
@click.argument("model_path", metavar="MODEL")
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option("--out", metavar="FILE", help="File for the calls. By default, standard output.")
@click.option(
    "--report", metavar="DIR", help="Directory for an external validation on labelled samples."
)
@click.option("--overwrite", is_flag=True, help="Replace earlier results.")
@click.option(
    "--explain", is_flag=True, help="Add a column of the genes that contribute most to each call."
)
@label_option
@target_option
@time_option
@event_option
@classes_option
@group_option
@click.option(
    "--covariate",
    "covariates",
    metavar="COLUMN",
    multiple=True,
    help="Test whether the model adds to this covariate in these samples. Repeatable.",
)
@click.option(
    "--subgroup",
    "subgroups",
    metavar="COLUMN",
    multiple=True,
    help="Also score by the values of this annotation, and test for heterogeneity. Repeatable.",
)
@click.option(
    "--baseline",
    "baseline_path",
    metavar="MODEL",
    help="Another saved model, for a paired comparison on these samples.",
)
@reading_options
def predict(
    model_path: str,
    files: tuple[str, ...],
    out: str | None,
    report: str | None,
    overwrite: bool,
    explain: bool,
    label: str | None,
    target: str | None,
    time: str | None,
    event: str | None,
    classes: tuple[str, ...],
    groups: str | None,
    covariates: tuple[str, ...],
    subgroups: tuple[str, ...],
    baseline_path: str | None,
    reading: ReadingOptions,
) -> None:
    """Predict new samples. With --samples or their outcomes, also evaluate the predictions."""
    from ray_micro.model.serialization import MODEL_FILE_NAME, load_model
    from ray_micro.report.tables import format_predictions_tsv

    model_files = {
        role: storage.resolve_file_location(path, MODEL_FILE_NAME)
        for role, path in {"model": model_path, "baseline": baseline_path}.items()
        if path is not None
    }
    outputs = _PredictionOutputs(
        out, report, reading.list_input_paths(*model_files.values(), *files), overwrite
    )
    outputs.check_writable()
    model = load_model(model_path)
    baseline = None if baseline_path is None else load_model(baseline_path)
    data = reading.read_files(files, model)
    print_notes(data.notes)
    requires_validation = any(
        [report, label, target, time, event, classes, covariates, subgroups, baseline]
    )
    request = None
    if requires_validation or reading.samples:
        from ray_micro.tasks.scalar import TargetSpec
        from ray_micro.workflow.validate import ValidationRequest

        with _handle_validation_error(is_fatal=requires_validation):
            request = ValidationRequest.from_options(
                model,
                data,
                label,
                TargetSpec(target, time, event),
                classes=classes,
                groups=groups,
                covariates=covariates,
                subgroups=subgroups,
                baseline=baseline,
            )
        if request and baseline and baseline.preparation != model.preparation:
            request = replace(request, baseline_data=reading.read_files(files, baseline))
    predictions = model.classify(data, explain=explain)
    table = format_predictions_tsv(predictions)
    outputs.write_table(table)
    print_notes(_list_prediction_notes(predictions, model))
    if request is None:
        return

    from ray_micro.cli.summary import print_validation_summary
    from ray_micro.workflow.validate import validate_model

    validation = None
    with _handle_validation_error(is_fatal=requires_validation):
        validation = validate_model(model, data, predictions, request, data.notes)
    if validation is None:
        return
    if report:
        from ray_micro.report.outputs import build_validation_files

        provenance = record_provenance(data, **model_files)
        outputs.write_report(build_validation_files(validation, provenance), table)
    print_validation_summary(validation, report)


class _PredictionOutputs:
    """The table of calls at `out` and the report in `report`, which may contain `out`."""

    def __init__(
        self, out: str | None, report: str | None, input_paths: Sequence[str], overwrite: bool
    ) -> None:
        self._out = out
        self._report = report
        self._input_paths = input_paths
        self._overwrite = overwrite
        self._report_directory = (
            storage.OutputDirectory(report, "predict", input_paths, overwrite) if report else None
        )
        self._path_in_report = storage.get_relative_path(out, report) if out and report else None

    def check_writable(self) -> None:
        """Raise `InputError` if the outputs conflict with each other or with existing files."""
        if self._out and self._report and storage.get_relative_path(self._report, self._out):
            raise InputError(
                "`report` needs a directory where `out` names a file. Change one of them.",
                code="output_path_conflict",
            )
        if self._out and self._path_in_report != _REPORT_TABLE_NAME:
            storage.check_output_file(
                self._out,
                overwrite=self._overwrite,
                inputs=self._input_paths,
                content="table of calls",
            )
        if self._report_directory:
            self._report_directory.check_writable()

    def write_table(self, table: bytes) -> None:
        """Write `table`, unless it belongs in the report's directory: `write_report` does that."""
        if not self._out:
            write_stdout(table)
        elif not self._path_in_report:
            storage.write_file(self._out, table, overwrite=self._overwrite)

    def write_report(self, files: Mapping[str, bytes], table: bytes) -> None:
        """Write the report's `files`, and `table` if it is an extra file in their directory."""
        assert self._report_directory
        table_path = self._path_in_report
        is_extra_file = table_path not in (None, _REPORT_TABLE_NAME)
        if is_extra_file and any(f"{name}/".startswith(f"{table_path}/") for name in files):
            raise InputError(
                t"The report has its own {table_path}. Give `out` another name.",
                code="output_path_conflict",
            )
        self._report_directory.write_files(files)
        if self._out and is_extra_file:  # Written last, as the report needs an unused directory.
            storage.write_file(self._out, table, overwrite=self._overwrite)


@contextmanager
def _handle_validation_error(*, is_fatal: bool) -> Iterator[None]:
    """Convert an `InputError` to a note, unless `is_fatal`."""
    try:
        yield
    except InputError as error:
        if is_fatal:
            raise
        cause = error.message
        print_notes([Message(t"The calls are not evaluated. {cause}", code="validation_skipped")])


def _list_prediction_notes(predictions: Predictions, model: Model) -> list[str]:
    """Return the model's notes, any batch warning, the status counts and the first refusal."""
    from ray_micro.model.predictions import get_batch_warnings

    status_counts = ", ".join(
        f"{count:,} {status}" for status, count in Counter(predictions.status).items()
    )
    notes = [
        *predictions.notes,
        *get_batch_warnings(predictions.status, model.metadata),
        Message(t"Calls: {status_counts}.", code="status_counts"),
    ]
    if "refused" in predictions.status:
        reason = predictions.reason[predictions.status.index("refused")]
        notes.append(Message(t"First refusal: {reason}", code="first_refusal"))
    return notes
