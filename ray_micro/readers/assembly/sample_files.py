"""Merge single-sample tables into one matrix."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from ray_micro.errors import InputError
from ray_micro.expression import ArrayMatrix, Expression
from ray_micro.limits import Limits
from ray_micro.messages import Message, format_truncated_list
from ray_micro.readers.assembly.identifiers import clean_gene_ids
from ray_micro.readers.assembly.stacking import (
    StackedMatrix,
    build_gene_union,
    group_parts_by_note,
    merge_cell_filters,
    prefix_note,
)
from ray_micro.readers.base.redaction import format_cells

_MAX_NOTES_PER_CODE = 5


def merge_sample_files(
    parts: Sequence[Expression],
    limits: Limits,
    process_genes: Callable[[Expression], Expression] = clean_gene_ids,
) -> Expression:
    """Stack the single-sample `parts` in order, over the union of their genes.

    `process_genes` runs once for each group of parts whose `genes` are the same list object.
    """
    rows_by_gene_list: dict[int, list[int]] = defaultdict(list)
    for row, part in enumerate(parts):
        rows_by_gene_list[id(part.genes)].append(row)
    blocks = []
    for rows in rows_by_gene_list.values():
        matrix = ArrayMatrix(np.vstack([parts[row].values for row in rows]))
        samples = [parts[row].samples[0] for row in rows]
        block = replace(parts[rows[0]], matrix=matrix, samples=samples, notes=())
        blocks.append(process_genes(block))
    data = blocks[0]
    if len(blocks) > 1:
        genes, columns = build_gene_union(blocks)
        limits.check_shape("The set of samples", len(parts), len(genes))
        values = StackedMatrix.from_parts(blocks, columns).read(0, len(genes))
        order = np.argsort(np.concatenate(list(rows_by_gene_list.values())))
        data = replace(data, matrix=ArrayMatrix(values[order]), genes=genes, descriptions=())
        incomplete_samples = format_truncated_list(
            sample for block in blocks if len(block.genes) < len(genes) for sample in block.samples
        )
        if incomplete_samples:
            data = data.add_notes(
                Message(
                    t"The samples differ in their genes, and these lack some: "
                    t"{incomplete_samples}.",
                    code="incomplete_sample_files",
                )
            )
    data = replace(
        data, preparation=replace(data.preparation, cell_filter=merge_cell_filters(parts))
    )
    names = dict.fromkeys(name for part in parts for name in part.fields)
    return replace(
        data,
        samples=[part.samples[0] for part in parts],
        fields={name: [part.fields.get(name, [None])[0] for part in parts] for name in names},
        notes=(*_merge_notes(parts), *data.notes),
    )


def split_sample_file(data: Expression, file_id: str) -> list[Expression]:
    """Return each sample of one file, named `file_id`, with its plate row in a PlexSet lane."""
    if len(data.samples) == 1:
        return [replace(data, samples=[file_id])]
    return [
        replace(data.take([row]), samples=[f"{file_id}_{sample[-1]}"])
        for row, sample in enumerate(data.samples)
    ]


def check_same_measure(parts: Sequence[Expression]) -> None:
    """Raise if `parts` come from different quantifiers, which could confound the classes."""
    sample_by_kind = {
        (part.preparation.value_column, part.transcripts): part.samples[0] for part in parts
    }
    if len(sample_by_kind) > 1:
        examples = format_cells(
            f"{sample} has {value_column or 'unnamed values'}"
            for (value_column, _), sample in sample_by_kind.items()
        )
        raise InputError(
            t"The sample files are of different kinds: {examples}. Put each kind in a separate "
            t"directory and pass the directories, which are then cohorts.",
            code="mixed_sample_files",
        )


def _merge_notes(parts: Sequence[Expression]) -> Iterator[str]:
    """Yield each code's most frequent notes, prefixed with their samples unless all have them."""
    samples_by_note = group_parts_by_note((part.samples[0], part) for part in parts)
    code_counts = Counter[str]()
    for note, samples in sorted(samples_by_note.items(), key=lambda item: -len(item[1])):
        prefixed_note = prefix_note(format_truncated_list(samples, 3), note)
        code_counts[prefixed_note.code] += 1
        if code_counts[prefixed_note.code] <= _MAX_NOTES_PER_CODE:
            yield note if len(samples) == len(parts) else prefixed_note
