"""Tables with several measures of each sample, such as its TPM and its read counts."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
from string.templatelib import Template

import numpy as np

from ray_micro.expression import Expression
from ray_micro.messages import Message
from ray_micro.readers.base import column_names
from ray_micro.readers.base.options import ReadOptions
from ray_micro.readers.base.quantifiers import QUANTIFIERS, STRANDS, Quantifier
from ray_micro.readers.base.redaction import format_cells, mark_if_numeric
from ray_micro.readers.base.source import Source
from ray_micro.readers.tables import cells
from ray_micro.readers.tables.evidence import Evidence, find_non_sample_columns
from ray_micro.readers.tables.identifiers import derive_sample_id
from ray_micro.readers.tables.layout import Layout, Measure
from ray_micro.readers.tables.table import get_row_width, trim_row

# In order of preference for classification.
_UNITS = (
    *("tpm", "cpm", "rpm", "fpkm", "rpkm", "abundance", "counts?", "reads?", "umis?"),
    *("frag(ment)?s", "value", "signal", "intensity", "expr(ession)?", "estimate", "cov(erage)?"),
)
_QUALIFIERS = (
    "raw|norm(ali[sz]ed)?|scaled|est(imated)?|exp(ected)?|num|n|log2?|mean|avg|median|total|uq|pme"
    "|uniq(ue)?|multi|mapped|per|million|gene|posterior|(un)?stranded|first|second|forward|reverse"
)
_STATISTICS = "conf|ci|lo|hi|lower|upper|bound|sd|se|std(ev|err)?|var(iance)?|p|p?val|pct|len(gth)?"
# Only in a name that is known to be a measure's: these words are also sample ids.
_SECONDARY_WORDS = "min|max|detection|call|pvalue|error|background|nbeads|narrays|flags?"
# GenomeStudio appends these to the sample id, and the first BeadStudio prepends them.
_BEAD_MEASURE = (
    r"(?:AVG|MIN|MAX)_Signal|AVG_Beta|Signal_[AB]|Intensity|(?:BEAD|ARRAY)_STD(?:EV|ERR)(?:_[AB])?"
    r"|Avg_NBEADS(?:_[AB])?|NARRAYS|Detection(?:_Pval)?"
).replace("_", "[ ._]")
_BEAD_SUFFIX = re.compile(rf"(?P<sample>.+?)[.:_ -](?P<measure>{_BEAD_MEASURE})", re.IGNORECASE)
_BEAD_PREFIX = re.compile(rf"(?P<measure>{_BEAD_MEASURE})[.:-](?P<sample>.+)", re.IGNORECASE)
_BEAD_VALUE = re.compile("AVG[ ._](Signal|Beta)", re.IGNORECASE)
_REFERENCE_ROW = column_names.NamePattern("(reporter|composite(element|sequence))(ref|identifier)")
_WORD = re.compile(r"[A-Z]+(?![a-z])\d*|[A-Z]?[a-z]+\d*|\d+")
_UNIT = re.compile("|".join(_UNITS), re.IGNORECASE)
_RANKED_UNIT = re.compile("|".join(f"(?P<u{i}>{unit})" for i, unit in enumerate(_UNITS)), re.I)
_STATISTIC = re.compile(f"{_STATISTICS}|{_SECONDARY_WORDS}", re.IGNORECASE)
_MEASURE_WORD = re.compile("|".join([*_UNITS, _QUALIFIERS, _STATISTICS]), re.IGNORECASE)
_GENE_LABEL = (
    column_names.GENE_ID
    | column_names.DESCRIPTION
    | column_names.GENERIC_ID
    | column_names.CODE_CLASS
)
_LIBRARY_TYPES = ("unstranded", "forward-stranded", "reverse-stranded")  # in the order of STRANDS
_MIN_STRAND_FRACTION = 0.8  # of the reads that are assigned to either strand
_MAX_MEASURES = 12
_MAX_NAME_LENGTH = 200
_MIN_ZERO_COUNT = 20
_MAX_ZERO_FRACTION = 0.9

type _MeasureColumns = dict[str, dict[str, int]]
"""The column index by measure name and sample id, with the preferred measure first."""


def infer_measure_layout(evidence: Evidence) -> Layout | None:
    """Return a layout with one measure per sample, or None if each column is a sample."""
    header = evidence.header
    options = evidence.options
    metadata_indices = find_non_sample_columns(evidence)
    metadata_indices |= set(map(header.index, evidence.declared_text_names))
    label_indices = {
        index
        for index in metadata_indices
        if header[index] in evidence.declared_text_names or header[index] in _GENE_LABEL
    }
    index_by_name = {column_names.normalize_name(name): i for i, name in enumerate(header)}
    if quantifier := _detect_quantifier(index_by_name):
        id_index = index_by_name[column_names.normalize_name(quantifier.id_column)]
        text_indices = sorted(label_indices | ({id_index} & metadata_indices))
        return _build_quantifier_layout(evidence, quantifier, index_by_name, text_indices)

    sample_id = derive_sample_id(evidence.preview.source)
    value_indices = [i for i in range(len(header)) if i not in metadata_indices]
    name_parts = evidence.preview.name_parts or _split_bead_names(header)
    if name_parts:
        measures = _group_named_measures(name_parts, value_indices)
    else:
        measures = _group_by_measure(header, value_indices, sample_id)
    requested = options.value_column
    is_measure = any(name.casefold() == str(requested).casefold() for name in measures)
    if requested and not (is_measure or (name_parts and requested not in header)):
        measures = {header[i]: {sample_id: i} for i in value_indices}
    if not measures:
        return None
    n_samples = len(next(iter(measures.values())))
    subject = f"{n_samples:,} samples" if n_samples > 1 else "one sample"
    name, note = select_measure(list(measures), options, t"Rows are genes of {subject}.")
    unknown_names = [measure for measure in measures if rank_measure(measure) == len(_UNITS)]
    is_default = not (requested or options.training_value_column or _BEAD_VALUE.search(name))
    if name_parts and is_default and name in unknown_names and len(unknown_names) > 1:
        choices = format_cells(measures, 30)
        raise evidence.preview.source.create_error(
            t"it has several measures of each sample. Choose one with `value_column`: {choices}.",
            code="ambiguous_measures",
        )
    notes = (note, *_describe_unread_columns(header, value_indices, name_parts, measures, name))
    # Columns with the same name are all selected, and so are rejected as duplicate samples.
    sample_by_name = {header[index]: sample for sample, index in measures[name].items()}
    indices = [index for index in value_indices if header[index] in sample_by_name]
    measure = Measure(name, [sample_by_name[header[index]] for index in indices])
    # The first column holds the ids, unless the columns were reordered and it holds a measure.
    is_measure_first = name_parts and all(name_parts[0])
    id_indices = sorted(evidence.text_indices)[:1] if is_measure_first else [0]
    text_indices = sorted(label_indices | metadata_indices.intersection(id_indices))
    return Layout("genes", text_indices, indices, notes, measure)


def _describe_unread_columns(
    header: Sequence[str],
    value_indices: Sequence[int],
    name_parts: Sequence[tuple[str, str]],
    measures: _MeasureColumns,
    selected: str,
) -> Iterator[Message]:
    """Yield notes on the samples without the `selected` measure, and on the ungrouped columns."""
    samples = dict.fromkeys(sample for sample, measure in name_parts if sample and measure)
    if excluded_ids := [sample for sample in samples if sample not in measures[selected]]:
        ids = format_cells(excluded_ids)
        text = t"Excluded, as they have no numeric column '{selected}': {ids}."
        yield Message(text, code="samples_without_measure", excluded_samples=excluded_ids)
    grouped_names = {header[i] for columns in measures.values() for i in columns.values()}
    if names := format_cells(header[i] for i in value_indices if header[i] not in grouped_names):
        text = t"Not read, as they are not named as a measure of a sample: {names}."
        yield Message(text, code="ungrouped_columns")


def pair_header_rows(rows: Sequence[Sequence[str]]) -> list[tuple[str, str]]:
    """Return each column's sample id and measure if `rows` are a header of the two, or else [].

    ArrayExpress and pandas repeat the names of the upper row. A spreadsheet merges their cells.
    """
    if len(rows) < 2 or min(map(len, rows)) < 2 or not any(rows[1]):
        return []
    is_transposed = _is_measure_label(rows[0][1])
    if cells.is_number(rows[1][1]) and not is_transposed:
        return []
    lower_row = trim_row(list(rows[1]))
    upper_row = [*rows[0][1:], *[""] * len(lower_row)][: len(lower_row) - 1]
    upper_names: Iterable[str] = accumulate(upper_row, lambda previous, name: name or previous)
    corner = rows[0][0] if lower_row[0] in lower_row[1:] else ""
    pairs = list(zip([corner, *upper_names], lower_row, strict=False))
    value_pairs = [pair for pair in pairs if all(pair)]
    if get_row_width(rows[0]) > len(lower_row) or len(dict(value_pairs)) == len(value_pairs):
        return []
    uppers, lowers = map(set, zip(*value_pairs, strict=True))
    if is_transposed and len(uppers) > 1 and all(map(_is_measure_label, uppers)):
        is_grid = len(set(value_pairs)) == len(value_pairs) == len(uppers) * len(lowers)
        return [(lower, upper) for upper, lower in pairs] if is_grid else []
    # One name above several is a title, unless it is written above each.
    if len(lowers) == 1 or (len(uppers) == 1 and not all(upper_row)):
        return []
    # Sample ids can contain a unit too, but they do not repeat.
    has_measures = (
        lower_row[0] in _REFERENCE_ROW
        or any(map(_is_measure_label, lowers))
        or (len(lowers) < len(value_pairs) and min(map(rank_measure, lowers)) < len(_UNITS))
    )
    return pairs if has_measures and all(map(cells.is_text, lowers)) else []


def _is_measure_label(name: str) -> bool:
    """Return whether `name` is a measure, with or without a program's prefix."""
    return is_measure_name(name.rpartition(":")[2])


def _split_bead_names(header: Sequence[str]) -> list[tuple[str, str]]:
    """Return each column's sample id and measure if GenomeStudio wrote `header`, or else []."""
    if not _BEAD_VALUE.search("\t".join(header)):
        return []
    names = [name[:_MAX_NAME_LENGTH] for name in header]
    candidates = (list(map(pattern.fullmatch, names)) for pattern in (_BEAD_SUFFIX, _BEAD_PREFIX))
    matches = min(candidates, key=lambda matches: matches.count(None))
    parts = [(match["sample"], match["measure"]) if match else ("", "") for match in matches]
    return parts if any(_BEAD_VALUE.fullmatch(measure) for _, measure in parts) else []


def _group_named_measures(
    name_parts: Sequence[tuple[str, str]], value_indices: Sequence[int]
) -> _MeasureColumns:
    """Group the columns at `value_indices` by the measure that `name_parts` gives them."""
    measures: _MeasureColumns = defaultdict(dict)
    for index in value_indices:
        sample_id, measure = name_parts[index]
        if sample_id and measure:
            measures[measure][sample_id] = index
    names = sorted(measures, key=lambda name: (not _BEAD_VALUE.search(name), rank_measure(name)))
    return {name: measures[name] for name in names}


def _detect_quantifier(index_by_name: dict[str, int]) -> Quantifier | None:
    """Return the first quantifier whose columns are all among the normalised column names."""
    for quantifier in QUANTIFIERS:
        id_index = index_by_name.get(column_names.normalize_name(quantifier.id_column))
        if id_index is None or not quantifier.value_columns:
            continue
        required_names = list(quantifier.value_columns)
        if id_index and quantifier.other_id_column:
            required_names.append(quantifier.other_id_column)
        if all(column_names.normalize_name(name) in index_by_name for name in required_names):
            return quantifier
    return None


def _build_quantifier_layout(
    evidence: Evidence,
    quantifier: Quantifier,
    index_by_name: dict[str, int],
    text_indices: list[int],
) -> Layout:
    source = evidence.preview.source
    value_indices = {
        name: index_by_name[column_names.normalize_name(name)] for name in quantifier.value_columns
    }
    for index in value_indices.values():
        if (name := evidence.header[index]) in evidence.declared_text_names:
            raise source.create_error(
                t"column '{name}' holds the values that {quantifier.name} writes, so it cannot be "
                t"`gene_column` or one of `annotation_columns`. Select it with `value_column`.",
                code="value_column_as_text",
            )
    if quantifier.value_columns == STRANDS and not evidence.options.value_column:
        measure = Measure(None, list(STRANDS))
        return Layout("genes", text_indices, list(value_indices.values()), (), measure)
    subject = t"Rows are genes of one sample, as {quantifier.name} writes it."
    name, note = select_measure(quantifier.value_columns, evidence.options, subject)
    is_per_transcript = quantifier.transcripts and ".genes." not in source.name
    measure = Measure(name, [derive_sample_id(source)], is_per_transcript)
    text_indices = [i for i in text_indices if evidence.header[i] != quantifier.other_id_column]
    return Layout("genes", text_indices, [value_indices[name]], (note,), measure)


def select_measure(
    names: Sequence[str], options: ReadOptions, subject: Template
) -> tuple[str, Message]:
    """Return the requested measure, or the model's, or else the first of `names`, with a note."""
    if options.value_column:
        selected = column_names.resolve_choice(options.value_column, names, "`value_column`")
    else:
        training_name = str(options.training_value_column).casefold()
        selected = next((name for name in names if name.casefold() == training_name), names[0])
    column = mark_if_numeric(selected)
    text = subject + t" The values are from '{column}'."
    if alternatives := format_cells((name for name in names if name != selected), 8):
        text += t" `value_column` can choose {alternatives} instead."
    return selected, Message(text, code="value_column")


def _group_by_measure(
    header: Sequence[str], value_indices: Sequence[int], default_sample_id: str
) -> _MeasureColumns:
    """Group the columns at `value_indices` by measure. The result is empty for a plain matrix."""
    name_parts = {index: _split_column_name(header[index]) for index in value_indices}
    measures: _MeasureColumns = defaultdict(dict)
    for index, (sample_id, measure) in name_parts.items():
        if measure:
            measures[measure][sample_id or default_sample_id] = index
    sample_sets = [set(columns) for columns in measures.values()]
    if len(measures) > 1 and all(samples == sample_sets[0] for samples in sample_sets):
        n_samples = len(sample_sets[0])
        # A grid of samples by measures must cover two thirds of the columns.
        if n_samples > 1 and 3 * len(measures) * n_samples < 2 * len(value_indices):
            return {}
        return {name: measures[name] for name in sorted(measures, key=rank_measure)}

    # An unknown tool's columns are measures of one sample, unless they share a unit or are
    # numbered, as samples would be. At least a third of them must be recognised.
    has_bare_measure = any(measure and not sample_id for sample_id, measure in name_parts.values())
    has_several_units = len(set(map(rank_measure, measures))) > 1
    if (
        not (has_bare_measure or has_several_units)
        or len(value_indices) > min(_MAX_MEASURES, 3 * len(measures))
        or any(_is_numbered(sample_id) for sample_id, _ in name_parts.values())
    ):
        return {}
    ranked_indices = sorted(value_indices, key=lambda index: rank_measure(name_parts[index][1]))
    return {header[index]: {default_sample_id: index} for index in ranked_indices}


def _split_column_name(name: str) -> tuple[str, str]:
    """Split `name` into a sample id and a measure, which is a prefix or suffix with a unit.

    >>> _split_column_name("S1_raw_counts")
    ('S1', 'raw_counts')
    """
    if len(name) > _MAX_NAME_LENGTH or not _UNIT.search(name):
        return name, ""
    id_words = [word for word in _WORD.finditer(name) if not _MEASURE_WORD.fullmatch(word[0])]
    if not id_words:
        return "", name
    start = id_words[0].start()
    end = id_words[-1].end()
    for sample_id, measure in (name[:end], name[end:]), (name[start:], name[:start]):
        if any(map(_UNIT.fullmatch, _WORD.findall(measure))):
            return sample_id, measure.strip(" ._-:")
    return name, ""


def rank_measure(measure: str) -> int:
    """Return the index in `_UNITS` of the unit of `measure`. A statistic ranks last."""
    words = _WORD.findall(measure)
    if any(map(_STATISTIC.fullmatch, words)):
        return len(_UNITS) + 1
    matches = filter(None, map(_RANKED_UNIT.fullmatch, words))
    return min((int(str(match.lastgroup)[1:]) for match in matches), default=len(_UNITS))


def _is_numbered(name: str) -> bool:
    return any(map(str.isdigit, name.lower().replace("log2", "")))


def is_measure_name(name: str) -> bool:
    """Return whether the column `name` is a measure without a sample id."""
    sample_id, measure = _split_column_name(name)
    return bool(measure and not sample_id)


def is_star_output(rows: Sequence[Sequence[str]]) -> bool:
    """Return whether `rows` are STAR's, whose unmapped reads are equal in its three columns."""
    counters = {row[0]: [cell for cell in row[1:] if cell] for row in rows[:4]}
    counts = (counters.get(name, []) for name in ("N_unmapped", "N_multimapping"))
    return all(len(row) == len(STRANDS) and len(set(row)) == 1 for row in counts)


def select_strand(source: Source, data: Expression) -> Expression:
    """Reduce the three `STRANDS` of `data` to the one that matches the library type."""
    gene_mask = [not gene.startswith("N_") for gene in data.genes]
    counts = data.values.compress(gene_mask, axis=1)
    _, forward_count, reverse_count = (np.nansum(row, dtype=float) for row in counts)
    threshold = _MIN_STRAND_FRACTION * (forward_count + reverse_count)
    index = 1 if forward_count > threshold else 2 if reverse_count > threshold else 0
    library_type = _LIBRARY_TYPES[index]
    column = STRANDS[index]
    note = Message(
        t"The counts show that the library is {library_type}, so the values are from '{column}'. "
        t"`value_column` can choose another.",
        code="library_strand",
    )
    return replace(data.take([index]), samples=[derive_sample_id(source)]).add_notes(note)


def check_distinct_samples(source: Source, data: Expression) -> None:
    """Raise `InputError` if columns are zero in exactly the same genes, as only measures are."""
    if not 2 <= len(data.samples) <= _MAX_MEASURES or any(map(_is_numbered, data.samples)):
        return
    values = data.values
    zero_pattern_counts = Counter(
        zero_mask.tobytes()
        for zero_mask in values == 0
        if _MIN_ZERO_COUNT <= zero_mask.sum() < _MAX_ZERO_FRACTION * len(zero_mask)
    )
    has_duplicates = len({row.tobytes() for row in values}) < len(values)
    if max(zero_pattern_counts.values(), default=0) > 1 and not has_duplicates:
        names = format_cells(data.samples)
        raise source.create_error(
            t"its columns ({names}) are zero in the same genes, so they look like several "
            t"measures of one sample. Name the one to use with `value_column`, or if they are "
            t"samples, pass `orientation` genes.",
            code="ambiguous_measures",
        )
