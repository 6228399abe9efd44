"""Read gene maps, which translate ids, and gene lists."""

from collections.abc import Sequence
from pathlib import Path

from ray_micro.genes.maps import GeneMap
from ray_micro.limits import Limits
from ray_micro.readers.assembly.gene_maps import TRANSCRIPT_COLUMN, build_gene_map, pad_rows
from ray_micro.readers.base import column_names
from ray_micro.readers.base.source import Source
from ray_micro.readers.formats import detect_format
from ray_micro.readers.tables import cells
from ray_micro.readers.tables.parse import open_table
from ray_micro.readers.tables.table import Table


def read_gene_map(source: Source, known_genes: Sequence[str] = ()) -> GeneMap:
    """Read a two-column, tx2gene or platform table, using the target that fits `known_genes`."""
    maps = [build_gene_map(source, rows, known_genes) for rows in _read_tables(source)]
    # An id that two platforms of a family file assign to different genes becomes ambiguous.
    pairs = (pair for item in maps for pair in zip(item.sources, item.targets, strict=True))
    return GeneMap.from_pairs(pairs, transcripts=any(item.transcripts for item in maps))


def read_gene_list(path: str | Path) -> list[str]:
    """Read unique gene names from plain text, a table's gene column, or a GMT file's sets."""
    source = Source.from_path(path, Limits())
    rows = pad_rows(source, _read_tables(source)[0])
    column = next((i for i, name in enumerate(rows[0]) if name and _is_id_header(name)), None)
    if column is not None:
        rows = [[row[column]] for row in rows[1:]]
    elif source.name.lower().endswith(".gmt"):
        rows = [row[2:] for row in rows]
    elif len(rows) > 1 and any(cells.is_number(cell) or " " in cell for cell in rows[1][1:]):
        rows = [row[:1] for row in rows]  # The other columns are scores or descriptions.
    genes = list(dict.fromkeys(cell for row in rows for cell in row if cell))
    if not genes:
        raise source.create_error("it lists no genes.", code="empty_gene_list")
    return genes


def _is_id_header(name: str) -> bool:
    return (
        name in column_names.GENE_ID
        or name in TRANSCRIPT_COLUMN
        or name.lower() in ("id", "name", "x")
    )


def _read_tables(source: Source) -> list[list[list[str]]]:
    """Return the rows of each table in `source`. Only a SOFT family file has several."""
    format_name = detect_format(source)
    if format_name in ("soft", "geo"):
        from ray_micro.readers.formats.soft import read_platform_tables

        if tables := list(read_platform_tables(source).values()):
            return tables
        raise source.create_error(
            "it has no platform table. Download the platform's (GPL) file.",
            code="no_platform_table",
        )
    if format_name == "excel":
        from ray_micro.readers.formats.excel import iter_first_sheet_lines

        return [list(Table(source, iter_first_sheet_lines(source), "\t").iter_rows())]
    return [list(open_table(source, source.iter_lines(), lenient=True).iter_rows())]
