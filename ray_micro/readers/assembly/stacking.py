"""Stack the samples of several matrices over the union of their genes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ray_micro.arrays import Floats, Ints
from ray_micro.expression import Expression, Matrix
from ray_micro.genes.matching import build_gene_mapping
from ray_micro.messages import Message


@dataclass(frozen=True, eq=False)
class StackedMatrix:
    """A lazy view of the samples of several matrices.

    Parameters
    ----------
    parts
        The matrices.
    columns
        Shape (n_parts, n_genes): the column of each gene in each part, or -1 if it is absent.
    part_indices
        Shape (n_samples,): the part of each sample. A part's samples keep their relative order.
    genes_per_read
        The size of the aligned column blocks in which a part is read.
    """

    parts: Sequence[Matrix]
    columns: Ints
    part_indices: Ints
    genes_per_read: int

    @classmethod
    def from_parts(
        cls, parts: Sequence[Expression], columns: Ints, genes_per_read: int = 1024
    ) -> StackedMatrix:
        """Concatenate the samples of `parts`, with the `columns` from `build_gene_union`."""
        part_indices = np.repeat(np.arange(len(parts)), [len(part.samples) for part in parts])
        return cls([part.matrix for part in parts], columns, part_indices, genes_per_read)

    @property
    def shape(self) -> tuple[int, int]:
        """(n_samples, n_genes)."""
        return len(self.part_indices), self.columns.shape[1]

    def read(self, start: int, stop: int) -> Floats:
        """Return genes `start` to `stop`, samples by genes, with NaN where a part lacks a gene."""
        columns = self.columns[:, start:stop]
        transposed = np.full((columns.shape[1], len(self.part_indices)), np.nan, np.float32)
        for part_index in np.unique(self.part_indices):
            rows = np.flatnonzero(self.part_indices == part_index)
            blocks = columns[part_index] // self.genes_per_read
            for block in np.unique(blocks[blocks >= 0]).tolist():
                genes = np.flatnonzero(blocks == block)
                offset = block * self.genes_per_read
                values = self.parts[part_index].read(offset, offset + self.genes_per_read).T
                transposed[np.ix_(genes, rows)] = values[columns[part_index, genes] - offset]
        return transposed.T

    def take(self, samples: Ints) -> StackedMatrix:
        """Return the matrix of the rows `samples`, without reading a streamed part."""
        part_indices = self.part_indices[samples]
        parts = []
        for part_index, part in enumerate(self.parts):
            rows_in_part = np.cumsum(self.part_indices == part_index) - 1
            parts.append(part.take(rows_in_part[samples][part_indices == part_index]))
        return replace(self, parts=parts, part_indices=part_indices)


def build_gene_union(parts: Sequence[Expression]) -> tuple[list[str], Ints]:
    """Return all genes in order of first occurrence, and their column in each part, or -1.

    The columns have shape (n_parts, n_genes).
    """
    genes: list[str] = []
    union_indices = []
    for part in parts:
        indices = build_gene_mapping(part.genes, genes, match_probes=False).columns
        # If a part has two versions of a gene, only the first maps to the existing gene.
        duplicate_mask = np.ones(len(indices), bool)
        duplicate_mask[np.unique(indices, return_index=True)[1]] = False
        new_columns = np.flatnonzero(duplicate_mask | (indices < 0))
        indices[new_columns] = len(genes) + np.arange(len(new_columns))
        genes += [part.genes[i] for i in new_columns]
        union_indices.append(indices)
    columns = np.full((len(parts), len(genes)), -1, np.intp)
    for part_columns, indices in zip(columns, union_indices, strict=True):
        part_columns[indices] = np.arange(len(indices))
    return genes, columns


def merge_cell_filters(parts: Iterable[Expression]) -> tuple[str, ...]:
    """Return the distinct conditions that selected the cells of any of `parts`."""
    return tuple(dict.fromkeys(text for part in parts for text in part.preparation.cell_filter))


def group_parts_by_note(parts: Iterable[tuple[str, Expression]]) -> dict[str, list[str]]:
    """Map each distinct note of the (name, data) pairs in `parts` to the names that have it."""
    names_by_note: dict[str, list[str]] = {}
    for name, part in parts:
        for note in dict.fromkeys(part.notes):
            names_by_note.setdefault(note, []).append(name)
    return names_by_note


def prefix_note(scope: str, note: str) -> Message:
    """Return `note` prefixed with the `scope` that it applies to, keeping its code."""
    return Message(t"{scope}: {note}", code=note.code if isinstance(note, Message) else "note")
