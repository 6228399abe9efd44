"""Parsing of delimited text as people and programs save it: its delimiter and its header."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Self

from ray_micro.expression import ArrayMatrix, Fields
from ray_micro.messages import Message
from ray_micro.readers.base import column_names
from ray_micro.readers.base.cycle_thresholds import NON_DETECT_TEXT, NON_DETECT_WELL_TEXT
from ray_micro.readers.base.options import ReadOptions
from ray_micro.readers.base.quantifiers import STRANDS
from ray_micro.readers.base.redaction import format_cells
from ray_micro.readers.base.sample_ids import pair_ids
from ray_micro.readers.base.source import Line, Source
from ray_micro.readers.tables import cells
from ray_micro.readers.tables.arrow_csv import BulkReader
from ray_micro.readers.tables.identifiers import derive_sample_id, generate_sample_ids
from ray_micro.readers.tables.layout import PREVIEW_ROWS, Layout, TableContents, TablePreview
from ray_micro.readers.tables.long import preamble
from ray_micro.readers.tables.long.schemas import WELL_COLUMN, is_instrument_header
from ray_micro.readers.tables.long.text_reader import LongTextReader
from ray_micro.readers.tables.measures import is_measure_name, is_star_output, pair_header_rows
from ray_micro.readers.tables.table import (
    NoValuesError,
    SampleTable,
    Table,
    find_mode,
    get_row_width,
    trim_row,
)

_MAX_TITLE_ROWS = 1000
_MIN_HEADER_NAMES = 3
_MAX_DECIMAL_SNIFF_COLUMNS = 100
# The delimiter is detected from `_MAX_SNIFF_LINES`, or from fewer if the lines are long.
_MAX_SNIFF_LINES = 30
_MIN_SNIFF_LINES = 3
_MAX_SNIFF_CHARACTERS = 2**17
_MAX_SNIFF_LINE_LENGTH = 2**22
_QUOTED_TEXT = re.compile(r'"[^"]*+"')
_UNCONVERTED_CT_NOTE = Message(
    "The table has qPCR non-detects, which were read as missing. If it holds Ct values, which fall "
    "as expression rises, pass `scale` ct.",
    code="unconverted_ct_values",
)


@dataclass(frozen=True)
class TextTable:
    """A `ParsedTable` of delimited text, whose rows follow `table.header` directly."""

    table: Table
    preview: TablePreview

    @classmethod
    def from_table(cls, table: Table) -> Self:
        """Wrap the `table` of a format that declares its layout, and so needs no preview rows."""
        return cls(table, TablePreview(table.source, table.header, rows=(), count_rows=lambda: 0))

    def read_contents(self, layout: Layout, options: ReadOptions) -> TableContents:
        """Read the remaining rows."""
        source = self.table.source
        value_count = len(layout.value_indices)
        has_gene_rows = layout.row_axis == "genes"

        def check_row_count(row_count: int) -> None:
            n_samples = value_count if has_gene_rows else row_count
            n_genes = row_count if has_gene_rows else value_count
            source.limits.check_shape(source.name, n_samples, n_genes)

        text_columns, values = self._create_reader(layout, options).read_rows(check_row_count)
        return TableContents(text_columns, ArrayMatrix(values.T if has_gene_rows else values))

    def _create_reader(self, layout: Layout, options: ReadOptions) -> BulkReader:
        decimal_mark = self._resolve_decimal_mark(layout, options)
        non_detect_text = None
        if layout.long.is_ct if layout.long else options.scale == "ct":
            has_wells = layout.long and any(name in WELL_COLUMN for name in self.table.header)
            non_detect_text = NON_DETECT_WELL_TEXT if has_wells else NON_DETECT_TEXT
        return BulkReader(
            self.table, layout.text_indices, layout.value_indices, decimal_mark, non_detect_text
        )

    def _resolve_decimal_mark(self, layout: Layout, options: ReadOptions) -> str:
        if options.decimal != "auto":
            return "," if options.decimal == "comma" else "."
        step = len(layout.value_indices) // _MAX_DECIMAL_SNIFF_COLUMNS + 1
        indices = layout.value_indices[::step]
        texts = [row[i] for row in self.table.preview for i in indices if i < len(row)]
        return cells.infer_decimal_mark(self.table.source, texts, self.table.delimiter)


@dataclass(frozen=True)
class AnnotatedTextTable(TextTable):
    """A `TextTable` that may have rows of sample annotations above or below its header."""

    open_lines: Callable[[], Iterator[Line]]
    row_above_header: list[str]
    notes: tuple[Message, ...]

    def read_contents(self, layout: Layout, options: ReadOptions) -> TableContents:
        """Read the annotation rows, and then the remaining rows."""
        if layout.long:
            reader = self._create_reader(layout, options)
            has_short_rows = layout.long.schema.has_wells
            columns, values = LongTextReader(reader, self.open_lines, has_short_rows).read_rows()
            matrix = ArrayMatrix(values.T)
            return TableContents((), matrix, notes=self.notes, encoded_columns=columns)
        fields = self._read_annotation_rows(layout) if layout.row_axis == "genes" else {}
        notes = list(self.notes)
        if names := format_cells(fields):
            text = t"Rows read as annotations, not genes: {names}."
            notes.append(Message(text, code="annotation_rows"))
        if options.scale == "auto" and _has_non_detects(self.table, layout.value_indices):
            notes.append(_UNCONVERTED_CT_NOTE)
        return replace(super().read_contents(layout, options), fields=fields, notes=tuple(notes))

    def _read_annotation_rows(self, layout: Layout) -> Fields:
        indices = layout.value_indices
        rows = []
        if self.row_above_header and all(self.row_above_header[i] for i in indices):
            rows.append(self.row_above_header)
        while self.table.preview and _is_annotation_row(self.table.preview[0], indices):
            rows.append(self.table.pop_row())
        return {row[0] or "label": cells.parse_annotations(row[i] for i in indices) for row in rows}


def parse_matrix(
    source: Source,
    open_lines: Callable[[], Iterator[Line]],
    options: ReadOptions,
    *,
    is_whole_file: bool = False,
) -> AnnotatedTextTable:
    """Parse up to the header of a matrix. Each call of `open_lines` must start at the top."""
    table = open_table(source, open_lines())
    if table.preview[0][0].startswith("[") and preamble.has_sections(open_lines()):
        open_results = partial(preamble.select_results_section, open_lines)
        return parse_matrix(source, open_results, options)
    table.is_whole_file = is_whole_file
    preamble.skip_preamble(table)
    notes = _skip_title_rows(table, is_data_row=_has_values)
    name_parts = pair_header_rows(table.preview[:2])
    if name_parts:
        table.pop_cells()
        table.pop_cells()
        table.header = [" ".join(parts).strip() for parts in name_parts]
        # pandas writes the name of the id column in a third row.
        if table.preview and get_row_width(table.preview[0]) == 1:
            table.header[0] = table.pop_cells()[0]
    elif _is_header_missing(table, options):
        table.header, note = _generate_header(table)
        notes.append(note)
    else:
        _read_header(table, is_matrix=True, known_samples=options.known_samples)
    row_above_header = _promote_id_row(table, options.known_samples)

    # Rows of text directly under the header, such as each sample's class, are not previewed.
    start = next((i for i, row in enumerate(table.preview) if _has_numbers(row)), None)
    if start is None and not (
        is_measure_name(table.header[0]) or is_instrument_header(table.header)
    ):
        raise NoValuesError
    first_line_number = table.line_number or 0

    def count_rows() -> int:
        return sum(line_number >= first_line_number for line_number, _ in open_lines())

    preview = TablePreview(source, table.header, table.preview[start:], count_rows, name_parts)
    return AnnotatedTextTable(table, preview, open_lines, row_above_header, tuple(notes))


def parse_sample_table(source: Source, lines: Iterator[Line], options: ReadOptions) -> SampleTable:
    """Parse `lines` as text columns. A first row that starts with a known sample is no header."""
    table = open_table(source, lines)
    known_samples = set(options.known_samples)

    def is_data_row(row: Sequence[str]) -> bool:
        return row[0] in known_samples if known_samples else not column_names.is_id_name(row[0])

    notes = _skip_title_rows(table, is_data_row)
    first_cell = table.preview[0][0]
    if first_cell in known_samples and not column_names.is_id_name(first_cell):
        table.header = ["sample", *[""] * (max(map(get_row_width, table.preview)) - 1)]
        text = t"{source.name} has no header, so its columns are named by position."
        notes.append(Message(text, code="generated_header"))
    else:
        _read_header(table, is_matrix=False)
    columns = table.read_named_columns()
    has_id_name = any(map(column_names.is_id_name, filter(None, table.header)))
    return SampleTable(source.name, columns, guessed_header=not has_id_name, notes=tuple(notes))


def open_table(source: Source, lines: Iterator[Line], lenient: bool = False) -> Table:
    """Detect the delimiter and skip leading comments. If `lenient`, quotes never enclose a tab."""
    comment: Line | None = None
    first_lines: list[Line] = []
    size = 0
    for line_number, line in lines:
        if not first_lines and line.lstrip('"').startswith(("#", "* ", "sep=")):
            comment = (line_number, line)
            continue
        first_lines.append((line_number, line))
        size += len(line)
        line_limit = _MAX_SNIFF_LINES if size < _MAX_SNIFF_CHARACTERS else _MIN_SNIFF_LINES
        if len(first_lines) >= line_limit:
            break
    if not first_lines:
        raise source.create_error("it is empty, or holds only comments.", code="empty_file")
    delimiter = _detect_delimiter([line[:_MAX_SNIFF_LINE_LENGTH] for _, line in first_lines])
    if comment and _is_commented_header(comment[1], first_lines[0][1], delimiter):
        first_lines.insert(0, (comment[0], comment[1].replace("#", "", 1)))
    quote = "" if lenient and delimiter == "\t" else '"'
    return Table(source, chain(first_lines, lines), delimiter, quote)


def _detect_delimiter(lines: Sequence[str]) -> str:
    """Return the character that splits the most `lines` into the same number of cells."""
    unquoted_lines = [_QUOTED_TEXT.sub("", line) if '"' in line else line for line in lines]

    def count_consistent_lines(delimiter: str) -> int:
        counts = [line.count(delimiter) for line in unquoted_lines if delimiter in line]
        if 2 * len(counts) < len(lines):
            return 0
        # A tab is almost always a delimiter, and R's header is one cell short.
        mode = find_mode(reversed(counts))
        return len(lines) if delimiter == "\t" else sum(0 <= mode - count <= 1 for count in counts)

    best = max("\t;,", key=count_consistent_lines)
    return next(filter(count_consistent_lines, (best, "|", " ")), "\t")


def _is_commented_header(comment: str, next_line: str, delimiter: str) -> bool:
    names = comment.replace('"', "").split(delimiter)
    row = next_line.replace('"', "").split(delimiter)
    return (
        delimiter != " "
        and get_row_width(names) == len(row) > 1
        and not any(map(column_names.is_id_name, row[:2]))
        and (column_names.is_id_name(names[0]) or _has_values(row))
    )


def _has_values(row: Sequence[str]) -> bool:
    """Return whether `row` is no header, and has a number or a spelled-out missing value."""
    if column_names.is_id_name(row[0]):
        return False
    return not all(map(cells.is_text, filter(None, row[1:])))


def _has_non_detects(table: Table, value_indices: Sequence[int]) -> bool:
    indices = value_indices[:_MAX_DECIMAL_SNIFF_COLUMNS]
    texts = {row[i] for row in table.preview[:PREVIEW_ROWS] for i in indices if i < len(row)}
    return not cells.NON_DETECTS.isdisjoint(map(str.lower, texts))


def _has_numbers(row: Sequence[str]) -> bool:
    return any(map(cells.is_number, row[1:]))


def _is_annotation_row(row: Sequence[str], value_indices: Sequence[int]) -> bool:
    name = row[0]
    if name in column_names.LABEL:
        return True
    if column_names.is_sample_annotation(name) and not name.isupper():
        return True
    # A single text cell is more likely an invalid value, and is reported as one.
    texts = [row[i] for i in value_indices if i < len(row)]
    return sum(map(cells.is_text, texts)) > 1 and not any(map(cells.is_number, texts))


def _skip_title_rows(table: Table, is_data_row: Callable[[Sequence[str]], bool]) -> list[Message]:
    """Remove the leading rows that have too few cells for a header, and return a note if any."""
    width = find_mode(map(get_row_width, reversed(table.preview)))
    titles: list[str] = []
    while len(table.preview) > 1 and len(titles) < _MAX_TITLE_ROWS:
        row, next_row = table.preview[:2]
        name_count = sum(map(bool, row))
        if name_count >= min(width, _MIN_HEADER_NAMES) and 2 * name_count >= width:
            break
        if get_row_width(row) >= width - 1 and (is_data_row(next_row) or len(table.preview) == 2):
            break
        if name_count > 1 and row[0] and column_names.is_id_name(row[0]):
            break
        has_blank_corner = not row[0] and name_count == width - 1 > 1
        if has_blank_corner or pair_header_rows([row, next_row]) or is_instrument_header(row):
            break
        titles.append(next(filter(None, table.pop_cells()), ""))
    if not titles:
        return []
    listing = format_cells(titles)
    text = t"Skipped above the header of {table.source.name}: {listing}."
    return [Message(text, code="title_rows")]


def _is_header_missing(table: Table, options: ReadOptions) -> bool:
    """Return whether the first row holds values, as opposed to numeric sample ids."""
    row = trim_row(table.preview[0])
    if len(row) == 3 and cells.is_text(row[1]) and row[2].isdigit():  # HTSeq, with symbols
        return bool(column_names.GENE_ID_FORMAT.fullmatch(row[0]))
    if len(row) < 2 or column_names.is_id_name(row[0]) or not all(map(cells.is_number, row[1:])):
        return False
    if len(row) > 2 and set(row[1:]) <= {*options.known_samples, *options.known_genes}:
        return False
    if len(table.preview) > 1 and get_row_width(table.preview[1]) == len(row) + 1:
        return False
    is_gene_id = row[0].isupper() or any(map(str.isdigit, row[0]))
    is_counter = bool(column_names.NON_GENE_ID.fullmatch(row[0]))
    return is_gene_id or is_counter or not all(map(str.isdigit, row[1:]))


def _generate_header(table: Table) -> tuple[list[str], Message]:
    """Return column names for a count file without a header, and a note that explains them."""
    row = trim_row(table.preview[0])
    if is_star_output(table.preview):
        header = ["gene", *STRANDS]
        text = "There is no header: these are STAR's counts for each strand."
    elif len(row) == 2 or cells.is_text(row[1]):
        header = [*("gene", "symbol")[: len(row) - 1], derive_sample_id(table.source)]
        text = "There is no header, so the one sample is named after the file."
    elif row[0].startswith("N_"):
        header = ["gene", *generate_sample_ids(len(row) - 1)]
        text = "There is no header, so the samples are numbered in file order."
    else:
        raise table.source.create_error(
            "the first row holds values, not names. Add a header row.",
            table.line_number,
            code="missing_header",
        )
    return header, Message(text, code="generated_header")


def _read_header(table: Table, *, is_matrix: bool, known_samples: Sequence[str] = ()) -> None:
    """Move the first row to `table.header`, adding the row name column that R leaves unnamed."""
    line_number = table.line_number
    header = trim_row(table.pop_cells())
    rows = table.preview
    if not rows:
        raise table.source.create_error(
            "there are no rows under the header.", line_number, code="no_rows"
        )
    name_count = len(header)
    modal_width = find_mode(map(len, rows))
    long_rows = [
        row for row in rows if len(row) == modal_width and get_row_width(row) == name_count + 1
    ]
    is_mostly_long = 2 * len(long_rows) > len(rows)
    if is_mostly_long or (is_matrix and long_rows and name_count + 1 == modal_width):
        has_named_id_column = (
            is_matrix
            and column_names.is_id_name(header[0])
            and not (header[0] and header[0] in known_samples)
            and all(cells.is_number(row[1]) for row in long_rows)
            and not cells.is_row_index([row[0] for row in rows])
        )
        if not has_named_id_column:
            header = ["", *header]
        elif is_mostly_long:
            raise table.source.create_error(
                t"the header has {name_count:,} names, but the rows have one cell more. "
                t"Name every column.",
                line_number,
                code="short_header",
            )
    table.header = header or [""]


def _promote_id_row(table: Table, known_samples: Sequence[str]) -> list[str]:
    """If the next row holds the sample ids, make it the header and return the previous header."""
    header = table.header
    row = table.preview[0] if table.preview else [""]
    if not (row[0] and column_names.is_id_name(row[0]) and len(set(row)) == len(header)):
        return []
    # A row that is named X or ID, and has decimals, is data.
    if any("." in cell and cells.is_number(cell) for cell in row):
        return []
    # Under a header that names its ids, a row of numbers belongs to a sample such as "case".
    is_sample_row = _has_numbers(row) and row[0] not in column_names.GENE_ID
    has_ids = header[0] in column_names.GENE_ID or (
        is_sample_row and column_names.is_id_name(header[0])
    )
    if has_ids and len(set(header)) == len(header):
        return []
    # If the sample table names the header's columns instead, a row of text is an annotation.
    has_known_ids = len(pair_ids(header[1:], known_samples)) > 1
    if has_known_ids and not (pair_ids(row[1:], known_samples) or _has_numbers(row)):
        return []
    table.header = table.pop_row()
    return header
