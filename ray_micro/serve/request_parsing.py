"""Parse a JSON or Arrow request body into a matrix. No error message quotes a matrix value."""

import codecs
import re
import struct
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from ray_micro.arrays import Floats
from ray_micro.errors import InputError
from ray_micro.expression import ArrayMatrix, Expression
from ray_micro.limits import Limits
from ray_micro.messages import format_truncated_list
from ray_micro.model.model import Model
from ray_micro.readers.base.cycle_thresholds import (
    check_not_raw_ct,
    convert_ct_matrix,
    is_training_ct_scale,
)
from ray_micro.readers.base.options import ValueScale

MAX_GENES = Limits().genes
_MAX_GENE_LIST_MB = 64
_GENE_LIST_CACHE_SIZE = 4
_MAX_ARROW_EXPANSION = 2  # decoded bytes per byte of the stream
_ID_SCHEMA = pa.schema([("id", pa.large_string())])
_JSON_EXAMPLE = '{"genes": [...], "samples": [...], "values": [[one sample\'s values], ...]}'
_STRING_OR_NAN_PATTERN = re.compile(rb'("(?:[^"\\]|\\.)*+"?)|NaN')
# Field indices in Arrow's Message.fbs.
_MESSAGE_HEADER_FIELD = 2
_RECORD_BATCH_COMPRESSION_FIELD = 3


class RequestTooLargeError(InputError):
    """The request exceeds a size limit (HTTP 413)."""


@dataclass(frozen=True)
class RequestMatrix:
    """One request's `values`, of shape (n_samples, n_genes), with NaN for missing values.

    `notes` reports how it was read. `excluded` has the ``sample`` and ``reason`` of each sample of
    an uploaded file that the reader left out.
    """

    values: Floats
    genes: Sequence[str]
    samples: Sequence[str]
    notes: Sequence[str] = ()
    excluded: Sequence[dict[str, str]] = ()


class _JsonBody(msgspec.Struct, forbid_unknown_fields=True):
    genes: msgspec.Raw
    values: msgspec.Raw
    samples: msgspec.Raw = msgspec.Raw(b"null")


class RequestParser:
    """Parses request bodies. Clients repeat their gene list, so recent lists are cached."""

    def __init__(self, model_genes: Sequence[str], max_samples: int) -> None:
        self._model_genes = frozenset(model_genes)
        self._max_samples = max_samples
        self._decode_json_genes = lru_cache(_GENE_LIST_CACHE_SIZE)(_decode_json_genes)
        self._decode_arrow_ids = lru_cache(_GENE_LIST_CACHE_SIZE)(_decode_arrow_ids)

    def parse_json(self, body: bytes) -> RequestMatrix:
        """Parse a JSON `body`, in which null or NaN is a missing value."""
        document = _decode_json_body(body.removeprefix(codecs.BOM_UTF8))
        genes = self._decode_json_genes(bytes(document.genes))
        values = self._decode_json_values(bytes(document.values), len(genes))
        if bytes(document.samples).count(b",") > MAX_GENES:
            raise RequestTooLargeError(
                "samples has far more ids than values has rows.", code="too_many_sample_ids"
            )
        samples = _decode_json(document.samples, list[str | int] | None, "samples")
        if samples is None:
            samples = range(1, len(values) + 1)
        return _build_request_matrix(values, genes, samples)

    def parse_arrow(self, body: bytes) -> RequestMatrix:
        """Parse an Arrow IPC stream with one string column of ids, and numeric columns.

        Rows are genes, unless the column names match more of the model's genes than the ids do.
        """
        id_column, value_table = _split_id_column(_read_arrow_table(body))
        _check_gene_list_size(len(id_column), id_column.nbytes)
        id_batch = pa.record_batch([id_column.cast(pa.large_string())], _ID_SCHEMA)
        row_ids, row_match_count = self._decode_arrow_ids(
            id_batch.serialize().to_pybytes(), self._model_genes
        )
        column_names = value_table.column_names
        column_match_count = sum(name in self._model_genes for name in column_names)
        rows_are_samples = column_match_count > row_match_count
        self._check_sample_count(len(row_ids if rows_are_samples else column_names))
        with np.errstate(over="ignore"):
            values = np.array([column.to_numpy() for column in value_table.columns], np.float32)
        if rows_are_samples:
            return _build_request_matrix(values.T, column_names, row_ids)
        return _build_request_matrix(values, row_ids, column_names)

    def _decode_json_values(self, text: bytes, gene_count: int) -> Floats:
        """Decode the JSON array `text` into a float32 matrix of shape (n_samples, `gene_count`)."""
        # Check sizes on the encoded text, because decoded it can be thirty times as large.
        sample_count = text.count(b"[") - 1
        if sample_count < 1 or text == b"[[]]":
            raise InputError(
                t"values must hold one list for each sample: {_JSON_EXAMPLE}.", code="no_samples"
            )
        self._check_sample_count(sample_count)
        if text.count(b",") >= sample_count * gene_count + MAX_GENES:
            raise InputError(
                t"values holds more than {gene_count:,} genes for each sample.",
                code="row_length_mismatch",
            )
        rows = _decode_json(text, list[msgspec.Raw], "values")
        if len(text) < len(rows) * gene_count:
            raise _create_row_length_error(rows, gene_count)
        values = np.empty((len(rows), gene_count), np.float32)
        for index, row in enumerate(rows):
            row_values = _decode_json(row, list[float | None], f"values[{index}]")
            if len(row_values) != gene_count:
                raise _create_row_length_error(rows, gene_count)
            with np.errstate(over="ignore"):
                values[index] = row_values
        return values

    def _check_sample_count(self, sample_count: int) -> None:
        max_samples = self._max_samples
        if sample_count > max_samples:
            raise RequestTooLargeError(
                t"The request has {sample_count:,} samples, and the limit is {max_samples:,}. "
                t"Send fewer samples per request.",
                code="too_many_samples",
            )


def convert_scale(matrix: RequestMatrix, scale: ValueScale, model: Model) -> RequestMatrix:
    """Convert `matrix` to log2 expression if it holds Ct values, as the readers do for a file."""
    training_scale = model.preparation.ct_scale
    if scale == "expression" or (scale == "auto" and not (training_scale or model.rejects_raw_ct)):
        return matrix
    data = Expression(ArrayMatrix(matrix.values), list(matrix.genes), list(matrix.samples))
    if scale == "auto" and not is_training_ct_scale(data, training_scale):
        if model.rejects_raw_ct:
            check_not_raw_ct(data)
        return matrix
    data = convert_ct_matrix(data, training_scale, known_samples=matrix.samples)
    data = model.harmonize_ct_values(data)
    return RequestMatrix(data.values, data.genes, data.samples, data.notes)


def _decode_json(text: bytes | msgspec.Raw, expected_type: Any, location: str) -> Any:
    try:
        return msgspec.json.decode(text, type=expected_type)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        cause = str(error)
        raise InputError(
            t"{location} cannot be parsed: {cause:.200}. Send {_JSON_EXAMPLE}.", code="invalid_json"
        ) from None


def _decode_json_body(body: bytes) -> Any:
    """Decode `body` into a `_JsonBody`, accepting the nonstandard literal NaN as null."""
    try:
        return _decode_json(body, _JsonBody, "The body")
    except InputError:
        if b"NaN" not in body:
            raise
        standard_body = _STRING_OR_NAN_PATTERN.sub(lambda match: match[1] or b"null", body)
        return _decode_json(standard_body, _JsonBody, "The body")


def _decode_json_genes(text: bytes) -> Sequence[str]:
    _check_gene_list_size(text.count(b","), len(text))
    return list(map(str, _decode_json(text, list[str | int], "genes")))


def _decode_arrow_ids(batch: bytes, model_genes: frozenset[str]) -> tuple[Sequence[str], int]:
    """Return the ids in the serialized `batch`, and how many of them are in `model_genes`."""
    ids = pa.ipc.read_record_batch(batch, _ID_SCHEMA).column(0).to_pylist()
    return ids, len(model_genes.intersection(ids))


def _check_gene_list_size(gene_count: int, byte_count: int) -> None:
    if gene_count > MAX_GENES or byte_count > _MAX_GENE_LIST_MB << 20:
        raise RequestTooLargeError(
            t"The gene list exceeds the limit of {MAX_GENES:,} ids or {_MAX_GENE_LIST_MB} MB.",
            code="too_many_genes",
        )


def _create_row_length_error(rows: list[msgspec.Raw], gene_count: int) -> InputError:
    """Return an error that names the first of `rows` whose length is not `gene_count`."""
    lengths = (len(_decode_json(row, list[msgspec.Raw], "values")) for row in rows)
    row_index, value_count = next(
        (index, length) for index, length in enumerate(lengths) if length != gene_count
    )
    return InputError(
        t"values[{row_index}] has {value_count:,} values, but genes has {gene_count:,} ids. "
        t"Send one value per gene for each sample, with null for a missing value.",
        code="row_length_mismatch",
    )


def _build_request_matrix(
    values: Floats, genes: Sequence[str], samples: Sequence[object]
) -> RequestMatrix:
    """Check that `samples` has one unique id per row of `values`, and that no value is infinite."""
    sample_ids = [str(sample) for sample in samples]
    id_count = len(sample_ids)
    row_count = len(values)
    if not genes:
        raise InputError("genes is empty. Send the gene id of each value.", code="no_genes")
    if id_count != row_count:
        raise InputError(
            t"samples has {id_count:,} ids, but values has {row_count:,} rows.",
            code="sample_count_mismatch",
        )
    if len(set(sample_ids)) < id_count:
        duplicates = format_truncated_list(
            sample for sample, count in Counter(sample_ids).items() if count > 1
        )
        raise InputError(
            t"Sample ids are duplicated: {duplicates}. Each must be unique.",
            code="duplicate_sample_ids",
        )
    if np.isinf(values).any():
        row, column = np.argwhere(np.isinf(values))[0]
        sample = format_truncated_list([sample_ids[row]])
        gene = format_truncated_list([genes[column]])
        raise InputError(
            t"Sample {sample} has an infinite or out-of-range value for {gene}. "
            t"Send it as a missing value.",
            code="infinite_value",
        )
    return RequestMatrix(values, genes, sample_ids)


def _split_id_column(table: pa.Table) -> tuple[pa.Array, pa.Table]:
    """Return the one string column of `table`, and its other columns, which must be numeric."""
    string_types = (pa.string(), pa.large_string(), pa.string_view())
    string_indices = [
        index for index, column_type in enumerate(table.schema.types) if column_type in string_types
    ]
    if len(string_indices) != 1 or table.num_columns < 2 or not table.num_rows:
        raise InputError(
            "The Arrow table needs one string column of gene ids, and a column for each sample.",
            code="invalid_arrow_schema",
        )
    value_table = table.remove_column(string_indices[0])
    for field in value_table.schema:
        if not (pa.types.is_floating(field.type) or pa.types.is_integer(field.type)):
            column_name = format_truncated_list([field.name])
            raise InputError(
                t"The Arrow column {column_name} is not numeric.", code="non_numeric_column"
            )
    id_column = table.column(string_indices[0]).combine_chunks()
    if id_column.null_count:
        raise InputError(
            "The Arrow table's id column has a null. Every row needs an id.", code="missing_id"
        )
    return id_column, value_table


def _read_arrow_table(body: bytes) -> pa.Table:
    try:
        for message in pa.ipc.MessageReader.open_stream(body):
            if message.type != "schema" and not _is_uncompressed_batch(message):
                raise InputError(
                    "Send the Arrow stream without compression or dictionary encoding.",
                    code="unsupported_arrow_encoding",
                )
        table = pa.ipc.open_stream(body).read_all()
        # Overlapping buffers and repeated string views can expand without limit.
        if table.nbytes > _MAX_ARROW_EXPANSION * len(body):
            raise InputError(
                "The decoded Arrow table is larger than the stream.", code="arrow_expansion"
            )
        table.validate(full=True)
    except pa.ArrowException, OSError, UnicodeDecodeError, struct.error:
        raise InputError(
            "The body is not a complete Arrow IPC stream.", code="invalid_arrow_stream"
        ) from None
    return table


def _is_uncompressed_batch(message: pa.ipc.Message) -> bool:
    """Return whether `message` is a record batch without compression.

    This reads the FlatBuffers metadata directly, because pyarrow would decompress a batch to
    whatever size it declares.
    """
    metadata = message.metadata.to_pybytes()

    def read_integer(struct_format: str, offset: int) -> int:
        return int(struct.unpack_from(struct_format, metadata, offset)[0])

    def get_field_offset(table_offset: int, field_index: int) -> int:
        """Return a field's offset from `table_offset`, or 0 if the field is absent."""
        vtable_offset = table_offset - read_integer("<i", table_offset)
        slot_offset = 4 + 2 * field_index
        if slot_offset >= read_integer("<H", vtable_offset):
            return 0
        return read_integer("<H", vtable_offset + slot_offset)

    root_offset = read_integer("<I", 0)
    header_pointer = root_offset + get_field_offset(root_offset, _MESSAGE_HEADER_FIELD)
    if message.type != "record batch":
        return False
    batch_offset = header_pointer + read_integer("<I", header_pointer)
    return not get_field_offset(batch_offset, _RECORD_BATCH_COMPRESSION_FIELD)
