"""Build a gene map from the rows of a two-column, tx2gene or platform table."""

import re
from collections.abc import Sequence

from ray_micro.genes.ids import is_transcript_list
from ray_micro.genes.maps import GeneMap
from ray_micro.genes.matching import match_genes
from ray_micro.readers.base.column_names import NamePattern
from ray_micro.readers.base.redaction import format_cells
from ray_micro.readers.base.source import Source
from ray_micro.readers.tables import cells
from ray_micro.readers.tables.table import get_row_width

TRANSCRIPT_COLUMN = NamePattern(
    r"(ensembl)?(transcript|tx)(stable)?(ids?|names?)?(version)?|targetid"
)
_PROBE_COLUMN = NamePattern(r"id(ref)?|ilmnid|probe(set)?(id|name)?")
# The columns of a platform table that identify a probe's gene, in order of preference.
_TARGET_COLUMNS = (
    NamePattern(r"(hgnc|hugo|mgi)?(gene)?symbols?|ilmngene|geneassignment"),
    NamePattern(r"(entrez|ensembl|ens)?gene(stable)?(id)?|entrez(id)?|ensembl(id)?|orf"),
    NamePattern(r"(external|ext)?gene(name)?"),
)
_MAX_TX2GENE_COLUMNS = 4
_EMPTY_TARGETS = ("", "---", "-")


def build_gene_map(source: Source, rows: list[list[str]], known_genes: Sequence[str]) -> GeneMap:
    """Map the key column of `rows` to the target column that best matches `known_genes`."""
    rows = pad_rows(source, rows)
    header = rows[0]
    columns = list(zip(*rows, strict=True))
    if len(header) < 2:
        raise source.create_error(
            "a gene map requires two columns: the id in the matrix, then the id to use.",
            code="gene_map_single_column",
        )
    key_index = _find_key_column(header)
    other_indices = [i for i, name in enumerate(header) if i != key_index and name]
    target_indices = [i for names in _TARGET_COLUMNS for i in other_indices if header[i] in names]
    transcripts = header[key_index] in TRANSCRIPT_COLUMN
    if len(header) <= _MAX_TX2GENE_COLUMNS and (
        transcripts or is_transcript_list(columns[key_index])
    ):
        target_indices = sorted(target_indices) or other_indices
    if not target_indices and len(header) == 2:
        target_indices = other_indices
    if not target_indices:
        names = format_cells(header, 10)
        raise source.create_error(
            t"none of its columns ({names}) has a recognized gene column name. Save two columns: "
            t"the id in the matrix, then the id to use.",
            code="no_gene_map_target",
        )
    target_index = max(
        target_indices, key=lambda i: (match_genes(known_genes, columns[i]) >= 0).sum()
    )
    pairs = (
        (source_id, target_id)
        for source_id, cell in zip(columns[key_index], columns[target_index], strict=True)
        if source_id
        for target_id in _parse_targets(cell)
    )
    return GeneMap.from_pairs(pairs, transcripts)


def pad_rows(source: Source, rows: list[list[str]]) -> list[list[str]]:
    """Return `rows` with equal lengths, and without any title rows."""
    width = max(map(get_row_width, rows))
    while len(rows) > 2 and get_row_width(rows[0]) == 1 and get_row_width(rows[-1]) > 1:
        del rows[0]
    source.limits.check_table(source.name, len(rows), width)
    return [(row + [""] * (width - len(row)))[:width] for row in rows]


def _find_key_column(header: Sequence[str]) -> int:
    """Return the index of the column of source ids: probes, transcripts, or else the first."""
    if header[0] in _PROBE_COLUMN:
        return 0
    index = next((i for i, name in enumerate(header) if name in TRANSCRIPT_COLUMN), 0)
    has_r_row_names = not header[0] and len(header) > 2
    return 1 if has_r_row_names and index == 0 else index


def _parse_targets(cell: str) -> list[str]:
    """Return the genes in `cell`: both of "A /// B", and A of Affymetrix's "NM_1 // A // title"."""
    if "//" not in cell:
        return [] if cell in _EMPTY_TARGETS or cells.is_missing(cell) else [cell]
    assignments = (re.split(r" *// *", text.strip()) for text in cell.split("///"))
    return [gene for fields in assignments for gene in _parse_targets(fields[:2][-1])]
