"""Load input files and directories as matrices with validated sample and gene ids."""

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import PurePosixPath
from threading import Lock
from typing import NamedTuple

from ray_micro.errors import InputError
from ray_micro.expression import Expression
from ray_micro.genes.maps import GeneMap
from ray_micro.messages import Message, format_truncated_list
from ray_micro.readers.annotations.join import join_sample_table, list_candidate_ids
from ray_micro.readers.annotations.labels import get_condition_column
from ray_micro.readers.assembly.identifiers import (
    apply_gene_map,
    clean_gene_ids,
    clean_sample_ids,
    resolve_gencode_ids,
)
from ray_micro.readers.assembly.pseudobulk import infer_donor_column, pool_cells, select_cells
from ray_micro.readers.assembly.sample_files import (
    check_same_measure,
    merge_sample_files,
    split_sample_file,
)
from ray_micro.readers.base.cycle_thresholds import convert_ct_matrix, is_training_ct_scale
from ray_micro.readers.base.discovery import (
    MATRIX_MARKET_SUFFIXES,
    DirectoryContents,
    describe_unread_entries,
    find_tenx_sibling,
    scan_directory,
)
from ray_micro.readers.base.options import ReadOptions
from ray_micro.readers.base.sample_ids import pair_ids
from ray_micro.readers.base.source import Source
from ray_micro.readers.base.sparse import SparseMatrix
from ray_micro.readers.cohorts import derive_cohort_names
from ray_micro.readers.formats import detect_format, load_format_reader
from ray_micro.readers.tables.identifiers import derive_sample_id
from ray_micro.readers.tables.nanostring import is_plexset_lane
from ray_micro.readers.tables.table import NoValuesError, SampleTable

_THREAD_COUNT = 3
_GENE_LIST_CACHE_SIZE = 8
_MAX_CELL_IDS_TO_MATCH = 1000
_AUXILIARY_FILE = re.compile(
    r"(?i)/((readme|manifest|md5(sums?)?)([ ._-][^/]*)?|annotations\.txt)$"
)


class NoMatrixError(InputError):
    """The file contains no expression values. `read_annotations` reads its annotations."""


class LoadedMatrix(NamedTuple):
    """A matrix, and the file or directory that it was read from."""

    source: Source
    data: Expression

    @property
    def is_sample_file(self) -> bool:
        """Whether it is one sample or one PlexSet lane, and so cannot be a cohort."""
        return len(self.data.samples) == 1 or is_plexset_lane(self.data)


class _Input(NamedTuple):
    """An input path, and the files that were read for it."""

    source: Source
    files: list[LoadedMatrix]

    @property
    def is_single_sample(self) -> bool:
        """Whether the input is one sample file."""
        return len(self.files) == 1 and self.files[0].is_sample_file


@dataclass
class MatrixLoader:
    """Reads the matrices of one study.

    Attributes
    ----------
    tables
        The sample tables: none, one for all paths, or one for each path.
    excluded_locations
        The locations of other inputs, which are skipped if they are in an input directory.
    pseudobulk, training_pseudobulk
        The column to pool cells by: the caller's, and the one that the model was trained with.
    training_cell_filter
        The conditions that selected the model's training cells.
    applied_conditions, joined_table_names
        The conditions in `options.where` and the `tables` that were applied to cells before
        pooling, and so must not be applied to the pooled samples.
    """

    options: ReadOptions
    tables: Sequence[SampleTable]
    gene_map: GeneMap | None
    excluded_locations: Sequence[str]
    pseudobulk: str | None
    training_pseudobulk: str | None
    training_cell_filter: Sequence[str]
    applied_conditions: set[str] = field(default_factory=set)
    joined_table_names: set[str] = field(default_factory=set)
    _gene_lists: list[list[str]] = field(default_factory=list)
    _lock: Lock = field(default_factory=Lock)

    def load_matrices(self, sources: Sequence[Source]) -> list[LoadedMatrix]:
        """Return a matrix for each of `sources`. Single-sample files are merged into one."""
        inputs = self._read_inputs(sources)
        if self.options.scale == "ct":
            _check_same_ct_scale([file for item in inputs for file in item.files])
        if len(self.tables) <= 1:
            inputs = _group_single_sample_inputs(inputs)
        return [
            matrix
            for source, files in inputs
            for matrix in self._assemble_matrices(source, files, has_other_inputs=len(inputs) > 1)
        ]

    def _read_inputs(self, sources: Sequence[Source]) -> list[_Input]:
        directories = [scan_directory(source, self.excluded_locations) for source in sources]
        tables = [self._get_table(i) for i in range(len(sources))]
        file_indices = [i for i, contents in enumerate(directories) if contents is None]
        file_results = iter(
            self._read_files([sources[i] for i in file_indices], [tables[i] for i in file_indices])
        )
        inputs = []
        for source, contents, table in zip(sources, directories, tables, strict=True):
            if contents is not None:
                inputs.append(_Input(source, self._read_directory(source, contents, table)))
            elif isinstance(result := next(file_results), InputError):
                raise result
            else:
                inputs.append(_Input(source, [LoadedMatrix(source, result)]))
        return inputs

    def _get_table(self, input_index: int) -> SampleTable | None:
        return self.tables[input_index % len(self.tables)] if self.tables else None

    def _assemble_matrices(
        self, source: Source, files: list[LoadedMatrix], *, has_other_inputs: bool
    ) -> list[LoadedMatrix]:
        """Process the gene ids of `files`, and merge them if there are several of one sample."""
        if len(files) == 1:
            data = self._process_genes(source, files[0].data, is_cohort=has_other_inputs)
            return [LoadedMatrix(source, data)]
        if not all(file.is_sample_file for file in files):
            return [
                LoadedMatrix(file, self._process_genes(file, data, is_cohort=True))
                for file, data in files
            ]
        parts = [
            part
            for file, sample_id in zip(files, self._select_sample_ids(files), strict=True)
            for part in split_sample_file(file.data, sample_id)
        ]
        check_same_measure(parts)
        process_genes = partial(self._process_genes, source, is_cohort=has_other_inputs)
        data = merge_sample_files(parts, source.limits, process_genes)
        file_count = len(files)
        contents = "of one sample each" if file_count == len(parts) else "as one matrix"
        note = Message(t"Read {file_count:,} files {contents}.", code="sample_files_merged")
        return [LoadedMatrix(source, data.add_notes(note))]

    def _select_sample_ids(self, files: Sequence[LoadedMatrix]) -> list[str]:
        """Return the unique ids for single-sample `files` that best match the sample tables.

        A tie goes to the file names, or to the ids inside the files if those have annotations.
        """
        path_ids = derive_cohort_names([file.source for file in files])
        embedded_ids = [file.data.samples[0] for file in files]
        file_ids = [derive_sample_id(file.source) for file in files]
        candidates = [embedded_ids, file_ids] if files[0].data.fields else [file_ids, embedded_ids]
        table_ids = [text for table in self.tables for text in list_candidate_ids(table)]
        unique_candidates = [ids for ids in (*candidates, path_ids) if len(set(ids)) == len(files)]
        return max(unique_candidates, key=lambda ids: len(pair_ids(ids, table_ids)))

    def _process_genes(self, source: Source, data: Expression, *, is_cohort: bool) -> Expression:
        if self.gene_map:
            # The map may apply to only a subset of the cohorts.
            data = apply_gene_map(source, data, self.gene_map, allow_no_match=is_cohort)
        data = clean_gene_ids(resolve_gencode_ids(data, self.options))
        if not data.genes:
            raise source.create_error("it has no genes.", code="no_genes")
        return data

    def _read_directory(
        self, directory: Source, contents: DirectoryContents, table: SampleTable | None
    ) -> list[LoadedMatrix]:
        """Read `contents`. An unreadable file raises if it has the suffix of a readable one."""
        outcomes = self._read_files(contents.files, [table] * len(contents.files))
        results = dict(zip(contents.files, outcomes, strict=True))
        loaded = [
            LoadedMatrix(file, result)
            for file, result in results.items()
            if isinstance(result, Expression)
        ]
        if not contents.is_recognized:
            results = _drop_auxiliary_files(results)
            loaded = [matrix for matrix in loaded if matrix.source in results]
            loaded = _select_directory_matrices(directory, loaded)
        suffixes = {PurePosixPath(file.name).suffix for file, _ in loaded}
        for file, result in results.items():
            if isinstance(result, InputError):
                has_data_suffix = PurePosixPath(file.name).suffix in suffixes
                is_corrupt = has_data_suffix and not isinstance(result, NoMatrixError)
                if contents.is_recognized or is_corrupt or not loaded:
                    raise result
        notes = describe_unread_entries(directory, contents.entries, [file for file, _ in loaded])
        return [LoadedMatrix(file, data.add_notes(*notes)) for file, data in loaded]

    def _read_files(
        self, files: Sequence[Source], tables: Sequence[SampleTable | None]
    ) -> list[Expression | InputError]:
        """Read `files` concurrently, each with its item of `tables`. Errors are returned."""
        results: list[Expression | InputError] = []
        sample_count = 0
        executor = ThreadPoolExecutor(_THREAD_COUNT)
        try:
            for result in (
                executor.map(self._try_read_file, files, tables)
                if len(files) > 1
                else map(self._try_read_file, files, tables, strict=True)
            ):
                results.append(result)
                if isinstance(result, Expression) and len(result.samples) == 1:
                    sample_count += 1
                    files[0].limits.check_shape("The set of files", sample_count, len(result.genes))
        finally:
            executor.shutdown(cancel_futures=True)
        return results

    def _try_read_file(self, source: Source, table: SampleTable | None) -> Expression | InputError:
        try:
            # Only delimited text is read concurrently: other formats' libraries set global state.
            with nullcontext() if detect_format(source) == "delimited" else self._lock:
                data = self._read_file(source, table)
        except InputError as error:
            return error
        return replace(data, genes=self._intern_gene_list(data.genes))

    def _intern_gene_list(self, genes: list[str]) -> list[str]:
        """Return a cached list that equals `genes`, so that single-sample files share one copy."""
        with self._lock:
            for cached_genes in reversed(self._gene_lists[-_GENE_LIST_CACHE_SIZE:]):
                if cached_genes == genes:
                    return cached_genes
            self._gene_lists.append(genes)
            return genes

    def _read_file(self, source: Source, table: SampleTable | None) -> Expression:
        table_ids = list_candidate_ids(table) if table else []
        if not source.name.endswith(MATRIX_MARKET_SUFFIXES) and find_tenx_sibling(source, "matrix"):
            raise source.create_error(
                "this is one file of a 10x directory. Pass the directory.",
                code="partial_tenx_input",
            )
        options = replace(self.options, known_samples=table_ids)
        try:
            data = _read_expression_values(source, options)
        except NoValuesError:
            raise NoMatrixError(
                t"{source.name} contains no expression values, only text. If it describes the "
                t"samples, pass it with `samples`, and the matrix as `path`.",
                code="no_expression_values",
            ) from None
        data = clean_sample_ids(source, data, table_ids)
        if self.pseudobulk or self.training_pseudobulk:
            cell_ids = data.samples[:_MAX_CELL_IDS_TO_MATCH]
            if table and len(cell_ids) > 1 and pair_ids(cell_ids, table_ids):
                data = join_sample_table(data, table, source.name).data
                self.joined_table_names.add(table.name)
            data = self._build_pseudobulk(source, data)
        if isinstance(data.matrix, SparseMatrix):
            try:
                source.limits.check_shape(source.name, *data.matrix.shape)
            except InputError as error:
                raise InputError(
                    t"{error.message} Single cells can be pooled with `pseudobulk`.",
                    code=error.code,
                ) from None
            data = replace(data, matrix=data.matrix.load_values())
        return data

    def _build_pseudobulk(self, source: Source, data: Expression) -> Expression:
        """Filter the cells by the conditions that name their annotations, and pool them."""
        column = self.pseudobulk or infer_donor_column(source, data, str(self.training_pseudobulk))
        if column is None:
            return data
        names = {name.casefold() for name in data.fields}
        conditions = [text for text in self.options.where if get_condition_column(text) in names]
        self.applied_conditions.update(conditions)
        data = select_cells(source, data, column, conditions, self.training_cell_filter)
        return pool_cells(source, data, column)


def _read_expression_values(source: Source, options: ReadOptions) -> Expression:
    """Read `source`, and convert any Ct values that its format reader did not."""
    data = load_format_reader(source).read_expression(source, options)
    if options.scale == "auto" and is_training_ct_scale(data, options.training_ct_scale):
        # The first reading did not distinguish non-detects from missing values.
        return _read_expression_values(source, replace(options, scale="ct"))
    if options.scale != "ct" or data.preparation.ct_scale:
        return data
    return convert_ct_matrix(data, options.training_ct_scale, options.known_samples)


def _check_same_ct_scale(files: Sequence[LoadedMatrix]) -> None:
    """Raise `InputError` if only some of `files` have raw Ct values: the others may be logs."""
    name_by_scale = {data.preparation.ct_scale: source.name for source, data in files}
    if len(name_by_scale) > 1:
        raw_name = name_by_scale["ct"]
        other_name = name_by_scale["delta_ct"]
        raise InputError(
            t"`scale` applies to every file, but {raw_name} has raw Ct values and {other_name} "
            t"has much lower ones. Run `ray-micro convert` with `scale` ct on each file of Ct "
            t"values, and pass the outputs without it.",
            code="mixed_ct_scales",
        )


def _group_single_sample_inputs(inputs: list[_Input]) -> list[_Input]:
    """Replace the single-sample `inputs` with one input, at the position of the first."""
    indices = [i for i, item in enumerate(inputs) if item.is_single_sample]
    if len(indices) <= 1:
        return inputs
    files = [inputs[i].files[0] for i in indices]
    first_source = files[0].source
    source = replace(first_source, name=f"{first_source.name} and {len(files) - 1:,} more")
    grouped_inputs = [item for item in inputs if not item.is_single_sample]
    grouped_inputs.insert(indices[0], _Input(source, files))
    return grouped_inputs


def _drop_auxiliary_files(
    results: dict[Source, Expression | InputError],
) -> dict[Source, Expression | InputError]:
    """Drop the files named like a README or a manifest, unless they share genes with another."""
    others = {file: data for file, data in results.items() if not _AUXILIARY_FILE.search(file.name)}
    if len(others) in (0, len(results)):
        return results
    gene_lists = {
        id(data.genes): data.genes for data in others.values() if isinstance(data, Expression)
    }
    genes = set().union(*gene_lists.values())
    return {
        file: data
        for file, data in results.items()
        if file in others or (isinstance(data, Expression) and not genes.isdisjoint(data.genes))
    }


def _select_directory_matrices(directory: Source, loaded: list[LoadedMatrix]) -> list[LoadedMatrix]:
    """Return the single-sample files in `loaded` if there are several, or else the only matrix."""
    sample_files = [matrix for matrix in loaded if matrix.is_sample_file]
    if len(sample_files) > 1:
        return sample_files
    if len(loaded) > 1:
        names = format_truncated_list(PurePosixPath(file.name).name for file, _ in loaded)
        raise directory.create_error(
            t"it contains several matrices ({names}). Pass the one to read, or each of them if "
            t"they are cohorts.",
            code="several_matrices",
        )
    return loaded
