"""Layout inference: an ordered table of rules, of which the first that applies decides."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from string.templatelib import Template

from ray_micro.genes.ids import split_compound_id
from ray_micro.readers.base import column_names
from ray_micro.readers.base.options import ReadOptions, RowAxis
from ray_micro.readers.base.redaction import format_cells
from ray_micro.readers.base.sample_ids import pair_ids
from ray_micro.readers.tables.evidence import (
    Evidence,
    find_non_gene_columns,
    find_non_sample_columns,
    is_in_catalogue,
)
from ray_micro.readers.tables.layout import Layout, TablePreview, describe_row_axis
from ray_micro.readers.tables.long.inference import infer_long_layout
from ray_micro.readers.tables.measures import infer_measure_layout
from ray_micro.readers.tables.table import NoValuesError

# An axis of this length holds the genes, whatever its ids or its first column are named.
_LONG_AXIS_LENGTH = 5000
_MIN_GENE_AXIS_LENGTH = 200
# One axis must exceed the other by this factor, in length or in its fraction of matching ids.
_DOMINANCE_FACTOR = 2

type LayoutRule = Callable[[Evidence], Layout | None]


def infer_layout(preview: TablePreview, options: ReadOptions, *, allow_long: bool = True) -> Layout:
    """Return the layout from the first of `LAYOUT_RULES` that applies to `preview`.

    Raise `NoValuesError` if the table has only annotations, and `InputError` if no rule applies.
    """
    evidence = Evidence(preview, options)
    for rule in LAYOUT_RULES:
        if (layout := rule(evidence)) and (allow_long or not layout.long):
            return layout
    row_ids = format_cells(evidence.columns[0], 3)
    column_ids = format_cells(evidence.numeric_names, 3)
    raise preview.source.create_error(
        t"it is not clear whether the rows ({row_ids}) or the columns ({column_ids}) are the "
        t"genes. Pass `orientation` genes if each row is a gene, or `orientation` samples if each "
        t"row is a sample.",
        code="ambiguous_orientation",
    )


def build_typed_layout(
    header: Sequence[str], numeric_mask: Sequence[bool], options: ReadOptions, reason: str
) -> Layout:
    """Return the layout of a format with samples in rows, which declares its numeric columns."""
    annotation_names = {
        column_names.resolve_choice(name, header, "`annotation_columns`")
        for name in options.annotation_columns
    }
    protected_genes = set(options.genes_to_keep)
    text_indices = {
        index
        for index, name in enumerate(header)
        if not numeric_mask[index]
        or name in annotation_names
        or (column_names.is_sample_annotation(name) and name not in protected_genes)
        or (index == 0 and name == "id")
    }
    return _complete_layout("samples", text_indices, len(header), reason)


def _match_exact_sample_ids(evidence: Evidence) -> Layout | None:
    """Apply the sample table if it has a column's exact name, and no option sets the row axis."""
    options = evidence.options
    if not evidence.has_sample_columns or options.orientation != "auto" or options.gene_column:
        return None
    return _match_sample_ids(evidence)


def _match_measure_names(evidence: Evidence) -> Layout | None:
    """Select one measure, such as TPM, if the table has several columns per sample."""
    if evidence.has_sample_columns or evidence.options.orientation == "samples":
        return None
    return infer_measure_layout(evidence)


def _reject_annotation_table(evidence: Evidence) -> None:
    """Raise `NoValuesError` if every numeric column is named as a sample annotation."""
    if not evidence.numeric_names:
        raise NoValuesError
    # Beside a column of genes, "case" and "sample" are sample ids.
    has_genes = evidence.header[0] in column_names.GENE_ID or evidence.options.known_genes
    if has_genes or not all(map(column_names.is_sample_annotation, evidence.numeric_names)):
        return
    if not evidence.sample_indices - evidence.text_indices:
        raise NoValuesError


def _apply_orientation_option(evidence: Evidence) -> Layout | None:
    orientation = evidence.options.orientation
    if orientation == "auto":
        return None
    return _build_layout(evidence, orientation, "as `orientation` says")


def _apply_gene_column_option(evidence: Evidence) -> Layout | None:
    if not evidence.options.gene_column:
        return None
    return _build_layout(evidence, "genes", "`gene_column` names a column")


def _match_sample_ids(evidence: Evidence) -> Layout | None:
    """Find the axis whose ids match the sample table, by any spelling that the join accepts."""
    known_samples = evidence.options.known_samples
    if not known_samples:
        return None

    def count_matches(ids: Sequence[str]) -> int:
        return len(pair_ids(ids, known_samples))

    return _compare_axes(evidence, count_matches, "samples", "match the sample table")


def _match_known_genes(evidence: Evidence) -> Layout | None:
    """Find the axis whose ids match the genes of the model or the gene map."""
    known_ids = {part for gene in evidence.options.known_genes for part in split_compound_id(gene)}
    if not known_ids:
        return None

    def count_matches(ids: Sequence[str]) -> int:
        return sum(not known_ids.isdisjoint(split_compound_id(text)) for text in set(ids))

    return _compare_axes(evidence, count_matches, "genes", "match the expected genes")


def _match_gene_id_format(evidence: Evidence) -> Layout | None:
    count_matches = partial(_count_majority_matches, column_names.GENE_ID_FORMAT)
    return _compare_axes(evidence, count_matches, "genes", "look like gene ids")


def _match_sample_id_format(evidence: Evidence) -> Layout | None:
    count_matches = partial(_count_majority_matches, column_names.SAMPLE_ID_FORMAT)
    return _compare_axes(evidence, count_matches, "samples", "look like sample ids")


def _match_gene_column_name(evidence: Evidence) -> Layout | None:
    for index in evidence.id_indices:
        if evidence.has_name(index, column_names.GENE_ID):
            name = evidence.header[index]
            return _build_layout(evidence, "genes", t"there is a column '{name}'")
    return None


def _match_annotation_column_name(evidence: Evidence) -> Layout | None:
    for index in sorted(evidence.text_indices | {0, len(evidence.header) - 1}):
        name = evidence.header[index]
        is_inner_text = index > 0 and index in evidence.text_indices
        if evidence.has_name(index, column_names.LABEL) or (
            is_inner_text and column_names.is_sample_annotation(name)
        ):
            return _build_layout(evidence, "samples", t"there is a column '{name}'")
    return None


def _match_catalogue_symbols(evidence: Evidence) -> Layout | None:
    """Apply the gene catalogue to non-numeric ids only: samples can be numbered like Entrez ids."""
    row_axis = _look_up_row_axis(evidence)
    gene_ids = evidence.numeric_names if row_axis == "samples" else evidence.columns[0]
    return None if all(map(str.isdigit, gene_ids)) else _build_catalogue_layout(evidence, row_axis)


def _match_sample_column_name(evidence: Evidence) -> Layout | None:
    name = evidence.header[0]
    column_count = len(evidence.numeric_names)
    has_sample_name = name in column_names.SAMPLE_ID or name in column_names.PATIENT
    # Xena names its gene id column "sample", so the name does not apply to a very long table.
    is_long = evidence.row_count >= max(_LONG_AXIS_LENGTH, column_count)
    if not has_sample_name or column_count == 1 or is_long:
        return None
    return _build_layout(evidence, "samples", t"the first column is '{name}'")


def _match_shape(evidence: Evidence) -> Layout | None:
    """Take the much longer axis as the genes, and an axis of length 1 as one sample."""
    row_count = evidence.row_count
    column_count = len(evidence.numeric_names)
    if _is_gene_axis(row_count, column_count):
        reason = t"there are {row_count:,} rows and only {column_count:,} columns of values"
        return _build_layout(evidence, "genes", reason)
    if _is_gene_axis(column_count, row_count):
        reason = t"there are {column_count:,} columns of values and only {row_count:,} rows"
        return _build_layout(evidence, "samples", reason)
    return None


def _match_catalogue_ids(evidence: Evidence) -> Layout | None:
    """Apply the gene catalogue to any ids, including Entrez ids."""
    return _build_catalogue_layout(evidence, _look_up_row_axis(evidence))


def _assume_genes_in_rows(evidence: Evidence) -> Layout | None:
    """Defer to the later, more useful error that no expected id is in the file."""
    if not (evidence.options.known_genes or evidence.options.known_samples):
        return None
    return _build_layout(evidence, "genes", "that is the convention")


LAYOUT_RULES: tuple[LayoutRule, ...] = (
    infer_long_layout,
    _match_exact_sample_ids,
    _match_measure_names,
    _reject_annotation_table,
    _apply_orientation_option,
    _apply_gene_column_option,
    _match_sample_ids,
    _match_known_genes,
    _match_gene_id_format,
    _match_sample_id_format,
    _match_gene_column_name,
    _match_annotation_column_name,
    _match_catalogue_symbols,
    _match_sample_column_name,
    _match_shape,
    _match_catalogue_ids,
    _assume_genes_in_rows,
)
"""The rules by priority. Each returns a layout, or None if it does not apply."""


def _build_layout(evidence: Evidence, row_axis: RowAxis, reason: Template | str) -> Layout:
    """Assign each column its role, given that the rows are `row_axis`."""
    find_columns = find_non_sample_columns if row_axis == "genes" else find_non_gene_columns
    text_indices = find_columns(evidence) | {
        index
        for index, name in enumerate(evidence.header)
        if name in evidence.declared_text_names or not (name or any(evidence.columns[index]))
    }
    return _complete_layout(row_axis, text_indices, len(evidence.header), reason)


def _complete_layout(
    row_axis: RowAxis, text_indices: set[int], width: int, reason: Template | str
) -> Layout:
    """Return the layout in which all columns but `text_indices` hold values."""
    value_indices = [index for index in range(width) if index not in text_indices]
    if not value_indices:
        raise NoValuesError
    notes = (describe_row_axis(row_axis, reason),)
    return Layout(row_axis, sorted(text_indices), value_indices, notes)


def _compare_axes(
    evidence: Evidence,
    count_matches: Callable[[Sequence[str]], int],
    id_kind: RowAxis,
    predicate: str,
) -> Layout | None:
    """Assign `id_kind` to the axis where the fraction of matching ids dominates, if one does."""
    columns = evidence.columns
    column_ids = evidence.numeric_names
    header_fraction = count_matches(column_ids) / max(len(column_ids), 1)
    row_fraction = max(count_matches(columns[i]) / len(columns[i]) for i in evidence.id_indices)

    def is_coincidental_match(ids: Sequence[str]) -> bool:
        # Sample 7 matches Entrez gene 7, so a gene column's name outranks numeric ids.
        return evidence.header[0] in column_names.GENE_ID and all(map(str.isdigit, ids))

    if header_fraction > _DOMINANCE_FACTOR * row_fraction and not is_coincidental_match(column_ids):
        row_axis: RowAxis = "genes" if id_kind == "samples" else "samples"
        return _build_layout(evidence, row_axis, t"the column names {predicate}")
    if row_fraction > _DOMINANCE_FACTOR * header_fraction and not is_coincidental_match(columns[0]):
        return _build_layout(evidence, id_kind, t"the row names {predicate}")
    return None


def _count_majority_matches(pattern: re.Pattern[str], ids: Sequence[str]) -> int:
    """Count the `ids` that match `pattern`, or return 0 if at most half of them do."""
    match_count = sum(bool(pattern.fullmatch(text)) for text in ids)
    return match_count if 2 * match_count > len(ids) else 0


def _is_gene_axis(length: int, other_length: int) -> bool:
    min_length = max(_MIN_GENE_AXIS_LENGTH, _DOMINANCE_FACTOR * other_length)
    return other_length == 1 or length >= min_length


def _look_up_row_axis(evidence: Evidence) -> RowAxis | None:
    """Return what the rows are if the ids of exactly one axis are in the gene catalogue."""
    # Samples can be named after genes, so the shape decides if an axis is long.
    if max(evidence.row_count, len(evidence.numeric_names)) >= _LONG_AXIS_LENGTH:
        return None
    has_gene_columns = is_in_catalogue(evidence.numeric_names)
    if has_gene_columns == is_in_catalogue(evidence.columns[0]):
        return None
    return "samples" if has_gene_columns else "genes"


def _build_catalogue_layout(evidence: Evidence, row_axis: RowAxis | None) -> Layout | None:
    if row_axis is None:
        return None
    gene_axis = "column" if row_axis == "samples" else "row"
    return _build_layout(evidence, row_axis, t"the {gene_axis} names are known genes")
