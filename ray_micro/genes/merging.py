"""Merge the duplicate columns of a gene: probes by their mean, and transcripts by their sum."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ray_micro.arrays import MAX_LOG2_VALUE, Floats, Ints
from ray_micro.messages import Message, format_truncated_list

_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_DATE = (
    rf"\d\d?[-/ ]{_MONTH}(?:[-/ ]\d{{2,4}})?|{_MONTH}-\d\d"
    r"|\d{4}-\d\d-\d\d(?: 00:00:00)?|\d\d?[/.]\d\d?[/.](?:19|20)\d\d"
)
# The lookahead rejects most ids by their first characters, so one search scans a whole list.
_DATE_LINE = re.compile(rf"\n(?=\d\d?[-/. ]|\d{{4}}-|...-)({_DATE})(?=\n)", re.IGNORECASE)
_SAMPLES_PER_BLOCK = 64
_MIN_VALUES_TO_INFER_SCALE = 100
_MIN_FLOOR_FRACTION = 0.01


@dataclass(frozen=True)
class GeneMerger:
    """Merges input columns into one column for each of `genes`.

    `targets` is the index in `genes` of each input column, or -1 to drop it. It is None if the
    input has no duplicates.
    """

    genes: list[str]
    targets: Ints | None
    transcripts: bool
    notes: list[Message]

    @classmethod
    def from_ids(cls, genes: Sequence[str], transcripts: bool = False) -> GeneMerger:
        """Find the duplicates in `genes`, and the ids that a spreadsheet converted to dates."""
        notes = []
        date_counts = Counter(_DATE_LINE.findall("\n".join(["", *genes, ""])))
        if dates := format_truncated_list(date_counts):
            notes.append(
                Message(
                    t"Some gene ids look like dates created by a spreadsheet ({dates}). They are "
                    t"not converted back: export the ids as text to restore them.",
                    code="date_gene_ids",
                )
            )
        if len(set(genes)) == len(genes):
            return cls(list(genes), None, transcripts, notes)
        counts = Counter(genes)
        if ambiguous_dates := [date for date, count in date_counts.items() if count > 1]:
            dates = format_truncated_list(ambiguous_dates)
            notes.append(
                Message(
                    t"Excluded {dates}: each corresponds to more than one gene.",
                    code="ambiguous_date_gene_ids",
                )
            )
            for date in ambiguous_dates:
                del counts[date]
        if transcripts:
            transcript_count = counts.total()
            gene_count = len(counts)
            notes.append(
                Message(
                    t"{transcript_count:,} transcripts were summed to {gene_count:,} genes.",
                    code="transcripts_summed",
                )
            )
        elif duplicates := format_truncated_list(
            gene for gene, count in counts.items() if count > 1
        ):
            notes.append(
                Message(
                    t"Duplicate gene ids were merged into the mean of their values: {duplicates}.",
                    code="duplicate_genes_merged",
                )
            )
        index_by_gene = dict(zip(counts, range(len(counts)), strict=True))
        targets = np.array([index_by_gene.get(gene, -1) for gene in genes])
        return cls(list(counts), targets, transcripts, notes)

    def __call__(self, values: Floats) -> Floats:
        """Merge `values`, samples by input columns, to shape (n_samples, len(genes))."""
        if self.targets is None:
            return values
        sources = np.flatnonzero(self.targets >= 0)
        targets = self.targets[sources]
        return aggregate_columns(values, sources, targets, len(self.genes), self.transcripts)


def merge_duplicate_genes(
    values: Floats, genes: Sequence[str], transcripts: bool = False
) -> tuple[Floats, list[str], list[Message]]:
    """Return `values` (samples by `genes`) with one column per gene, the unique ids, and notes.

    A merged value is the mean of the non-missing values, or their sum if `transcripts` is true.
    Genes are in order of first occurrence. Ids that a spreadsheet converted to dates are reported,
    and dropped if duplicated: two rows called 1-Mar were MARC1 and MARCH1.

    >>> values = np.array([[1.0, 5.0, 3.0]])
    >>> merged, genes, _ = merge_duplicate_genes(values, ["TP53", "MYC", "TP53"])
    >>> merged.tolist(), genes
    ([[2.0, 5.0]], ['TP53', 'MYC'])
    """
    merger = GeneMerger.from_ids(genes, transcripts)
    return merger(values), merger.genes, merger.notes


def aggregate_columns(
    values: Floats, sources: Ints, targets: Ints, target_count: int, transcripts: bool = False
) -> Floats:
    """Aggregate each column ``sources[i]`` of `values` into the output column ``targets[i]``.

    The result has shape (n_samples, `target_count`), with NaN where all sources are missing.
    """
    aggregate_sample = _sum_transcripts if transcripts else _average_probes
    merged = np.empty((len(values), target_count), values.dtype)
    source_counts = np.bincount(targets, minlength=target_count)
    for start in range(0, len(values), _SAMPLES_PER_BLOCK):
        block = values[start : start + _SAMPLES_PER_BLOCK].take(sources, axis=1)
        for row, sample_values in enumerate(block.astype(np.float64, order="C"), start):
            counts = source_counts
            sample_targets = targets
            if (missing_mask := np.isnan(sample_values)).any():
                sample_values = sample_values[~missing_mask]
                sample_targets = targets[~missing_mask]
                counts = np.bincount(sample_targets, minlength=target_count)
            with np.errstate(invalid="ignore", divide="ignore"):
                aggregated = aggregate_sample(sample_values, sample_targets, counts)
            merged[row] = np.where(counts > 0, aggregated, np.nan)
    return merged


def _average_probes(values: Floats, targets: Ints, counts: Ints) -> Floats:
    return np.bincount(targets, values, len(counts)) / counts


def _sum_transcripts(values: Floats, targets: Ints, counts: Ints) -> Floats:
    """Sum one sample's `values` by target. Log2 abundances are summed on the linear scale.

    Log abundances have a floor, the value of undetected transcripts. Log values without a floor
    are microarray intensities, and are averaged as probes.
    """
    floor = values.min(initial=np.inf)
    is_log_range = len(values) >= _MIN_VALUES_TO_INFER_SCALE and values.max() < MAX_LOG2_VALUE
    if floor >= 0 and not (is_log_range and (values % 1).any()):
        return np.bincount(targets, values, len(counts)).astype(float)
    if not is_log_range or np.mean(values == floor) < _MIN_FLOOR_FRACTION:
        return _average_probes(values, targets, counts)
    sums: Floats = np.log2(np.bincount(targets, 2**values - 2**floor, len(counts)) + 2**floor)
    return sums
