"""HDF5 files: AnnData's h5ad, in which observations are samples, and 10x's matrices of cells."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from ray_micro.errors import InputError
from ray_micro.expression import Expression, Fields
from ray_micro.messages import Message
from ray_micro.readers.base import column_names
from ray_micro.readers.base.options import ReadOptions
from ray_micro.readers.base.redaction import mark_if_numeric
from ray_micro.readers.base.source import Source
from ray_micro.readers.base.sparse import Entries, SparseMatrix
from ray_micro.readers.formats import tenx
from ray_micro.readers.tables import cells
from ray_micro.readers.tables.identifiers import select_descriptions, select_gene_id_column
from ray_micro.readers.tables.layout import describe_layer, describe_row_axis
from ray_micro.readers.tables.table import NoValuesError, SampleTable

_BLOCK_VALUES = 2**22
_BLOCK_ENTRIES = 2**18  # small enough for the CPU cache
_TENX_FEATURE_KEYS = ("features/id", "features/name", "features/feature_type")
_LEGACY_TENX_FEATURE_KEYS = ("genes", "gene_names")
_SHAPE_MISMATCH = "its matrix is corrupt: its shape does not match its ids."


def read_expression(source: Source, options: ReadOptions) -> Expression:
    """Read the ids and annotations of an HDF5 file. The values are read on demand."""
    with _open_hdf5(source) as root:
        if genomes := _find_tenx_groups(root):
            return _read_tenx_matrix(source, root, genomes, options)
        layer_keys = _find_layers(root)
        if not layer_keys:
            raise NoValuesError
        requested = options.layer or next(iter(layer_keys))
        layer = column_names.resolve_choice(requested, layer_keys, "`layer`", kind="layer")
        key = layer_keys[layer]
        metadata = _read_metadata(root, key.replace("X", "var") if key.startswith("raw") else "var")
        values = root[key] if hasattr(root[key], "dtype") else root[key]["data"]
        entry_count = values.size
        if values.dtype.kind not in "biuf":
            layer_name = mark_if_numeric(layer)
            raise source.create_error(
                t"'{layer_name}' does not hold numbers. Choose another with `layer`.",
                code="non_numeric_layer",
            )
    if not metadata.n_vars:
        raise NoValuesError

    var = metadata.var
    columns = {var.index.name or "index": _format_series(var.index)}
    columns |= _format_columns(var.select_dtypes(exclude=["floating", "bool"]))
    id_column = select_gene_id_column(columns, options)
    notes = [describe_row_axis("samples", "this is an h5ad file")]
    if id_column != next(iter(columns)):
        notes.append(Message(t"Gene ids are from '{id_column}'.", code="gene_id_column"))
    notes += describe_layer(layer, layer_keys)
    gene_ids = columns.pop(id_column)
    sample_ids = _format_series(metadata.obs_names)
    iter_entries = partial(_iter_entries, source, key, sample_ids, len(gene_ids))
    matrix = SparseMatrix.from_entries(iter_entries, metadata.shape, entry_count)
    fields = _parse_fields(metadata)
    descriptions = select_descriptions(columns)
    return Expression(matrix, gene_ids, sample_ids, fields, descriptions, tuple(notes))


def read_sample_table(source: Source, options: ReadOptions) -> SampleTable:
    """Read the ``obs`` table of an h5ad file."""
    with _open_hdf5(source) as root:
        if _find_tenx_groups(root):
            return tenx.read_sample_table(source, options)
        metadata = _read_metadata(root, "var")
    sample_ids = _format_series(metadata.obs_names)
    return SampleTable.from_annotations(source.name, sample_ids, _parse_fields(metadata))


def _find_tenx_groups(root: Any) -> list[str]:
    """Return ``matrix`` for Cell Ranger 3 and later, or the genomes of an older file."""
    return [name for name in root if f"{name}/barcodes" in root and f"{name}/indptr" in root]


def _read_tenx_matrix(
    source: Source, root: Any, keys: list[str], options: ReadOptions
) -> Expression:
    key = column_names.resolve_choice(options.layer or keys[0], keys, "`layer`", kind="genome")
    group = root[key]
    names = _TENX_FEATURE_KEYS if "features" in group else _LEGACY_TENX_FEATURE_KEYS
    barcodes, *features = (group[name].asstr("utf-8")[:].tolist() for name in ("barcodes", *names))
    shape = [len(features[0]), len(barcodes)]
    if group["shape"][:].tolist() != shape or len(group["indptr"]) != len(barcodes) + 1:
        raise source.create_error(_SHAPE_MISMATCH, code="corrupt_file")
    iter_entries = partial(_iter_entries, source, key, barcodes, len(features[0]))
    data = tenx.build_expression(
        source, features, barcodes, iter_entries, group["data"].size, options
    )
    return data.add_notes(*describe_layer(key, keys))


@contextmanager
def _open_hdf5(source: Source) -> Iterator[Any]:
    try:
        import h5py
    except ImportError as error:
        raise source.create_error(
            "h5ad and 10x HDF5 files need an extra: pip install 'ray-micro[h5ad]'.",
            code="missing_dependency",
        ) from error

    # anndata warns about old layouts and repeated names, which are handled here.
    with source.open_file() as file, warnings.catch_warnings(action="ignore"):
        try:
            with h5py.File(file) as root:
                _check_contents(source, root)
                yield root
        except InputError, NoValuesError, MemoryError:
            raise
        except Exception as error:  # A corrupt file raises errors of any type.
            cause = mark_if_numeric(str(error))
            raise source.create_error(
                t"it is not a readable h5ad or 10x HDF5 file ({cause}).", code="corrupt_file"
            ) from error


def _find_layers(root: Any) -> dict[str, str]:
    """Return the HDF5 key of each matrix by its layer name, with the default first."""
    keys = {"X": "X", "raw": "raw.X" if "raw.X" in root else "raw/X"}
    keys |= {name: f"layers/{name}" for name in root.get("layers", ())}
    return {name: key for name, key in keys.items() if key in root and _has_values(root[key])}


def _has_values(node: Any) -> bool:
    return bool(node.shape) if hasattr(node, "shape") else "data" in node


def _read_metadata(root: Any, var_key: str) -> Any:
    """Return an AnnData without a matrix, so that anndata parses each version of its tables."""
    import anndata
    import h5py

    with h5py.File(buffer := io.BytesIO(), "w") as copy:
        copy.attrs.update(root.attrs)
        root.copy("obs", copy, expand_refs=True)
        root.copy(var_key, copy, "var", expand_refs=True)
        for name in root.get("uns", ()):
            if name.endswith("_categories"):
                root.copy(f"uns/{name}", copy.require_group("uns"))
    return anndata.read_h5ad(buffer)  # type: ignore[arg-type]  # h5py also accepts a file object


def _check_contents(source: Source, root: Any) -> None:
    """Raise `InputError` unless `root` is h5ad or 10x, within the size limit and free of links."""
    import h5py

    links: list[tuple[str, object]] = []
    root.visititems_links(lambda name, link: links.append((name, link)))
    byte_count = 0
    for name, link in links:
        node = root[name] if isinstance(link, h5py.HardLink) else None
        is_dataset = isinstance(node, h5py.Dataset)
        if node is None or (is_dataset and (node.external or node.is_virtual)):
            link_name = mark_if_numeric(name)
            raise source.create_error(
                t"'{link_name}' is a link. Save the file again with anndata.", code="hdf5_link"
            )
        byte_count += node.nbytes if is_dataset and node.shape else 0
        source.limits.check_bytes(source.name, byte_count)
    if not (("obs" in root and "var" in root) or _find_tenx_groups(root)):
        raise source.create_error(
            "this HDF5 file is not h5ad or a 10x feature-barcode matrix. Save it with anndata.",
            code="unsupported_format",
        )


def _iter_entries(
    source: Source, key: str, sample_ids: list[str], n_genes: int
) -> Iterator[Entries]:
    """Yield the validated non-zero entries of the matrix at `key`, in blocks."""
    with _open_hdf5(source) as root:
        node = root[key]
        blocks = _iter_dense_blocks(node) if hasattr(node, "dtype") else _iter_sparse_blocks(node)
        for rows, columns, values in blocks:
            is_valid = (rows >= 0) & (rows < len(sample_ids)) & (columns >= 0) & (columns < n_genes)
            if not is_valid.all():
                raise source.create_error(_SHAPE_MISMATCH, code="corrupt_file")
            with np.errstate(over="ignore"):
                values = values.astype(np.float32, copy=False)
            if (infinite_mask := np.isinf(values)).any():
                sample_id = sample_ids[rows[infinite_mask.argmax()]]
                cells.check_finite(source, values[None], [sample_id], "sample")
            yield rows, columns, values


def _iter_dense_blocks(dataset: Any) -> Iterator[Entries]:
    step = max(_BLOCK_VALUES // dataset.shape[1], 1)
    for start in range(0, len(dataset), step):
        block = dataset[start : start + step]
        rows, columns = np.nonzero(block)
        yield start + rows, columns, block[rows, columns]


def _iter_sparse_blocks(group: Any) -> Iterator[Entries]:
    # 10x stores genes by cells as CSC, which is cells by genes as CSR.
    is_csc = "barcodes" not in group and "csc" in str(
        group.attrs.get("encoding-type") or group.attrs["h5sparse_format"]
    )
    indptr = group["indptr"][:]
    block_starts = np.searchsorted(indptr, range(0, indptr[-1], _BLOCK_ENTRIES))
    for start, stop in pairwise(np.unique([0, *block_starts, len(indptr) - 1])):
        major = np.repeat(np.arange(start, stop), np.diff(indptr[start : stop + 1]))
        minor = group["indices"][indptr[start] : indptr[stop]]
        values = group["data"][indptr[start] : indptr[stop]]
        yield (minor, major, values) if is_csc else (major, minor, values)


def _format_series(series: Any) -> list[str]:
    pairs = zip(series, series.isna(), strict=True)
    return ["" if is_missing else cells.format_cell(value) for value, is_missing in pairs]


def _format_columns(frame: Any) -> dict[str, list[str]]:
    return {str(name): _format_series(series) for name, series in frame.items()}


def _parse_fields(metadata: Any) -> Fields:
    columns = _format_columns(metadata.obs)
    return {name: cells.parse_annotations(column) for name, column in columns.items()}
