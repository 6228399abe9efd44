"""Records the running command line, so that a report can show how to repeat it."""

import os
import shlex
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click
from click.core import ParameterSource

from ray_micro.storage import redact_location

if TYPE_CHECKING:
    from ray_micro.expression import Expression
    from ray_micro.report.provenance import Provenance

REPEAT_DIRECTORY = "repeated-run"
_OUTPUT_OPTION_NAMES = ("out", "overwrite", "report")


def record_provenance(data: Expression, **paths_by_role: str) -> Provenance:
    """Return the provenance of the running command, which read `data` and `paths_by_role`."""
    from ray_micro.report.provenance import Provenance

    context = click.get_current_context()
    while context.parent and context.parent.parent:  # ``demo`` invokes ``train``
        context = context.parent
    options = list(_format_parameters(context, click.Option))
    arguments = list(_format_parameters(context, click.Argument))
    output = f"{'--report' if 'report' in context.params else '--out'} {REPEAT_DIRECTORY}"
    words = [*arguments, *options, output]
    if any(argument.lstrip("$'").startswith("-") for argument in arguments):
        words = [*options, output, "--", *arguments]
    command = " ".join(["ray-micro", str(context.command.name), *words])
    return Provenance.from_expression(data, options, command, **paths_by_role)


def quote_argument(text: str) -> str:
    r"""Quote `text` for a POSIX shell, with escape sequences for what a page cannot show.

    >>> print(quote_argument("a b"), quote_argument("a\tb"))
    'a b' $'a\011b'
    """
    if text.isprintable():
        return shlex.quote(text)
    escaped = (
        character
        if character.isprintable() and character not in "\\'!"
        else "".join(f"\\{byte:03o}" for byte in os.fsencode(character))
        for character in text
    )
    return f"$'{''.join(escaped)}'"


def _format_parameters(context: click.Context, kind: type[click.Parameter]) -> Iterator[str]:
    """Yield the user's parameters of one `kind`, without credentials or output options."""
    for parameter in context.command.params:
        name = parameter.name or ""
        is_explicit = context.get_parameter_source(name) == ParameterSource.COMMANDLINE
        if not (isinstance(parameter, kind) and is_explicit) or name in _OUTPUT_OPTION_NAMES:
            continue
        flag = parameter.opts[0] if kind is click.Option else ""
        values = context.params[name]
        for value in values if isinstance(values, tuple) else [values]:
            text = "" if value is True else quote_argument(redact_location(str(value)))
            yield " ".join(filter(None, [flag, text]))
