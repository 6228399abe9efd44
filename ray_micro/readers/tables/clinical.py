"""Detection of clinical columns among the genes, such as days to relapse, by values and ids."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from ray_micro.arrays import MAX_LOG2_VALUE, Bools, Floats, Ints
from ray_micro.expression import ArrayMatrix, Expression
from ray_micro.genes.catalogue import IdentifierResolver
from ray_micro.genes.ids import is_majority_match
from ray_micro.genes.matching import match_genes
from ray_micro.messages import Message
from ray_micro.readers.base import column_names
from ray_micro.readers.base.options import RowAxis
from ray_micro.readers.base.redaction import format_cells
from ray_micro.readers.tables import cells

# A narrower table may hold assays in different units, where no column is an outlier.
_MIN_GENES = 40
_MIN_SAMPLES = 8
_MAX_INSPECTED_SAMPLES = 32

# A column's magnitude is the upper quartile of its absolute values, which is below their maximum.
_MAX_LOG_MAGNITUDE = 0.8 * MAX_LOG2_VALUE
_MAX_RATIO_MAGNITUDE = 5
_MAX_BOUNDED_P90 = 20
_MAX_P90_TO_P70_RATIO = 1.8
_MAX_MAGNITUDE_TO_P90_RATIO = 3
_MAX_ADJACENT_MAGNITUDE_RATIO = 2.5
_MIN_LOG_P70 = 2
_MIN_LOG_RATIO_NEGATIVE_FRACTION = 0.1

_MAX_INTEGER_FRACTION = 0.15
_MAX_DENSE_ZERO_FRACTION = 0.05
_MIN_ROUNDED_VALUE = 100
_MAX_CATEGORY_CODE = 10
_DECADE_EDGES = 10.0 ** np.arange(9)

_MIN_KNOWN_GENES = 10
_MIN_KNOWN_FRACTION = 0.8
_MAX_CLINICAL_COLUMNS = 20
_NON_ACCESSION = re.compile(r"(?!.*\d{3}).*")
_LOWERCASE_NAME = re.compile(r"[A-Za-z_. ]*[a-z]{4}[A-Za-z_. ]*|[a-z][a-z_. ]{4,}\d\d?")
# The catalogue lacks some real symbols, such as QARS, so a name must also be unlike a symbol.
_NON_SYMBOL = re.compile(rf"{_LOWERCASE_NAME.pattern}|.{{1,3}}|[A-Z]{{7,}}|[^\d_ ]+[_ ]\D+")
_REPLACED_HYPHEN = re.compile(r"[._](?=[A-Z]+\d?$)")
_NON_CLINICAL_ID = re.compile(
    rf"{column_names.NON_GENE_ID.pattern}|NA|AFFX.*|ERCC.*|.*RNA|Metazoa_SRP|Vault|7SK|U\d\d?"
)


def extract_clinical_columns(data: Expression, protected_genes: Sequence[str]) -> Expression:
    """Move the columns whose values are unlike those of the others to the annotations.

    `protected_genes` are never moved. Only an evenly spaced subset of the samples is inspected.
    """
    n_samples, n_genes = data.matrix.shape
    if n_genes < _MIN_GENES or n_samples < _MIN_SAMPLES:
        return data
    rows = np.linspace(0, n_samples - 1, min(n_samples, _MAX_INSPECTED_SAMPLES)).astype(np.intp)
    values = data.values[rows]
    indices = np.flatnonzero(_find_out_of_scale_columns(values) | _find_integer_columns(values))
    if len(indices):
        indices = indices[match_genes([data.genes[i] for i in indices], protected_genes) < 0]
    if not len(indices):
        return data
    names = format_cells((data.genes[i] for i in indices), 10)
    note = Message(
        t"Read as annotations, as their values are unlike those of the genes: {names}.",
        code="clinical_columns",
    )
    return move_to_annotations(data, indices.tolist()).add_notes(note)


def extract_unknown_ids(
    data: Expression, protected_genes: Sequence[str], row_axis: RowAxis
) -> Expression:
    """Move the few ids that are not genes, where the others are, to the annotations.

    An unknown id that is spelled like a gene stays. If it is a column, a note names it.
    """
    n_samples, n_genes = data.matrix.shape
    is_small = n_samples < _MIN_SAMPLES or n_genes < _MIN_KNOWN_GENES
    if is_small or not isinstance(data.matrix, ArrayMatrix):
        return data
    indices, clinical_spelling = _find_unknown_ids(data.genes, row_axis)
    indices = [i for i in indices if not _NON_CLINICAL_ID.fullmatch(data.genes[i])]
    if not indices:
        return data
    matches = match_genes([data.genes[i] for i in indices], protected_genes)
    indices = list(compress(indices, matches < 0))
    moved_indices = [i for i in indices if clinical_spelling.fullmatch(data.genes[i])]
    if len(moved_indices) > _MAX_CLINICAL_COLUMNS:
        moved_indices = []
    kept_ids = [data.genes[i] for i in indices if i not in moved_indices]
    kept_names = format_cells(sorted(kept_ids, key=lambda id_: not _NON_SYMBOL.fullmatch(id_)), 10)
    if kept_names and row_axis == "samples":
        text = (
            t"Read as genes, although they are not known gene ids: {kept_names}. Name any that is "
            t"clinical with `annotation_columns`."
        )
        data = data.add_notes(Message(text, code="unknown_gene_ids"))
    if not moved_indices:
        return data
    names = format_cells((data.genes[i] for i in moved_indices), _MAX_CLINICAL_COLUMNS)
    text = t"Read as annotations, as they are not gene ids and the others are: {names}."
    return move_to_annotations(data, moved_indices).add_notes(Message(text, code="non_gene_ids"))


def _find_unknown_ids(genes: Sequence[str], row_axis: RowAxis) -> tuple[list[int], re.Pattern[str]]:
    """Return the indices of the unknown `genes`, and the spelling that makes one clinical.

    There are no indices unless most of `genes` are known: by their format or, if they are columns,
    in the catalogue.
    """
    # Among rows with placeholder ids, such as gene1, any other id is as likely to be a gene.
    if row_axis == "genes" and not is_majority_match(column_names.ACCESSION_FORMAT, genes):
        return [], _NON_SYMBOL
    max_unknown_count = (1 - _MIN_KNOWN_FRACTION) * len(genes)
    indices = [i for i, gene in enumerate(genes) if not column_names.GENE_ID_FORMAT.fullmatch(gene)]
    if len(indices) <= min(max_unknown_count, _MAX_CLINICAL_COLUMNS):
        return [i for i in indices if not _is_current_symbol(genes[i])], _NON_ACCESSION
    # Some programs replace the hyphen of HLA-A.
    ids = [_REPLACED_HYPHEN.sub("-", genes[i]) for i in indices]
    if row_axis == "genes" or not (resolver := IdentifierResolver.from_ids(ids)).systems:
        return [], _NON_SYMBOL
    indices = list(compress(indices, resolver.resolve_ids(ids).gene_indices < 0))
    if len(indices) > max_unknown_count:
        return [], _NON_SYMBOL
    # Many unknown ids are obsolete symbols, which can be as short as a clinical name.
    return indices, _NON_SYMBOL if len(indices) <= _MAX_CLINICAL_COLUMNS else _LOWERCASE_NAME


def _is_current_symbol(gene: str) -> bool:
    return IdentifierResolver.from_ids([gene]).get_symbols([gene]) == [gene]


def move_to_annotations(data: Expression, gene_indices: Sequence[int]) -> Expression:
    """Move the columns at `gene_indices` from the matrix of `data` to its annotations."""
    values = data.values
    names = column_names.deduplicate_names([*data.fields, *(data.genes[i] for i in gene_indices)])
    columns = [
        cells.parse_annotations(str(value).removesuffix(".0") for value in values[:, index])
        for index in gene_indices
    ]
    keep_mask = np.ones(len(data.genes), bool)
    keep_mask[list(gene_indices)] = False
    fields = dict(zip(names, [*data.fields.values(), *columns], strict=True))
    return replace(data.filter_genes(keep_mask.tolist()), fields=fields)


def _find_out_of_scale_columns(values: Floats) -> Bools:
    """Return a mask of the non-negative columns far above a matrix of logs or fractions."""
    # The upper quartile is robust to a few outliers and missing values.
    magnitudes = np.sort(np.fmax(np.abs(values), 0), axis=0)[3 * len(values) // 4]
    sorted_magnitudes = np.sort(magnitudes)
    top_decile = sorted_magnitudes[len(magnitudes) * 9 // 10 :]
    p70 = sorted_magnitudes[len(magnitudes) * 7 // 10]
    p90 = top_decile[0]
    negative_mask = values < 0
    # Counts and intensities have a long upper tail, and linear ratios lie around 1.
    is_bounded = (
        0 < p90 <= min(_MAX_P90_TO_P70_RATIO * p70, _MAX_BOUNDED_P90)
        and (values != np.rint(values)).mean() > 0.5
    )
    is_log_ratio = negative_mask.mean() > _MIN_LOG_RATIO_NEGATIVE_FRACTION
    if not (is_bounded and (is_log_ratio or p70 > _MIN_LOG_P70 or p90 <= 1)):
        return np.zeros(len(magnitudes), bool)
    precedes_jump = top_decile[1:] > _MAX_ADJACENT_MAGNITUDE_RATIO * top_decile[:-1]
    scale_limit = max(_MAX_LOG_MAGNITUDE, _MAX_MAGNITUDE_TO_P90_RATIO * p90)
    threshold = max(min([*top_decile[:-1][precedes_jump], scale_limit]), _MAX_RATIO_MAGNITUDE)
    return np.asarray((magnitudes > threshold) & ~negative_mask.any(axis=0))


def _find_integer_columns(values: Floats) -> Bools:
    """Return a mask of the integer columns of a matrix whose other values are rarely integers."""
    integer_mask = values == np.rint(values)
    present_mask = ~np.isnan(values)
    zero_mask = values == 0
    column_mask: Bools = (integer_mask == present_mask).all(axis=0)
    column_mask &= integer_mask.sum(axis=0) >= _MIN_SAMPLES
    nonzero_mask = present_mask & ~zero_mask
    max_integer_count = _MAX_INTEGER_FRACTION * nonzero_mask.sum()
    if not column_mask.any() or (integer_mask & ~zero_mask).sum() > max_integer_count:
        return np.zeros_like(column_mask)

    # Large values may have been rounded to a few digits, so an integer is evidence only in the
    # decades where most values of the other columns are fractional.
    other_values = np.abs(values[nonzero_mask & ~column_mask])
    fractional_values = other_values[other_values != np.rint(other_values)]
    decade_mask = 2 * _count_by_decade(fractional_values) > _count_by_decade(other_values)
    decade_mask |= other_values.max(initial=0) < _MIN_ROUNDED_VALUE
    is_dense = zero_mask.mean() < _MAX_DENSE_ZERO_FRACTION
    for index in np.flatnonzero(column_mask):
        levels, counts = np.unique(values[present_mask[:, index], index], return_counts=True)
        is_count = _count_by_decade(levels)[decade_mask].sum() >= _MIN_SAMPLES
        is_code = is_dense and levels[-1] <= _MAX_CATEGORY_CODE and counts.sum() - counts.max() >= 2
        column_mask[index] = is_count or is_code
    return column_mask


def _count_by_decade(values: Floats) -> Ints:
    return np.histogram(values, _DECADE_EDGES)[0]
