"""Ordinary Parquet tables, as pandas and R write them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ray_micro.arrays import Floats, Ints
from ray_micro.errors import InputError
from ray_micro.expression import ArrayMatrix, Matrix
from ray_micro.readers.base import column_names
from ray_micro.readers.base.options import ReadOptions
from ray_micro.readers.base.redaction import format_cells
from ray_micro.readers.base.source import Source
from ray_micro.readers.tables import cells
from ray_micro.readers.tables.layout import PREVIEW_ROWS, Layout, TableContents, TablePreview
from ray_micro.readers.tables.long.encoding import EncodedColumn, concatenate_columns, encode_array
from ray_micro.readers.tables.long.schemas import MAX_COLUMNS, MIN_COLUMNS
from ray_micro.readers.tables.table import NoValuesError, SampleTable

_BATCH_ROWS = 1024
# A smaller matrix is read once and kept, because row groups rarely align with blocks of genes.
_MAX_IN_MEMORY_CELLS = 2**26


@contextmanager
def open_parquet(
    source: Source, dictionary_columns: Sequence[str] = ()
) -> Iterator[pq.ParquetFile]:
    """Open a Parquet file. `dictionary_columns` keep their dictionary encoding."""
    with source.open_file() as file:
        yield pq.ParquetFile(file, read_dictionary=list(dictionary_columns), pre_buffer=False)


def check_size(source: Source, file: pq.ParquetFile) -> None:
    """Raise `InputError` if the footer of `file` declares a size beyond the limits."""
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    source.limits.check_bytes(source.name, sum(group.total_byte_size for group in groups))
    # A sample can have up to three columns, such as its value, call and p-value.
    _check_shape(source, file, file.metadata.num_columns // 3)


def _check_shape(source: Source, file: pq.ParquetFile, column_count: int) -> None:
    """Check the rows by `column_count`. A narrow table may be long, with a row for each value."""
    if MIN_COLUMNS <= file.metadata.num_columns <= MAX_COLUMNS:
        source.limits.check_values(source.name, file.metadata.num_rows * column_count)
    else:
        source.limits.check_table(source.name, file.metadata.num_rows, column_count)


def get_row_group_sizes(file: pq.ParquetFile) -> list[int]:
    """Return the number of rows in each row group of `file`."""
    return [file.metadata.row_group(index).num_rows for index in range(file.num_row_groups)]


def create_row_count_error(source: Source) -> InputError:
    """Return the error for a file whose rows differ from its footer."""
    return source.create_error(
        "it does not have the rows that it declares. Make or copy the file again.",
        code="corrupt_file",
    )


def read_text_columns(source: Source, names: Sequence[str]) -> list[list[str]]:
    """Read the columns `names` as text. Equal cells share one string, as they do in the file."""
    return [column.get_cells() for column in _encode_columns(source, names)]


def _encode_columns(source: Source, names: Sequence[str]) -> list[EncodedColumn]:
    with open_parquet(source, dictionary_columns=names) as file:
        table = file.read(list(names))
        table.validate(full=True)
        if len(table) != file.metadata.num_rows:
            raise create_row_count_error(source)
    return [concatenate_columns(map(encode_array, table[name].chunks)) for name in names]


@dataclass(frozen=True, eq=False)
class ColumnMatrix:
    """A table with one row per gene and one column per sample, streamed from the file."""

    source: Source
    n_genes: int
    columns: Sequence[str]
    # The position and batches of the last read. A row group is decoded only from its start, and
    # pandas writes a million rows to each, so a later range of genes resumes from here.
    _cursors: list[tuple[int, Iterator[Floats]]] = field(default_factory=list, init=False)

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of samples and genes."""
        return len(self.columns), self.n_genes

    def read(self, start: int, stop: int) -> Floats:
        """Read genes `start` to `stop` from the file, as samples by genes."""
        stop = min(stop, self.n_genes)
        try:
            position, batches = self._cursors.pop()
        except IndexError:
            position = -1
        if not 0 <= position <= start:
            position = start
            batches = self._iter_batches(start)
        block = np.empty((max(stop - start, 0), len(self.columns)), np.float32)
        while position < stop:
            batch = next(batches)
            values = batch[max(start - position, 0) : stop - position]
            block[max(position - start, 0) :][: len(values)] = values
            position += len(batch)
        if position < self.n_genes:
            self._cursors.append((position, batches))
        return block.T

    def take(self, samples: Ints) -> ColumnMatrix:
        """Return the matrix of `samples`, without reading it."""
        return replace(self, columns=[self.columns[index] for index in samples])

    def __reduce__(self) -> tuple[Any, ...]:
        return ColumnMatrix, (self.source, self.n_genes, self.columns)

    def _iter_batches(self, start: int) -> Iterator[Floats]:
        """Yield blocks of genes by samples, from gene `start`."""
        with open_parquet(self.source) as file:
            group_sizes = get_row_group_sizes(file)
            first_group = int(np.searchsorted(np.cumsum(group_sizes), start, side="right"))
            skip_count = start - sum(group_sizes[:first_group])
            groups = range(first_group, len(group_sizes))
            for batch in file.iter_batches(_BATCH_ROWS, groups, list(dict.fromkeys(self.columns))):
                if skip_count < len(batch):
                    table = pa.Table.from_batches([batch.slice(skip_count)])
                    yield _to_finite_array(self.source, table.select(self.columns))
                skip_count = max(skip_count - len(batch), 0)
        raise create_row_count_error(self.source)


@dataclass(frozen=True)
class ParquetTable:
    """A `ParsedTable` over an open `file`. `names` are its columns, in the order of the header."""

    preview: TablePreview
    file: pq.ParquetFile
    names: list[str]

    def read_contents(self, layout: Layout, options: ReadOptions) -> TableContents:
        """Read the columns that `layout` selects. A large matrix of gene rows is streamed."""
        source = self.preview.source
        schema = self.file.schema_arrow
        row_count = self.file.metadata.num_rows
        names = [self.names[index] for index in layout.value_indices]
        cells.check_numeric_columns(source, [n for n in names if not _is_numeric(schema, n)])
        text_names = [self.names[index] for index in layout.text_indices]
        matrix: Matrix
        if layout.long:
            matrix = ArrayMatrix(_to_finite_array(source, self.file.read(names)).T)
            return TableContents((), matrix, encoded_columns=_encode_columns(source, text_names))
        if layout.row_axis == "samples":
            source.limits.check_shape(source.name, row_count, len(names))
            matrix = ArrayMatrix(_to_finite_array(source, self.file.read(names)))
        else:
            source.limits.check_shape(source.name, len(names), row_count)
            matrix = ColumnMatrix(source, row_count, names)
            if row_count * len(names) <= _MAX_IN_MEMORY_CELLS:
                matrix = ArrayMatrix(matrix.read(0, row_count))
        return TableContents(read_text_columns(source, text_names), matrix)


def parse_matrix(source: Source, file: pq.ParquetFile) -> ParquetTable:
    """Parse the schema of `file`, and preview its first rows."""
    names = _list_column_names(source, file)
    row_count = file.metadata.num_rows
    schema = file.schema_arrow
    if not (row_count and names):
        raise NoValuesError
    # Up to a tenth of the columns may be annotations.
    _check_shape(source, file, len(names) * 9 // 10)
    # In a wide table, inference needs only the type of a numeric column that is not the first.
    is_narrow = len(names) <= MAX_COLUMNS
    preview_names = [n for n in names if is_narrow or n == names[0] or not _is_numeric(schema, n)]
    with open_parquet(source, dictionary_columns=preview_names) as preview_file:
        batch = next(preview_file.iter_batches(PREVIEW_ROWS, columns=preview_names), None)
        if batch is None:
            raise create_row_count_error(source)
        batch.validate(full=True)
    text_columns = {n: list(map(cells.format_cell, batch[n].to_pylist())) for n in preview_names}
    placeholder = ["0"] * min(row_count, PREVIEW_ROWS)
    columns = (text_columns.get(name, placeholder) for name in names)
    header = ["" if name.startswith("__index_level_") else name for name in names]
    preview = TablePreview(source, header, list(zip(*columns, strict=False)), lambda: row_count)
    return ParquetTable(preview, file, names)


def parse_sample_table(source: Source, file: pq.ParquetFile) -> SampleTable:
    """Read every column of `file` as text."""
    names = _list_column_names(source, file)
    if not (file.metadata.num_rows and names):
        raise source.create_error("it is empty.", code="empty_file")
    source.limits.check_table(source.name, file.metadata.num_rows, len(names) // 3)
    unique_names = column_names.deduplicate_names(names)
    columns = read_text_columns(source, names)
    return SampleTable(source.name, dict(zip(unique_names, columns, strict=True)))


def _to_finite_array(source: Source, table: pa.Table) -> Floats:
    values = cells.to_float_array(table)
    cells.check_finite(source, values.T, table.column_names, "column")
    return values


def _is_numeric(schema: pa.Schema, name: str) -> bool:
    data_type = schema.field(name).type
    return bool(pa.types.is_floating(data_type) or pa.types.is_integer(data_type))


def _list_column_names(source: Source, file: pq.ParquetFile) -> list[str]:
    """Return the column names of `file`, with the pandas index first."""
    schema = file.schema_arrow
    if nested_names := [column.name for column in schema if pa.types.is_nested(column.type)]:
        names = format_cells(nested_names)
        raise source.create_error(
            t"column {names} holds lists. Save one value to a cell.", code="nested_column"
        )
    if len(set(schema.names)) < len(schema):
        raise source.create_error(
            "two of its columns have the same name. Rename one.", code="duplicate_columns"
        )
    try:
        index = [name for name in schema.pandas_metadata["index_columns"] if name in schema.names]
    except ValueError, LookupError, TypeError:
        index = []
    return list(dict.fromkeys([*index, *schema.names]))
