"""10x Genomics directories: a Matrix Market file of counts, with files of features and barcodes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from ray_micro.expression import Expression
from ray_micro.messages import Message
from ray_micro.readers.base.discovery import find_tenx_sibling
from ray_micro.readers.base.options import ReadOptions
from ray_micro.readers.base.redaction import mark_if_numeric
from ray_micro.readers.base.source import Line, Source
from ray_micro.readers.base.sparse import Entries, SparseMatrix
from ray_micro.readers.base.truncation import check_last_line
from ray_micro.readers.tables.identifiers import select_descriptions, select_gene_id_column
from ray_micro.readers.tables.layout import describe_row_axis
from ray_micro.readers.tables.parse import open_table
from ray_micro.readers.tables.table import SampleTable, get_row_width

_BLOCK_BYTES = 2**22
_MAX_QUOTED_LENGTH = 40
_GENE_FEATURE_TYPE = "Gene Expression"
_ENTRY_TYPES = {"feature": pa.int32(), "cell": pa.int32(), "value": pa.float32()}


class _MatrixHeader(NamedTuple):
    """The size line of a Matrix Market file."""

    line_number: int
    feature_count: int
    cell_count: int
    entry_count: int


def read_expression(source: Source, options: ReadOptions) -> Expression:
    """Read the cells of the 10x directory whose matrix file is `source`."""
    line_number, size_line = _read_size_line(source)
    features = _read_sibling_columns(source, "features|genes")
    barcodes = _read_sibling_columns(source, "barcodes")[0]
    feature_count = len(features[0])
    cell_count = len(barcodes)
    sizes = [int(size) for size in size_line.split() if size.isascii() and size.isdigit()]
    if len(sizes) != 3 or sizes[:2] != [feature_count, cell_count]:
        declared_size = mark_if_numeric(size_line[:_MAX_QUOTED_LENGTH])
        raise source.create_error(
            t"its size ({declared_size}) does not match the {feature_count:,} genes and "
            t"{cell_count:,} cells of the files beside it.",
            line_number,
            code="size_mismatch",
        )
    header = _MatrixHeader(line_number, feature_count, cell_count, entry_count=sizes[2])
    return build_expression(
        source,
        features,
        barcodes,
        partial(_iter_entries, source, header),
        header.entry_count,
        options,
    ).add_notes(*check_last_line(source))


def build_expression(
    source: Source,
    features: Sequence[list[str]],
    barcodes: list[str],
    read_entries: Callable[[], Iterator[Entries]],
    entry_count: int,
    options: ReadOptions,
) -> Expression:
    """Keep the genes of a 10x matrix. `features` holds the ids, and any symbols and types."""
    feature_count = len(features[0])
    feature_types = features[2] if features[2:] else [_GENE_FEATURE_TYPE] * feature_count
    gene_mask = np.array(feature_types) == _GENE_FEATURE_TYPE
    if not gene_mask.any():
        raise source.create_error(
            t"none of its features is of the type {_GENE_FEATURE_TYPE}.", code="no_genes"
        )
    gene_index_by_feature = np.cumsum(gene_mask) - 1

    def iter_gene_entries() -> Iterator[Entries]:
        for rows, feature_indices, values in read_entries():
            mask = gene_mask[feature_indices]
            yield rows[mask], gene_index_by_feature[feature_indices[mask]], values[mask]

    gene_features = np.flatnonzero(gene_mask).tolist()
    columns = {
        name: [column[index] for index in gene_features]
        for name, column in zip(("gene_id", "symbol"), features, strict=False)
    }
    gene_ids = columns.pop(select_gene_id_column(columns, options))
    matrix = SparseMatrix.from_entries(
        iter_gene_entries, (len(barcodes), len(gene_ids)), entry_count
    )
    notes = [describe_row_axis("cells", "this is a 10x matrix")]
    if dropped_count := feature_count - len(gene_ids):
        text = t"Excluded {dropped_count:,} features that are not genes, such as antibodies."
        notes.append(Message(text, code="non_gene_features"))
    return Expression(matrix, gene_ids, barcodes, {}, select_descriptions(columns), tuple(notes))


def read_sample_table(source: Source, options: ReadOptions) -> SampleTable:
    """Raise `InputError`, because a Matrix Market file has no sample annotations."""
    raise source.create_error(
        "this is a matrix of counts, not a table of samples.", code="not_sample_table"
    )


def _read_size_line(source: Source) -> Line:
    """Validate the banner, and return the first line that is not a comment."""
    with closing(source.iter_lines()) as lines:
        banner = next(lines)[1].split()
        size_line = next((record for record in lines if not record[1].startswith("%")), (0, ""))
    if banner[2:] not in (["coordinate", field, "general"] for field in ("integer", "real")):
        raise source.create_error(
            "this Matrix Market file is not a list of counts, as 10x writes it.",
            code="unsupported_format",
        )
    return size_line


def _read_sibling_columns(matrix_source: Source, name_pattern: str) -> list[list[str]]:
    if (source := find_tenx_sibling(matrix_source, name_pattern)) is None:
        raise matrix_source.create_error(
            "this is a Matrix Market file, which has no ids. Give the 10x directory, with its "
            "features.tsv and barcodes.tsv.",
            code="incomplete_tenx_directory",
        )
    table = open_table(source, source.iter_lines())
    table.header = [""] * max(map(get_row_width, table.preview))
    return table.read_text_columns()


def _iter_entries(source: Source, header: _MatrixHeader) -> Iterator[Entries]:
    """Yield blocks of zero-based cell indices, feature indices and values."""
    read_count = 0
    with source.open_decompressed() as stream:
        if not header.entry_count:
            return
        batches = pyarrow.csv.open_csv(
            stream,
            pyarrow.csv.ReadOptions(
                column_names=list(_ENTRY_TYPES),
                skip_rows=header.line_number,
                block_size=_BLOCK_BYTES,
            ),
            pyarrow.csv.ParseOptions(delimiter=" "),
            pyarrow.csv.ConvertOptions(column_types=_ENTRY_TYPES, null_values=[]),
        )
        for batch in batches:
            columns: list[Any] = list(map(np.from_dlpack, batch.columns))
            feature_numbers, cell_numbers, values = columns
            read_count += len(values)
            is_valid = np.isfinite(values)
            is_valid &= (feature_numbers > 0) & (feature_numbers <= header.feature_count)
            is_valid &= (cell_numbers > 0) & (cell_numbers <= header.cell_count)
            if read_count > header.entry_count or not is_valid.all():
                raise source.create_error(
                    "it has entries outside its declared size. Copy it again.", code="corrupt_file"
                )
            yield cell_numbers - 1, feature_numbers - 1, values
    if read_count < header.entry_count:
        raise source.create_error(
            t"it declares {header.entry_count:,} entries but has {read_count:,}. Is it complete?",
            code="truncated_file",
        )
