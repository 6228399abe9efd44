"""An expression matrix with its gene ids, sample ids and annotations."""

from __future__ import annotations  # so that inspecting a signature does not import pandas

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import TYPE_CHECKING, Literal, Protocol

import numpy as np

from ray_micro.arrays import Floats, Ints

if TYPE_CHECKING:
    import pandas as pd

    from ray_micro.genes.maps import GeneMap
    from ray_micro.storage import InputFile

Fields = dict[str, list[str | None]]
"""Annotation columns by name, each with one text per sample, or None where it is missing."""

CtScale = Literal["ct", "delta_ct"]
CT_ORIGINS: dict[CtScale, int] = {"ct": 40, "delta_ct": 20}
"""Log2 expression is the origin minus Ct, which puts both scales in the range of arrays' logs."""
MIN_RAW_CT_MEDIAN = 15
"""The median of raw Ct values is above it, and that of delta Ct or log2 expression below."""
MAX_RAW_CT = 50


class Matrix(Protocol):
    """A samples-by-genes matrix that is read by column range. Missing values are NaN."""

    @property
    def shape(self) -> tuple[int, int]:
        """(n_samples, n_genes)."""

    def read(self, start: int, stop: int) -> Floats:
        """Return genes `start` to `stop` as float32, samples by genes, in any memory order."""

    def take(self, samples: Ints) -> Matrix:
        """Return the matrix of the row indices `samples`, in that order."""


@dataclass(frozen=True)
class ArrayMatrix:
    """An in-memory float32 `Matrix` of shape (n_samples, n_genes)."""

    values: Floats

    @property
    def shape(self) -> tuple[int, int]:
        """(n_samples, n_genes)."""
        return self.values.shape[0], self.values.shape[1]

    def read(self, start: int, stop: int) -> Floats:
        """Return a view of genes `start` to `stop`."""
        return self.values[:, start:stop]

    def take(self, samples: Ints) -> ArrayMatrix:
        """Return a copy of the rows `samples`, in that order."""
        return ArrayMatrix(self.values[samples])


@dataclass(frozen=True)
class Preparation:
    """The options that files were read with. A model stores them, to read new files the same way.

    Attributes
    ----------
    value_column
        The measure that was read, if the files have several per sample.
    pseudobulk
        The annotation that cells were pooled by.
    gene_map
        The translation that was applied to the gene ids.
    cell_filter
        The COLUMN=VALUE conditions that selected the cells before pooling.
    ct_scale
        The kind of qPCR values that were converted to log2 expression.
    """

    value_column: str | None = None
    pseudobulk: str | None = None
    gene_map: GeneMap | None = None
    cell_filter: Sequence[str] = ()
    ct_scale: CtScale | None = None


@dataclass(frozen=True, repr=False, eq=False)
class Expression:
    """An expression matrix with its ids and annotations, as `read_expression` returns it.

    Parameters
    ----------
    matrix
        The values, samples by genes, in memory or in a file. `values` returns them as an array.
    genes, samples
        Unique ids, as text.
    fields
        For each annotation, one text per sample, or None where it is missing.
    descriptions
        One text per gene, or empty if the file has none.
    notes
        Messages for the user on what the reader inferred, merged or excluded.
    preparation
        The options that the files were read with.
    transcripts
        Whether the file's format identifies its rows as transcripts.
    sources, where
        The files and directories that were read, and the conditions that selected the samples.
    input_files
        Each file that was opened, from which a report computes the checksums.
    """

    matrix: Matrix
    genes: list[str]
    samples: list[str]
    fields: Mapping[str, Sequence[str | None]] = field(default_factory=dict)
    descriptions: Sequence[str] = ()
    notes: tuple[str, ...] = ()
    preparation: Preparation = Preparation()
    transcripts: bool = False
    sources: tuple[str, ...] = ()
    where: tuple[str, ...] = ()
    input_files: tuple[InputFile, ...] = ()

    @property
    def values(self) -> Floats:
        """The float32 array of shape (n_samples, n_genes). Each access rereads a streamed file."""
        return self.matrix.read(0, len(self.genes))

    @cached_property
    def annotations(self) -> pd.DataFrame:
        """The annotations as a DataFrame of text, indexed by sample id."""
        import pandas as pd

        return pd.DataFrame(dict(self.fields), pd.Index(self.samples, name="sample"), dtype=object)

    def to_frame(self) -> pd.DataFrame:
        """Return the values as a DataFrame of samples by genes."""
        import pandas as pd

        return pd.DataFrame(self.values, pd.Index(self.samples, name="sample"), self.genes)

    def add_annotations(self, **columns: Sequence[str | None]) -> Expression:
        """Return a copy with `columns` added to the annotations, replacing any of the same name."""
        return replace(self, fields={**self.fields, **columns})

    def add_notes(self, *notes: str) -> Expression:
        """Return a copy with `notes` appended."""
        return replace(self, notes=(*self.notes, *notes))

    def filter_genes(self, mask: Sequence[bool]) -> Expression:
        """Return an in-memory copy with the genes for which `mask` is true."""
        return replace(
            self,
            matrix=ArrayMatrix(self.values.T[np.array(mask, bool)].T),
            genes=list(compress(self.genes, mask)),
            descriptions=list(compress(self.descriptions, mask)),
        )

    def take(self, samples: Sequence[int] | Ints) -> Expression:
        """Return a subset of the samples, with their annotations.

        Parameters
        ----------
        samples
            Zero-based row indices, in the order of the result.
        """
        rows = np.asarray(samples, dtype=np.intp)
        if np.array_equal(rows, np.arange(len(self.samples))):
            return self
        return replace(
            self,
            matrix=self.matrix.take(rows),
            samples=[self.samples[i] for i in rows],
            fields={name: [texts[i] for i in rows] for name, texts in self.fields.items()},
        )

    def __repr__(self) -> str:
        return f"Expression({len(self.samples)} samples x {len(self.genes)} genes)"
