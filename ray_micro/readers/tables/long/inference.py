"""The layout rule that finds the sample, gene and value columns of a long table."""

from collections.abc import Sequence
from dataclasses import replace

from ray_micro.genes.matching import match_genes
from ray_micro.readers.base import column_names
from ray_micro.readers.base.sample_ids import pair_ids
from ray_micro.readers.tables import cells
from ray_micro.readers.tables.evidence import Evidence, is_in_catalogue
from ray_micro.readers.tables.layout import PREVIEW_ROWS, Layout, LongColumns
from ray_micro.readers.tables.long.schemas import (
    DELTA_CT_COLUMN,
    GENERIC_SCHEMA,
    MAX_COLUMNS,
    MIN_COLUMNS,
    RAW_CT_COLUMN,
    SAMPLE_COLUMN,
    WELL_COLUMN,
    LongSchema,
    detect_schema,
    find_columns,
    find_sample_columns,
)
from ray_micro.readers.tables.measures import is_measure_name, rank_measure, select_measure

_NON_KEY_COLUMN = column_names.GENE_ANNOTATION | column_names.DESCRIPTION | column_names.CODE_CLASS


def infer_long_layout(evidence: Evidence) -> Layout | None:
    """Return a long layout if the preview is consistent with one. `pivot_table` confirms it.

    Either the sample column or the gene column must be identified, by its name or its ids.
    """
    header = evidence.header
    if not MIN_COLUMNS <= len(header) <= MAX_COLUMNS or evidence.has_sample_columns:
        return None
    schema = detect_schema(header)
    if schema.has_wells:
        rows = [[*row, *[""] * len(header)] for row in evidence.preview.rows]
        evidence = Evidence(replace(evidence.preview, rows=rows), evidence.options)
    key_indices = [index for index in range(len(header)) if _may_hold_ids(evidence, index)]
    if len(key_indices) < 2:
        return None
    value_indices = _find_value_columns(evidence, schema, key_indices)
    key_indices = [index for index in key_indices if index not in value_indices]
    if not value_indices:
        return None

    gene_indices = _find_gene_columns(evidence, schema, key_indices)
    other_indices = [index for index in key_indices if index not in gene_indices]
    sample_indices = _find_sample_columns(evidence, other_indices)
    is_identified = bool(gene_indices and sample_indices)
    if not gene_indices:
        text_indices = [index for index in other_indices if index in evidence.text_indices]
        gene_indices = _find_unnamed_gene_columns(evidence, text_indices, sample_indices)
    if not gene_indices:
        return None
    if not sample_indices and schema.has_wells and find_columns(header, [WELL_COLUMN]):
        raise evidence.preview.source.create_error(
            "this qPCR export does not name the sample of each well. Add a column 'Sample'.",
            code="qpcr_without_samples",
        )
    if not sample_indices:
        sample_indices = [index for index in other_indices if index not in gene_indices]
    elif not _may_repeat(evidence, sample_indices[0], gene_indices[0]):
        return None  # Each row is a sample, even if its patient has several.
    sample_indices = [i for i in sample_indices if _may_repeat(evidence, i, gene_indices[0])]
    if not sample_indices:
        return None

    key_indices = [*sample_indices, *gene_indices]
    read_indices = [
        index
        for index in range(len(header))
        if index in key_indices
        or (index not in value_indices and _may_annotate(evidence, index, sample_indices[0]))
    ]
    # CP and CPM are also genes, of a table with a row per sample and a column per gene.
    other_names = [
        name for i, name in enumerate(header) if i not in read_indices and i not in value_indices
    ]
    if (len(other_names) > 1 and not is_identified) or is_in_catalogue(other_names):
        return None
    value_names = [header[index] for index in value_indices]
    subject = t"This is {schema.description}, with a row for each sample and gene."
    name, note = select_measure(value_names, evidence.options, subject)
    scale = evidence.options.scale
    is_ct = scale == "ct" or (scale == "auto" and name in RAW_CT_COLUMN | DELTA_CT_COLUMN)
    columns = LongColumns(schema, sample_indices, gene_indices, is_identified, is_ct)
    return Layout("genes", read_indices, [header.index(name)], (note,), long=columns)


def _may_hold_ids(evidence: Evidence, index: int) -> bool:
    name = evidence.header[index]
    column = evidence.columns[index]
    return (
        (name not in _NON_KEY_COLUMN or index in find_sample_columns(evidence.header))
        and any(column)
        and (
            index in evidence.text_indices
            or name in SAMPLE_COLUMN
            or column_names.is_id_name(name)
            or (evidence.known_samples.issuperset(column) and not is_measure_name(name))
        )
    )


def _find_value_columns(
    evidence: Evidence, schema: LongSchema, key_indices: Sequence[int]
) -> list[int]:
    """Return the columns named as measures, the preferred first, or else the only numeric one."""
    header = evidence.header
    if indices := find_columns(header, schema.value_columns):
        numeric_indices = indices
    else:
        numeric_indices = [
            index
            for index, name in enumerate(header)
            if index not in evidence.text_indices and index not in key_indices and name
        ]
        indices = [index for index in numeric_indices if is_measure_name(header[index])]
        indices.sort(key=lambda index: rank_measure(header[index]))
    if requested := evidence.options.value_column or evidence.options.training_value_column:
        indices += [
            index
            for index, name in enumerate(header)
            if name.casefold() == requested.casefold() and index not in indices
        ]
    if indices:
        return indices
    indices = [
        index
        for index in numeric_indices
        if not column_names.is_sample_annotation(header[index])
        and header[index] not in _NON_KEY_COLUMN
    ]
    # A numeric name is the first value of a table without a header.
    return indices if len(indices) == 1 and not cells.is_number(header[indices[0]]) else []


def _find_gene_columns(evidence: Evidence, schema: LongSchema, indices: Sequence[int]) -> list[int]:
    """Return the `indices` that the options, the column names or the ids identify as genes."""
    header = evidence.header
    options = evidence.options
    if options.gene_column:
        name = column_names.resolve_choice(options.gene_column, header, "`gene_column`")
        return [header.index(name)]
    patterns = (*schema.gene_columns, *GENERIC_SCHEMA.gene_columns)
    named_indices = [index for index in find_columns(header, patterns) if index in indices]

    def has_gene_ids(index: int) -> bool:
        ids = list(dict.fromkeys(evidence.columns[index]))
        match_count = max(
            sum(bool(column_names.GENE_ID_FORMAT.fullmatch(text)) for text in ids),
            int((match_genes(ids, options.known_genes) >= 0).sum()),
        )
        return index in evidence.text_indices and 2 * match_count > len(ids)

    return named_indices + [i for i in indices if i not in named_indices and has_gene_ids(i)]


def _find_sample_columns(evidence: Evidence, indices: Sequence[int]) -> list[int]:
    """Return the `indices` that match the sample table, or else by name, or else by id format."""
    ids = {index: list(set(evidence.columns[index])) for index in indices}
    named_indices = [index for index in find_sample_columns(evidence.header) if index in indices]
    named_indices.sort(key=lambda index: "sample" not in evidence.header[index].casefold())
    # Row and well numbers match numeric sample ids by coincidence.
    matched_indices = [
        index
        for index in dict.fromkeys([*named_indices, *indices])
        if (index in named_indices or index in evidence.text_indices)
        and pair_ids(ids[index], evidence.options.known_samples)
    ]
    if matched_indices or named_indices:
        return matched_indices or named_indices
    return [i for i in indices if all(map(column_names.SAMPLE_ID_FORMAT.fullmatch, ids[i]))]


def _find_unnamed_gene_columns(
    evidence: Evidence, text_indices: Sequence[int], sample_indices: Sequence[int]
) -> list[int]:
    """Return the columns of catalogued genes, or else those that may cross `sample_indices`."""
    indices = [index for index in text_indices if index not in sample_indices]
    if not any(_has_repeats(evidence.columns[index]) for index in (*text_indices, *sample_indices)):
        return []
    if known := [i for i in indices if is_in_catalogue(sorted(set(evidence.columns[i])))]:
        return known
    if not sample_indices:
        return []
    names = evidence.header
    unannotated_indices = [i for i in indices if not column_names.is_sample_annotation(names[i])]
    return unannotated_indices or [i for i in indices if names[i].casefold() == "target"]


def _has_repeats(column: Sequence[str]) -> bool:
    return len(set(column)) < len(column)


def _may_repeat(evidence: Evidence, sample_index: int, gene_index: int) -> bool:
    """Return whether a sample has several rows, or may have more after the previewed ones."""
    genes = evidence.columns[gene_index]
    samples = evidence.columns[sample_index]
    if sample_index not in evidence.text_indices and not _has_repeats(genes):
        return len(set(samples)) == 1  # Otherwise it holds the values of a sample named "patient".
    return _has_repeats(samples) or (len(genes) >= PREVIEW_ROWS and len(set(genes)) == 1)


def _may_annotate(evidence: Evidence, index: int, sample_index: int) -> bool:
    """Return whether column `index` is text, or is numeric and describes the samples."""
    name = evidence.header[index]
    if index in evidence.text_indices or column_names.is_sample_annotation(name):
        return True
    samples = evidence.columns[sample_index]
    pairs = set(zip(samples, evidence.columns[index], strict=True))
    return bool(name) and len(pairs) == len(set(samples))
