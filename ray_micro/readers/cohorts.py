"""Combine several matrices into one multi-cohort study."""

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from urllib.parse import unquote

import numpy as np

from ray_micro.arrays import Ints
from ray_micro.errors import InputError
from ray_micro.expression import ArrayMatrix, Expression, Fields
from ray_micro.genes.catalogue import IdentifierResolver
from ray_micro.genes.ids import subsample_ids
from ray_micro.genes.merging import merge_duplicate_genes
from ray_micro.messages import Message, format_truncated_list
from ray_micro.readers.annotations.study_design import parse_patient_ids
from ray_micro.readers.assembly.stacking import (
    StackedMatrix,
    build_gene_union,
    group_parts_by_note,
    merge_cell_filters,
    prefix_note,
)
from ray_micro.readers.base import column_names
from ray_micro.readers.base.redaction import format_cells
from ray_micro.readers.base.source import Source
from ray_micro.readers.base.sparse import CompressedMatrix
from ray_micro.readers.formats.parquet import GENES_PER_ROW_GROUP, ParquetMatrix
from ray_micro.storage import get_scheme, redact_location

_EXTENSION = re.compile(r"(?<=.)(\.[a-z][a-z\d]{1,6})?(\.(gz|bz2|zst))?$", re.IGNORECASE)
# Files are streamed only if one pass over the genes reads each file at most this many times.
_MAX_READ_AMPLIFICATION = 4
_MIN_PROBE_FRACTION = 0.25


def derive_cohort_names(sources: Sequence[Source]) -> list[str]:
    """Name each of `sources` by the leading path components that distinguish them all."""
    locations = [
        source.location if get_scheme(source.location) else os.path.realpath(source.location)
        for source in sources
    ]
    counts = Counter(locations)
    for source, location in zip(sources, locations, strict=True):
        if counts[location] > 1:
            raise source.create_error(
                "it is given twice. Pass each file once.", code="duplicate_input"
            )
    full_paths = [_split_location(source.location) for source in sources]
    stem_paths = [[*path[:-1], _EXTENSION.sub("", path[-1], count=1)] for path in full_paths]
    for paths in stem_paths, full_paths:
        prefix_length = 0
        for components in zip(*paths, strict=False):
            if len(set(components)) > 1:
                break
            prefix_length += 1
        suffixes = [path[prefix_length:] or path[-1:] for path in paths]
        for depth in range(1, max(map(len, suffixes)) + 1):
            names = ["/".join(suffix[:depth]) for suffix in suffixes]
            if len(set(map(column_names.normalize_value, names))) == len(sources):
                return names
    return [f"cohort{i}" for i in range(1, len(sources) + 1)]


def _split_location(location: str) -> list[str]:
    components = os.path.normpath(redact_location(location)).split("/")
    return list(map(unquote, components)) if get_scheme(location) else components


def stack_cohorts(cohorts: Mapping[str, Expression]) -> Expression:
    """Stack `cohorts` over the union of their genes, collapsing probes if the platforms differ."""
    if not _is_same_platform(list(cohorts.values())):
        cohorts = {name: _collapse_probes(part) for name, part in cohorts.items()}
    parts = list(cohorts.values())
    genes, columns = build_gene_union(parts)
    _check_gene_overlap(cohorts, genes, columns)
    stacked = StackedMatrix.from_parts(parts, columns, GENES_PER_ROW_GROUP)
    matrix = stacked if _is_streamable(stacked) else ArrayMatrix(stacked.read(0, len(genes)))

    sample_cohorts = [name for name, part in cohorts.items() for _ in part.samples]
    samples, sample_notes = _merge_sample_ids(parts, sample_cohorts)
    fields, field_notes = _merge_annotations(parts, sample_cohorts)
    preparation = max((part.preparation for part in parts), key=lambda item: bool(item.gene_map))
    ct_scale = next(filter(None, (part.preparation.ct_scale for part in parts)), None)
    return Expression(
        matrix,
        genes,
        samples,
        fields,
        descriptions=_merge_descriptions(parts, columns),
        notes=(
            _describe_cohorts(cohorts, columns),
            *_merge_notes(cohorts),
            *sample_notes,
            *field_notes,
        ),
        preparation=replace(preparation, cell_filter=merge_cell_filters(parts), ct_scale=ct_scale),
    )


def _is_same_platform(parts: Sequence[Expression]) -> bool:
    """Return whether most gene ids of each of `parts` occur in the part with the most genes."""
    reference_ids = set(max(parts, key=lambda part: len(part.genes)).genes)
    return all(2 * len(reference_ids.intersection(part.genes)) > len(part.genes) for part in parts)


def _collapse_probes(part: Expression) -> Expression:
    """Average the probes of `part` by gene symbol. Unknown and ambiguous probes keep their ids."""
    resolver = IdentifierResolver.from_ids(part.genes)
    if resolver.resolve_ids(subsample_ids(part.genes)).probe_mask.mean() < _MIN_PROBE_FRACTION:
        return part
    symbols = resolver.get_symbols(part.genes)
    ids = [symbol or gene for symbol, gene in zip(symbols, part.genes, strict=True)]
    values, genes, _ = merge_duplicate_genes(part.values, ids)
    probe_count = sum(map(bool, symbols))
    note = Message(
        t"{probe_count:,} probes were collapsed to genes, each the mean of its probes.",
        code="probes_collapsed",
    )
    return replace(part, matrix=ArrayMatrix(values), genes=genes, descriptions=()).add_notes(note)


def _check_gene_overlap(cohorts: Mapping[str, Expression], genes: list[str], columns: Ints) -> None:
    cohort_counts = (columns >= 0).sum(axis=0)
    for (cohort, part), part_columns in zip(cohorts.items(), columns, strict=True):
        if cohort_counts[part_columns >= 0].max() < 2:
            cohort_genes = format_cells(part.genes, 3)
            other_genes = format_cells((genes[i] for i in np.flatnonzero(part_columns < 0)), 3)
            raise InputError(
                t"Cohort {cohort} shares no gene with another. It has {cohort_genes}; the others "
                t"have {other_genes}. Convert them to one id type, with `gene_column` or "
                t"`gene_map`.",
                code="no_shared_genes",
            )


def _is_streamable(matrix: StackedMatrix) -> bool:
    """Return whether all parts are sparse, or converted Parquet files, with similar gene order."""
    block_size = matrix.genes_per_read
    for part, columns in zip(matrix.parts, matrix.columns, strict=True):
        if not isinstance(part, ParquetMatrix | CompressedMatrix):
            return False
        genes = np.flatnonzero(columns >= 0)
        # One read for each distinct pair of an output block and a row group.
        reads = np.unique(genes // block_size * len(columns) + columns[genes] // block_size)
        if len(reads) > _MAX_READ_AMPLIFICATION * (len(columns) // block_size + 1):
            return False
    return True


def _describe_cohorts(cohorts: Mapping[str, Expression], columns: Ints) -> Message:
    shapes = format_truncated_list(
        (f"{name} ({len(part.samples):,} x {len(part.genes):,})" for name, part in cohorts.items()),
        20,
    )
    gene_count = columns.shape[1]
    shared_count = int((columns >= 0).all(axis=0).sum())
    return Message(
        t"Cohorts, as samples x genes: {shapes}. "
        t"Of {gene_count:,} genes, {shared_count:,} are in all of them.",
        code="cohorts_stacked",
    )


def _merge_descriptions(parts: Sequence[Expression], columns: Ints) -> Sequence[str]:
    """Return the first non-empty description of each gene, or nothing if no gene has one."""
    descriptions = [""] * columns.shape[1]
    for part, part_columns in zip(parts, columns.tolist(), strict=True):
        if part.descriptions:
            descriptions = [
                text or (part.descriptions[column] if column >= 0 else "")
                for text, column in zip(descriptions, part_columns, strict=True)
            ]
    return descriptions if any(descriptions) else ()


def _merge_sample_ids(
    parts: Sequence[Expression], sample_cohorts: Sequence[str]
) -> tuple[list[str], list[Message]]:
    """Return unique sample ids, with a cohort prefix on duplicates, and a note on the changes."""
    samples = [sample for part in parts for sample in part.samples]
    counts = Counter(samples)
    unique_ids = column_names.deduplicate_names(
        f"{cohort}:{sample}" if counts[sample] > 1 else sample
        for cohort, sample in zip(sample_cohorts, samples, strict=True)
    )
    changed_ids = format_truncated_list(
        (new_id for new_id, old_id in zip(unique_ids, samples, strict=True) if new_id != old_id), 3
    )
    note = Message(
        t"Sample ids that occur in several cohorts are prefixed with the cohort: {changed_ids}.",
        code="sample_ids_prefixed",
    )
    return unique_ids, [note] if changed_ids else []


def _merge_annotations(
    parts: Sequence[Expression], sample_cohorts: Sequence[str]
) -> tuple[Fields, list[Message]]:
    """Concatenate annotations by case-insensitive name, add ``cohort``, and return notes too."""
    fields: Fields = {}
    first_spellings: dict[str, str] = {}
    start = 0
    for part in parts:
        spelling_counts = Counter(map(str.casefold, part.fields))
        for name, column in part.fields.items():
            first_spelling = first_spellings.setdefault(name.casefold(), name)
            merged_name = first_spelling if spelling_counts[name.casefold()] == 1 else name
            merged_column = fields.setdefault(merged_name, [None] * len(sample_cohorts))
            merged_column[start : start + len(column)] = column
        start += len(part.samples)

    notes = []
    original_cohorts = fields.pop(first_spellings.get(column_names.COHORT, column_names.COHORT), [])
    cohort_pairs = zip(original_cohorts, sample_cohorts, strict=False)
    if any(original and original != cohort for original, cohort in cohort_pairs):
        fields["original cohort"] = original_cohorts
        notes.append(
            Message(
                "The files' annotation 'cohort' was renamed to 'original cohort'.",
                code="cohort_annotation_renamed",
            )
        )
    for name, column in fields.items():
        pairs = dict.fromkeys(zip(parse_patient_ids(name, column), sample_cohorts, strict=False))
        cohort_counts = Counter(patient for patient, _ in pairs if patient)
        shared_ids = format_truncated_list(
            patient for patient, count in cohort_counts.items() if count > 1
        )
        if shared_ids:
            notes.append(
                Message(
                    t"In '{name}', these ids occur in several cohorts, and each counts as one "
                    t"patient: {shared_ids}. If they are different patients, use different ids.",
                    code="patients_in_several_cohorts",
                )
            )
    return {**fields, column_names.COHORT: list(sample_cohorts)}, notes


def _merge_notes(cohorts: Mapping[str, Expression]) -> list[Message]:
    """Return each distinct note once, prefixed with the cohorts that it applies to."""
    return [
        prefix_note("All cohorts" if len(names) == len(cohorts) else ", ".join(names), note)
        for note, names in group_parts_by_note(cohorts.items()).items()
    ]
