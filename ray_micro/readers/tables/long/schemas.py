"""The column names and conventions of each kind of long table, as data."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ray_micro.readers.base import column_names
from ray_micro.readers.base.column_names import NamePattern
from ray_micro.readers.base.cycle_thresholds import CONTROL_SAMPLE

# The range of the width of a long table.
MIN_COLUMNS = 3
MAX_COLUMNS = 256


class RowFilter(NamedTuple):
    """Excludes the rows whose cell in a matching `column` matches `value`."""

    column: NamePattern
    value: NamePattern


class LongSchema(NamedTuple):
    """One kind of long table.

    Attributes
    ----------
    value_columns, gene_columns
        The names of these columns, in order of preference.
    row_filters
        The rows that are controls, or that the operator omitted.
    has_wells
        Rows with the same sample and gene are replicate wells. Rows may end early, and a footer
        may follow them.
    """

    description: str
    value_columns: tuple[NamePattern, ...] = ()
    gene_columns: tuple[NamePattern, ...] = ()
    row_filters: tuple[RowFilter, ...] = ()
    has_wells: bool = False


SAMPLE_COLUMN = (
    column_names.SAMPLE_ID
    | column_names.PATIENT
    | NamePattern(r"(tumou?r)?sample(no|number|barcode)|(library|file)(id|name)?")
)
CONDITION_COLUMN = (
    column_names.LABEL
    | column_names.SAMPLE_ANNOTATION
    | column_names.PATIENT
    | NamePattern(r"sample(id|name)?|visit|timepoint|day|week|tissue|biological(group|set)(name)?")
)
"""Rows that differ in one of these columns are different samples, not replicates."""
_CYCLE = "c(r?t|q|p|\u0442)"  # StepOne writes Ct with a Cyrillic letter.
_CT_COLUMN = NamePattern(rf"{_CYCLE}(value|d?rn?|cycles?)?")
_MEAN_CT_COLUMN = NamePattern(rf"{_CYCLE}(mean|avg)|(mean|avg){_CYCLE}")
RAW_CT_COLUMN = _CT_COLUMN | _MEAN_CT_COLUMN
DELTA_CT_COLUMN = NamePattern(rf"(mean|avg)?(d|delta|δ){{1,2}}{_CYCLE}(mean)?")
WELL_COLUMN = NamePattern("well(position|id)?|pos(ition)?|chamberid")
CALL_COLUMN = NamePattern("(ct)?call")
FAILED_CALL = NamePattern("fail(ed)?|negative")

_OLINK_SCHEMA = LongSchema(
    "an Olink export",
    value_columns=(NamePattern("npx"), NamePattern("(pcnormalized|ext)npx|quantifiedvalue")),
    gene_columns=(NamePattern("assay"), NamePattern("olinkid|uniprot")),
    row_filters=(
        RowFilter(NamePattern("sampletype"), NamePattern("(plate|negative|sample)control")),
        RowFilter(NamePattern("sampleid"), NamePattern("controlsample.*")),
        RowFilter(NamePattern("assaytype"), NamePattern("(ext|inc|amp)ctrl")),
    ),
)
QPCR_SCHEMA = LongSchema(
    "a qPCR export",
    value_columns=(_CT_COLUMN, _MEAN_CT_COLUMN, DELTA_CT_COLUMN, NamePattern("rq")),
    gene_columns=(
        NamePattern("(target|detector)(name)?"),
        # Fluidigm names the assay column after its dye.
        NamePattern(
            "assay(name|id)?|(evagreen|sybr(green)?|(fam|vic)(mgb|tamra|nonfluorescent)?)name"
        ),
    ),
    row_filters=(
        RowFilter(NamePattern("omit(ted)?|excluded?"), NamePattern("true|checked|yes")),
        RowFilter(NamePattern("included?"), NamePattern("false|no")),
        RowFilter(
            NamePattern("task|content|(sample|well)?type"), CONTROL_SAMPLE | NamePattern("nac")
        ),
        RowFilter(NamePattern("sample(name|id)?|name"), CONTROL_SAMPLE),
    ),
    has_wells=True,
)
GENERIC_SCHEMA = LongSchema(
    "a long table",
    gene_columns=(
        column_names.GENE_ID,
        NamePattern("(assay|analyte|(bio)?marker|detector)(name|id)?|targetname"),
    ),
)


def find_columns(header: Sequence[str], patterns: Iterable[NamePattern]) -> list[int]:
    """Return the indices of the names in `header` that match, in the order of `patterns`."""
    matches = (i for pattern in patterns for i, name in enumerate(header) if name in pattern)
    return list(dict.fromkeys(matches))


def is_instrument_header(row: Sequence[str]) -> bool:
    """Return whether `row` names a sample column and an instrument's gene and value columns."""
    return (
        len(row) <= MAX_COLUMNS
        and bool(find_sample_columns(row))
        and detect_schema(row) is not GENERIC_SCHEMA
    )


def is_untargeted_header(row: Sequence[str]) -> bool:
    """Return whether `row` is the header of a LightCycler 480 export, which has no gene column."""
    return {"pos", "name", "cp", "concentration"} <= set(map(str.casefold, row[:MAX_COLUMNS]))


def find_sample_columns(header: Sequence[str]) -> list[int]:
    """Return the columns that are named for samples. Beside a well's position, "Name" is too."""
    indices = find_columns(header, [SAMPLE_COLUMN])
    if indices or not find_columns(header, [WELL_COLUMN]):
        return indices
    return find_columns(header, [NamePattern("name")])


def detect_schema(header: Sequence[str]) -> LongSchema:
    """Return the instrument schema whose value and gene columns are in `header`, or the generic."""
    for schema in _OLINK_SCHEMA, QPCR_SCHEMA:
        gene_columns = (*schema.gene_columns, column_names.GENE_ID)
        if find_columns(header, schema.value_columns) and find_columns(header, gene_columns):
            return schema
    return GENERIC_SCHEMA
