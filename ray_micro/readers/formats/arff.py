"""Weka ARFF, dense or sparse, with one row per sample.

SciPy's reader rejects string attributes, sparse rows and repeated names, all common in gene data.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import compress

from ray_micro.expression import Expression
from ray_micro.readers.base import column_names
from ray_micro.readers.base.options import ReadOptions
from ray_micro.readers.base.source import Line, Source
from ray_micro.readers.tables.matrix import apply_layout
from ray_micro.readers.tables.parse import TextTable
from ray_micro.readers.tables.rules import build_typed_layout
from ray_micro.readers.tables.table import SampleTable, Table

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]++)\s*+(.+)", re.I)
_TOKEN = re.compile(rf"{_QUOTED}|%.*|[{{}},]|[^\s,{{}}%]++")
_SPECIAL_CHARACTER = re.compile(r"""['"%{\s]""")


def read_expression(source: Source, options: ReadOptions) -> Expression:
    """Read the matrix of an ARFF file."""
    table, numeric_mask = _parse_header(source)
    layout = build_typed_layout(table.header, numeric_mask, options, "this is an ARFF file")
    return apply_layout(TextTable.from_table(table), layout, replace(options, decimal="point"))


def read_sample_table(source: Source, options: ReadOptions) -> SampleTable:
    """Read the sample annotations of an ARFF file."""
    table, _ = _parse_header(source)
    return SampleTable(source.name, table.read_named_columns())


def _parse_header(source: Source) -> tuple[Table, list[bool]]:
    """Parse the attributes. Return the table of rows, and a mask of its numeric columns."""
    lines = (
        (line_number, text)
        for line_number, line in source.iter_lines()
        if not (text := line.strip()).startswith("%")
    )
    header = []
    numeric_mask = []
    default_row = []
    for line_number, line in lines:
        if line.lower().startswith("@data"):
            break
        if attribute := _ATTRIBUTE.fullmatch(line):
            name, data_type = attribute.groups()
            is_numeric = data_type.lower().startswith(("numeric", "real", "integer"))
            header.append(_unquote_token(name))
            numeric_mask.append(is_numeric)
            # A sparse row omits zeros, and the first value of a nominal attribute.
            first_value = [*_TOKEN.findall(data_type), "?"][1] if data_type[0] == "{" else "?"
            default_row.append("0" if is_numeric else first_value)
            # Up to a tenth of the attributes may be annotations.
            source.limits.check_table(source.name, 1, len(header) * 9 // 10)
        elif not line.lower().startswith("@relation"):
            raise source.create_error(
                "expected '@attribute NAME TYPE' or '@data'.", line_number, code="invalid_header"
            )
    numeric_names = compress(header, numeric_mask)
    n_genes = sum(not column_names.is_sample_annotation(name) for name in numeric_names)
    table = Table(source, _iter_dense_lines(source, lines, default_row, n_genes), ",", quote="'")
    if not (header and table.preview):
        raise source.create_error(
            "it has no attributes or no rows under '@data'. Is the file complete?", code="no_rows"
        )
    table.header = header
    return table, numeric_mask


def _iter_dense_lines(
    source: Source, lines: Iterator[Line], default_row: list[str], n_genes: int
) -> Iterator[Line]:
    """Yield each row as comma-separated cells, without its comment or instance weight."""
    is_size_checked = False
    for line_number, line in lines:
        if not _SPECIAL_CHARACTER.search(line):
            yield line_number, line
            continue
        tokens = [token for token in _TOKEN.findall(line) if token[0] not in ",%"]
        if len(tokens) > 3 and tokens[-3] == "{" and tokens[-1] == "}":  # the instance weight
            del tokens[-3:]
        if tokens[:1] == ["{"]:
            if not is_size_checked:
                # A short sparse row expands to many values, so the size is checked first.
                row_count = sum(text.lstrip().startswith("{") for _, text in source.iter_lines())
                source.limits.check_shape(source.name, row_count, n_genes)
                is_size_checked = True
            tokens = _expand_sparse_row(source, line_number, tokens, default_row)
        yield line_number, ",".join(map(_requote_token, tokens))


def _expand_sparse_row(
    source: Source, line_number: int, tokens: list[str], default_row: list[str]
) -> list[str]:
    indices = tokens[1:-1:2]
    values = tokens[2:-1:2]
    row = default_row.copy()
    has_valid_indices = all(
        re.fullmatch("[0-9]{1,9}", index) and int(index) < len(row) for index in indices
    )
    if not (tokens[-1] == "}" and len(indices) == len(values) and has_valid_indices):
        raise source.create_error(
            "expected a sparse row like {0 1.5, 7 ALL}.", line_number, code="invalid_sparse_row"
        )
    for index, value in zip(indices, values, strict=True):
        row[int(index)] = value
    return row


def _unquote_token(token: str) -> str:
    return re.sub(r"\\(.)", r"\1", token[1:-1]) if re.fullmatch(_QUOTED, token) else token


def _requote_token(token: str) -> str:
    """Convert ARFF's backslash escapes in `token` to CSV's doubled quotes."""
    return "'" + _unquote_token(token).replace("'", "''") + "'" if token[0] in "'\"" else token
