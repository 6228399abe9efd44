"""Conversion of the rows of a long table to a matrix of samples by genes."""

from collections.abc import Mapping, Sequence

import numpy as np

from ray_micro.arrays import Bools, Floats, Ints
from ray_micro.expression import ArrayMatrix, Expression, Preparation
from ray_micro.messages import Message
from ray_micro.readers.base import column_names
from ray_micro.readers.base.cycle_thresholds import NON_DETECT, convert_wells
from ray_micro.readers.base.options import ReadOptions
from ray_micro.readers.base.redaction import format_cells, mark_if_numeric
from ray_micro.readers.base.source import Source
from ray_micro.readers.tables import cells, identifiers
from ray_micro.readers.tables.layout import Layout, ParsedTable
from ray_micro.readers.tables.long.encoding import EncodedColumn, encode_cells
from ray_micro.readers.tables.long.schemas import (
    CALL_COLUMN,
    CONDITION_COLUMN,
    FAILED_CALL,
    QPCR_SCHEMA,
    RAW_CT_COLUMN,
    LongSchema,
)
from ray_micro.readers.tables.nanostring import drop_control_probes

# An unidentified column is a key only if the samples and genes have this many values on average.
_MIN_VALUES_PER_ID = 1.5
_GENE_LABEL_COLUMN = column_names.GENE_ID | column_names.DESCRIPTION
_PROBE_COLUMN = column_names.GENE_ID | column_names.NamePattern("olinkid|assayid")

type _Columns = Mapping[str, EncodedColumn]


def pivot_table(table: ParsedTable, layout: Layout, options: ReadOptions) -> Expression | None:
    """Read `table` by its long `layout`, or return None if its rows prove not to be long."""
    assert layout.long
    source = table.preview.source
    header = column_names.deduplicate_names(table.preview.header)
    contents = table.read_contents(layout, options)
    encoded_columns = contents.encoded_columns or map(encode_cells, contents.text_columns)
    columns = dict(zip((header[i] for i in layout.text_indices), encoded_columns, strict=True))
    values = contents.matrix.read(0, contents.matrix.shape[1])[0]

    sample_name = _select_finest_column([header[i] for i in layout.long.sample_indices], columns)
    gene_labels = {header[i]: columns[header[i]].labels for i in layout.long.gene_indices}
    gene_name = identifiers.select_gene_id_column(gene_labels, options)
    if not layout.long.is_identified and not _is_grid(columns[sample_name], columns[gene_name]):
        return None
    is_ct = layout.long.is_ct
    schema = layout.long.schema
    if is_ct:
        schema = schema._replace(row_filters=QPCR_SCHEMA.row_filters, has_wells=True)
        values = _mark_failed_calls(columns, values)
    keep_mask, notes = _filter_rows(source, schema, columns, values, sample_name, gene_name)
    if not keep_mask.all():
        columns = {name: _select_rows(column, keep_mask) for name, column in columns.items()}
        values = values[keep_mask]
    samples = columns.pop(sample_name)
    genes = columns.pop(gene_name)
    shape = (len(samples.labels), len(genes.labels))
    if min(shape) > 1 and len(values) == max(shape):
        return None
    source.limits.check_shape(source.name, *shape)

    cell_indices = samples.codes.astype(np.int64) * shape[1] + genes.codes
    present_mask = np.zeros(shape, bool)
    present_mask.ravel()[cell_indices] = True
    matrix = np.full(shape, np.nan, np.float32)
    matrix.ravel()[cell_indices] = values
    if np.count_nonzero(present_mask) < len(values):
        note = _check_duplicate_rows(source, schema, columns, samples, genes, cell_indices)
        if not is_ct:
            notes.append(note)
            _average_duplicate_rows(matrix, cell_indices, values)
    if incomplete_ids := format_cells(np.array(samples.labels)[~present_mask.all(axis=1)].tolist()):
        text = t"These samples have no row for some genes, which are missing: {incomplete_ids}."
        notes.append(Message(text, code="incomplete_long_table"))

    gene_metadata = _collapse_columns(columns, genes)
    descriptions = {n: c for n, c in gene_metadata.items() if n in _GENE_LABEL_COLUMN}
    annotations = _collapse_columns(columns, samples)
    value_name = header[layout.value_indices[0]]
    read_names = {sample_name, gene_name, value_name, *annotations}
    sample_column = mark_if_numeric(sample_name)
    gene_column = mark_if_numeric(gene_name)
    text = t"Sample ids are from '{sample_column}', and gene ids from '{gene_column}'."
    if unread_names := format_cells((name for name in header if name not in read_names), 10):
        text += t" Not sample annotations: {unread_names}."
    data = Expression(
        ArrayMatrix(matrix),
        genes.labels,
        samples.labels,
        {name: cells.parse_annotations(column) for name, column in annotations.items()},
        identifiers.select_descriptions(descriptions),
        (*contents.notes, *layout.notes, Message(text, code="long_table_columns"), *notes),
        Preparation(value_column=value_name),
    )
    if is_ct:
        is_raw = value_name in RAW_CT_COLUMN
        return convert_wells(data, cell_indices, values, options.training_ct_scale, is_raw=is_raw)
    code_classes = next((c for n, c in gene_metadata.items() if n in column_names.CODE_CLASS), None)
    return drop_control_probes(data, code_classes, options.genes_to_keep) if code_classes else data


def _select_finest_column(names: Sequence[str], columns: _Columns) -> str:
    """Return the first of `names` with the most ids, not counting ids of single rows."""

    def count_ids(name: str) -> int:
        labels, codes = columns[name]
        return len(labels) if len(labels) < len(codes) else 0

    return max(names, key=count_ids)


def _is_grid(samples: EncodedColumn, genes: EncodedColumn) -> bool:
    """Return whether samples have several genes each, and genes several samples."""
    min_count = _MIN_VALUES_PER_ID * max(len(samples.labels), len(genes.labels))
    if len(samples.codes) < min_count:
        return False
    cell_indices = np.sort(samples.codes.astype(np.int64) * len(genes.labels) + genes.codes)
    return bool(np.count_nonzero(np.diff(cell_indices)) + 1 >= min_count)


def _mark_failed_calls(columns: _Columns, values: Floats) -> Floats:
    """Return `values` with `NON_DETECT` in the wells whose curve the instrument rejected."""
    for name, column in columns.items():
        if name in CALL_COLUMN:
            failed_mask = _find_rows(column, [label in FAILED_CALL for label in column.labels])
            values = np.where(failed_mask, NON_DETECT, values)
    return values


def _filter_rows(
    source: Source,
    schema: LongSchema,
    columns: _Columns,
    values: Floats,
    sample_name: str,
    gene_name: str,
) -> tuple[Bools, list[Message]]:
    """Return a mask of the rows that have both ids and are not controls, and notes on the rest."""
    samples = columns[sample_name]
    genes = columns[gene_name]
    keep_mask = np.ones(len(values), bool)
    notes = []
    for name, column in columns.items():
        for row_filter in (item for item in schema.row_filters if name in item.column):
            excluded_mask = _find_rows(column, [text in row_filter.value for text in column.labels])
            if row_count := np.count_nonzero(excluded_mask & keep_mask):
                keep_mask &= ~excluded_mask
                ids = format_cells(dict.fromkeys(samples.get_cells(np.flatnonzero(excluded_mask))))
                text = t"Excluded {row_count:,} rows that '{name}' marks as controls or omitted, "
                notes.append(Message(text + t"in: {ids}.", code="control_rows"))
    no_sample_mask = _find_rows(samples, [not label for label in samples.labels])
    no_id_mask = no_sample_mask | _find_rows(genes, list(map(cells.is_missing, genes.labels)))
    if not no_id_mask.any():
        return keep_mask, notes
    value_mask = keep_mask & ~np.isnan(values) & ~(schema.has_wells & (values == NON_DETECT))
    if not schema.has_wells and (no_sample_mask & value_mask).any():
        raise source.create_error(
            t"some rows have a value, but no id in column '{sample_name}'. Fill in every row.",
            code="missing_sample_id",
        )
    if row_count := np.count_nonzero(no_id_mask & value_mask):
        text = t"Excluded {row_count:,} rows that have a value, but no sample id or gene id."
        notes.append(Message(text, code="rows_without_ids"))
    return keep_mask & ~no_id_mask, notes


def _find_rows(column: EncodedColumn, label_mask: Sequence[bool]) -> Bools:
    if not any(label_mask):
        return np.zeros(len(column.codes), bool)
    return np.array(label_mask)[column.codes]


def _select_rows(column: EncodedColumn, row_mask: Bools) -> EncodedColumn:
    """Return the rows of `column` in `row_mask`, without the labels that only other rows have."""
    codes = column.codes[row_mask]
    used_mask = np.bincount(codes, minlength=len(column.labels)) > 0
    labels = [column.labels[code] for code in np.flatnonzero(used_mask)]
    return EncodedColumn(labels, (np.cumsum(used_mask, dtype=np.int32) - 1)[codes])


def _collapse_columns(columns: _Columns, key: EncodedColumn) -> dict[str, list[str]]:
    """Return the non-empty `columns` that are constant for each id in `key`, as a cell per id."""
    collapsed = {}
    for name, (labels, codes) in columns.items():
        code_by_id = np.zeros(len(key.labels), codes.dtype)
        code_by_id[key.codes] = codes
        if any(labels) and np.array_equal(code_by_id[key.codes], codes):
            collapsed[name] = [labels[code] for code in code_by_id.tolist()]
    return collapsed


def _check_duplicate_rows(
    source: Source,
    schema: LongSchema,
    columns: _Columns,
    samples: EncodedColumn,
    genes: EncodedColumn,
    cell_indices: Ints,
) -> Message:
    """Return a note on the rows that share a sample and a gene, if they are wells or probes.

    Raise `InputError` if they may be different samples under one id.
    """
    order = np.argsort(cell_indices, kind="stable")
    positions = np.flatnonzero(np.diff(cell_indices[order]) == 0)
    rows = order[positions + 1]
    differing_names = [
        name
        for name, column in columns.items()
        if (column.codes[order[positions]] != column.codes[rows]).any()
    ]
    row_counts = np.bincount(samples.codes)
    duplicate_counts = np.bincount(samples.codes[rows], minlength=len(row_counts))
    # A gene can have several probes, but a second sample repeats most of the genes.
    is_repeated_sample = (3 * duplicate_counts >= row_counts).any()
    has_replicates = schema.has_wells or any(name in _PROBE_COLUMN for name in differing_names)
    has_conditions = any(name in CONDITION_COLUMN for name in differing_names)
    if has_conditions or (is_repeated_sample and not has_replicates):
        sample_ids = format_cells(dict.fromkeys(samples.get_cells(rows)))
        text = t"these samples have several rows for the same gene: {sample_ids}. "
        if names := format_cells(differing_names):
            text += t"The rows differ in {names}. "
        raise source.create_error(
            text + t"Give each sample its own id, or keep one row for each sample and gene.",
            code="duplicate_long_rows",
        )
    gene_ids = format_cells(dict.fromkeys(genes.get_cells(rows)))
    kind = "Replicate wells" if schema.has_wells else "Rows with the same sample and gene"
    text = t"{kind} were merged into the mean of their values: {gene_ids}."
    return Message(text, code="duplicate_rows_merged")


def _average_duplicate_rows(matrix: Floats, cell_indices: Ints, values: Floats) -> None:
    """Set each of `cell_indices` in `matrix` to the mean of its non-missing `values`."""
    value_mask = ~np.isnan(values)
    indices, groups = np.unique(cell_indices[value_mask], return_inverse=True)
    matrix.ravel()[indices] = np.bincount(groups, values[value_mask]) / np.bincount(groups)
