"""The summary that a command prints when it finishes. It formats the report's `Findings`."""

import shlex
import shutil
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from ray_micro.cli.console import sanitize_text
from ray_micro.report.components.tables import Table
from ray_micro.report.findings import (
    Findings,
    build_comparison_findings,
    build_training_findings,
)
from ray_micro.report.validation.findings import build_validation_findings
from ray_micro.storage import redact_location

if TYPE_CHECKING:
    from ray_micro.study.study import Study
    from ray_micro.workflow.compare import Comparison
    from ray_micro.workflow.train import TrainingRun
    from ray_micro.workflow.validate import Validation

_MAX_BATCH_ROWS = 20  # The HTML report lists all batches.
_MIN_WIDTH = 40
_MAX_WIDTH = 100
_TONE_COLORS = {"good": "green", "caution": "yellow", "bad": "red"}


def print_training_summary(run: TrainingRun, out: str) -> None:
    """Print the findings of `run`, whose files are in the directory `out`."""
    file_names = f"model.raymicro, metrics.json, genes.tsv, folds.tsv{_list_class_files(run.study)}"
    findings = build_training_findings(run)
    footer = _format_output_paths(out, file_names)
    if findings.has_signal:
        footer.append(
            f"Next: ray-micro predict {shlex.quote(redact_location(out))} NEW_SAMPLES.tsv"
        )
    click.echo(_format_findings(findings, footer), nl=False)


def print_comparison_summary(comparison: Comparison, out: str | None) -> None:
    """Print the findings of `comparison`, whose files, if any, are in the directory `out`."""
    if out:
        file_names = f"comparison.tsv, metrics.json{_list_class_files(comparison.study)}, folds/"
        footer = _format_output_paths(out, file_names)
    else:
        footer = ["For a report and tables, add --out DIR."]
    findings = build_comparison_findings(comparison)
    if findings.has_signal:
        method = comparison.assessments[0].evaluation.method
        footer.append(f"Next: ray-micro train, with the same data and --method {method} --out DIR")
    click.echo(_format_findings(findings, footer), nl=False)


def print_validation_summary(validation: Validation, out: str | None) -> None:
    """Print the findings of `validation` to standard error, as standard output holds the calls."""
    if out:
        footer = _format_output_paths(out, "metrics.json, predictions.tsv")
    else:
        footer = ["For a report, add --report DIR."]
    click.echo(_format_findings(build_validation_findings(validation), footer), nl=False, err=True)


def _list_class_files(study: Study) -> str:
    return ", suspects.tsv" if study.task.name == "classification" else ""


def _format_output_paths(out: str, file_names: str) -> list[str]:
    return [
        f"Report: {redact_location(out).rstrip('/')}/report.html",
        f"Other files: {file_names}, figures/",
    ]


def _format_findings(findings: Findings, footer: Sequence[str]) -> str:
    verdict = findings.verdict
    headline = _wrap_text(f"{verdict.headline}.")
    batch_lines = _format_table(findings.batch_table) if findings.batch_table else []
    caption = (
        [f"{findings.table_caption}:"] if findings.table_caption and findings.table.rows else []
    )
    paragraphs = [
        [
            click.style(headline, fg=_TONE_COLORS[verdict.tone], bold=True),
            *map(_wrap_text, findings.evidence),
            *(_format_warning(finding.message) for finding in findings.study_findings),
        ],
        [_wrap_text(findings.study_summary), *caption, *_format_table(findings.table)],
        batch_lines[: 1 + _MAX_BATCH_ROWS],  # with the header
        [
            *map(_format_warning, findings.warnings),
            *(_wrap_text(remark, "- ") for remark in findings.remarks),
        ],
        [sanitize_text(line) for line in footer],
    ]
    return "".join("\n" + "\n".join(lines) + "\n" for lines in paragraphs if lines)


def _format_warning(text: str) -> str:
    return click.style(_wrap_text(text, "! "), fg="yellow")


def _wrap_text(text: str, bullet: str = "") -> str:
    return textwrap.fill(
        sanitize_text(text),
        width=min(_MAX_WIDTH, max(_MIN_WIDTH, shutil.get_terminal_size().columns)),
        initial_indent=bullet,
        subsequent_indent=" " * len(bullet),
        break_long_words=False,
        break_on_hyphens=False,
    )


def _format_table(table: Table) -> list[str]:
    if not table.rows:
        return []
    rows = [[sanitize_text(cell) for cell in row] for row in (table.header, *table.rows)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        cells = zip(row, table.alignments, widths, strict=True)
        line = "".join(f"  {cell:{alignment}{width}}" for cell, alignment, width in cells)
        lines.append(line.rstrip())
    return lines
