"""The entry points that read expression matrices and sample annotations."""

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Protocol, get_args

import numpy as np

from ray_micro.errors import InputError
from ray_micro.expression import ArrayMatrix, Expression, Preparation
from ray_micro.limits import Limits
from ray_micro.messages import Message, format_truncated_list
from ray_micro.readers.annotations.join import (
    check_shared_table,
    describe_unmatched_ids,
    find_id_columns,
    join_sample_table,
    mask_other_cohorts,
)
from ray_micro.readers.annotations.labels import extract_annotations, select_samples
from ray_micro.readers.base.cycle_thresholds import check_not_raw_ct
from ray_micro.readers.base.options import DecimalMark, Orientation, ReadOptions, ValueScale
from ray_micro.readers.base.source import Source
from ray_micro.readers.cohorts import derive_cohort_names, stack_cohorts
from ray_micro.readers.formats import load_format_reader
from ray_micro.readers.gene_files import read_gene_map
from ray_micro.readers.loader import MatrixLoader
from ray_micro.readers.tables.identifiers import generate_sample_ids
from ray_micro.readers.tables.table import SampleTable
from ray_micro.storage import InputFile

_DEFAULT_LIMITS = Limits()


class TrainedModel(Protocol):
    """The attributes of a model that the readers use."""

    @property
    def genes(self) -> Sequence[str]:
        """The gene ids that the model expects."""

    @property
    def preparation(self) -> Preparation:
        """The options that its training files were read with."""

    @property
    def rejects_raw_ct(self) -> bool:
        """Whether values in the range of raw Ct values need an explicit `scale`."""


def read_expression(
    path: str | Path | Sequence[str | Path],
    *,
    samples: str | Path | Sequence[str | Path] | None = None,
    where: Sequence[str] = (),
    orientation: Orientation = "auto",
    model: TrainedModel | None = None,
    known_genes: Sequence[str] = (),
    gene_column: str | None = None,
    gene_map: str | Path | None = None,
    value_column: str | None = None,
    annotation_columns: Sequence[str] = (),
    extract: Sequence[str] = (),
    pseudobulk: str | None = None,
    layer: str | None = None,
    sheet: str | None = None,
    decimal: DecimalMark = "auto",
    scale: ValueScale = "auto",
    limits: Limits = _DEFAULT_LIMITS,
    name: str | None = None,
) -> Expression:
    """Read an expression matrix in any supported format, from a path or a URI.

    Parameters
    ----------
    path
        A file or a directory, or a list of them. Single-sample files form one matrix. Several
        matrices are cohorts: the genes are their union, with NaN where a cohort lacks one, and the
        annotation ``cohort`` identifies them. Their values are not rescaled.
    samples
        A sample table, joined by sample id, or one for each matrix in the same order. Samples
        that are not in the table are excluded.
    where
        Conditions such as ``"split=train"``. Those on the same column are combined by OR.
    orientation
        What the rows of a table are. By default it is inferred.
    model
        The model that will classify the samples. Its genes replace `known_genes`, and its training
        `value_column`, `pseudobulk` and `where` conditions on cells become the defaults.
    known_genes
        Expected gene ids, used to infer the orientation and the gene id column. They are never
        moved to the annotations.
    gene_column
        The column of gene ids.
    gene_map
        A table that translates the file's ids: two columns, tx2gene, or a GEO platform file.
    value_column
        The measure to read if a sample has several, such as ``"NumReads"``.
    annotation_columns
        Numeric columns that are annotations, not expression values.
    extract
        Annotations to derive by regular expression, such as ``"patient=title:(P[0-9]+)"``.
    pseudobulk
        The annotation to pool single cells by, or ``"file"``, or ``"none"``.
    layer, sheet
        The matrix of an h5ad or R file, and the sheet of a workbook.
    decimal
        The decimal mark, for files in which it is ambiguous.
    scale
        ``"ct"`` converts qPCR Ct values to log2 expression, and ``"expression"`` converts nothing.
        By default qPCR exports are converted, and raw Ct values if `model` was trained on some.
    limits
        Upper bounds on the size of each file.
    name
        The name of a single matrix in messages. The default is its path.

    Returns
    -------
    Expression
        The samples in the matrix's order, with unique gene ids. Its ``notes`` report what was
        inferred, merged or excluded.

    Raises
    ------
    InputError
        If a file is unreadable or ambiguous, or exceeds `limits`.
    """
    _check_choice("orientation", orientation, get_args(Orientation))
    _check_choice("decimal", decimal, get_args(DecimalMark))
    _check_choice("scale", scale, get_args(ValueScale))
    paths = _to_list(path)
    table_sources = [Source.from_path(table_path, limits) for table_path in _to_list(samples)]
    if not paths:
        raise InputError("`path` is an empty list. Pass at least one matrix.", code="no_input")
    _check_table_count(len(table_sources), len(paths))
    known_genes = list(model.genes if model else known_genes)
    preparation = model.preparation if model else Preparation()
    map_source = None if gene_map is None else Source.from_path(gene_map, limits)
    translation = read_gene_map(map_source, known_genes) if map_source else None
    conditions = _to_list(where)
    options = ReadOptions(
        orientation=orientation,
        known_genes=translation.sources if translation else known_genes,
        model_genes=known_genes if translation else (),
        gene_column=gene_column,
        annotation_columns=_to_list(annotation_columns),
        layer=layer,
        sheet=sheet,
        decimal=decimal,
        value_column=value_column,
        training_value_column=preparation.value_column,
        scale=scale,
        training_ct_scale=preparation.ct_scale,
        where=conditions,
    )
    sources = [Source.from_path(item, limits, name if len(paths) == 1 else None) for item in paths]
    try:
        loader = MatrixLoader(
            options,
            tables=[_read_sample_table(source, ReadOptions()) for source in table_sources],
            gene_map=translation,
            excluded_locations=[item.location for item in (*table_sources, map_source) if item],
            pseudobulk=None if pseudobulk == "none" else pseudobulk,
            training_pseudobulk=preparation.pseudobulk if pseudobulk is None else None,
            training_cell_filter=preparation.cell_filter,
        )
        data = _read_study(sources, table_sources, loader)
    except MemoryError:
        names = format_truncated_list(source.name for source in sources)
        raise InputError(
            t"There is not enough memory to read {names}. Use a subset of the data, or a machine "
            t"with more memory.",
            code="out_of_memory",
        ) from None
    if model and scale == "auto" and model.rejects_raw_ct:
        check_not_raw_ct(data)
    source_names = tuple(source.name for source in (*sources, *table_sources))
    input_files = (
        *_list_opened_files("matrix", *sources),
        *_list_opened_files("samples", *table_sources),
        *_list_opened_files("gene_map", map_source),
    )
    data = replace(data, sources=source_names, input_files=input_files, where=tuple(conditions))
    data = _describe_cell_filter(data, preparation.cell_filter)
    data = extract_annotations(data, _to_list(extract))
    return select_samples(
        data, [condition for condition in conditions if condition not in loader.applied_conditions]
    )


def read_annotations(
    path: str | Path, *, where: Sequence[str] = (), sheet: str | None = None
) -> Expression:
    """Read the sample table at `path` as an `Expression` with zero genes."""
    source = Source.from_path(path, _DEFAULT_LIMITS)
    table = _read_sample_table(source, ReadOptions(sheet=sheet))
    if table.by_position:
        ids = generate_sample_ids(len(next(iter(table.columns.values()))))
    else:
        ids = table.columns[find_id_columns(table)[0]]
    samples = list(dict.fromkeys(filter(None, ids)))
    data = Expression(ArrayMatrix(np.empty((len(samples), 0), np.float32)), [], samples)
    return select_samples(join_sample_table(data, table, source.name).data, where)


def _describe_cell_filter(data: Expression, training_filter: Sequence[str]) -> Expression:
    """Add a note on the model's `training_filter`, if any, and on the cell filter of `data`."""
    if not training_filter:
        return data
    expected = format_truncated_list(training_filter, 10)
    actual = format_truncated_list(data.preparation.cell_filter, 10) or "no recorded condition"
    text = t"The model was trained on the cells with {expected}; these were selected by {actual}."
    return data.add_notes(Message(text, code="training_cell_filter"))


def _list_opened_files(role: str, *sources: Source | None) -> list[InputFile]:
    return [
        replace(file, role=role)
        for source in filter(None, sources)
        for _, file in sorted(source.opened_files.items())
    ]


def _check_choice(option: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        expected = format_truncated_list(choices)
        raise InputError(
            t"`{option}` must be one of {expected}, not {value!r}.", code="invalid_option_value"
        )


def _check_table_count(table_count: int, matrix_count: int) -> None:
    if table_count not in (0, 1, matrix_count):
        noun = "matrix" if matrix_count == 1 else "matrices"
        raise InputError(
            t"`samples` has {table_count} tables for {matrix_count} {noun}. Pass one table for all "
            t"matrices, or one for each in the same order.",
            code="table_count_mismatch",
        )


def _to_list(value: Any) -> list[Any]:
    """Convert None, one string or path, or a sequence of them to a list."""
    if value is None:
        return []
    return [value] if isinstance(value, str | PathLike) else list(value)


def _read_sample_table(source: Source, options: ReadOptions) -> SampleTable:
    return load_format_reader(source).read_sample_table(source, options)


def _read_study(
    sources: Sequence[Source], table_sources: Sequence[Source], loader: MatrixLoader
) -> Expression:
    """Load each matrix, join its sample table, and stack the matrices if there are several."""
    matrices = loader.load_matrices(sources)
    _check_table_count(len(table_sources), len(matrices))
    parts = [matrix.data for matrix in matrices]
    cohorts = derive_cohort_names([matrix.source for matrix in matrices]) if len(parts) > 1 else []
    pending_tables = {
        i: table
        for i, table in enumerate(loader.tables)
        if table.name not in loader.joined_table_names
    }
    notes = []
    if cohorts and len(table_sources) == 1 and pending_tables:
        table = _resolve_table_header(table_sources[0], pending_tables[0], parts)
        results = [
            join_sample_table(data, mask_other_cohorts(table, cohort, cohorts), source.name)
            for (source, data), cohort in zip(matrices, cohorts, strict=True)
        ]
        parts = [result.data for result in results]
        notes = check_shared_table(table.name, results)
    else:
        for i, table in pending_tables.items():
            source, data = matrices[i]
            table = _resolve_table_header(table_sources[i], table, [data])
            result = join_sample_table(data, table, source.name)
            unmatched_ids = list(result.unmatched_ids.values())
            parts[i] = result.data.add_notes(
                *describe_unmatched_ids(unmatched_ids, table.name, source.name)
            )
    data = stack_cohorts(dict(zip(cohorts, parts, strict=True))) if cohorts else parts[0]
    return data.add_notes(*notes)


def _resolve_table_header(
    source: Source, table: SampleTable, parts: Sequence[Expression]
) -> SampleTable:
    """Reread `table` with the sample ids of `parts` if its first row may be a header or data."""
    if not table.guessed_header:
        return table
    sample_ids = [sample for data in parts for sample in data.samples]
    return _read_sample_table(source, ReadOptions(known_samples=sample_ids))
