"""Renders ``report.html``: one self-contained file, with no scripts or external resources."""

import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from jinja2 import (
    BytecodeCache,
    Environment,
    FileSystemBytecodeCache,
    PackageLoader,
    StrictUndefined,
)
from markupsafe import Markup

from ray_micro import __version__
from ray_micro.messages import replace_arguments_with_options
from ray_micro.model.model import Model
from ray_micro.report.analyses.incremental_value import describe_incremental_value
from ray_micro.report.analyses.learning_curve import describe_learning_curve
from ray_micro.report.components import formatting
from ray_micro.report.components.figure import Figure
from ray_micro.report.components.svg import escape_unprintable
from ray_micro.report.export.formula_text import describe_formula
from ray_micro.report.findings import Findings
from ray_micro.report.provenance import Provenance
from ray_micro.report.task_report import get_task_report
from ray_micro.report.validation import conclusions
from ray_micro.tasks.base import Task


def render_page(
    template_name: str,
    *,
    result: object,
    task: Task,
    findings: Findings,
    figures: Sequence[Figure],
    methods_text: str,
    provenance: Provenance,
    model: Model | None,
) -> bytes:
    """Render ``templates/<template_name>.html``, with the sections of `task`, as UTF-8."""
    template = _create_environment().get_template(f"{template_name}.html")
    page = template.render(
        result=result,
        task=task,
        task_report=get_task_report(task),
        findings=findings,
        figures={figure.name: figure for figure in figures},
        methods_text=methods_text,
        provenance=provenance,
        provenance_rows=provenance.format_rows(model),
    )
    return page.encode()


@cache
def _create_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("ray_micro.report"),
        bytecode_cache=_create_bytecode_cache(),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_escape_expression,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        format_count=formatting.format_count,
        format_decimal=formatting.format_decimal,
        format_interval=formatting.format_interval,
        format_options=replace_arguments_with_options,
        format_p_value=formatting.format_p_value,
        format_percent=formatting.format_percent,
        format_signed=formatting.format_signed,
    )
    environment.globals.update(
        zip=zip,
        validation_text=conclusions,
        describe_incremental_value=describe_incremental_value,
        describe_formula=describe_formula,
        describe_learning_curve=describe_learning_curve,
    )
    return environment


def _create_bytecode_cache() -> BytecodeCache | None:
    """Cache beside the module's bytecode, if possible: compiling is a third of a report's time."""
    directory = Path(__file__).with_name("__pycache__")
    if not (directory.is_dir() and os.access(directory, os.W_OK)):
        return None
    return FileSystemBytecodeCache(str(directory), f"template-{__version__}-%s.cache")


def _escape_expression(value: object) -> object:
    is_text = isinstance(value, str) and not isinstance(value, Markup)
    return escape_unprintable(str(value)) if is_text else value
