"""GenePattern GCT, versions 1.2 and 1.3."""

import re
from dataclasses import dataclass, replace

from ray_micro.expression import Expression, Fields
from ray_micro.readers.base.options import ReadOptions
from ray_micro.readers.base.source import Source
from ray_micro.readers.base.truncation import check_last_line
from ray_micro.readers.tables import cells
from ray_micro.readers.tables.layout import Layout, describe_row_axis
from ray_micro.readers.tables.matrix import apply_layout
from ray_micro.readers.tables.parse import TextTable
from ray_micro.readers.tables.table import NoValuesError, SampleTable, Table

_NULL_ANNOTATION = "-666"  # the Connectivity Map's convention
_SIZE_LINE_NUMBER = 2


@dataclass(frozen=True)
class _GctFile:
    """A file that is parsed up to its first gene. `n_genes` is the declared count."""

    table: Table
    n_genes: int
    text_column_count: int
    fields: Fields


def read_expression(source: Source, options: ReadOptions) -> Expression:
    """Read the matrix of a GCT file."""
    notes = check_last_line(source)
    file = _parse_header(source)
    if not file.n_genes:
        raise NoValuesError
    if not file.table.preview:
        raise source.create_error("it is truncated after its header.", code="truncated_file")
    layout = Layout(
        "genes",
        text_indices=range(file.text_column_count),
        value_indices=range(file.text_column_count, len(file.table.header)),
        notes=(describe_row_axis("genes", "this is a GCT file"),),
    )
    data = apply_layout(TextTable.from_table(file.table), layout, options)
    row_count = len(data.genes)
    if row_count != file.n_genes:
        raise source.create_error(
            t"it declares {file.n_genes:,} genes but has {row_count:,}. If it is not truncated, "
            t"correct the number.",
            _SIZE_LINE_NUMBER,
            code="size_mismatch",
        )
    return replace(data, fields={**data.fields, **file.fields}).add_notes(*notes)


def read_sample_table(source: Source, options: ReadOptions) -> SampleTable:
    """Read the sample annotations of a GCT file."""
    file = _parse_header(source)
    sample_ids = file.table.header[file.text_column_count :]
    return SampleTable.from_annotations(source.name, sample_ids, file.fields)


def _parse_header(source: Source) -> _GctFile:
    lines = source.iter_lines()
    next(lines)
    line_number, line = next(lines, (_SIZE_LINE_NUMBER, ""))
    sizes = line.replace('"', "").split()
    if len(sizes) not in (2, 4) or not all(re.fullmatch(r"[0-9]{1,12}", size) for size in sizes):
        raise source.create_error(
            "expected the numbers of genes and samples, separated by a tab.",
            line_number,
            code="invalid_header",
        )
    if len(sizes) == 2:  # Version 1.2 has one description column and no annotation rows.
        sizes += ["1", "0"]
    n_genes, n_samples, description_count, field_count = map(int, sizes)
    source.limits.check_shape(source.name, n_samples, max(n_genes, field_count))

    table = Table(source, lines, "\t", quote="")
    table.pop_header()
    text_column_count = 1 + description_count
    name_count = max(len(table.header) - text_column_count, 0)
    if name_count != n_samples or not n_samples:
        raise source.create_error(
            t"it declares {n_samples:,} samples but its header names {name_count:,}. If none was "
            t"lost, correct the number.",
            line_number,
            code="size_mismatch",
        )
    fields = {}
    for _ in range(field_count):
        row = table.pop_row()
        texts = ("" if cell == _NULL_ANNOTATION else cell for cell in row[text_column_count:])
        fields[row[0]] = cells.parse_annotations(texts)
    return _GctFile(table, n_genes, text_column_count, fields)
