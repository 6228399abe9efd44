"""The options with which every command reads its FILE arguments."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Literal

import click

from ray_micro.cli.options import group_options

if TYPE_CHECKING:
    from ray_micro.expression import Expression
    from ray_micro.model.model import Model


@dataclass(frozen=True)
class ReadingOptions:
    """The keyword arguments of `read_expression`, as parsed from the command line."""

    samples: str | tuple[str, ...] | None = None
    where: tuple[str, ...] = ()
    orientation: Literal["auto", "genes", "samples"] = "auto"
    gene_column: str | None = None
    gene_map: str | None = None
    value_column: str | None = None
    annotation_columns: tuple[str, ...] = ()
    extract: tuple[str, ...] = ()
    pseudobulk: str | None = None
    layer: str | None = None
    sheet: str | None = None
    decimal: Literal["auto", "point", "comma"] = "auto"
    scale: Literal["auto", "ct", "expression"] = "auto"

    def read_files(self, files: Sequence[str], model: Model | None = None) -> Expression:
        """Read `files` as one matrix or as cohorts, with the reading settings of `model` if set."""
        from ray_micro.readers import read_expression

        return read_expression(files, model=model, **asdict(self))

    def list_input_paths(self, *other_paths: str | None) -> list[str]:
        """Return the paths that a command reads: `other_paths`, sample tables and the gene map."""
        sample_tables = [self.samples] if isinstance(self.samples, str) else self.samples or ()
        return [path for path in (*other_paths, *sample_tables, self.gene_map) if path]


reading_options = group_options(
    "reading",
    ReadingOptions,
    click.option(
        "--samples",
        metavar="FILE",
        multiple=True,
        help="Sample table, joined by sample id. One for all FILEs, or one for each.",
    ),
    click.option(
        "--where",
        metavar="COLUMN=VALUE",
        multiple=True,
        help="Keep only the matching samples. Repeat it for more values or columns.",
    ),
    click.option(
        "--orientation",
        type=click.Choice(["auto", "genes", "samples"]),
        default="auto",
        help="Whether the rows of FILE are genes or samples. auto infers it.",
    ),
    click.option("--gene-column", metavar="COLUMN", help="Column that holds the gene ids."),
    click.option(
        "--gene-map",
        metavar="FILE",
        help="A tx2gene table, a GEO platform file, or two columns: the id in FILE, the id to use.",
    ),
    click.option(
        "--value-column",
        metavar="COLUMN",
        help="Column to read if each sample has several quantities, such as NumReads.",
    ),
    click.option(
        "--pseudobulk",
        metavar="COLUMN|file|none",
        help="Aggregate single cells into one sample per donor, or per file.",
    ),
    click.option(
        "--extract",
        metavar="NEW=COLUMN:PATTERN",
        multiple=True,
        help="Extract an annotation from another, or from the sample ids (COLUMN sample). "
        "Repeatable.",
    ),
    click.option(
        "--annotation",
        "annotation_columns",
        metavar="COLUMN",
        multiple=True,
        help="A numeric column of FILE that is an annotation, not expression. Repeatable.",
    ),
    click.option("--layer", metavar="NAME", help="Layer or assay of an h5ad or R file."),
    click.option("--sheet", metavar="NAME", help="Sheet of a workbook, if several hold a matrix."),
    click.option(
        "--decimal",
        type=click.Choice(["auto", "point", "comma"]),
        default="auto",
        help="Decimal separator, if the values are ambiguous.",
    ),
    click.option(
        "--scale",
        type=click.Choice(["auto", "ct", "expression"], case_sensitive=False),
        default="auto",
        help="ct converts qPCR Ct values to log2 expression. auto recognises qPCR exports.",
    ),
)
