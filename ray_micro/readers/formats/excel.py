"""Excel workbooks, of which one sheet is parsed as delimited text."""

import csv
import io
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial, reduce
from itertools import chain, compress, islice

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from ray_micro.errors import InputError
from ray_micro.expression import Expression
from ray_micro.messages import Message
from ray_micro.readers.base import column_names
from ray_micro.readers.base.options import ReadOptions
from ray_micro.readers.base.redaction import format_cells, mark_if_numeric
from ray_micro.readers.base.source import Line, Source
from ray_micro.readers.tables import cells
from ray_micro.readers.tables.long.preamble import MAX_PREAMBLE_ROWS
from ray_micro.readers.tables.long.schemas import is_instrument_header
from ray_micro.readers.tables.matrix import read_table
from ray_micro.readers.tables.parse import parse_matrix, parse_sample_table
from ray_micro.readers.tables.table import NoValuesError, SampleTable

_CORRUPTION_ERRORS = (
    CalamineError,
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    OSError,
    RuntimeError,
    ValueError,
)
_CELL_REFERENCE = re.compile(rb"""\sr\s*=\s*["']([A-Za-z]{1,7})(\d{1,10})["']""")
_CHUNK_BYTES = 2**20
_CHUNK_OVERLAP_BYTES = 32
# A sheet is decompressed whole, into about this multiple of the memory of its values.
_SHEET_MEMORY_FACTOR = 10
_MAX_SHEET_CELLS = 100_000_000  # calamine's limit
_PREVIEW_SIDE = 30  # rows and columns
_PROBE_ROWS = 400
# A sheet is auxiliary if another is longer by this factor.
_MATRIX_LENGTH_FACTOR = 10
_SAMPLE_TABLE_LENGTH_FACTOR = 5
_MIN_NUMERIC_FRACTION = 0.25
_SAMPLE_ID_NAMES = column_names.SAMPLE_ID | column_names.PATIENT

type _SheetFilter = Callable[[Sequence[CalamineSheet]], list[bool]]


def read_expression(source: Source, options: ReadOptions) -> Expression:
    """Read the matrix of one sheet, and note the samples that only other sheets have."""
    workbook, sheet, notes = _open_sheet(source, options, _find_matrix_sheets)
    data = _read_matrix(source, sheet, options)
    for sheet_name in _list_visible_sheets(workbook):
        if options.sheet is not None or sheet_name == sheet.name:
            continue
        # A sheet without such a matrix is already named in `notes`.
        with suppress(NoValuesError, *_CORRUPTION_ERRORS):
            other_sheet = workbook.get_sheet_by_name(sheet_name, load_merged_cells=False)
            if sample_ids := _find_unread_samples(source, other_sheet, data):
                n_samples = len(sample_ids)
                listing = format_cells(sample_ids, 10)
                text = (
                    t"Excluded {n_samples:,} samples on sheet '{sheet_name}': {listing}. "
                    t"Put all samples on one sheet, or choose that one with `sheet`."
                )
                notes.append(
                    Message(text, code="samples_on_other_sheet", excluded_samples=sample_ids)
                )
    return replace(data, notes=(*notes, *data.notes))


def read_sample_table(source: Source, options: ReadOptions) -> SampleTable:
    """Read the sample annotations of one sheet."""
    _, sheet, notes = _open_sheet(source, options, _find_sample_table_sheets)
    table = parse_sample_table(source, _iter_sheet_lines(source, sheet), options)
    return replace(table, notes=(*notes, *table.notes))


def iter_first_sheet_lines(source: Source) -> Iterator[Line]:
    """Yield the first visible, non-empty sheet as tab-delimited lines."""
    _, sheet, _ = _open_sheet(source, ReadOptions(), lambda sheets: [])
    return _iter_sheet_lines(source, sheet)


def _open_sheet(
    source: Source, options: ReadOptions, find_preferred: _SheetFilter
) -> tuple[CalamineWorkbook, CalamineSheet, list[Message]]:
    """Return the workbook, the requested or else the first preferred sheet, and notes."""
    with source.open_file() as file:
        source.limits.check_bytes(source.name, file.size())
        content = io.BytesIO(file.read())
    try:
        if content.getvalue().startswith(b"PK"):
            _check_archive_size(source, content)
            content.seek(0)
        workbook = CalamineWorkbook.from_filelike(content)
        names = _list_visible_sheets(workbook)
        if options.sheet is not None:
            all_names = workbook.sheet_names
            names = [column_names.resolve_choice(options.sheet, all_names, "`sheet`", kind="sheet")]
        sheets = [workbook.get_sheet_by_name(name, load_merged_cells=False) for name in names]
        sheets = [sheet for sheet in sheets if sheet.height]
        sheet = next(chain(compress(sheets, find_preferred(sheets)), sheets), None)
    except InputError:
        raise
    except _CORRUPTION_ERRORS as error:
        cause = mark_if_numeric(str(error))
        raise source.create_error(
            t"it is not a readable workbook ({cause}). Save it again.", code="corrupt_file"
        ) from error
    if sheet is None:
        raise source.create_error(
            "the sheet is empty. Choose another with `sheet`.", code="empty_sheet"
        )

    notes = []
    if other_sheets := format_cells(n for n in workbook.sheet_names if n != sheet.name):
        text = t"Read sheet '{sheet.name}' of {source.name}. It also has {other_sheets}."
        notes.append(Message(text, code="selected_sheet"))
    return workbook, sheet, notes


def _list_visible_sheets(workbook: CalamineWorkbook) -> list[str]:
    sheets = workbook.sheets_metadata
    return [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]


def _read_preview_cells(sheet: CalamineSheet) -> list[str]:
    rows = islice(sheet.iter_rows(), _PREVIEW_SIDE)
    return [text for row in rows for text in map(cells.format_cell, row[:_PREVIEW_SIDE]) if text]


def _find_matrix_sheets(sheets: Sequence[CalamineSheet]) -> list[bool]:
    """Return a mask of the numeric `sheets`, except short cover sheets and clinical tables.

    An instrument's table of wells takes precedence over its sheets of raw signals.
    """
    if any(instrument_mask := list(map(_has_instrument_header, sheets))):
        return instrument_mask
    max_length = max((max(sheet.height, sheet.width) for sheet in sheets), default=0)

    def has_matrix(sheet: CalamineSheet) -> bool:
        texts = _read_preview_cells(sheet)
        is_short = _MATRIX_LENGTH_FACTOR * max(sheet.height, sheet.width) < max_length
        is_clinical = any(text in column_names.SAMPLE_ANNOTATION for text in texts[:_PREVIEW_SIDE])
        if is_short and (is_clinical or min(sheet.width, sheet.height) <= 2):
            return False
        return sum(map(cells.is_number, texts)) > _MIN_NUMERIC_FRACTION * len(texts)

    return list(map(has_matrix, sheets))


def _has_instrument_header(sheet: CalamineSheet) -> bool:
    rows = islice(sheet.iter_rows(), MAX_PREAMBLE_ROWS)
    return any(is_instrument_header(list(map(str, row[:_PREVIEW_SIDE]))) for row in rows)


def _find_sample_table_sheets(sheets: Sequence[CalamineSheet]) -> list[bool]:
    """Return a mask of the `sheets` with a sample id column, except much shorter ones."""
    heights = [sheet.height if _has_sample_id_name(sheet) else 0 for sheet in sheets]
    return [_SAMPLE_TABLE_LENGTH_FACTOR * height > max(heights) for height in heights]


def _has_sample_id_name(sheet: CalamineSheet) -> bool:
    return any(text in _SAMPLE_ID_NAMES for text in _read_preview_cells(sheet))


def _iter_sheet_lines(
    source: Source, sheet: CalamineSheet, max_rows: int | None = None
) -> Iterator[Line]:
    """Yield up to `max_rows` rows of `sheet` as tab-delimited lines."""
    size = 0
    for line_number, row in enumerate(islice(sheet.iter_rows(), max_rows), 1):
        buffer = io.StringIO()
        csv.writer(buffer, delimiter="\t").writerow(map(cells.format_cell, row))
        line = " ".join(buffer.getvalue().splitlines())
        size += len(line)
        source.limits.check_bytes(source.name, size)
        if line.strip('\t"'):
            yield line_number, line


def _read_matrix(
    source: Source, sheet: CalamineSheet, options: ReadOptions, max_rows: int | None = None
) -> Expression:
    open_lines = partial(_iter_sheet_lines, source, sheet, max_rows)
    return read_table(parse_matrix(source, open_lines, options), options)


def _find_unread_samples(source: Source, sheet: CalamineSheet, data: Expression) -> list[str]:
    """Return the sample ids of `sheet` that `data` lacks, if the two have genes in common."""
    if not sheet.height:
        return []
    options = ReadOptions(known_genes=data.genes)
    sheet_data = _read_matrix(source, sheet, options, _PROBE_ROWS)
    if set(sheet_data.genes).isdisjoint(data.genes):
        return []
    # If the rows are genes, the first rows already give every sample id.
    if 2 * len(sheet_data.samples) > _PROBE_ROWS:
        sheet_data = _read_matrix(source, sheet, options)
    read_ids = set(data.samples)
    return [sample_id for sample_id in sheet_data.samples if sample_id not in read_ids]


def _check_archive_size(source: Source, content: io.BytesIO) -> None:
    """Raise `InputError` if the workbook would exceed the limits, before calamine loads it.

    Calamine allocates every cell up to the last row and column in use, even if most are empty.
    """
    max_cells = min(source.limits.cells // _SHEET_MEMORY_FACTOR, _MAX_SHEET_CELLS)
    with zipfile.ZipFile(content) as archive:
        if not any(name.endswith("workbook.xml") for name in archive.namelist()):
            raise source.create_error(
                "this is a zip archive, not an xlsx workbook. Unpack it first.",
                code="unsupported_format",
            )
        members = archive.infolist()
        source.limits.check_bytes(source.name, sum(member.file_size for member in members))
        for member in members:
            row_count = column_count = 0
            with archive.open(member) as file:
                overlap = b""
                while chunk := file.read(_CHUNK_BYTES):
                    if references := _CELL_REFERENCE.findall(overlap + chunk):
                        letters, digits = map(set, zip(*references, strict=True))
                        column_count = max(column_count, *map(_parse_column_letters, letters))
                        row_count = max(row_count, *map(int, digits))
                    overlap = chunk[-_CHUNK_OVERLAP_BYTES:]
                    if row_count * column_count > max_cells:
                        raise source.create_error(
                            t"a sheet spans more than {max_cells:,} cells, which is the limit for "
                            t"a workbook. Delete stray cells, or save it as CSV.",
                            code="too_many_cells",
                        )


def _parse_column_letters(letters: bytes) -> int:
    """Return the number of a spreadsheet column: 1 for A, and 27 for AA."""
    return reduce(lambda number, letter: 26 * number + letter - ord("@"), letters.upper(), 0)
