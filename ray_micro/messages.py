"""Errors, notes and flags as data: a stable code and fields, which each interface formats."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from string.templatelib import Interpolation, Template, convert
from typing import Any, Self

REDACTED_TEXT = "(a value)"
MAX_ITEM_LENGTH = 60
ARGUMENT_PATTERN = re.compile(r"`([a-z_]+)`")
_IRREGULAR_OPTIONS = {"annotation_columns": "--annotation", "groups": "--group", "path": "FILE"}


@dataclass(frozen=True)
class Sensitive:
    """Marks a message field that may hold a patient's measurements, such as a quoted cell."""

    value: object


class Message(str):
    """The text of a template string, with its `code` and its interpolated `fields`.

    A field may be another `Message`. Joining messages with ``+`` or an f-string gives a plain
    string, which can no longer be redacted. `excluded_samples` has the id of every sample that a
    reader left out for this cause, whereas the text may list only the first few.

    >>> cell = Sensitive("7.2x")
    >>> message = Message(t"Row {3} has {cell!r}.", code="invalid_cell")
    >>> message.code, str(message), message.to_redacted_text()
    ('invalid_cell', "Row 3 has '7.2x'.", 'Row 3 has (a value).')
    """

    code: str
    template: Template
    excluded_samples: Sequence[str]

    def __new__(
        cls, template: Template | str, *, code: str, excluded_samples: Sequence[str] = ()
    ) -> Self:
        if isinstance(template, str):
            template = t"{template}" if isinstance(template, Message) else Template(template)
        message = super().__new__(cls, _render_template(template, redact=False))
        message.code = code
        message.template = template
        message.excluded_samples = excluded_samples
        return message

    def __getnewargs_ex__(self) -> tuple[tuple[Template], dict[str, str]]:
        return (self.template,), {"code": self.code}

    @property
    def fields(self) -> dict[str, Any]:
        """The interpolated values, by their expressions in the template."""
        return {field.expression: field.value for field in self.template.interpolations}

    def list_excluded_samples(self) -> list[str]:
        """Return `excluded_samples`, with those of the messages in its fields."""
        messages = [value for value in self.template.values if isinstance(value, Message)]
        nested_ids = [sample for message in messages for sample in message.list_excluded_samples()]
        return [*self.excluded_samples, *nested_ids]

    def to_redacted_text(self) -> str:
        """Return the text with `REDACTED_TEXT` in place of every `Sensitive` field."""
        return _render_template(self.template, redact=True)


def format_truncated_list(names: Iterable[object], limit: int = 5) -> str:
    """Join the first `limit` of `names` with commas, and count the rest.

    >>> format_truncated_list("abcd", limit=2)
    'a, b and 2 more'
    """
    texts = [str(name) for name in names]
    listed = ", ".join(
        text if len(text) <= MAX_ITEM_LENGTH else f"{text[: MAX_ITEM_LENGTH - 3]}..."
        for text in texts[:limit]
    )
    return listed if len(texts) <= limit else f"{listed} and {len(texts) - limit:,} more"


def replace_arguments_with_options(text: str) -> str:
    """Replace each of the readers' Python arguments in `text` with its command-line option.

    >>> replace_arguments_with_options("Pass `gene_map` or `annotation_columns`.")
    'Pass --gene-map or --annotation.'
    """
    return ARGUMENT_PATTERN.sub(
        lambda match: _IRREGULAR_OPTIONS.get(match[1], f"--{match[1].replace('_', '-')}"), text
    )


def _render_template(template: Template, *, redact: bool) -> str:
    return "".join(
        part if isinstance(part, str) else _render_field(part, redact=redact) for part in template
    )


def _render_field(field: Interpolation[Any], *, redact: bool) -> str:
    value = field.value
    if isinstance(value, Template):
        value = _render_template(value, redact=redact)
    elif isinstance(value, Message) and redact:
        value = value.to_redacted_text()
    elif isinstance(value, Sensitive):
        if redact:
            return REDACTED_TEXT
        value = value.value
    return format(convert(value, field.conversion), field.format_spec)
