"""Conversion of text cells to numbers, annotations and missing values."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.csv

from ray_micro.arrays import Floats
from ray_micro.errors import InputError
from ray_micro.messages import Sensitive
from ray_micro.readers.base.redaction import format_cells
from ray_micro.readers.base.source import Source

COMMON_NULL_VALUES = ["", "NA", "null", "NULL", "N/A", "#N/A", "na", "?", "Undetermined"]
# Missing, unless the values are read as Ct values. As an annotation, it may be a class.
NON_DETECTS = frozenset(["undetermined", "undet.", "no ct", "no cq", "no cp"])
_NULL_VALUES = frozenset(["", "na", "n/a", "nan", "null", "#n/a", "<na>", "?"])
_NOT_RECORDED = re.compile(
    r"'?-{2,3}|\[(discrepancy|unknown)\]|\[?not[ _]"
    r"(reported|recorded|available|applicable|evaluated|collected|provided|allowed to collect)\]?"
)
_NUMBER = re.compile(r"[-+]?(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d++)?", re.ASCII)
_NUMBER_LIKE = re.compile(r"[-+\u2212]?(?:[.,]?\d[\d.,' \xa0\u202f]*+(?:e[-+]?\d++)?|inf)", re.I)
_THOUSANDS_GROUPED = re.compile(r"-?[1-9]\d{0,2}(?:[.,]\d{3})+")
_INFINITE_VALUE = (
    "is infinite or too large. If it is the logarithm of 0, use log2(x + 1) or raw values."
)
_MAX_FLOAT32 = float(np.finfo(np.float32).max)


def is_missing(cell: str) -> bool:
    """Return whether `cell` is a spelling of a missing value."""
    return cell.lower() in _NULL_VALUES


def is_number(cell: str) -> bool:
    """Return whether `cell` is a number in the notation of any locale."""
    return _NUMBER_LIKE.fullmatch(cell) is not None


def is_text(cell: str) -> bool:
    """Return whether `cell` is neither a number nor a missing value."""
    return not (is_number(cell) or is_missing(cell) or cell.lower() in NON_DETECTS)


def is_text_column(column: Sequence[str]) -> bool:
    """Return whether `column` has more distinct texts than numbers.

    A text that repeats among numbers, such as "<LOD", is an invalid value in a numeric column.
    """
    if all(map(is_number, column[:3])):
        return False
    return len(set(filter(is_text, column))) > sum(map(is_number, column))


def is_row_index(column: Sequence[str]) -> bool:
    """Return whether `column` numbers the rows from 0 or 1, as pandas and R write them."""
    return any(
        all(cell == str(index) for index, cell in enumerate(column, start)) for start in (0, 1)
    )


def parse_annotations(cells: Iterable[str]) -> list[str | None]:
    """Return `cells` with None for missing values, and Python's ``b'ALL'`` as ``ALL``."""
    texts = list(cells)
    values = {text: _parse_annotation(text) for text in set(texts)}
    if not values.keys().isdisjoint(("++", "+-", "-+")):
        values["--"] = "--"  # a double negative, not GDC's placeholder
    return [values[text] for text in texts]


def _parse_annotation(cell: str) -> str | None:
    if is_missing(cell) or _NOT_RECORDED.fullmatch(cell.lower()):
        return None
    return cell[2:-1] if cell.startswith("b'") and cell.endswith("'") else cell


def format_cell(value: object) -> str:
    """Format a typed `value` as a text file would: 7.0 as "7", and None as an empty string."""
    if isinstance(value, float):
        return str(value).removesuffix(".0")
    return "" if value is None else str(value).strip()


def parse_number(cell: str, decimal_mark: str) -> float:
    """Return the value of `cell`, or NaN if it is missing.

    The message of the `InputError` has no subject: the caller adds the cell and its location.
    """
    cell = cell.strip()
    if is_missing(cell) or cell.lower() in NON_DETECTS:
        return np.nan
    text = cell.replace("\u2212", "-")
    if decimal_mark == ",":
        text = text.translate(str.maketrans(",.", ".,"))
    if _NUMBER.fullmatch(text) or text.lower() in ("inf", "-inf", "+inf"):
        if abs(value := float(text)) > _MAX_FLOAT32:
            raise InputError(_INFINITE_VALUE, code="infinite_value")
        return value
    if is_number(cell):
        raise InputError(
            t"is not a number with the decimal mark '{decimal_mark}'. Save the file with one "
            t"decimal mark and no thousands separators, or set `decimal`.",
            code="invalid_number_format",
        )
    raise InputError(
        "is not a number. Correct it or write NA; if the column holds no expression values, "
        "name it with `annotation_columns`.",
        code="non_numeric_value",
    )


def parse_number_rows(
    rows: Sequence[str], width: int, delimiter: str, decimal_mark: str, null_values: list[str]
) -> Floats | None:
    """Parse `rows` to a float32 array of shape (len(rows), width), or None if one is irregular.

    Arrow has an overhead for each column, so the values are parsed as one long column. Each row
    is terminated with an infinity, which is not a valid value and so exposes a ragged row.
    """
    text = np.frombuffer("\ninf\n".join([*rows, ""]).encode(), np.uint8)
    # Replaces delimiters with newlines: several times faster than str.replace, and without the GIL.
    buffer = (text == ord(delimiter)).view(np.uint8)
    buffer *= (ord("\n") - ord(delimiter)) % 256
    buffer += text
    try:
        column = pyarrow.csv.read_csv(
            pa.BufferReader(buffer),
            pyarrow.csv.ReadOptions(column_names=["x"], use_threads=False, block_size=len(buffer)),
            pyarrow.csv.ParseOptions(delimiter="\x1f", quote_char=False, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(
                column_types={"x": pa.float32()},
                null_values=null_values,
                decimal_point=decimal_mark,
            ),
        )
    except pa.ArrowInvalid:
        return None
    if len(column) != len(rows) * (width + 1):
        return None
    values = np.ascontiguousarray(to_float_array(column).reshape(len(rows), -1)[:, :-1])
    return None if np.isinf(values).any() else values


def to_float_array(table: pa.Table) -> Floats:
    """Return a numeric `table` as float32 with NaN for nulls, without importing pandas."""
    blocks = [batch.to_tensor(null_to_nan=True).to_numpy() for batch in table.to_batches()]
    with np.errstate(over="ignore"):
        return np.concatenate(blocks, dtype=np.float32)


def check_finite(source: Source, values: Floats, row_ids: Sequence[str], row_kind: str) -> None:
    """Raise `InputError` for the first row of `values` that has an infinite value."""
    if (infinite_mask := np.isinf(values).any(axis=1)).any():
        row_id = format_cells([row_ids[int(infinite_mask.argmax())]])
        raise source.create_error(
            t"{row_kind} {row_id} has a value that {_INFINITE_VALUE}", code="infinite_value"
        )


def infer_decimal_mark(source: Source, cells: Sequence[str], delimiter: str) -> str:
    """Return the decimal mark of `cells`. Raise `InputError` if it may separate thousands."""
    comma_cells = [cell for cell in cells if "," in cell and is_number(cell)]
    point_cells = [cell for cell in cells if "." in cell and is_number(cell)]
    # Locales with a decimal comma delimit cells with semicolons.
    default_mark = "," if delimiter == ";" else "."
    mark = default_mark
    if len(comma_cells) != len(point_cells):
        mark = "," if len(comma_cells) > len(point_cells) else "."
    marked_cells = comma_cells if mark == "," else point_cells
    if not (marked_cells and all(map(_THOUSANDS_GROUPED.fullmatch, marked_cells))):
        return mark

    # A table of counts can contain both 25 and 1.500; a table of decimals does not.
    has_integers = any(cell.isdigit() and cell != "0" for cell in cells)
    has_trailing_zero = any(cell.endswith("0") for cell in marked_cells)
    is_unexpected = mark != default_mark
    if (has_integers and (has_trailing_zero or is_unexpected)) or (is_unexpected and mark == ","):
        example = Sensitive(f"'{marked_cells[0]}'")
        mark_name = "comma" if mark == "," else "point"
        raise source.create_error(
            t"in {example}, the '{mark}' may be a decimal mark or a thousands separator. "
            t"Pass `decimal` {mark_name} if it is the decimal mark; otherwise save the file "
            t"without separators.",
            code="ambiguous_decimal_mark",
        )
    return mark


def check_numeric_columns(source: Source, non_numeric_names: Sequence[str]) -> None:
    """Raise `InputError` if a typed table stores any value columns as text."""
    if non_numeric_names:
        names = format_cells(non_numeric_names)
        raise source.create_error(
            t"column {names} is not stored as numbers. Convert it, or if it holds no expression "
            t"values, name it with `annotation_columns`.",
            code="non_numeric_column",
        )
