"""Tables for display, and tab-separated (TSV) files."""

import csv
import io
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ray_micro.spreadsheet import escape_formula

# Unsafe if a table is written to a terminal. Tab and newline are quoted instead.
_CONTROL_CHARACTERS = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f]")


@dataclass(frozen=True)
class Table:
    """Formatted cells. `alignments` has ``<`` (left) or ``>`` (right) for each column."""

    header: Sequence[str]
    alignments: str
    rows: Sequence[Sequence[str]]


def format_cell(value: object) -> str:
    """Format a TSV cell. A spreadsheet formula is prefixed with an apostrophe, which readers drop.

    >>> [format_cell(value) for value in ("=1+1", -0.25, None)]
    ["'=1+1", '-0.25', '']
    """
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.9g}"
    return "" if value is None else escape_formula(_CONTROL_CHARACTERS.sub(" ", str(value)))


def format_tsv(header: Sequence[object], rows: Iterable[Sequence[object]]) -> bytes:
    """Return `header` and `rows` as UTF-8 TSV."""
    buffer = io.StringIO()
    writer = csv.writer(buffer, delimiter="\t", lineterminator="\n")
    writer.writerow(map(format_cell, header))
    writer.writerows(map(format_cell, row) for row in rows)
    return buffer.getvalue().encode()
