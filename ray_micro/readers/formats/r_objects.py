"""R's rds and rda files: a matrix, a data frame or a Bioconductor container."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ray_micro.expression import ArrayMatrix, Expression, Matrix
from ray_micro.readers.base import column_names
from ray_micro.readers.base.options import ReadOptions
from ray_micro.readers.base.redaction import format_cells
from ray_micro.readers.base.source import Source
from ray_micro.readers.base.sparse import Entries, SparseMatrix
from ray_micro.readers.formats.r_tree import Node, parse_objects
from ray_micro.readers.tables import cells, identifiers
from ray_micro.readers.tables.layout import (
    PREVIEW_ROWS,
    Layout,
    TableContents,
    TablePreview,
    describe_layer,
    describe_row_axis,
)
from ray_micro.readers.tables.matrix import read_table
from ray_micro.readers.tables.table import NoValuesError, SampleTable

_NULL = Node()


@dataclass(frozen=True)
class _Assay:
    """A matrix or a data frame, with the gene and sample metadata of its container."""

    values: Node = _NULL
    gene_ids: Node = _NULL
    gene_metadata: Node = _NULL
    sample_metadata: Node = _NULL


@dataclass(frozen=True)
class _InMemoryTable:
    """A `ParsedTable` whose `columns` are lists of strings or numeric arrays."""

    preview: TablePreview
    columns: Sequence[Any]

    @classmethod
    def from_columns(cls, source: Source, header: Sequence[str], columns: Sequence[Any]) -> Self:
        """Build a table with a preview of the first rows of `columns`."""
        rows = zip(*(_format_column(column[:PREVIEW_ROWS]) for column in columns), strict=True)
        return cls(TablePreview(source, header, list(rows), lambda: len(columns[0])), columns)

    def read_contents(self, layout: Layout, options: ReadOptions) -> TableContents:
        """Convert the columns that `layout` selects."""
        source = self.preview.source
        header = self.preview.header
        indices = layout.value_indices
        non_numeric_names = [header[i] for i in indices if isinstance(self.columns[i], list)]
        cells.check_numeric_columns(source, non_numeric_names)
        with np.errstate(over="ignore"):
            values = np.array([self.columns[i] for i in indices], np.float32)
        cells.check_finite(source, values, [header[i] for i in indices], "column")
        matrix = ArrayMatrix(values if layout.row_axis == "genes" else values.T)
        if not layout.long:
            source.limits.check_shape(source.name, *matrix.shape)
        return TableContents([_format_column(self.columns[i]) for i in layout.text_indices], matrix)


def read_expression(source: Source, options: ReadOptions) -> Expression:
    """Read the matrix of an R file that `options.layer` names, or else the largest."""
    objects = parse_objects(source)
    assays = {
        "$".join(filter(None, (object_name, assay_name))): assay
        for object_name, node in objects.items()
        for assay_name, assay in _find_assays(node).items()
    }
    if not assays:
        class_names = format_cells(map(_get_class_name, objects.values()))
        raise source.create_error(
            t"it holds {class_names}. Save a matrix, a data frame, an ExpressionSet or a "
            t"SummarizedExperiment.",
            code="unsupported_r_object",
        )
    layer = max(assays, key=lambda name: _count_values(assays[name].values))
    if options.layer:
        layer = next((name for name in assays if name.rpartition("$")[2] == options.layer), "")
        if not layer:
            layer = column_names.resolve_choice(options.layer, assays, "`layer`", kind="matrix")
    return _read_assay(source, assays[layer], options).add_notes(*describe_layer(layer, assays))


def read_sample_table(source: Source, options: ReadOptions) -> SampleTable:
    """Read the data frame with the fewest numbers, which may be a container's sample metadata."""
    frames = [
        assay.sample_metadata or assay.values
        for node in parse_objects(source).values()
        for assay in _find_assays(node).values()
    ]
    frame = min(filter(_get_columns, frames), key=_count_values, default=None)
    if frame is None:
        raise source.create_error(
            "it holds no data frame that could describe the samples.", code="not_sample_table"
        )
    columns = {name: column.to_strings() for name, column in _get_columns(frame).items()}
    if sample_ids := _get_row_names(frame):
        return SampleTable.from_annotations(source.name, sample_ids, columns)
    return SampleTable(source.name, columns)


def _get_class_name(node: Node) -> str:
    return next(iter(node["class"].to_strings()), "a list or vector")


def _find_assays(node: Node) -> dict[str, _Assay]:
    """Return the matrices of `node` by name, with the default first."""
    if node["assayData"]:  # ExpressionSet
        layers = sorted(node["assayData"].members.items(), key=lambda pair: pair[0] != "exprs")
        metadata = _Assay(
            gene_metadata=node["featureData@data"], sample_metadata=node["phenoData@data"]
        )
    elif node["assays"] and node["colData"]:  # SummarizedExperiment and its subclasses
        assay_list = node["assays@data"] or node["assays@.xData"].members.get(".->data", _NULL)
        layers = list(assay_list["listData"].members.items())
        ranges = node["rowRanges"]
        metadata = _Assay(
            gene_ids=node["NAMES"] or ranges["ranges@NAMES"] or ranges["partitioning@NAMES"],
            gene_metadata=ranges["elementMetadata"] or node["elementMetadata"],
            sample_metadata=node["colData"],
        )
    elif _get_class_name(node) in ("DGEList", "EList"):
        members = node.members
        layers = [(name, members[name]) for name in ("counts", "E") if name in members]
        metadata = _Assay(
            gene_metadata=members.get("genes", _NULL),
            sample_metadata=members.get("samples", members.get("targets", _NULL)),
        )
    else:
        return {"": _Assay(node)} if _get_shape(node) or _get_columns(node) else {}
    return {name: replace(metadata, values=values) for name, values in layers if _get_shape(values)}


def _get_shape(node: Node) -> tuple[int, ...]:
    """Return the shape of a dense or sparse matrix, or an empty tuple for other objects."""
    is_sparse = node["class"].to_strings() == ["dgCMatrix"]
    if not (is_sparse or node.is_numeric):
        return ()
    sizes = node["Dim" if is_sparse else "dim"].to_strings()
    return tuple(map(int, sizes)) if len(sizes) == 2 else ()


def _get_columns(frame: Node) -> dict[str, Node]:
    """Return the vector columns of a data.frame or an S4 DataFrame."""
    if frame["nrows"]:
        frame = frame["listData"]
    elif not frame["row.names"]:
        return {}
    return {
        name: column
        for name, column in frame.members.items()
        if column.type_name in ("STR", "REAL", "INT", "LGL") and not column["dim"]
    }


def _count_values(node: Node) -> int:
    if shape := _get_shape(node):
        return int(np.prod(shape))
    return sum(len(column.raw.value) for column in _get_columns(node).values() if column.is_numeric)


def _get_row_names(frame: Node) -> list[str]:
    names = frame["rownames"] or frame["row.names"]
    return names.to_strings() if names.type_name == "STR" else []


def _format_column(column: Any) -> list[str]:
    return column if isinstance(column, list) else list(map(cells.format_cell, column.tolist()))


def _parse_data_frame(source: Source, frame: Node) -> _InMemoryTable:
    nodes = _get_columns(frame)
    header = list(nodes)
    columns = [
        node.to_numbers() if node.is_numeric else node.to_strings() for node in nodes.values()
    ]
    if not len(columns[0]):
        raise NoValuesError
    row_names = _get_row_names(frame)
    # Beside other ids, integer row names are only the row numbers that remain after filtering.
    if all(node.is_numeric and not column_names.is_id_name(name) for name, node in nodes.items()):
        names = frame["row.names"].to_strings()
        if len(names) == len(columns[0]) and all(names) and not cells.is_row_index(names):
            row_names = names
    if row_names:
        header.insert(0, "")
        columns.insert(0, row_names)
    return _InMemoryTable.from_columns(source, header, columns)


def _read_assay(source: Source, assay: _Assay, options: ReadOptions) -> Expression:
    node = assay.values
    if not (shape := _get_shape(node)):
        return read_table(_parse_data_frame(source, node), options)
    row_count, column_count = shape
    axes = (node["dimnames"] or node["Dimnames"]).members.values()
    row_names, header = [axis.to_strings() for axis in axes] or ([], [])
    gene_ids = assay.gene_ids.to_strings() or row_names or _get_row_names(assay.gene_metadata)
    columns = {"index": gene_ids} | {
        name: column.to_strings()
        for name, column in _get_columns(assay.gene_metadata).items()
        if column.type_name != "REAL"
    }
    columns = {name: column for name, column in columns.items() if len(column) == row_count > 0}
    if not (columns and column_count):
        raise source.create_error(
            "its matrix has no row names. Set them to the gene ids.", code="no_gene_ids"
        )
    sample_ids = (
        _get_row_names(assay.sample_metadata)
        or header
        or identifiers.generate_sample_ids(column_count)
    )
    if node.is_numeric and not assay.sample_metadata:  # A plain matrix may be transposed.
        values = node.to_numbers().reshape(column_count, row_count)
        table = _InMemoryTable.from_columns(source, ["", *sample_ids], [row_names, *values])
        return read_table(table, options)
    fields = {
        name: cells.parse_annotations(column.to_strings())
        for name, column in _get_columns(assay.sample_metadata).items()
    }
    gene_ids = columns.pop(identifiers.select_gene_id_column(columns, options))
    matrix = _read_matrix(source, node, sample_ids)
    descriptions = identifiers.select_descriptions(columns)
    notes = (describe_row_axis("genes", "this is an R object"),)
    return Expression(matrix, gene_ids, sample_ids, fields, descriptions, notes)


def _read_matrix(source: Source, node: Node, sample_ids: list[str]) -> Matrix:
    """Convert a dense matrix or a dgCMatrix of genes by samples to samples by genes."""
    n_samples = len(sample_ids)
    n_genes = _get_shape(node)[0]
    with np.errstate(over="ignore"):
        values = (node if node.is_numeric else node["x"]).to_numbers().astype(np.float32)
    if node.is_numeric:
        source.limits.check_shape(source.name, n_samples, n_genes)
        values = values.reshape(n_samples, n_genes)
        cells.check_finite(source, values, sample_ids, "sample")
        return ArrayMatrix(values)

    def iter_entries() -> Iterator[Entries]:
        rows = np.repeat(np.arange(n_samples), np.diff(node["p"].raw.value))
        yield rows, node["i"].raw.value, values

    return SparseMatrix.from_entries(iter_entries, (n_samples, n_genes), len(values))
