"""Delimited text, such as CSV and TSV."""

from dataclasses import replace

from ray_micro.expression import Expression
from ray_micro.readers.base.options import ReadOptions
from ray_micro.readers.base.source import Source
from ray_micro.readers.base.truncation import check_last_line
from ray_micro.readers.tables.matrix import read_table
from ray_micro.readers.tables.parse import parse_matrix, parse_sample_table
from ray_micro.readers.tables.table import SampleTable


def read_expression(source: Source, options: ReadOptions) -> Expression:
    """Read the matrix of a delimited text file."""
    notes = check_last_line(source)
    data = read_table(parse_matrix(source, source.iter_lines, options, is_whole_file=True), options)
    return replace(data, notes=(*notes, *data.notes))


def read_sample_table(source: Source, options: ReadOptions) -> SampleTable:
    """Read the sample annotations of a delimited text file."""
    return parse_sample_table(source, source.iter_lines(), options)
