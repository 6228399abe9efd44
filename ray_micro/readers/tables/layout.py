"""The records that the parse, infer and apply stages exchange."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from string.templatelib import Template
from typing import Protocol

from ray_micro.expression import Fields, Matrix
from ray_micro.messages import Message
from ray_micro.readers.base.options import ReadOptions, RowAxis
from ray_micro.readers.base.redaction import format_cells
from ray_micro.readers.base.source import Source
from ray_micro.readers.tables.long.encoding import EncodedColumn
from ray_micro.readers.tables.long.schemas import LongSchema

PREVIEW_ROWS = 100
"""The number of rows of a typed table, or cells of a column, that inference inspects."""


@dataclass(frozen=True)
class TablePreview:
    """The input of layout inference: the header and the first `rows` of a table, as text.

    `count_rows` may read the whole file, so only rules that need the table's shape call it.
    `name_parts` has the sample id and the measure of each column, if the header has a row of each.
    """

    source: Source
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    count_rows: Callable[[], int]
    name_parts: Sequence[tuple[str, str]] = ()


@dataclass(frozen=True)
class Measure:
    """The quantity, such as TPM, that is read from a table with several columns per sample.

    Attributes
    ----------
    name
        None for the three strand columns of one sample, among which the values decide.
    sample_ids
        The sample of each of the layout's value columns.
    is_per_transcript
        The rows are transcripts, which are summed to genes.
    """

    name: str | None
    sample_ids: list[str]
    is_per_transcript: bool = False


@dataclass(frozen=True)
class LongColumns:
    """The candidates for the sample and gene columns of a long table, in order of preference.

    Unless `is_identified`, the candidates for one of the two have only repeated values as evidence.
    If `is_ct`, the values are qPCR Ct values, which are converted to log2 expression.
    """

    schema: LongSchema
    sample_indices: Sequence[int]
    gene_indices: Sequence[int]
    is_identified: bool
    is_ct: bool


@dataclass(frozen=True)
class Layout:
    """What the rows of a table are, and the indices of its text columns and value columns."""

    row_axis: RowAxis
    text_indices: Sequence[int]
    value_indices: Sequence[int]
    notes: tuple[Message, ...] = ()
    measure: Measure | None = None
    long: LongColumns | None = None


@dataclass(frozen=True)
class TableContents:
    """The columns that a `Layout` selects, and any annotation rows above the values.

    `matrix` is samples by genes, whatever the orientation of the table. For a long layout it has
    shape (1, rows), and `encoded_columns` may replace `text_columns`.
    """

    text_columns: Sequence[list[str]]
    matrix: Matrix
    fields: Fields = field(default_factory=dict)
    notes: tuple[Message, ...] = ()
    encoded_columns: Sequence[EncodedColumn] = ()


class ParsedTable(Protocol):
    """A table whose header is parsed and whose rows are not read yet."""

    @property
    def preview(self) -> TablePreview:
        """The header and the first rows."""

    def read_contents(self, layout: Layout, options: ReadOptions) -> TableContents:
        """Read the columns that `layout` selects, within the limits of the source.

        A long layout leaves the rows unread, as it may prove wrong.
        """


def describe_row_axis(row_axis: str, reason: Template | str) -> Message:
    """Return the note that the rows are `row_axis`, with its `reason`."""
    return Message(t"Rows are {row_axis}: {reason}.", code="row_axis")


def describe_layer(layer: str, layers: Iterable[str]) -> list[Message]:
    """Return a note that `layer` was read, or no note if it is the only one of `layers`."""
    alternatives = format_cells(name for name in layers if name != layer)
    text = t"The values are from '{layer}'. `layer` can choose {alternatives} instead."
    return [Message(text, code="selected_layer")] if alternatives else []
