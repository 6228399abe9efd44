"""The ``inspect`` command."""

import json
import shlex
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

from ray_micro.cli.command import Command
from ray_micro.cli.console import format_message, sanitize_text
from ray_micro.cli.reading import ReadingOptions, reading_options
from ray_micro.errors import InputError
from ray_micro.messages import format_truncated_list

if TYPE_CHECKING:
    from ray_micro.expression import Expression
    from ray_micro.readers import SampleGrouping

_GENES_PER_BLOCK = 1024
_MAX_SAMPLES_FOR_SCALE = 1000
_MAX_LISTED_IDS = 3
_MAX_LISTED_CANDIDATES = 8
_MAX_LISTED_ANNOTATIONS = 25
_MAX_VALUE_LENGTH = 40


@click.command(cls=Command)
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@reading_options
@click.option("--json", "as_json", is_flag=True, help="Print the full summary as JSON.")
def inspect(files: tuple[str, ...], reading: ReadingOptions, as_json: bool) -> None:
    """Summarise FILE, and how it was parsed. Several files are read as cohorts."""
    from ray_micro.readers.api import read_annotations
    from ray_micro.readers.loader import NoMatrixError

    try:
        data = reading.read_files(files)
    except NoMatrixError:
        if reading.samples or len(files) > 1:
            raise
        data = read_annotations(files[0], where=reading.where, sheet=reading.sheet)
    summary = _summarize_data(data, has_cohorts=len(files) > 1 and "cohort" in data.fields)
    if as_json:
        click.echo(json.dumps(summary))
    else:
        click.echo("\n".join(map(sanitize_text, _format_summary(summary))))


def _summarize_data(data: Expression, *, has_cohorts: bool) -> dict[str, Any]:
    """Return the object that ``--json`` prints."""
    from ray_micro.readers.annotations.follow_up import find_survival_candidates
    from ray_micro.readers.annotations.labels import find_label_candidates, find_patient_candidates

    return {
        "n_samples": len(data.samples),
        "n_genes": len(data.genes),
        **_summarize_values(data, has_cohorts=has_cohorts),
        "label_candidates": find_label_candidates(data),
        "survival_candidates": find_survival_candidates(data),
        "patient_candidates": find_patient_candidates(data),
        **_summarize_design(data),
        "notes": [format_message(note) for note in data.notes],
        "annotations": {
            name: dict(Counter(filter(None, column)).most_common())
            for name, column in data.fields.items()
        },
        "samples": data.samples,
        "genes": data.genes,
    }


def _summarize_values(data: Expression, *, has_cohorts: bool) -> dict[str, Any]:
    """Return the count of missing values, the range, and the scale, detected per cohort."""
    import numpy as np

    from ray_micro.study.sample_statistics import detect_matrix_scale

    gene_count = len(data.genes)
    missing_count = 0
    block_extrema = []
    for start in range(0, gene_count, _GENES_PER_BLOCK):
        block = data.matrix.read(start, min(start + _GENES_PER_BLOCK, gene_count))
        missing_count += int(np.count_nonzero(np.isnan(block)))
        block_extrema += [np.fmin.reduce(block, axis=None), np.fmax.reduce(block, axis=None)]
    # Converting through str gives the shortest decimal that round-trips in float32.
    extrema = [float(str(value)) for value in block_extrema if not np.isnan(value)]
    cohorts = np.array(data.fields["cohort"]) if has_cohorts else np.zeros(len(data.samples))
    cohort_rows = (np.flatnonzero(cohorts == cohort) for cohort in np.unique(cohorts))
    matrices = (
        data.matrix.take(rows[:: len(rows) // _MAX_SAMPLES_FOR_SCALE + 1]) for rows in cohort_rows
    )
    scales = sorted(set(map(detect_matrix_scale, matrices))) if extrema else []
    return {
        "n_missing": missing_count,
        "value_scale": " and ".join(scales) or None,
        "value_range": [min(extrema), max(extrema)] if extrema else None,
    }


def _summarize_design(data: Expression) -> dict[str, Any]:
    """Detect patients and batches as ``train`` does, on the samples that have the default label."""
    from ray_micro.readers import choose_labels, find_batches, find_patients

    label_column = None
    with suppress(InputError):
        data, _, label_column = choose_labels(data)
    patients = None
    group_conflict = None
    try:
        patients = find_patients(data, label_column)
    except InputError as error:
        group_conflict = format_message(error.message, groups="--group")  # an option of train
    return {
        "group": _summarize_grouping(patients),
        "group_conflict": group_conflict,
        "batch": _summarize_grouping(find_batches(data, label_column)),
    }


def _summarize_grouping(grouping: SampleGrouping | None) -> dict[str, Any] | None:
    if grouping is None:
        return None
    return {"name": grouping.name, "n": len(set(grouping.values)), "others": grouping.alternatives}


def _format_summary(summary: dict[str, Any]) -> Iterator[str]:
    yield from _format_matrix(summary)
    yield from _format_design(summary)
    if summary["annotations"]:
        yield from ("", "Annotations", *_format_annotations(summary))
    if summary["notes"]:
        yield from ("", "Parsing notes", *(f"  {note}" for note in summary["notes"]))


def _format_matrix(summary: dict[str, Any]) -> Iterator[str]:
    sample_count = summary["n_samples"]
    gene_count = summary["n_genes"]
    missing_count = summary["n_missing"]
    samples = format_truncated_list(summary["samples"], _MAX_LISTED_IDS)
    yield f"Samples   {sample_count:,}: {samples}"
    if not gene_count:
        yield "Genes     none: this file holds only annotations, for use with --samples"
        return
    yield f"Genes     {gene_count:,}: {format_truncated_list(summary['genes'], _MAX_LISTED_IDS)}"
    if summary["value_range"]:
        minimum, maximum = summary["value_range"]
        yield f"Values    {summary['value_scale']}, from {minimum:g} to {maximum:g}"
    yield f"Missing   {missing_count:,} ({missing_count / sample_count / gene_count:.1%})"


def _format_design(summary: dict[str, Any]) -> Iterator[str]:
    if labels := format_truncated_list(summary["label_candidates"], _MAX_LISTED_CANDIDATES):
        yield f"Label     could be {labels} (--label)"
    else:
        yield "Label     no candidate"
    for columns in summary["survival_candidates"][:_MAX_LISTED_CANDIDATES]:
        options = shlex.join(["--time", columns["time"], "--event", columns["event"]])
        yield f"Survival  could be {options}"
    if group := summary["group"]:
        yield f"Patient   {group['name']}: {group['n']:,} groups, which no fold splits (--group)"
    elif summary["group_conflict"]:
        yield f"Patient   {summary['group_conflict']}"
    elif patients := format_truncated_list(summary["patient_candidates"], _MAX_LISTED_CANDIDATES):
        yield f"Patient   could be {patients}, which train uses only if named (--group)"
    if batch := summary["batch"]:
        description = f"{batch['name']}: {batch['n']:,} batches, which train checks for confounding"
        if batch["others"]:
            description += f"; could also be {format_truncated_list(batch['others'])}"
        yield f"Batch     {description} (--batch)"


def _format_annotations(summary: dict[str, Any]) -> Iterator[str]:
    """Yield each annotation's most frequent values, with the label candidates first."""
    annotations = summary["annotations"]
    names = sorted(annotations, key=lambda name: name not in summary["label_candidates"])
    for name in names[:_MAX_LISTED_ANNOTATIONS]:
        value_counts = annotations[name]
        parts = []
        if value_counts:
            values = (
                f"{value[:_MAX_VALUE_LENGTH]} ({count:,})" for value, count in value_counts.items()
            )
            parts.append(format_truncated_list(values))
        if missing_count := summary["n_samples"] - sum(value_counts.values()):
            parts.append(f"{missing_count:,} missing")
        yield f"  {name}: {'; '.join(parts)}"
    if len(names) > _MAX_LISTED_ANNOTATIONS:
        yield f"  and {len(names) - _MAX_LISTED_ANNOTATIONS:,} more, which --json lists"
