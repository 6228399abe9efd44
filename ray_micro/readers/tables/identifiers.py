"""Selection of the id and description columns of a table, and ids for samples that have none."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath
from urllib.parse import unquote

import numpy as np

from ray_micro.genes.matching import match_genes
from ray_micro.readers.base import column_names
from ray_micro.readers.base.options import ReadOptions
from ray_micro.readers.base.quantifiers import get_sample_stem, strip_tenx_suffix
from ray_micro.readers.base.redaction import format_cells
from ray_micro.readers.base.source import Source
from ray_micro.readers.tables import cells
from ray_micro.readers.tables.layout import PREVIEW_ROWS
from ray_micro.readers.tables.long.schemas import CONDITION_COLUMN
from ray_micro.storage import get_scheme, redact_location

UNNAMED_FIRST_COLUMN = "column 1"
"""The name that `deduplicate_names` gives to a first column without one."""
_MAX_PROBES_PER_GENE = 4
_MIN_REPEATED_IDS = 3
_MIN_REPEATED_FRACTION = 0.9
_MAX_LONG_VALUE_COLUMNS = 2

type TextColumns = Mapping[str, Sequence[str]]


def generate_sample_ids(n_samples: int) -> list[str]:
    """Return the ids ``sample1``, ``sample2`` and so on."""
    return [f"sample{number}" for number in range(1, n_samples + 1)]


def derive_sample_id(source: Source) -> str:
    """Return the stem of the file name of `source`, or its directory if that name is generic."""
    for path_text in source.name, redact_location(source.location):
        run_path = strip_tenx_suffix(path_text)
        if run_path != path_text and (run_name := PurePosixPath(run_path).name.strip(".")):
            return unquote(run_name) if get_scheme(path_text) else run_name
    file_name = PurePosixPath(source.name).name
    path = PurePosixPath(source.name if "/" in source.name else source.location)
    directory_name = path.parent.name if path.name == file_name else ""
    return get_sample_stem(source.name) or directory_name or file_name.split(".")[0]


def select_gene_id_column(columns: TextColumns, options: ReadOptions) -> str:
    """Return the name of the gene id column.

    It is `options.gene_column`, or the best match for `options.known_genes`, or else the first
    column that is neither a description nor a row index.
    """
    if options.gene_column:
        return column_names.resolve_choice(options.gene_column, columns, "`gene_column`")

    has_probe_ids = len(columns) > 1 and any(
        name in column_names.GENE_ID and not has_few_ids(column) for name, column in columns.items()
    )

    def score_column(name: str) -> tuple[int, bool, bool, bool]:
        match_count = int(np.sum(match_genes(options.known_genes, columns[name]) >= 0))
        is_index = cells.is_row_index(columns[name]) and name not in column_names.GENE_ID
        is_description = name in column_names.DESCRIPTION or name in column_names.GENE_ANNOTATION
        is_coarse = has_probe_ids and has_few_ids(columns[name])
        # Row numbers match Entrez ids by coincidence.
        return 0 if is_index else match_count, not is_description, not is_index, not is_coarse

    return max(columns, key=score_column) if len(columns) > 1 else next(iter(columns))


def has_few_ids(column: Sequence[str]) -> bool:
    """Return whether most ids in `column` have more rows than a gene commonly has probes."""
    counts = _count_ids(column)
    return 2 * sum(count > _MAX_PROBES_PER_GENE for count in counts.values()) > len(counts)


def _count_ids(column: Sequence[str]) -> Counter[str]:
    counts = Counter(column)
    for placeholder in ("", "NA", "---"):
        del counts[placeholder]
    return counts


def check_repeated_ids(
    source: Source,
    gene_ids: Sequence[str],
    other_columns: TextColumns,
    n_samples: int,
    options: ReadOptions,
) -> None:
    """Raise `InputError` if rows with the same id may be different samples, not probes.

    That is so if there are few ids, or if nearly every id repeats, and the table has at most two
    value columns or another column that could name the samples. `gene_column` declares them
    probes, unless that column has the name of a sample annotation.
    """
    if len(set(gene_ids)) == len(gene_ids):
        return
    counts = _count_ids(gene_ids)
    repeated_count = sum(count > 1 for count in counts.values())
    is_regular = repeated_count >= max(_MIN_REPEATED_IDS, _MIN_REPEATED_FRACTION * len(counts))
    is_coarse = has_few_ids(gene_ids)
    if not (is_regular or is_coarse):
        return
    differing_names = [
        name
        for name, column in other_columns.items()
        if len(set(zip(gene_ids, column, strict=True))) > len(set(gene_ids))
        and not cells.is_row_index(column)
    ]
    for name in differing_names:
        is_id = column_names.is_id_name(name) or name == UNNAMED_FIRST_COLUMN
        if is_id and 2 * len(set(other_columns[name])) > len(gene_ids):
            return  # It identifies the probes or transcripts.
    if options.gene_column and not any(name in CONDITION_COLUMN for name in differing_names):
        return
    if not (is_coarse or differing_names or n_samples <= _MAX_LONG_VALUE_COLUMNS):
        return
    text = t"it has {len(gene_ids):,} rows, but only {len(counts):,} gene ids. "
    if names := format_cells(differing_names):
        text += t"Rows with the same id differ in {names}. "
    raise source.create_error(
        text + t"If it is a long table, name its columns 'sample', 'gene' and 'value'. If the "
        t"rows are replicate probes, name the id column with `gene_column` to average them.",
        code="repeated_gene_ids",
    )


def select_descriptions(columns: TextColumns) -> Sequence[str]:
    """Return the column that best describes the genes, or an empty tuple."""
    text_names = [name for name in columns if cells.is_text_column(columns[name][:PREVIEW_ROWS])]
    candidates = [name for name in text_names if name in column_names.DESCRIPTION] or [
        name for name in text_names if name not in column_names.GENE_ANNOTATION
    ]
    return columns[candidates[0]] if candidates else ()


def select_sample_id_column(columns: TextColumns, options: ReadOptions) -> str | None:
    """Return the name of the sample id column, or None if no column qualifies."""
    known_samples = set(options.known_samples)
    first_name = next(iter(columns), "")

    def is_unique(name: str) -> bool:
        return len(set(columns[name])) == len(columns[name])

    def is_candidate_column(name: str) -> bool:
        return (
            name in column_names.SAMPLE_ID
            or name in column_names.GENERIC_ID
            or name == UNNAMED_FIRST_COLUMN
            or (name in column_names.PATIENT and is_unique(name))
            or (
                name == first_name
                and is_unique(name)
                and not column_names.is_sample_annotation(name)
            )
        )

    def score_column(name: str) -> tuple[bool, int, bool, bool]:
        has_id_name = name in column_names.SAMPLE_ID
        is_index = (
            cells.is_row_index(columns[name])
            and not has_id_name
            and name not in column_names.PATIENT
        )
        match_count = len(known_samples.intersection(columns[name]))
        return not is_index, match_count, has_id_name, is_unique(name)

    return max(filter(is_candidate_column, columns), key=score_column, default=None)
