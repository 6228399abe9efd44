"""GEO series matrix and DataSet (GDS) files, with their sample annotations."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ray_micro.expression import Expression, Fields
from ray_micro.readers.base.options import ReadOptions
from ray_micro.readers.base.source import Line, Source
from ray_micro.readers.tables import cells
from ray_micro.readers.tables.layout import Layout, describe_row_axis
from ray_micro.readers.tables.matrix import apply_layout
from ray_micro.readers.tables.parse import TextTable
from ray_micro.readers.tables.table import NoValuesError, SampleTable, Table, split_line

_TABLE_BEGIN = re.compile(r'"?!(series_matrix|dataset)_table_begin')
_TABLE_END = re.compile(r'"?![a-z_]+_table_end', re.IGNORECASE)
_SAMPLE_ACCESSION = re.compile(r"GSM\d+")
_ANNOTATION_TAG = re.compile(
    r"title|description|platform_id|(source_name|organism)_ch\d|characteristics.*"
)


class AnnotationCollector:
    """Collects ``key: value`` characteristics by key, because their rows differ between samples."""

    def __init__(self, source: Source, n_samples: int) -> None:
        self._source = source
        self._n_samples = n_samples
        self._columns: dict[str, list[str]] = {}
        self._first_spellings: dict[str, str] = {}

    def add_value(self, sample_index: int, tag: str, text: str) -> None:
        """Record one sample's `text` from a ``!Sample_<tag>`` line, if that is an annotation."""
        key, colon, value = map(str.strip, text.partition(":"))
        if not (tag.startswith("characteristics") and colon and key):
            key = tag.removesuffix("_ch1")
            value = text
        elif not tag.endswith("_ch1"):
            key += tag.removeprefix("characteristics")
        if not (value and _ANNOTATION_TAG.fullmatch(tag)):
            return
        key = self._first_spellings.setdefault(key.casefold(), key)
        if key not in self._columns:
            self._columns[key] = [""] * self._n_samples
            self._source.limits.check_table(self._source.name, self._n_samples, len(self._columns))
        previous = self._columns[key][sample_index]
        is_additional = previous not in ("", value)
        self._columns[key][sample_index] = f"{previous}; {value}" if is_additional else value

    def to_fields(self) -> Fields:
        """Return one annotation column for each key."""
        return {key: cells.parse_annotations(column) for key, column in self._columns.items()}


def read_expression(source: Source, options: ReadOptions) -> Expression:
    """Read the matrix of a GEO file."""
    table, sample_indices, fields = _parse_header(source)
    if not table.preview:
        raise NoValuesError
    layout = Layout(
        "genes",
        text_indices=[i for i, name in enumerate(table.header) if name not in sample_indices],
        value_indices=[i for i, name in enumerate(table.header) if name in sample_indices],
        notes=(describe_row_axis("genes", "this is a GEO file"),),
    )
    return replace(apply_layout(TextTable.from_table(table), layout, options), fields=fields)


def read_sample_table(source: Source, options: ReadOptions) -> SampleTable:
    """Read the sample annotations of a GEO file."""
    _, sample_indices, fields = _parse_header(source)
    return SampleTable.from_annotations(source.name, list(sample_indices), fields)


def open_embedded_table(source: Source, lines: Iterator[Line]) -> Table:
    """Return the table that starts at the next of `lines`, and stops at its end tag."""
    table = Table(source, _iter_table_lines(source, lines), "\t", quote="")
    table.pop_header()
    return table


def _iter_table_lines(source: Source, lines: Iterator[Line]) -> Iterator[Line]:
    for line_number, line in lines:
        if _TABLE_END.match(line):
            return
        yield line_number, line
    raise source.create_error(
        "it ends in the middle of its table. Download it again.", code="truncated_file"
    )


def _parse_header(source: Source) -> tuple[Table, dict[str, int], Fields]:
    """Parse up to the first gene. Return the table, each sample's index, and the annotations."""
    lines = source.iter_lines()
    metadata_lines, (line_number, begin_tag) = _read_metadata_lines(source, lines)
    table = open_embedded_table(source, lines)
    is_series = "series_matrix" in begin_tag
    ids = [name for name in table.header[1:] if is_series or _SAMPLE_ACCESSION.fullmatch(name)]
    if not ids or table.header[0] in ids:
        raise source.create_error(
            "its table has no sample columns. Download it again.",
            line_number + 1,
            code="no_samples",
        )
    sample_indices = {sample_id: index for index, sample_id in enumerate(ids)}
    if len(sample_indices) < len(ids):
        raise source.create_error(
            "two columns have the same sample id.", line_number + 1, code="duplicate_sample_ids"
        )
    if is_series:
        return table, sample_indices, _parse_series_fields(source, metadata_lines, ids)
    return table, sample_indices, _parse_subset_fields(metadata_lines, sample_indices)


def _read_metadata_lines(source: Source, lines: Iterator[Line]) -> tuple[list[Line], Line]:
    """Return the lines that describe samples or subsets, and the line that begins the table."""
    metadata_lines: list[Line] = []
    is_in_metadata = False
    for line_number, line in lines:
        if _TABLE_BEGIN.match(line):
            return metadata_lines, (line_number, line)
        unquoted_line = line.lstrip('"')
        if unquoted_line.startswith(("!Sample_", "^SUBSET", "!subset_")):
            metadata_lines.append((line_number, line))
            source.limits.check_table(source.name, len(metadata_lines), 1)
            is_in_metadata = True
        elif unquoted_line.startswith(("!", "^", "#")):
            is_in_metadata = False
        elif is_in_metadata:  # a line break within a cell
            start_line_number, text = metadata_lines[-1]
            metadata_lines[-1] = (start_line_number, f"{text} {line}")
    raise source.create_error(
        "it ends before its table begins. Download it again.", code="truncated_file"
    )


def _parse_series_fields(source: Source, lines: Sequence[Line], sample_ids: list[str]) -> Fields:
    n_samples = len(sample_ids)
    collector = AnnotationCollector(source, n_samples)
    for line_number, line in lines:
        tag, *texts = split_line(source, line_number, line, "\t", quote="")
        tag = tag.removeprefix("!Sample_")
        if not (tag == "geo_accession" or _ANNOTATION_TAG.fullmatch(tag)):
            continue
        cell_count = len(texts)
        if cell_count < n_samples or any(texts[n_samples:]):
            raise source.create_error(
                t"it has {cell_count} cells for {n_samples} samples.",
                line_number,
                code="ragged_row",
            )
        if tag != "geo_accession":
            for index, text in enumerate(texts):
                collector.add_value(index, tag, text)
        elif texts[:n_samples] != sample_ids:
            raise source.create_error(
                "these samples differ from the table's columns.",
                line_number,
                code="sample_id_mismatch",
            )
    return collector.to_fields()


def _parse_subset_fields(lines: Sequence[Line], sample_indices: dict[str, int]) -> Fields:
    subsets: list[dict[str, str]] = [{}]
    for _, line in lines:
        key, _, value = map(str.strip, line.partition("="))
        if key == "^SUBSET":
            subsets.append({})
        subsets[-1][key.removeprefix("!subset_")] = value
    fields: Fields = {}
    for subset in subsets:
        name = subset.get("type", "subset")
        for sample_id in subset.get("sample_id", "").split(","):
            if sample_id in sample_indices:
                if name not in fields:
                    fields[name] = [None] * len(sample_indices)
                fields[name][sample_indices[sample_id]] = subset.get("description") or None
    return fields
