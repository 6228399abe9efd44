"""The ``adapt`` command."""

import shlex
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from ray_micro.cli.command import Command
from ray_micro.cli.console import print_notes, sanitize_text
from ray_micro.cli.options import (
    classes_option,
    event_option,
    label_option,
    target_option,
    time_option,
)
from ray_micro.cli.reading import ReadingOptions, reading_options
from ray_micro.errors import InputError
from ray_micro.messages import Message, format_truncated_list
from ray_micro.storage import OutputDirectory, redact_location, resolve_file_location

if TYPE_CHECKING:
    from ray_micro.expression import Expression
    from ray_micro.model.metadata import AdaptationRecord
    from ray_micro.model.model import Model
    from ray_micro.tasks.scalar import TargetSpec

_MIXED_ASSUMPTIONS = {
    "classification": "include every class",
    "regression": "have the training mean. To fit their own, replace --mixed with --target",
    "survival": "have the training distribution of risk and baseline hazard. To fit their own "
    "hazard, replace --mixed with --time and --event",
}
_ABSENT_CLASSES_NOTE = Message(
    "Classes without reference samples were estimated from the training data, which is less "
    "reliable.",
    code="absent_reference_classes",
)


@click.command(cls=Command)
@click.argument("model_path", metavar="MODEL")
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option("--out", metavar="DIR", required=True, help="Directory or URI for the adapted model.")
@click.option("--overwrite", is_flag=True, help="Replace an earlier adapted model in DIR.")
@click.option(
    "--mixed", is_flag=True, help="Use no labels, and assume that the samples include every class."
)
@label_option
@target_option
@time_option
@event_option
@classes_option
@reading_options
def adapt(
    model_path: str,
    files: tuple[str, ...],
    out: str,
    overwrite: bool,
    mixed: bool,
    label: str | None,
    target: str | None,
    time: str | None,
    event: str | None,
    classes: tuple[str, ...],
    reading: ReadingOptions,
) -> None:
    """Adapt a model to a new lab, using that lab's reference samples.

    Pass a few labelled samples of each class with --samples, or unlabelled samples with --mixed.
    For a number or survival, pass their outcomes. Several matrices are treated as several labs.
    """
    from ray_micro.model.serialization import MODEL_FILE_NAME, load_model, serialize_model
    from ray_micro.tasks.scalar import TargetSpec

    model_file = resolve_file_location(model_path, MODEL_FILE_NAME)
    input_paths = reading.list_input_paths(model_file, *files)
    output_directory = OutputDirectory(out, "adapt", input_paths, overwrite)
    output_directory.check_writable()
    model = load_model(model_path)
    data = reading.read_files(files, model)
    print_notes(data.notes)
    spec = TargetSpec(target, time, event)
    spec.check_task(model.task, label or classes or None)
    labels = None if mixed else _read_reference_labels(data, model, label, classes, spec)
    for rows in _split_cohorts(data, has_several_files=len(files) > 1):
        if labels is None:
            model = model.adapt(data.take(rows), mixed=True)
        else:
            rows = [row for row in rows if labels[row]]
            y = [labels[row] for row in rows] if model.classes else None
            model = model.adapt(data.take(rows), y, target=target, time=time, event=event)
        _print_adaptation(model.metadata.adapted[-1], len(rows), model.task.name)
    output_directory.write_files({MODEL_FILE_NAME: serialize_model(model)})
    click.echo("Accuracy cannot be estimated on the reference samples. Validate on other samples.")
    click.echo(f"Next: ray-micro predict {shlex.quote(redact_location(out))} NEW_SAMPLES.tsv")


def _read_reference_labels(
    data: Expression, model: Model, column: str | None, classes: Sequence[str], spec: TargetSpec
) -> list[Any]:
    """Return each sample's label, or whether it has an outcome. Print a note on those without."""
    from ray_micro.readers.annotations.labels import read_labels
    from ray_micro.tasks.scalar import ScalarTask

    labels: list[Any]
    try:
        if isinstance(model.task, ScalarTask):
            labels = model.task.get_known_mask(model.task.read_target(spec, data)).tolist()
        else:
            labels, _ = read_labels(data, column, classes, model.metadata.label)
    except InputError as error:
        cause = error.message
        raise InputError(
            t"{cause} Or, if the samples span every outcome, use `mixed`.", code=error.code
        ) from error
    unlabelled = [sample for sample, label in zip(data.samples, labels, strict=True) if not label]
    if unlabelled:
        sample_count = len(unlabelled)
        samples = format_truncated_list(unlabelled)
        note = t"Excluded {sample_count:,} without a label: {samples}."
        print_notes([Message(note, code="unlabelled_samples")])
    return labels


def _split_cohorts(data: Expression, *, has_several_files: bool) -> list[list[int]]:
    """Return the row indices of each cohort. A single file is one cohort."""
    cohorts = data.fields.get("cohort") if has_several_files else None
    if not cohorts:
        return [list(range(len(data.samples)))]
    rows_by_cohort: dict[str | None, list[int]] = {}
    for row, cohort in enumerate(cohorts):
        rows_by_cohort.setdefault(cohort, []).append(row)
    return list(rows_by_cohort.values())


def _print_adaptation(record: AdaptationRecord, sample_count: int, task_name: str) -> None:
    class_counts = record["classes"] or {}
    composition = format_truncated_list(
        f"{name} ({count:,})" for name, count in class_counts.items()
    )
    basis = (
        f"assumed to {_MIXED_ASSUMPTIONS[task_name]}" if record["mixed"] else "with their outcomes"
    )
    summary = (
        f"Adapted on {sample_count:,} samples and {record['n_genes']:,} genes: "
        f"{composition or basis}."
    )
    click.echo(sanitize_text(summary))
    if 0 in class_counts.values():
        print_notes([_ABSENT_CLASSES_NOTE])
