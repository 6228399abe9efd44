"""Terminal output: messages, notes and progress."""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from time import monotonic
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from ray_micro.engine import ProgressCallback

_LOG_INTERVAL_SECONDS = 10


def sanitize_text(text: str) -> str:
    """Replace control characters with spaces, so that file contents cannot inject escape codes."""
    return "".join(character if character.isprintable() else " " for character in text)


def format_message(message: str, **extra_options: str) -> str:
    """Return `message`, with each Python argument in backticks replaced by its option.

    The options are those of the running command, and `extra_options`, by argument name.
    """
    options = {"path": "FILE", **extra_options}
    for parameter in click.get_current_context().command.params:
        if isinstance(parameter, click.Option) and parameter.name:
            options[parameter.name] = parameter.opts[0]
    return re.sub(r"`(\w+)`", lambda match: options.get(match[1], match[0]), str(message))


def print_notes(notes: Iterable[str]) -> None:
    """Print each of `notes` on a line of standard error."""
    for note in notes:
        click.echo(f"note: {sanitize_text(format_message(note))}", err=True)


def write_stdout(content: bytes) -> None:
    """Write all of `content`. On a full disk, an unbuffered write is partial and does not raise."""
    remaining = memoryview(content)
    while remaining:
        remaining = remaining[sys.stdout.buffer.write(remaining) :]
    sys.stdout.buffer.flush()


@contextmanager
def show_progress() -> Iterator[ProgressCallback]:
    """Yield a callback that draws a bar if standard error is a terminal, and logs otherwise."""
    if not sys.stderr.isatty():
        yield _create_progress_logger()
        return
    from rich.console import Console
    from rich.progress import Progress, TimeElapsedColumn

    columns = (*Progress.get_default_columns()[:-1], TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as progress_bar:
        task_id = progress_bar.add_task("Starting", total=1)

        def update_bar(stage: str, fraction: float) -> None:
            progress_bar.update(task_id, description=stage, completed=fraction)

        yield update_bar


def _create_progress_logger() -> ProgressCallback:
    """Return a rate-limited logger. In a Ray job, it logs the first update without delay."""
    next_log_time = monotonic()
    if "RAY_ADDRESS" not in os.environ:
        next_log_time += _LOG_INTERVAL_SECONDS

    def log_progress(stage: str, fraction: float) -> None:
        nonlocal next_log_time
        if monotonic() >= next_log_time:
            click.echo(f"{stage}: {fraction:.0%}", err=True)
            next_log_time = monotonic() + _LOG_INTERVAL_SECONDS

    return log_progress
