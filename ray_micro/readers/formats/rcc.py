"""NanoString RCC: the counts of one sample, in a table between two tags."""

from collections.abc import Iterator
from functools import partial
from itertools import dropwhile

from ray_micro.expression import Expression
from ray_micro.readers.base.options import ReadOptions
from ray_micro.readers.base.source import Line, Source
from ray_micro.readers.tables.matrix import read_table
from ray_micro.readers.tables.parse import parse_matrix
from ray_micro.readers.tables.table import SampleTable

_START_TAG = "<Code_Summary>"
_END_TAG = "</Code_Summary>"


def read_expression(source: Source, options: ReadOptions) -> Expression:
    """Read the counts of an RCC file."""
    return read_table(parse_matrix(source, partial(_iter_count_lines, source), options), options)


def read_sample_table(source: Source, options: ReadOptions) -> SampleTable:
    """Raise `InputError`, because an RCC file has no sample annotations."""
    raise source.create_error(
        "this is one sample's NanoString counts, not a table of samples.", code="not_sample_table"
    )


def _iter_count_lines(source: Source) -> Iterator[Line]:
    lines = dropwhile(lambda record: _START_TAG not in record[1], source.iter_lines())
    for line_number, line in lines:
        if _END_TAG in line:
            return
        if _START_TAG not in line:
            yield line_number, line
    raise source.create_error(
        "it ends before its counts do. Is the file complete?", code="truncated_file"
    )
