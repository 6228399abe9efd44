"""The Parquet layout of `ray-micro convert`: one row per gene, streamed by row group."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from ray_micro.arrays import Floats, Ints
from ray_micro.errors import InputError
from ray_micro.expression import CT_ORIGINS, Expression, Preparation
from ray_micro.readers.base.options import ReadOptions
from ray_micro.readers.base.redaction import mark_if_numeric
from ray_micro.readers.base.source import Source
from ray_micro.readers.formats import parquet_table
from ray_micro.readers.formats.parquet_table import open_parquet
from ray_micro.readers.tables.matrix import read_table
from ray_micro.readers.tables.table import NoValuesError, SampleTable
from ray_micro.storage import open_output_file

FORMAT_VERSION = 1
GENES_PER_ROW_GROUP = 1024
_MANIFEST_KEY = b"ray_micro"
_PREPARATION_KEYS = ("value_column", "pseudobulk", "cell_filter", "ct_scale")


@dataclass(frozen=True, eq=False)
class ParquetMatrix:
    """The samples at `rows` of a converted file. It holds no values, so its pickle is small."""

    source: Source
    n_genes: int
    rows: Ints

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of samples and genes."""
        return len(self.rows), self.n_genes

    def read(self, start: int, stop: int) -> Floats:
        """Read genes `start` to `stop` from the file, as samples by genes."""
        stop = min(stop, self.n_genes)
        block = np.empty((max(stop - start, 0), len(self.rows)), np.float32)
        with open_parquet(self.source) as file:
            for offset in range(start - start % GENES_PER_ROW_GROUP, stop, GENES_PER_ROW_GROUP):
                values = self._read_row_group(file, offset)[max(start - offset, 0) : stop - offset]
                target = block[max(offset - start, 0) :][: len(values)]
                if np.array_equal(self.rows, np.arange(values.shape[1])):
                    target[:] = values
                else:
                    np.take(values, self.rows, axis=1, out=target, mode="clip")
                if np.isinf(target).any():
                    raise self.source.create_error(
                        "it holds infinite values. Convert the data again.", code="infinite_value"
                    )
        return block.T

    def take(self, samples: Ints) -> ParquetMatrix:
        """Return the matrix of `samples`, without reading it."""
        return replace(self, rows=self.rows[samples])

    def _read_row_group(self, file: pq.ParquetFile, offset: int) -> NDArray[Any]:
        """Return the row group that starts at gene `offset`, as genes by samples."""
        group = file.read_row_group(offset // GENES_PER_ROW_GROUP, ["values"], use_threads=False)
        if len(group) != min(GENES_PER_ROW_GROUP, self.n_genes - offset):
            raise parquet_table.create_row_count_error(self.source)
        column = group.column(0).chunk(0)
        return np.from_dlpack(column.values).reshape(len(column), -1)


def read_expression(source: Source, options: ReadOptions) -> Expression:
    """Read the matrix of a converted file or of an ordinary Parquet table."""
    with open_parquet(source) as file:
        parquet_table.check_size(source, file)
        if not _has_manifest(file):
            return read_table(parquet_table.parse_matrix(source, file), options)
        sample_ids, fields = _read_manifest(source, file)
        source.limits.check_shape(source.name, len(sample_ids), file.metadata.num_rows)
        if not file.metadata.num_rows:
            raise NoValuesError
        gene_ids, descriptions = parquet_table.read_text_columns(source, ["gene", "description"])
        manifest = json.loads(file.metadata.metadata[_MANIFEST_KEY])
    value_column, pseudobulk, cell_filter, ct_scale = map(manifest.get, _PREPARATION_KEYS)
    return Expression(
        ParquetMatrix(source, len(gene_ids), np.arange(len(sample_ids))),
        gene_ids,
        sample_ids,
        fields,
        descriptions if any(descriptions) else (),
        preparation=Preparation(
            str(value_column) if value_column else None,
            str(pseudobulk) if pseudobulk else None,
            cell_filter=tuple(map(str, cell_filter)) if isinstance(cell_filter, list) else (),
            ct_scale=next((scale for scale in CT_ORIGINS if scale == ct_scale), None),
        ),
    )


def read_sample_table(source: Source, options: ReadOptions) -> SampleTable:
    """Read the sample annotations of a converted file or of an ordinary Parquet table."""
    with open_parquet(source) as file:
        parquet_table.check_size(source, file)
        if not _has_manifest(file):
            return parquet_table.parse_sample_table(source, file)
        sample_ids, fields = _read_manifest(source, file)
    return SampleTable.from_annotations(source.name, sample_ids, fields)


def _has_manifest(file: pq.ParquetFile) -> bool:
    return _MANIFEST_KEY in (file.metadata.metadata or {})


def _read_manifest(source: Source, file: pq.ParquetFile) -> tuple[list[str], dict[str, Any]]:
    """Return the sample ids and annotations, after validating them against `file`."""
    modified_error = source.create_error(
        "it was changed after `ray-micro convert`. Convert the data again.", code="corrupt_file"
    )
    try:
        manifest = json.loads(file.metadata.metadata[_MANIFEST_KEY])
        if manifest["version"] > FORMAT_VERSION:
            version = mark_if_numeric(str(manifest["version"]))
            raise source.create_error(
                t"it has format version {version}, and this ray-micro reads up to version "
                t"{FORMAT_VERSION}. Upgrade ray-micro.",
                code="unsupported_version",
            )
        sample_ids = list(manifest["samples"])
        fields = dict(manifest["annotations"])
        group_sizes = parquet_table.get_row_group_sizes(file)
        is_valid = (
            file.schema_arrow.equals(_build_schema(len(sample_ids)))
            and set(group_sizes[:-1]) <= {GENES_PER_ROW_GROUP}
            and 0 < group_sizes[-1] <= GENES_PER_ROW_GROUP
            and all(isinstance(sample_id, str) for sample_id in sample_ids)
            and all(len(column) == len(sample_ids) for column in fields.values())
            and all(isinstance(text, str | None) for column in fields.values() for text in column)
        )
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise modified_error from error
    if not is_valid:
        raise modified_error
    return sample_ids, fields


def _build_schema(n_samples: int) -> pa.Schema:
    values_type = pa.list_(pa.field("element", pa.float32(), nullable=False), n_samples)
    types = {"gene": pa.string(), "description": pa.string(), "values": values_type}
    return pa.schema(pa.field(name, data_type, nullable=False) for name, data_type in types.items())


def write_parquet(data: Expression, path: str | Path, *, overwrite: bool = False) -> None:
    """Write the matrix and annotations of `data` as Parquet to `path`, which may be a URI.

    The values are streamed from `data.matrix`, and the file is created atomically.
    """
    n_samples, n_genes = data.matrix.shape
    schema = _build_schema(n_samples)
    manifest = {
        "version": FORMAT_VERSION,
        "samples": data.samples,
        "annotations": {name: list(column) for name, column in data.fields.items()},
        **{key: value for key in _PREPARATION_KEYS if (value := getattr(data.preparation, key))},
    }
    descriptions = data.descriptions or [""] * n_genes
    # Measured values barely compress, and are read several times faster uncompressed.
    options = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    with (
        open_output_file(path, overwrite=overwrite) as file,
        pq.ParquetWriter(file, schema, **options) as writer,
    ):
        for start in range(0, n_genes, GENES_PER_ROW_GROUP):
            stop = min(start + GENES_PER_ROW_GROUP, n_genes)
            block = np.ascontiguousarray(data.matrix.read(start, stop).T, np.float32)
            flat = pa.Array.from_buffers(pa.float32(), block.size, [None, pa.py_buffer(block)])
            values = pa.FixedSizeListArray.from_arrays(flat, type=schema.field("values").type)
            columns = [data.genes[start:stop], list(descriptions[start:stop]), values]
            writer.write_table(pa.table(columns, schema=schema))
        writer.add_key_value_metadata({_MANIFEST_KEY: json.dumps(manifest)})
