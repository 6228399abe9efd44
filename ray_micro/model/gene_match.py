"""Match the gene ids of an input to those of a model, and read its values in their order."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ray_micro.arrays import Floats
from ray_micro.errors import InputError
from ray_micro.expression import Matrix
from ray_micro.genes.maps import GeneMap
from ray_micro.genes.matching import GeneMapping, build_gene_mapping
from ray_micro.genes.merging import GeneMerger
from ray_micro.genes.mismatch import explain_mismatch
from ray_micro.messages import Message

MIN_MATCHED_FRACTION = 0.5  # below it, the input probably uses other ids
BLOCK_CELLS = 1 << 19  # so that a block fits in the CPU cache
READ_CELLS = 1 << 26


@dataclass(frozen=True)
class GeneMatch:
    """How duplicate input columns are merged, and which merged column has each model gene.

    Attributes
    ----------
    mismatch_cause
        Why most model genes are absent, or an empty string if most are present.
    """

    merger: GeneMerger
    mapping: GeneMapping
    mismatch_cause: str
    notes: tuple[str, ...]

    @classmethod
    def from_ids(
        cls, model_ids: list[str], gene_map: GeneMap | None, input_ids: Sequence[str]
    ) -> Self:
        """Match the ids. If few match directly, the training `gene_map` translates them first."""
        notes: list[str] = []
        has_transcripts = False
        min_matched_count = MIN_MATCHED_FRACTION * len(model_ids)
        if gene_map and len(set(model_ids).intersection(input_ids)) < min_matched_count:
            input_ids, translated_count = gene_map.translate_ids(input_ids)
            if translated_count:
                has_transcripts = gene_map.transcripts
                template = t"The model's stored gene map covers {translated_count:,} ids."
                notes.append(Message(template, code="stored_gene_map_applied"))
        merger = GeneMerger.from_ids(input_ids, has_transcripts)
        mapping = build_gene_mapping(model_ids, merger.genes)
        notes += mapping.describe_matches(model_ids, merger.genes)
        mismatch_cause = ""
        if np.mean(mapping.columns >= 0) < MIN_MATCHED_FRACTION:
            mismatch_cause = explain_mismatch(model_ids, merger.genes, mapping.columns)
        return cls(merger, mapping, mismatch_cause, tuple(notes))

    def align_values(self, values: Floats) -> Floats:
        """Return shape (n_samples, n_model_genes), with NaN for absent genes."""
        return self.mapping.align_values(self.merger(values))


@dataclass(frozen=True)
class MatchedInput:
    """A caller's matrix. `match` is None if its columns are the model's genes, in order."""

    matrix: Matrix
    sample_ids: Sequence[str]
    match: GeneMatch | None

    def _align_values(self, values: Floats) -> Floats:
        return self.match.align_values(values) if self.match else np.ascontiguousarray(values)

    def read_values(self) -> Floats:
        """Return shape (n_samples, n_model_genes)."""
        return self._align_values(self.matrix.read(0, self.matrix.shape[1]))

    def read_blocks(self, n_model_genes: int) -> Iterator[Floats]:
        """Yield consecutive blocks of rows, each of shape (n_rows, `n_model_genes`)."""
        n_rows, n_columns = self.matrix.shape
        rows_per_read = max(1, READ_CELLS // max(n_columns, 1))
        rows_per_block = max(1, BLOCK_CELLS // max(n_columns, n_model_genes))
        for first_row in range(0, n_rows, rows_per_read):
            matrix = self.matrix
            if n_rows > rows_per_read:
                matrix = matrix.take(np.arange(first_row, min(first_row + rows_per_read, n_rows)))
            values = matrix.read(0, n_columns)
            for start in range(0, len(values), rows_per_block):
                yield self._align_values(values[start : start + rows_per_block])


def check_input_shape(
    matrix: Matrix, sample_ids: Sequence[str] | None, gene_ids: Sequence[str]
) -> None:
    """Raise `InputError` unless `matrix` has a column per gene id, and a row per sample id."""
    row_count, column_count = matrix.shape
    gene_count = len(gene_ids)
    sample_count = row_count if sample_ids is None else len(sample_ids)
    if (row_count, column_count) != (sample_count, gene_count):
        raise InputError(
            t"X has {row_count} rows and {column_count} columns, but there are {sample_count} "
            t"samples and {gene_count} genes. Provide X as samples by genes, with gene ids.",
            code="shape_mismatch",
        )
