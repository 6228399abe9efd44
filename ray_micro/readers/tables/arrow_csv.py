"""Bulk parsing of a delimited table's rows with Arrow's CSV reader."""

import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import islice, product
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from ray_micro.arrays import Floats
from ray_micro.errors import InputError
from ray_micro.messages import Sensitive, format_truncated_list
from ray_micro.readers.base.cycle_thresholds import NON_DETECT
from ray_micro.readers.base.redaction import format_cells
from ray_micro.readers.base.source import Line
from ray_micro.readers.tables import cells
from ray_micro.readers.tables.table import Table
from ray_micro.spreadsheet import unescape_formula

_BLOCK_CHARACTERS = 2**20
_THREAD_COUNT = 3
_MIN_NARROW_ROWS = 400
_MAX_NARROW_COLUMNS = 16
_MAX_NARROW_CHUNKS = 8
# `Table` interprets these bytes, and Arrow would not.
_SPECIAL_BYTES = (b'"', b"'", b"\0")


class _PendingBlock(NamedTuple):
    """Rows whose values a thread is parsing. `values` is None if the rows are irregular."""

    records: list[Line]
    text_rows: list[list[str]]
    values: Future[Floats | None] | None


@dataclass(frozen=True)
class BulkReader:
    """Reads the columns of `table` at `text_indices` as text and at `value_indices` as float32.

    A value that matches `non_detect_text` is read as `NON_DETECT`.
    """

    table: Table
    text_indices: Sequence[int]
    value_indices: Sequence[int]
    decimal_mark: str
    non_detect_text: re.Pattern[str] | None = None

    @cached_property
    def null_values(self) -> list[str]:
        """The cells that Arrow reads as missing. It rejects a block that has a non-detect."""
        return [text for text in cells.COMMON_NULL_VALUES if not self._is_non_detect(text)]

    def _is_non_detect(self, cell: str) -> bool:
        return bool(self.non_detect_text and self.non_detect_text.fullmatch(cell))

    def read_rows(self, check_row_count: Callable[[int], None]) -> tuple[list[list[str]], Floats]:
        """Return the text columns, and the values with shape (rows, len(value_indices)).

        `check_row_count` is called with the running row count, and raises to stop the read.
        """
        if result := self._read_narrow_file():
            check_row_count(len(result[1]))
            return result
        text_columns: list[list[str]] = [[] for _ in self.text_indices]
        # Grows in place, so the matrix is never held twice.
        buffer = bytearray()
        pending: deque[_PendingBlock] = deque()

        def collect_block() -> None:
            records, text_rows, future = pending.popleft()
            values = future.result() if future else None
            if values is None:
                text_rows, values = self.parse_irregular_block(records)
            for column, texts in zip(text_columns, zip(*text_rows, strict=True), strict=True):
                column.extend(map(str.strip, texts))
            buffer.extend(values.data)

        # After one large array is freed, glibc reuses the blocks' buffers instead of returning
        # each to the kernel, which would cost a sixth of the time.
        np.empty(16 * _BLOCK_CHARACTERS, np.uint8)
        row_count = 0
        width = len(self.value_indices)
        with ThreadPoolExecutor(_THREAD_COUNT) as pool:
            for records in self._iter_blocks():
                row_count += len(records)
                check_row_count(row_count)
                text_rows, value_spans = self._split_value_spans(records)
                future = None
                if value_spans:
                    future = pool.submit(
                        cells.parse_number_rows,
                        value_spans,
                        width,
                        self.table.delimiter,
                        self.decimal_mark,
                        self.null_values,
                    )
                pending.append(_PendingBlock(records, text_rows, future))
                if len(pending) > _THREAD_COUNT:
                    collect_block()
            while pending:
                collect_block()
        return text_columns, np.frombuffer(buffer, np.float32).reshape(row_count, width)

    def _iter_blocks(self) -> Iterator[list[Line]]:
        records = []
        size = 0
        for record in self.table.iter_records():
            records.append(record)
            size += len(record[1])
            if size > _BLOCK_CHARACTERS:
                yield records
                records = []
                size = 0
        if records:
            yield records

    def _split_value_spans(self, records: list[Line]) -> tuple[list[list[str]], list[str]]:
        """Split each record into its text cells and one unsplit span of values.

        Both lists are empty unless the value columns are contiguous and unquoted.
        """
        table = self.table
        delimiter = table.delimiter
        quote = table.quote or '"'
        value_count = len(self.value_indices)
        leading_count = self.value_indices[0]
        trailing_count = len(table.header) - 1 - self.value_indices[-1]
        if leading_count + value_count + trailing_count != len(table.header):
            return [], []
        indices = [i if i < leading_count else i - value_count for i in self.text_indices]
        text_rows = []
        spans = []
        for line_number, span in records:
            texts = []
            if quote in span:
                end = span.find(delimiter, span.rfind(quote))
                texts = table.split_record(line_number, span[:end])
                span = span[end + 1 :]
                if end < 0 or len(texts) > leading_count:
                    return [], []
            *leading, span = span.split(delimiter, leading_count - len(texts))
            span, *trailing = span.rsplit(delimiter, trailing_count)
            texts += map(unescape_formula, leading + trailing)
            if len(texts) != leading_count + trailing_count:
                return [], []
            text_rows.append([texts[i] for i in indices])
            spans.append(span)
        return text_rows, spans

    def parse_irregular_block(self, records: list[Line]) -> tuple[list[list[str]], Floats]:
        """Parse `records` cell by cell. Raise `InputError` for the first invalid cell."""
        indices = self.value_indices
        rows = [self.table.parse_row(line_number, line) for line_number, line in records]
        if self.non_detect_text:
            for row, index in product(rows, indices):
                if self._is_non_detect(row[index]):
                    row[index] = str(NON_DETECT)
        spans = ["\n".join([row[i] for i in indices]) for row in rows]
        values = cells.parse_number_rows(
            spans, len(indices), "\n", self.decimal_mark, self.null_values
        )
        if values is None:
            values = np.empty((len(rows), len(indices)), np.float32)
            for (line_number, _), row, row_values in zip(records, rows, values, strict=True):
                row_values[:] = [self._parse_value(line_number, row[i], i) for i in indices]
        return [[row[i] for i in self.text_indices] for row in rows], values

    def _parse_value(self, line_number: int, cell: str, column_index: int) -> float:
        try:
            return cells.parse_number(cell, self.decimal_mark)
        except InputError as error:
            quoted_cell = Sensitive(f"'{format_truncated_list([cell])}'")
            name = self.table.header[column_index]
            column = format_cells([name]) if name else column_index + 1
            raise self.table.source.create_error(
                t"{quoted_cell} in column {column} {error.message}", line_number, code=error.code
            ) from None

    def _read_narrow_file(self) -> tuple[list[list[str]], Floats] | None:
        """Parse a long file of few columns, such as a quantifier's, without a loop over lines.

        Return None if the file is not of that kind, or has an irregular row.
        """
        table = self.table
        if not (
            table.is_whole_file
            and table.line_number
            and len(table.preview) > _MIN_NARROW_ROWS
            and len(table.header) <= _MAX_NARROW_COLUMNS
            and table.delimiter != " "
            and self.decimal_mark == "."
        ):
            return None
        chunks = table.source.iter_chunks()
        content = b"".join(islice(chunks, _MAX_NARROW_CHUNKS))
        if next(chunks, None) or not content.isascii():
            return None
        if any(byte in content for byte in _SPECIAL_BYTES):
            return None
        text_names = list(map(str, self.text_indices))
        value_names = list(map(str, self.value_indices))
        types = dict.fromkeys(text_names, pa.string()) | dict.fromkeys(value_names, pa.float32())
        try:
            arrow_table = pyarrow.csv.read_csv(
                pa.BufferReader(content),
                pyarrow.csv.ReadOptions(
                    column_names=list(map(str, range(len(table.header)))),
                    skip_rows=table.line_number - 1,
                    use_threads=False,
                ),
                pyarrow.csv.ParseOptions(delimiter=table.delimiter, quote_char=False),
                pyarrow.csv.ConvertOptions(
                    column_types=types,
                    include_columns=list(types),
                    null_values=self.null_values,
                ),
            )
        except pa.ArrowInvalid:
            return None
        values = cells.to_float_array(arrow_table.select(value_names))
        # A row without values may be a blank line, which `Table` skips.
        if np.isinf(values).any() or np.isnan(values).all(axis=1).any():
            return None
        text_columns = []
        for name in text_names:
            _, offsets, data = arrow_table[name].combine_chunks().buffers()
            text_columns.append(list(_decode_strings(len(values), bytes(offsets), bytes(data))))
        return text_columns, values


@lru_cache(maxsize=4)
def _decode_strings(count: int, offsets: bytes, data: bytes) -> tuple[str, ...]:
    """Decode an Arrow string array.

    The files of a directory repeat their gene ids, and cached strings compare by identity.
    """
    array = pa.StringArray.from_buffers(count, pa.py_buffer(offsets), pa.py_buffer(data))
    return tuple(map(str.strip, array.to_pylist()))
