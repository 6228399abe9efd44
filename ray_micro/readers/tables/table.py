"""Delimited lines as rows of cells, and the table of sample annotations."""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Self

from ray_micro.messages import Sensitive
from ray_micro.readers.base import column_names
from ray_micro.readers.base.redaction import format_cells
from ray_micro.readers.base.source import Line, Source
from ray_micro.spreadsheet import unescape_formula

_MAX_LINES_PER_CELL = 50
# The preview grows by up to `_PREVIEW_ROWS` at a time, and by fewer if the rows are long.
_PREVIEW_ROWS = 500
_PREVIEW_REFILL_ROWS = 10
_PREVIEW_SOFT_CHARACTERS = 2**18
_PREVIEW_SOFT_MIN_ROWS = 12
_PREVIEW_HARD_CHARACTERS = 2**23
_PREVIEW_HARD_MIN_ROWS = 3


class NoValuesError(Exception):
    """The file has no expression values, although it may have annotations."""


@dataclass(frozen=True)
class SampleTable:
    """Text columns with one row per sample.

    Attributes
    ----------
    by_position
        The format has no sample ids, so its rows are in the order of the matrix.
    guessed_header
        No column has a conventional id name, so the first row may be a sample.
    """

    name: str
    columns: dict[str, list[str]]
    by_position: bool = False
    guessed_header: bool = False
    notes: tuple[str, ...] = ()

    @classmethod
    def from_annotations(
        cls, name: str, sample_ids: Sequence[str], fields: Mapping[str, Sequence[str | None]]
    ) -> Self:
        """Build a table with the column ``sample``, followed by `fields`."""
        names = column_names.deduplicate_names(["sample", *fields])
        columns = ([text or "" for text in column] for column in (sample_ids, *fields.values()))
        return cls(name, dict(zip(names, columns, strict=True)))


def split_line(
    source: Source, line_number: int, line: str, delimiter: str, quote: str = '"'
) -> list[str]:
    """Return the cells of `line`, without quotes or surrounding whitespace.

    If `quote` is empty, every delimiter splits: GEO quotes its cells but escapes nothing.
    """
    if not quote:
        row = line.split(delimiter)
        if '"' in line:
            row = list(map(_strip_quotes, row))
    elif quote not in line and delimiter != " ":
        row = line.split(delimiter)
    else:
        reader = csv.reader([line], delimiter=delimiter, quotechar=quote, skipinitialspace=True)
        try:
            row = next(reader)
        except csv.Error as error:
            cause = str(error)
            raise source.create_error(
                t"{cause}. Look for an unmatched quote.", line_number, code="invalid_csv"
            ) from None
    stripped_cells = map(str.strip, row)
    return list(map(unescape_formula, stripped_cells) if "'" in line else stripped_cells)


def _strip_quotes(cell: str) -> str:
    if len(cell := cell.strip()) < 2 or not cell[0] == cell[-1] == '"':
        return cell
    content = cell[1:-1]
    return content if '"' in content.replace('""', "") else content.replace('""', '"')


def get_row_width(row: Sequence[str]) -> int:
    """Return the length of `row` without its trailing empty cells."""
    return next((width for width in range(len(row), 0, -1) if row[width - 1]), 0)


def trim_row(row: list[str]) -> list[str]:
    """Return `row` without its trailing empty cells."""
    return row[: get_row_width(row)]


def find_mode(values: Iterable[int]) -> int:
    """Return the most frequent of `values`. A tie goes to the first."""
    return Counter(values).most_common(1)[0][0]


class Table:
    """A single-pass reader of delimited lines, with a preview of the next rows.

    Attributes
    ----------
    header
        The column names, which the caller sets.
    preview
        The cells of the first unread rows.
    is_whole_file
        The lines continue to the end of `source`, so another parser can read them from there.
    """

    def __init__(
        self, source: Source, lines: Iterator[Line], delimiter: str, quote: str = '"'
    ) -> None:
        self.source = source
        self.delimiter = delimiter
        self.quote = quote
        self.header: list[str] = []
        self.is_whole_file = False
        self.preview: list[list[str]] = []
        self._preview_records: list[Line] = []
        self._remaining_records = self._join_multiline_cells(lines)
        self._extend_preview()

    @property
    def line_number(self) -> int | None:
        """The line number of the first unread row."""
        return self._preview_records[0][0] if self._preview_records else None

    def pop_cells(self) -> list[str]:
        """Remove the first row and return its cells."""
        if not self._preview_records:
            raise self.source.create_error(
                "it ends before its table does. Is the file complete?", code="truncated_file"
            )
        del self._preview_records[0]
        row = self.preview.pop(0)
        if len(self._preview_records) < _PREVIEW_REFILL_ROWS:
            self._extend_preview()
        return row

    def pop_header(self) -> None:
        """Move the first row to `header`, without its trailing empty cells."""
        self.header = trim_row(self.pop_cells())

    def pop_row(self) -> list[str]:
        """Remove the first row and return its cells, which must match the width of `header`."""
        line_number = self.line_number
        return self._validate_width(line_number, self.pop_cells())

    def iter_records(self) -> Iterator[Line]:
        """Yield the line number and the text of each unread row."""
        return chain(self._preview_records, self._remaining_records)

    def iter_rows(self) -> Iterator[list[str]]:
        """Yield the cells of each unread row, whatever its width."""
        return (self.split_record(line_number, line) for line_number, line in self.iter_records())

    def read_text_columns(self) -> list[list[str]]:
        """Read the remaining rows, and return one list of cells for each column of `header`."""
        rows = []
        for line_number, line in self.iter_records():
            rows.append(self.parse_row(line_number, line))
            self.source.limits.check_table(self.source.name, len(rows), len(self.header))
        return [[row[index] for row in rows] for index in range(len(self.header))]

    def read_named_columns(self) -> dict[str, list[str]]:
        """Read the remaining rows, and return the columns by their deduplicated names."""
        names = column_names.deduplicate_names(self.header)
        return dict(zip(names, self.read_text_columns(), strict=True))

    def split_record(self, line_number: int, line: str) -> list[str]:
        """Return the cells of `line`, whatever their count."""
        return split_line(self.source, line_number, line, self.delimiter, self.quote)

    def parse_row(self, line_number: int, line: str) -> list[str]:
        """Return the cells of `line`, which must match the width of `header`."""
        return self._validate_width(line_number, self.split_record(line_number, line))

    def _validate_width(self, line_number: int | None, row: list[str]) -> list[str]:
        width = len(self.header)
        if len(row) < width or any(row[width:]):
            row_id = format_cells(row[:1])
            if len(row) < width and isinstance(row_id, str) and any(map(str.isdigit, row_id)):
                row_id = Sensitive(row_id)  # A lost separator may have joined a value to the id.
            cell_count = len(row)
            raise self.source.create_error(
                t"the row '{row_id}' has {cell_count:,} cells, but the table has {width:,} "
                t"columns. Look for a missing or extra separator, and write NA for a missing "
                t"value.",
                line_number,
                code="ragged_row",
            )
        return row[:width]

    def _extend_preview(self) -> None:
        size = 0
        for line_number, line in islice(self._remaining_records, _PREVIEW_ROWS):
            # A sample can have up to three columns, such as its value, call and p-value.
            self.source.limits.check_table(self.source.name, 1, line.count(self.delimiter) // 3)
            self._preview_records.append((line_number, line))
            self.preview.append(self.split_record(line_number, line))
            size += len(line)
            is_oversized = size >= _PREVIEW_HARD_CHARACTERS
            min_rows = _PREVIEW_HARD_MIN_ROWS if is_oversized else _PREVIEW_SOFT_MIN_ROWS
            if size > _PREVIEW_SOFT_CHARACTERS and len(self.preview) >= min_rows:
                break

    def _join_multiline_cells(self, lines: Iterator[Line]) -> Iterator[Line]:
        """Yield `lines`, joining those that a line break in a quoted cell separates."""
        for line_number, line in lines:
            if self.quote and self.quote in line and self._has_open_quote(line_number, line):
                row_delimiter_count = line.count(self.delimiter)
                for _, continuation in islice(lines, _MAX_LINES_PER_CELL):
                    line = f"{line} {continuation}"
                    if not self._has_open_quote(line_number, line):
                        break
                # Two unmatched quotes would merge the rows between them into one cell.
                cell_count = len(self.split_record(line_number, line))
                quoted_delimiter_count = line.count(self.delimiter) - cell_count + 1
                has_merged_rows = quoted_delimiter_count >= max(row_delimiter_count, 2)
                if self._has_open_quote(line_number, line) or has_merged_rows:
                    raise self.source.create_error(
                        "a quote is not closed. Close or remove it.",
                        line_number,
                        code="unclosed_quote",
                    )
            yield line_number, line

    def _has_open_quote(self, line_number: int, line: str) -> bool:
        if line.count(self.quote) % 2 == 0:
            return False
        return self.split_record(line_number, f"{line}{self.delimiter}\0")[-1] != "\0"
