"""Bulk parsing of a long delimited table into encoded columns."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import batched

import numpy as np
import pyarrow as pa
import pyarrow.csv

from ray_micro.arrays import Floats
from ray_micro.readers.base.source import Line
from ray_micro.readers.tables import cells
from ray_micro.readers.tables.arrow_csv import BulkReader
from ray_micro.readers.tables.long.encoding import (
    EncodedColumn,
    concatenate_columns,
    encode_array,
    encode_cells,
)
from ray_micro.readers.tables.table import Table
from ray_micro.spreadsheet import unescape_formula

_BLOCK_CHARACTERS = 2**23
_BLOCK_LINES = 2**16

type _Block = tuple[list[EncodedColumn], Floats]


@dataclass(frozen=True)
class LongTextReader:
    """Reads the columns that `reader` selects without consuming its table, which may prove wide.

    Attributes
    ----------
    open_lines
        Returns the lines of the table from the top.
    has_short_rows
        A row may omit its trailing empty cells.
    """

    reader: BulkReader
    open_lines: Callable[[], Iterator[Line]]
    has_short_rows: bool

    def read_rows(self) -> _Block:
        """Return the text columns, and the values with shape (rows, 1)."""
        source = self.reader.table.source
        blocks = []
        row_count = 0
        for block in self._iter_blocks():
            blocks.append(block)
            row_count += len(block[1])
            source.limits.check_values(source.name, row_count)
        columns = zip(*(columns for columns, _ in blocks), strict=True)
        values = np.concatenate([values for _, values in blocks])
        return list(map(concatenate_columns, columns)), values

    def _iter_blocks(self) -> Iterator[_Block]:
        table = self.reader.table
        first_line_number = table.line_number or 1
        if not table.is_whole_file:
            lines = (line for line in self.open_lines() if line[0] >= first_line_number)
            yield from map(self._parse_lines, batched(lines, _BLOCK_LINES, strict=False))
            return
        line_number = 1
        for text in self._iter_texts():
            if line_number < first_line_number:
                *skipped_lines, text = text.split("\n", first_line_number - line_number)
                line_number += len(skipped_lines)
            if text.strip():
                numbered_lines = self._iter_numbered_lines(text, line_number)
                yield self._parse_with_arrow(text) or self._parse_lines(tuple(numbered_lines))
            line_number += text.count("\n")

    def _iter_texts(self) -> Iterator[str]:
        """Yield the decoded file in blocks of whole lines."""
        source = self.reader.table.source
        chunks: list[str] = []
        size = 0
        for chunk in source.iter_text_chunks():
            end = chunk.rfind("\n") + 1
            size += len(chunk)
            if size >= _BLOCK_CHARACTERS and end:
                yield "".join([*chunks, chunk[:end]])
                chunks = []
                chunk = chunk[end:]
                size = 0
            chunks.append(chunk)
            source.check_line_length(size - _BLOCK_CHARACTERS, None)
        yield "".join(chunks)

    def _iter_numbered_lines(self, text: str, first_line_number: int) -> Iterator[Line]:
        for line_number, line in enumerate(text.split("\n"), first_line_number):
            if self.reader.table.source.validate_line(line, line_number):
                yield line_number, line

    def _parse_with_arrow(self, text: str) -> _Block | None:
        """Return None if `text` has a row that Arrow rejects, or would not read as `Table` does."""
        reader = self.reader
        table = reader.table
        # Arrow would parse the non-detect "NaN" as a number.
        if reader.non_detect_text or table.delimiter == " " or "\0" in text or "\ufffd" in text:
            return None
        text_names = list(map(str, reader.text_indices))
        value_name = str(reader.value_indices[0])
        types = dict.fromkeys(text_names, pa.dictionary(pa.int32(), pa.string()))
        types[value_name] = pa.float32()
        content = text.encode()
        try:
            arrow_table = pyarrow.csv.read_csv(
                pa.BufferReader(content),
                pyarrow.csv.ReadOptions(
                    column_names=list(map(str, range(len(table.header)))),
                    block_size=len(content),
                    use_threads=False,
                ),
                pyarrow.csv.ParseOptions(delimiter=table.delimiter),
                pyarrow.csv.ConvertOptions(
                    column_types=types,
                    include_columns=list(types),
                    null_values=reader.null_values,
                    decimal_point=reader.decimal_mark,
                ),
            )
        except pa.ArrowInvalid:
            return None
        values = cells.to_float_array(arrow_table.select([value_name]))
        columns = [encode_array(arrow_table[name].combine_chunks()) for name in text_names]
        for labels, _ in columns:
            all_labels = "".join(labels)
            if '"' in all_labels or "\n" in all_labels:
                return None
            if "'" in all_labels:
                labels[:] = map(unescape_formula, labels)
        return None if np.isinf(values).any() else (columns, values)

    def _parse_lines(self, lines: tuple[Line, ...]) -> _Block:
        reader = self.reader
        table = reader.table
        records = list(Table(table.source, iter(lines), table.delimiter).iter_records())
        if not records:
            return [encode_cells([]) for _ in reader.text_indices], np.empty((0, 1), np.float32)
        if self.has_short_rows:
            padding = table.delimiter * len(table.header)
            records = [(line_number, line + padding) for line_number, line in records]
        rows, values = reader.parse_irregular_block(records)
        return list(map(encode_cells, zip(*rows, strict=True))), values
