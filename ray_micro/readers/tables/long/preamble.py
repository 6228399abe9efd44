"""The run settings and other sections that an instrument writes around its table of wells."""

import re
from collections.abc import Callable, Iterator
from itertools import dropwhile, islice, takewhile

from ray_micro.readers.base.source import Line
from ray_micro.readers.tables import cells
from ray_micro.readers.tables.long.schemas import is_instrument_header, is_untargeted_header
from ray_micro.readers.tables.table import Table

MAX_PREAMBLE_ROWS = 100
_SECTION = re.compile(r'"?\[([A-Za-z ]+)\]["\s,;]*')
_FLUIDIGM_HEAT_MAP = re.compile(r"(?i)export type heat ?map")


def has_sections(lines: Iterator[Line]) -> bool:
    """Return whether `lines` have a section ``[Results]`` and others, as QuantStudio writes."""
    return set(map(_parse_title, lines)) > {"", "results"}


def select_results_section(open_lines: Callable[[], Iterator[Line]]) -> Iterator[Line]:
    """Return the lines of the section ``[Results]``, without its title."""
    lines = dropwhile(lambda line: _parse_title(line) != "results", open_lines())
    return takewhile(lambda line: not _parse_title(line), islice(lines, 1, None))


def _parse_title(line: Line) -> str:
    match = _SECTION.fullmatch(line[1])
    return match[1].casefold() if match else ""


def skip_preamble(table: Table) -> None:
    """Remove the rows above the header of an instrument's table, if `table` has such a header.

    Raise `InputError` for an export that does not name the gene of each well.
    """
    previous_row: list[str] = []
    for index, row in enumerate(table.preview[:MAX_PREAMBLE_ROWS]):
        if any(map(cells.is_number, row)):
            previous_row = []
            continue
        # Fluidigm splits each name over two rows.
        joined_row = [" ".join(parts).strip() for parts in zip(previous_row, row, strict=False)]
        for header in row, joined_row:
            if is_instrument_header(header):
                for _ in range(index):
                    table.pop_cells()
                table.preview[0] = header
                return
        if is_untargeted_header(row) or _FLUIDIGM_HEAT_MAP.match(" ".join(row)):
            raise table.source.create_error(
                "this qPCR export does not name the gene of each well. Export a table of results "
                "with targets, or add a column 'Target'.",
                code="qpcr_without_targets",
            )
        previous_row = row
