"""GEO SOFT files of samples and families, with one table per sample, and of platforms."""

import re
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ray_micro.errors import InputError
from ray_micro.expression import ArrayMatrix, Expression, Fields
from ray_micro.genes.catalogue import IdentifierResolver
from ray_micro.genes.maps import GeneMap
from ray_micro.messages import Message, format_truncated_list
from ray_micro.readers.annotations.labels import get_condition_column, select_samples
from ray_micro.readers.assembly.gene_maps import build_gene_map
from ray_micro.readers.assembly.sample_files import merge_sample_files
from ray_micro.readers.base.column_names import GENE_ID_FORMAT, resolve_choice
from ray_micro.readers.base.options import ReadOptions
from ray_micro.readers.base.source import Source
from ray_micro.readers.formats.geo import AnnotationCollector, open_embedded_table
from ray_micro.readers.tables.layout import Layout, describe_row_axis
from ray_micro.readers.tables.matrix import apply_layout
from ray_micro.readers.tables.parse import TextTable
from ray_micro.readers.tables.table import NoValuesError, SampleTable, Table

_TAG = re.compile(r'"?(\^SAMPLE|\^PLATFORM|!Series_sample_id|!Sample_\w+) *= *(.*?)"?')
_TABLE_BEGIN = re.compile(r'"?!(sample|platform)_table_begin', re.IGNORECASE)
_NUMBERED_PROBE = re.compile("gene|probe", re.IGNORECASE)
_PLATFORM = "platform_id"
_ROW_COUNT = "data_row_count"

type _SampleTags = dict[str, list[tuple[str, str]]]
"""The (tag, text) pairs of each sample id."""


def read_expression(source: Source, options: ReadOptions) -> Expression:
    """Read the tables of all samples as one matrix."""
    tags: _SampleTags = {}
    parts: list[Expression] = []
    for entity, sample_id, table in _iter_tables(source, tags):
        if entity != "sample" or not (tags and table.preview):
            continue
        column = resolve_choice(options.value_column or "VALUE", table.header[1:], "`value_column`")
        layout = Layout("genes", text_indices=[0], value_indices=[table.header.index(column)])
        part = apply_layout(TextTable.from_table(table), layout, options)
        # Samples of one platform share one list of ids.
        genes = next((item.genes for item in reversed(parts) if item.genes == part.genes), None)
        parts.append(replace(part, genes=genes or part.genes, samples=[sample_id]))
        source.limits.check_shape(source.name, len(parts), len(part.genes))
    if not tags:
        raise source.create_error(
            "this is a platform's table of probes. Pass it as `gene_map`.", code="platform_file"
        )
    if not parts:
        if dict(next(iter(tags.values()))).get(_ROW_COUNT, "0") == "0":
            raise NoValuesError
        raise source.create_error(
            "it declares values but has none, so it is truncated or is GEO's brief view. Download "
            "the full file.",
            code="truncated_file",
        )
    notes: list[str] = [
        describe_row_axis("genes", t"this is a GEO SOFT file. The values are from '{column}'")
    ]
    notes += _describe_incomplete_samples(parts, tags)
    platforms = [dict(tags[part.samples[0]]).get(_PLATFORM, "") for part in parts]
    if len(set(platforms)) > 1:
        parts, platform_notes = _reconcile_platforms(source, parts, platforms, options)
        notes += platform_notes
    data = merge_sample_files(parts, source.limits)
    fields = _collect_fields(source, {sample_id: tags[sample_id] for sample_id in data.samples})
    return replace(data, fields=fields).add_notes(*notes)


def read_sample_table(source: Source, options: ReadOptions) -> SampleTable:
    """Read the sample annotations of a SOFT file."""
    tags: _SampleTags = {}
    for _ in _iter_tables(source, tags):
        pass
    return SampleTable.from_annotations(source.name, list(tags), _collect_fields(source, tags))


def read_platform_tables(source: Source) -> dict[str, list[list[str]]]:
    """Return the header and rows of each platform's probe table, by accession."""
    return {
        accession: [table.header, *table.iter_rows()]
        for entity, accession, table in _iter_tables(source, {})
        if entity == "platform"
    }


def _iter_tables(source: Source, tags: _SampleTags) -> Iterator[tuple[str, str, Table]]:
    """Yield "sample" or "platform", the accession and each table, and add the rest to `tags`."""
    lines = source.iter_lines()
    accession = ""
    current_tags: list[tuple[str, str]] = []
    declared_ids = []
    ids_with_table = set()
    for _, line in lines:
        if match := _TABLE_BEGIN.match(line):
            table = open_embedded_table(source, lines)
            yield match[1].lower(), accession, table
            deque(table.iter_records(), maxlen=0)  # raises if the end tag is missing
            ids_with_table.add(accession)
        elif line[0] in '"^!' and (match := _TAG.fullmatch(line.rstrip())):
            tag, text = match.groups()
            if tag == "!Series_sample_id":
                declared_ids.append(text)
            elif tag.startswith("^"):
                accession = text
                current_tags = tags.setdefault(text, []) if tag == "^SAMPLE" else []
            else:
                current_tags.append((tag.removeprefix("!Sample_"), text))
    missing_ids = [sample_id for sample_id in declared_ids if sample_id not in tags]
    if tags and not ids_with_table.isdisjoint(tags):
        last_id = next(reversed(tags))
        if last_id not in ids_with_table and (_ROW_COUNT, "0") not in tags[last_id]:
            missing_ids.insert(0, last_id)
    if samples := format_truncated_list(missing_ids):
        raise source.create_error(
            t"it is truncated: it declares samples that it does not contain ({samples}). "
            t"Download it again.",
            code="truncated_file",
        )


def _describe_incomplete_samples(parts: Sequence[Expression], tags: _SampleTags) -> list[Message]:
    """Return notes on the samples that have no table, or fewer rows than they declare."""
    row_counts = {part.samples[0]: len(part.genes) for part in parts}
    notes = []
    if excluded_ids := [name for name in tags if name not in row_counts]:
        samples = format_truncated_list(excluded_ids, 10)
        text = t"Excluded samples that have no table of values: {samples}."
        notes.append(Message(text, code="samples_without_values", excluded_samples=excluded_ids))
    if samples := format_truncated_list(
        name
        for name, count in row_counts.items()
        if dict(tags[name]).get(_ROW_COUNT, str(count)) != str(count)
    ):
        text = (
            t"Tables that differ from their declared row count, and may be incomplete: {samples}."
        )
        notes.append(Message(text, code="row_count_mismatch"))
    return notes


def _reconcile_platforms(
    source: Source, parts: list[Expression], platforms: list[str], options: ReadOptions
) -> tuple[list[Expression], list[str]]:
    """Apply the conditions on the platform, and make the remaining `parts` comparable by id.

    A probe id is defined by its platform: ID_REF 1 may be another gene on another platform.
    """
    indices = [str(index) for index in range(len(parts))]
    selected = select_samples(
        Expression(ArrayMatrix(np.empty((len(parts), 0))), [], indices, {_PLATFORM: platforms}),
        [text for text in options.where if get_condition_column(text) == _PLATFORM],
    )
    pairs = [(parts[int(index)], platforms[int(index)]) for index in selected.samples]
    parts = [part for part, _ in pairs]
    notes = list(selected.notes)
    probes_by_platform = {platform: part.genes for part, platform in pairs}
    if len(probes_by_platform) == 1:
        return parts, notes
    maps = {}
    for platform, rows in read_platform_tables(source).items():
        with suppress(InputError):  # The table may not name the genes.
            maps[platform] = build_gene_map(source, rows, options.genes_to_keep)
    probe_sets = list(map(set, probes_by_platform.values()))
    platform_counts = Counter(probe for probes in probe_sets for probe in probes)
    shared_ids = [probe for probe, count in platform_counts.items() if count > 1]
    has_maps = maps.keys() >= probes_by_platform.keys()
    has_large_overlap = 2 * len(shared_ids) > min(map(len, probe_sets))
    names = format_truncated_list(probes_by_platform)
    if _is_global_id_list(shared_ids) and (has_large_overlap or not has_maps):
        return parts, notes
    if not has_maps:
        raise source.create_error(
            t"its platforms ({names}) use the same probe ids, and it does not give each one's "
            t"genes. Read one platform at a time, with `where` {_PLATFORM}=ACCESSION.",
            code="ambiguous_platform_ids",
        )
    gene_lists: dict[tuple[str, int], list[str]] = {}
    for index, (part, platform) in enumerate(pairs):
        key = (platform, id(part.genes))
        if key not in gene_lists:
            gene_lists[key] = _translate_probes(part.genes, platform, maps[platform])
        parts[index] = replace(part, genes=gene_lists[key])
    text = t"The probes of {names} were translated to genes, each by its platform's table."
    return parts, [*notes, Message(text, code="platforms_translated")]


def _is_global_id_list(ids: Sequence[str]) -> bool:
    """Return whether most `ids` are gene or vendor probe ids, which no platform redefines."""
    gene_indices = IdentifierResolver.from_ids(ids).resolve_ids(ids).gene_indices
    global_count = sum(
        bool(GENE_ID_FORMAT.fullmatch(text) and not _NUMBERED_PROBE.match(text))
        or (gene_index >= 0 and not text.isdigit())
        for text, gene_index in zip(ids, gene_indices.tolist(), strict=True)
    )
    return 2 * global_count >= len(ids)


def _translate_probes(probes: Sequence[str], platform: str, gene_map: GeneMap) -> list[str]:
    """Return the gene of each of `probes`, or else its id prefixed with `platform`."""
    genes = dict(zip(gene_map.sources, gene_map.targets, strict=True))
    return [genes.get(probe) or f"{platform}:{probe}" for probe in probes]


def _collect_fields(source: Source, tags: _SampleTags) -> Fields:
    collector = AnnotationCollector(source, len(tags))
    for index, sample_tags in enumerate(tags.values()):
        for tag, text in sample_tags:
            collector.add_value(index, tag, text)
    return collector.to_fields()
