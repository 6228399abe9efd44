"""Click base classes that convert recoverable errors to a message and exit status 2."""

import atexit
import errno
import gc
import os
import sys
from typing import Any, NoReturn

import click

from ray_micro.cli.console import format_message, sanitize_text
from ray_micro.errors import InputError, check_platform
from ray_micro.storage import redact_location

_INPUT_ERROR_STATUS = 2
_GC_THRESHOLD = 200_000
_DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class Command(click.Command):
    """A command that reports `InputError` as a message. Other exceptions keep their traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        """Check the platform, and run the command."""
        try:
            check_platform()
            return super().invoke(ctx)
        except InputError as error:
            _exit_with_error(format_message(error.message))


class CommandGroup(click.Group):
    """A group that keeps its commands in order, and reports exhausted memory or disk space."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        """Return the command names in registration order."""
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        """Run the subcommand. Usage errors quote arguments, so their URIs are redacted."""
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            raise click.UsageError(redact_location(error.format_message()), error.ctx) from None

    def main(self, *args: Any, **kwargs: Any) -> Any:
        """Run the program. The error handling also covers ``--help``."""
        # Imports create many long-lived objects, and scanning them takes a fifth of a small job.
        gc.set_threshold(_GC_THRESHOLD)
        atexit.register(gc.freeze)
        try:
            return super().main(*args, **kwargs)
        except MemoryError:
            _exit_with_error("Out of memory. Use fewer samples or genes, or a larger machine.")
        except OSError as error:
            if error.errno not in _DISK_FULL_ERRNOS:
                raise
            # Otherwise Python would fail again when it flushes standard output at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            target = error.filename or "the output"
            _exit_with_error(f"Cannot write {target}: {error.strerror}. Free some disk space.")


def _exit_with_error(message: str) -> NoReturn:
    click.echo(f"error: {sanitize_text(message)}", err=True)
    sys.exit(_INPUT_ERROR_STATUS)
