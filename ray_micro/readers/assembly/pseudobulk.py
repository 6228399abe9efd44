"""Aggregate each donor's cells into one pseudobulk sample."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ray_micro.arrays import Floats, Ints
from ray_micro.errors import InputError
from ray_micro.expression import ArrayMatrix, Expression, Fields, Matrix
from ray_micro.messages import Message, format_truncated_list
from ray_micro.readers.annotations.labels import (
    get_annotation,
    get_condition_column,
    select_samples,
)
from ray_micro.readers.base import column_names
from ray_micro.readers.base.source import Source
from ray_micro.readers.base.sparse import Entries, SparseMatrix
from ray_micro.readers.tables.identifiers import derive_sample_id

WHOLE_FILE = "file"
_CELL_BARCODE = re.compile(r".*[ACGT]{12}.*")
_CELL_TYPE = column_names.NamePattern(".*(celltype|cluster|leiden|louvain).*")
_GENES_PER_BLOCK = 1024
_CELLS_PER_BLOCK = 1024


def infer_donor_column(source: Source, data: Expression, training_column: str) -> str | None:
    """Return the column to pool `data` by, for a model that was pooled by `training_column`.

    The result is `WHOLE_FILE` for one donor's cells, and None if `data` is already one sample.
    """
    candidates = [name for name in data.fields if name.casefold() == training_column.casefold()]
    candidates += [name for name in data.fields if name in column_names.PATIENT_OR_ANIMAL]
    if candidates:
        return candidates[0]
    if len(data.samples) == 1:
        return None
    if isinstance(data.matrix, SparseMatrix) or _CELL_BARCODE.fullmatch(data.samples[0]):
        return WHOLE_FILE
    raise source.create_error(
        t"the model was trained on cells pooled by '{training_column}', which this file does not "
        t"give. Pass `pseudobulk` file if these are one donor's cells, none if they are already "
        t"pooled, or the column that identifies the donor.",
        code="missing_donor_column",
    )


def select_cells(
    source: Source,
    data: Expression,
    donor_column: str,
    conditions: Sequence[str],
    training_filter: Sequence[str],
) -> Expression:
    """Apply `conditions`, and the model's `training_filter` unless some of them replace it.

    The result's `Preparation.cell_filter` has the conditions that select among a donor's cells.
    Others, such as split=train, select donors and do not apply to new files.
    """
    donors = _get_donors(source, data, donor_column)
    if len(set(donors)) == len(donors):  # already pooled
        return select_samples(data, conditions)
    cell_filter = [text for text in conditions if _is_cell_condition(data, donors, text)]
    try:
        data = select_samples(data, [text for text in conditions if text not in cell_filter])
        donors = _get_donors(source, data, donor_column)
        cell_filter = _merge_training_filter(data, cell_filter, training_filter)
        data = select_samples(data, cell_filter)
    except InputError as error:
        raise source.create_error(t"{error.message}", code=error.code) from None
    remaining_donors = {None, *_get_donors(source, data, donor_column)}
    if lost_donors := [name for name in dict.fromkeys(donors) if name not in remaining_donors]:
        names = format_truncated_list(lost_donors, 10)
        text = t"Excluded, because none of their cells is selected: {names}."
        excluded_ids = list(map(str, lost_donors))
        note = Message(text, code="donors_without_cells", excluded_samples=excluded_ids)
        data = data.add_notes(note)
    return replace(data, preparation=replace(data.preparation, cell_filter=tuple(cell_filter)))


def _get_donors(source: Source, data: Expression, column: str) -> Sequence[str | None]:
    if column == WHOLE_FILE and column not in data.fields:
        return [derive_sample_id(source)] * len(data.samples)
    return get_annotation(data, column, "`pseudobulk`")


def _is_cell_condition(data: Expression, donors: Sequence[str | None], condition: str) -> bool:
    """Return whether the column of `condition` is a cell type, or varies within a donor."""
    name = condition.partition("=")[0].strip()
    pairs = {
        pair for pair in zip(donors, get_annotation(data, name, "`where`"), strict=True) if pair[0]
    }
    return name in _CELL_TYPE or len(pairs) > len({donor for donor, _ in pairs})


def _merge_training_filter(
    data: Expression, cell_filter: list[str], training_filter: Sequence[str]
) -> list[str]:
    """Add to `cell_filter` the conditions of `training_filter` on other columns of `data`."""
    description = format_truncated_list(training_filter, 10)
    values = {name.casefold(): set(column) for name, column in data.fields.items()}
    overridden_columns = set(map(get_condition_column, cell_filter))
    merged_filter = list(cell_filter)
    for column in dict.fromkeys(map(get_condition_column, training_filter)):
        if column in overridden_columns or (cell_filter and column not in values):
            continue
        if column not in values:
            raise InputError(
                t"the model was trained on the cells with {description}, and these cells have no "
                t"'{column}'. Pass a table of cells with `samples`, or select the same cells with "
                t"`where`. If they are selected already, pool them with `ray-micro convert`.",
                code="missing_cell_annotation",
            )
        conditions = [text for text in training_filter if get_condition_column(text) == column]
        # A file may lack some of several cell types.
        present = {value.casefold() for value in values[column] if value}
        merged_filter += [
            text for text in conditions if text.partition("=")[2].strip().casefold() in present
        ] or conditions
    return merged_filter


def pool_cells(source: Source, data: Expression, column: str) -> Expression:
    """Return one sample per value of `column`: the sum of integer counts, or else the mean."""
    donors = _get_donors(source, data, column)
    group_by_donor = {donor: i for i, donor in enumerate(dict.fromkeys(filter(None, donors)))}
    if not (donor_count := len(group_by_donor)):
        raise source.create_error(t"no cell has a value for '{column}'.", code="empty_donor_column")
    source.limits.check_shape(source.name, donor_count, len(data.genes))
    cells = data.take([i for i, donor in enumerate(donors) if donor])
    groups = np.array([group_by_donor[donor] for donor in donors if donor])
    sizes = np.bincount(groups)
    sums, is_integer = _sum_by_group(cells.matrix, groups)
    values = sums if is_integer else sums / sizes[:, None]
    fields, conflicting_names = _pool_annotations(cells.fields, groups)

    cell_count = len(groups)
    operation = "summed" if is_integer else "averaged"
    min_size = int(sizes.min())
    max_size = int(sizes.max())
    notes = [
        Message(
            t"{cell_count:,} cells were {operation} to {donor_count:,} by '{column}', with "
            t"{min_size:,} to {max_size:,} cells in each.",
            code="cells_pooled",
        )
    ]
    if excluded_count := len(donors) - cell_count:
        notes.append(
            Message(
                t"Excluded {excluded_count:,} cells without a '{column}'.",
                code="cells_without_donor",
            )
        )
    if conflicting_names:
        names = format_truncated_list(conflicting_names, 10)
        notes.append(
            Message(
                t"Set to missing where a donor's cells differ: {names}.",
                code="conflicting_annotations",
            )
        )
    return replace(
        data,
        matrix=ArrayMatrix(values.astype(np.float32)),
        samples=list(group_by_donor),
        fields=fields,
        preparation=replace(data.preparation, pseudobulk=column),
    ).add_notes(*notes)


def _pool_annotations(
    cell_fields: Mapping[str, Sequence[str | None]], groups: Ints
) -> tuple[Fields, list[str]]:
    """Return the annotations that are constant in most `groups`, and those that vary in any."""
    fields: Fields = {}
    conflicting_names = []
    for name, texts in cell_fields.items():
        group_values: list[set[str]] = [set() for _ in range(groups.max() + 1)]
        for group, text in zip(groups.tolist(), texts, strict=True):
            if text:
                group_values[group].add(text)
        if any(len(values) > 1 for values in group_values):
            conflicting_names.append(name)
        if 2 * sum(len(values) == 1 for values in group_values) > len(group_values):
            fields[name] = [min(values) if len(values) == 1 else None for values in group_values]
    return fields, conflicting_names


def _sum_by_group(matrix: Matrix, groups: Ints) -> tuple[Floats, bool]:
    """Return the sums of shape (n_groups, n_genes), and whether all values are integers.

    A missing value counts as the mean of that gene in the group's other cells.
    """
    sizes = np.bincount(groups)[:, None]
    gene_count = matrix.shape[1]
    sums = np.zeros((len(sizes), gene_count))
    missing_counts = np.zeros(sums.shape, np.int32)
    is_integer = True
    for rows, genes, values in _iter_entries(matrix):
        indices = groups[rows] * gene_count + genes
        if (missing_mask := np.isnan(values)).any():
            np.add.at(missing_counts.ravel(), indices[missing_mask], 1)
            values = np.where(missing_mask, 0, values)
        is_integer = is_integer and np.array_equal(values, np.rint(values))
        np.add.at(sums.ravel(), indices, values.astype(np.float64, copy=False))
    if missing_counts.any():
        present_counts = sizes - missing_counts
        sums *= sizes / np.where(present_counts, present_counts, np.nan)
    return sums, is_integer


def _iter_entries(matrix: Matrix) -> Iterator[Entries]:
    """Yield the non-zero entries of a sparse or dense `matrix`, in blocks of bounded size."""
    if isinstance(matrix, SparseMatrix):
        yield from matrix.iter_entries()
        return
    cell_count, gene_count = matrix.shape
    for first_gene in range(0, gene_count, _GENES_PER_BLOCK):
        columns = matrix.read(first_gene, min(first_gene + _GENES_PER_BLOCK, gene_count))
        for first_cell in range(0, cell_count, _CELLS_PER_BLOCK):
            block = columns[first_cell : first_cell + _CELLS_PER_BLOCK]
            nonzero_mask = block != 0
            rows, genes = np.nonzero(nonzero_mask)
            yield first_cell + rows, first_gene + genes, block[nonzero_mask]
