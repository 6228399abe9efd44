"""The facts that layout rules test, and the roles of the columns under each orientation."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from ray_micro.genes.catalogue import compute_known_fraction
from ray_micro.readers.base import column_names
from ray_micro.readers.base.options import ReadOptions
from ray_micro.readers.base.sample_ids import pair_ids
from ray_micro.readers.tables import cells
from ray_micro.readers.tables.layout import TablePreview
from ray_micro.readers.tables.metadata_columns import (
    find_sample_like_columns,
    find_statistic_columns,
    has_call_values,
)
from ray_micro.readers.tables.table import NoValuesError

GENE_METADATA = column_names.GENE_ID | column_names.DESCRIPTION | column_names.GENE_ANNOTATION
_NON_SAMPLE_NAME = GENE_METADATA | column_names.DETECTION_CALL
_MAX_ID_COLUMNS = 10
_MIN_SERIAL_ROWS = 4
_MIN_CATALOGUE_IDS = 3
_MIN_CATALOGUE_FRACTION = 0.7
_SHORT_ID = re.compile(r"[A-Za-z]{1,2}\d*")


@dataclass(frozen=True)
class Evidence:
    """Facts about `preview` and `options`, each computed on first use."""

    preview: TablePreview
    options: ReadOptions

    @property
    def header(self) -> Sequence[str]:
        """The column names."""
        return self.preview.header

    @cached_property
    def columns(self) -> list[tuple[str, ...]]:
        """The cells of each column, from the previewed rows that are complete."""
        width = len(self.header)
        rows = [row for row in self.preview.rows if len(row) >= width] or [[""] * width]
        return list(zip(*rows, strict=False))[:width]

    @cached_property
    def row_count(self) -> int:
        """The number of rows in the whole table."""
        return self.preview.count_rows()

    @cached_property
    def declared_text_names(self) -> set[str]:
        """The columns that `annotation_columns` and `gene_column` name."""
        names = {
            column_names.resolve_choice(name, self.header, "`annotation_columns`")
            for name in self.options.annotation_columns
        }
        if gene_column := self.options.gene_column:
            names.add(column_names.resolve_choice(gene_column, self.header, "`gene_column`"))
        return names

    @cached_property
    def text_indices(self) -> set[int]:
        """The columns that hold text, or that the options declare as text."""
        return {
            index
            for index, column in enumerate(self.columns)
            if self.header[index] in self.declared_text_names or cells.is_text_column(column)
        }

    @cached_property
    def id_indices(self) -> list[int]:
        """The columns that may hold the row ids."""
        return sorted(self.text_indices | {0})[:_MAX_ID_COLUMNS]

    @cached_property
    def numeric_names(self) -> list[str]:
        """The names of the numeric columns, except the first column, which may hold ids."""
        return [name for i, name in enumerate(self.header) if i and i not in self.text_indices]

    @cached_property
    def known_samples(self) -> set[str]:
        """The ids in the user's sample table."""
        return set(filter(None, self.options.known_samples))

    @cached_property
    def has_sample_columns(self) -> bool:
        """Whether the sample table has the exact name of a numeric column."""
        return not self.known_samples.isdisjoint(self.numeric_names)

    @cached_property
    def sample_indices(self) -> set[int]:
        """The columns that the sample table names. No name pattern applies to these.

        A numeric column also matches by any spelling that the join with the table accepts.
        """
        paired_names = pair_ids(self.numeric_names, self.options.known_samples)
        return {
            index
            for index, name in enumerate(self.header)
            if name in self.known_samples or name in paired_names
        }

    def has_name(self, index: int, pattern: column_names.NamePattern) -> bool:
        """Return whether column `index` matches `pattern` and is not in the sample table."""
        return self.header[index] in pattern and index not in self.sample_indices


def is_in_catalogue(ids: Sequence[str]) -> bool:
    """Return whether most of `ids` are in the gene catalogue."""
    # Short ids such as C2 and F5 are common for samples, and are also gene symbols.
    long_ids = [text for text in ids if not _SHORT_ID.fullmatch(text)]
    return (
        len(long_ids) >= _MIN_CATALOGUE_IDS
        and compute_known_fraction(long_ids) > _MIN_CATALOGUE_FRACTION
    )


def find_non_sample_columns(evidence: Evidence) -> set[int]:
    """Return the indices of the columns that are not samples, if each row is a gene."""
    header = evidence.header
    name_counts = Counter(header)
    names = {i: name for i, name in enumerate(header) if evidence.has_name(i, _NON_SAMPLE_NAME)}
    metadata_indices = {
        index for index, name in names.items() if name_counts[name] == 1 and name in GENE_METADATA
    }
    call_indices = {
        index
        for index, name in names.items()
        if name in column_names.DETECTION_CALL and has_call_values(name, evidence.columns[index])
    }
    # The samples start after the last column of gene metadata in the first half of the table.
    leading_count = max(
        (i for i in metadata_indices & evidence.text_indices if 2 * i < len(header) - 1), default=0
    )
    statistic_indices = find_statistic_columns(header)
    other_indices = evidence.text_indices.union(range(leading_count), statistic_indices)
    # A sample and a statistic can both be named B.
    shadowed_indices = {index for index in statistic_indices if name_counts[header[index]] > 1}
    indices = call_indices | shadowed_indices | (other_indices - evidence.sample_indices)
    if _is_first_column_id(evidence):
        indices.add(0)
    candidates = metadata_indices - indices
    indices |= metadata_indices
    return indices - find_sample_like_columns(header, evidence.columns, candidates, indices)


def _is_first_column_id(evidence: Evidence) -> bool:
    """Return whether the first column holds gene ids, which may be numbers, and not a sample."""
    header = evidence.header
    if 0 in evidence.text_indices:
        return True
    if header[0] in evidence.known_samples and evidence.text_indices:
        return False
    if column_names.is_id_name(header[0]):
        return True
    is_sample = (
        header[0] in evidence.known_samples
        or evidence.text_indices
        or not all(map(str.isdigit, filter(None, evidence.columns[0])))
        or len({name.rstrip("0123456789") for name in header[:2]}) == 1
    )
    return not is_sample


def find_non_gene_columns(evidence: Evidence) -> set[int]:
    """Return the indices of the columns that are not genes, if each row is a sample.

    Raise `NoValuesError` if unrecognised text columns outnumber the genes, as in a clinical table.
    """
    header = evidence.header
    protected_genes = set(evidence.options.genes_to_keep)
    indices = {
        index
        for index, name in enumerate(header)
        if name not in protected_genes
        and (
            index in evidence.text_indices
            or column_names.is_sample_annotation(name)
            or (index < 2 and name in column_names.GENERIC_ID)
        )
    }
    first_column = evidence.columns[0]
    # As a gene, serial numbers would predict the class in a table that is sorted by class.
    is_serial = len(first_column) >= _MIN_SERIAL_ROWS and cells.is_row_index(first_column)
    has_sample_ids = set(first_column) <= set(evidence.options.known_samples)
    if header[0] not in protected_genes and (is_serial or has_sample_ids):
        indices.add(0)
    unrecognized_count = sum(
        not column_names.is_sample_annotation(header[i]) for i in evidence.text_indices - {0}
    )
    if unrecognized_count > len(header) - len(indices) and protected_genes.isdisjoint(header):
        raise NoValuesError
    return indices
