"""Application of a layout: reading a table's values, and labelling its genes and samples."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from operator import add

from ray_micro.expression import Expression, Matrix, Preparation
from ray_micro.messages import Message
from ray_micro.readers.base import column_names
from ray_micro.readers.base.options import ReadOptions
from ray_micro.readers.base.redaction import format_cells, mark_if_numeric
from ray_micro.readers.tables import cells, identifiers
from ray_micro.readers.tables.clinical import extract_clinical_columns, extract_unknown_ids
from ray_micro.readers.tables.evidence import GENE_METADATA
from ray_micro.readers.tables.layout import PREVIEW_ROWS, Layout, ParsedTable, TablePreview
from ray_micro.readers.tables.long.pivot import pivot_table
from ray_micro.readers.tables.long.schemas import WELL_COLUMN
from ray_micro.readers.tables.measures import check_distinct_samples, select_strand
from ray_micro.readers.tables.nanostring import drop_control_probes
from ray_micro.readers.tables.rules import infer_layout

_MIN_DISTINCT_ID_PERCENT = 70


def read_table(table: ParsedTable, options: ReadOptions) -> Expression:
    """Infer the layout of `table` and apply it."""
    layout = infer_layout(table.preview, options)
    if layout.long:
        if data := pivot_table(table, layout, options):
            return data
        layout = infer_layout(table.preview, options, allow_long=False)
    return apply_layout(table, layout, options)


def apply_layout(table: ParsedTable, layout: Layout, options: ReadOptions) -> Expression:
    """Read `table` as `layout` describes it. Gene ids may still be blank or repeated."""
    preview = table.preview
    contents = table.read_contents(layout, options)
    for index in layout.value_indices:
        if not preview.header[index]:
            column_number = index + 1
            raise preview.source.create_error(
                t"column {column_number} has values but no name. Name it in the header.",
                code="unnamed_column",
            )
    names = _get_text_column_names(preview, layout)
    columns = {
        name: column
        for name, column in zip(names, contents.text_columns, strict=True)
        if any(column)
    }
    label_rows = _label_sample_rows if layout.row_axis == "samples" else _label_gene_rows
    data = label_rows(preview, layout, columns, contents.matrix, options)
    if preview.rows:
        data = extract_unknown_ids(data, options.genes_to_keep, layout.row_axis)
    return replace(
        data,
        fields={**data.fields, **contents.fields},
        notes=(*contents.notes, *layout.notes, *data.notes),
    )


def _get_text_column_names(preview: TablePreview, layout: Layout) -> list[str]:
    return column_names.deduplicate_names(preview.header[i] for i in layout.text_indices)


def _label_sample_rows(
    preview: TablePreview,
    layout: Layout,
    columns: dict[str, list[str]],
    matrix: Matrix,
    options: ReadOptions,
) -> Expression:
    """Take the sample ids and the annotations from the text `columns`."""
    notes = []
    if id_column := identifiers.select_sample_id_column(columns, options):
        sample_ids = columns.pop(id_column)
    else:
        sample_ids = identifiers.generate_sample_ids(matrix.shape[0])
        text = "The samples have no ids, so they are numbered in file order."
        notes.append(Message(text, code="generated_sample_ids"))
    if names := format_cells(columns, 10):
        notes.append(Message(t"Read as annotations, not genes: {names}.", code="text_columns"))
    gene_ids = [preview.header[i] for i in layout.value_indices]
    fields = {name: cells.parse_annotations(column) for name, column in columns.items()}
    data = Expression(matrix, gene_ids, sample_ids, fields, notes=tuple(notes))
    if options.scale == "ct":  # non-detects would look like the values of a clinical column
        return data
    return extract_clinical_columns(data, options.genes_to_keep)


def _label_gene_rows(
    preview: TablePreview,
    layout: Layout,
    columns: dict[str, list[str]],
    matrix: Matrix,
    options: ReadOptions,
) -> Expression:
    """Take the gene ids and the descriptions from the text `columns`."""
    source = preview.source
    code_class_names = [name for name in columns if name in column_names.CODE_CLASS]
    if all(
        name in code_class_names or _is_count_column(name, column, options)
        for name, column in columns.items()
    ):
        raise source.create_error(
            "its rows have no gene ids. Put them in the first column.", code="no_gene_ids"
        )
    code_classes = columns.pop(code_class_names[0]) if code_class_names else None
    id_column = identifiers.select_gene_id_column(columns, options)
    gene_ids = columns.pop(id_column)
    # A format that declares its layout has no preview rows, and no long form.
    if preview.rows and (options.scale != "ct" or not all(name in WELL_COLUMN for name in columns)):
        # A PlexSet lane repeats its probes under a code class for each sample.
        row_ids = list(map(add, code_classes, gene_ids, strict=True)) if code_classes else gene_ids
        identifiers.check_repeated_ids(source, row_ids, columns, matrix.shape[0], options)
    metadata, notes = _drop_failed_samples(preview, layout, columns, id_column, options)
    value_names = [preview.header[i] for i in layout.value_indices]
    descriptions = identifiers.select_descriptions(metadata)
    data = Expression(matrix, gene_ids, value_names, {}, descriptions, tuple(notes))

    if measure := layout.measure:
        data = replace(
            data,
            samples=measure.sample_ids,
            preparation=Preparation(value_column=measure.name),
            transcripts=measure.is_per_transcript,
        )
        if not measure.name:
            data = select_strand(source, data)
    elif options.scale != "ct":  # otherwise repeated names are replicate wells
        if not options.known_samples:
            data = _convert_repeated_ids_to_labels(data)
        if options.orientation == "auto" and set(value_names).isdisjoint(options.known_samples):
            check_distinct_samples(source, data)
    return drop_control_probes(data, code_classes, options.genes_to_keep) if code_classes else data


def _is_count_column(name: str, column: Sequence[str], options: ReadOptions) -> bool:
    """Return whether `column` holds counts, not numeric ids: it has repeats or an inner zero."""
    if column_names.is_id_name(name):
        return False
    if name in (identifiers.UNNAMED_FIRST_COLUMN, options.gene_column):
        return False
    has_repeats = 100 * len(set(column)) < _MIN_DISTINCT_ID_PERCENT * len(column)
    return all(map(str.isdigit, column)) and (has_repeats or "0" in column[1:])


def _drop_failed_samples(
    preview: TablePreview,
    layout: Layout,
    columns: dict[str, list[str]],
    id_column: str,
    options: ReadOptions,
) -> tuple[dict[str, list[str]], list[Message]]:
    """Return the text `columns` that are gene metadata, and notes that name all of `columns`."""
    metadata = {}
    metadata_names: dict[str, None] = {}
    failed_names = []
    names = _get_text_column_names(preview, layout)
    for index, name in zip(layout.text_indices, names, strict=True):
        if name not in columns:
            continue
        if _is_failed_sample(preview.header[index], index, columns[name], layout, options):
            failed_names.append(name)
        else:
            metadata[name] = columns[name]
            metadata_names[preview.header[index] or name] = None
    notes = []
    if listing := format_cells(metadata_names, 10):
        id_name = mark_if_numeric(id_column)
        text = t"Gene ids are from '{id_name}'. Not samples: {listing}."
        notes.append(Message(text, code="gene_metadata_columns"))
    if listing := format_cells(failed_names, 10):
        failed_count = len(failed_names)
        text = (
            t"Excluded {failed_count:,} with text or spreadsheet errors in place of values: "
            t"{listing}. If these are samples, correct them."
        )
        notes.append(Message(text, code="non_numeric_samples", excluded_samples=failed_names))
    return metadata, notes


def _is_failed_sample(
    name: str, index: int, column: Sequence[str], layout: Layout, options: ReadOptions
) -> bool:
    """Return whether a text `column` is constant or lies between samples, as a failed one does."""
    if layout.measure or name in options.annotation_columns:
        return False
    if name in GENE_METADATA or name in column_names.DETECTION_CALL:
        return False
    if all(map(cells.is_number, column[:PREVIEW_ROWS])):
        return False
    is_between_samples = layout.value_indices[0] < index < layout.value_indices[-1]
    return is_between_samples or len(set(column[:PREVIEW_ROWS])) == 1


def _convert_repeated_ids_to_labels(data: Expression) -> Expression:
    """Read the sample ids as class labels if they occur at least twice on average."""
    counts = Counter(data.samples)
    if len(counts) < 2 or 2 * len(counts) > len(data.samples):
        return data
    labels = format_cells(counts)
    note = Message(
        t"The column names repeat ({labels}), so they are read as the annotation 'label', and "
        t"the samples are numbered in file order.",
        code="labels_in_header",
    )
    sample_ids = identifiers.generate_sample_ids(len(data.samples))
    fields = {"label": cells.parse_annotations(data.samples)}
    return replace(data, samples=sample_ids, fields=fields).add_notes(note)
