"""Sparse single-cell matrices: streamed from a file, or compressed in memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ray_micro.arrays import Floats, Ints
from ray_micro.expression import ArrayMatrix, Matrix

Entries = tuple[Ints, Ints, Floats]
"""A block of entries in coordinate format: cell indices, gene indices and values."""

# Compressing takes 20 bytes for each entry, and a dense array 4 bytes for each value.
_MAX_DENSITY = 4 / 20
_VALUES_PER_BLOCK = 2**22


@dataclass(frozen=True, eq=False)
class SparseMatrix:
    """The cells `rows` of a file with `file_cell_count` cells, which `read_entries` streams.

    `max_entry_count` is an upper bound on the number of entries in the file.
    """

    read_entries: Callable[[], Iterator[Entries]]
    file_cell_count: int
    gene_count: int
    rows: Ints
    max_entry_count: int

    @classmethod
    def from_entries(
        cls,
        read_entries: Callable[[], Iterator[Entries]],
        shape: tuple[int, int],
        max_entry_count: int,
    ) -> SparseMatrix:
        """Create the matrix of all cells in a file of `shape` (n_cells, n_genes)."""
        cell_count, gene_count = shape
        return cls(read_entries, cell_count, gene_count, np.arange(cell_count), max_entry_count)

    @property
    def shape(self) -> tuple[int, int]:
        """(n_cells, n_genes)."""
        return len(self.rows), self.gene_count

    def read(self, start: int, stop: int) -> Floats:
        """Return genes `start` to `stop` as a dense array. Each call reads the whole file."""
        dense = np.zeros(len(self.rows) * self.gene_count, np.float32)
        for rows, genes, values in self.iter_entries():
            np.add.at(dense, rows * self.gene_count + genes, values.astype(np.float32, copy=False))
        return dense.reshape(self.shape)[:, start:stop]

    def load_values(self) -> Matrix:
        """Read the file into memory, in the representation that needs less."""
        if self.max_entry_count > _MAX_DENSITY * len(self.rows) * self.gene_count:
            return ArrayMatrix(self.read(0, self.gene_count))

        from scipy.sparse import csc_array

        indices = np.empty((2, self.max_entry_count), np.int32)
        data = np.empty(self.max_entry_count, np.float32)
        count = 0
        for rows, genes, values in self.iter_entries():
            block = slice(count, count + len(values))
            indices[:, block] = rows, genes
            data[block] = values
            count = block.stop
        return CompressedMatrix(csc_array((data[:count], indices[:, :count]), shape=self.shape))

    def take(self, samples: Ints) -> SparseMatrix:
        """Return the matrix of the rows `samples`, without reading the file."""
        return replace(self, rows=self.rows[samples])

    def iter_entries(self) -> Iterator[Entries]:
        """Yield the entries of the selected cells, with cell indices relative to `rows`."""
        row_by_cell = np.full(self.file_cell_count, -1)
        row_by_cell[self.rows] = np.arange(len(self.rows))
        for cells, genes, values in self.read_entries():
            rows = row_by_cell[cells]
            if (selected_mask := rows >= 0).all():
                yield rows, genes, values
            else:
                yield rows[selected_mask], genes[selected_mask], values[selected_mask]


@dataclass(frozen=True, eq=False)
class CompressedMatrix:
    """An in-memory `Matrix`, whose `values` are a SciPy CSC array of shape (n_cells, n_genes)."""

    values: Any

    @property
    def shape(self) -> tuple[int, int]:
        """(n_cells, n_genes)."""
        return self.values.shape[0], self.values.shape[1]

    def read(self, start: int, stop: int) -> Floats:
        """Return genes `start` to `stop` as a dense array."""
        return np.asarray(self.values[:, start:stop].toarray())

    def take(self, samples: Ints) -> CompressedMatrix:
        """Return a copy of the rows `samples`, in that order."""
        return CompressedMatrix(self.values[samples])


def transform_rows(matrix: Matrix, transform: Callable[[Floats], Floats]) -> Matrix:
    """Apply `transform`, which treats each row separately. A compressed `matrix` stays so."""
    row_count, gene_count = matrix.shape
    if not isinstance(matrix, CompressedMatrix):
        return ArrayMatrix(transform(matrix.read(0, gene_count)))

    from scipy.sparse import csr_array, vstack

    rows = matrix.values.tocsr()
    step = _VALUES_PER_BLOCK // gene_count + 1
    blocks = (rows[start : start + step].toarray() for start in range(0, row_count, step))
    return CompressedMatrix(vstack([csr_array(transform(block)) for block in blocks], "csc"))
