"""The model file's container: a zip of one JSON document and plain arrays. It holds no code."""

import io
import json
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np

from ray_micro.errors import InputError
from ray_micro.model.domain.ranges import UnboundedRanges
from ray_micro.model.metadata import ModelMetadata
from ray_micro.model.schema import FORMAT_VERSION, ROOT_TAG, SCHEMAS, Arguments, TagSchema

FORMAT_NAME = "ray_micro model"
DOCUMENT_NAME = "model.json"
MAX_ARCHIVE_BYTES = 4 << 30  # both compressed and uncompressed
MAX_DOCUMENT_BYTES = 256 << 20

_TAGS_BY_TYPE = {
    schema.constructor: tag for tag, schema in SCHEMAS[FORMAT_VERSION].items() if tag != ROOT_TAG
}


def encode_archive(model: object) -> bytes:
    """Return the file contents for `model`, a `Model`. The result is deterministic."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        root = _encode_object(model, ROOT_TAG, archive)
        document = {"format": FORMAT_NAME, "version": FORMAT_VERSION, "model": root}
        text = json.dumps(document, allow_nan=False)
        archive.writestr(zipfile.ZipInfo(DOCUMENT_NAME), text, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def decode_archive(data: bytes, file_name: str) -> Arguments:
    """Return the arguments of `Model`, from the file contents `data` of any released version.

    A file that is too large or too new raises `InputError`. A corrupt one raises whatever its
    parser does.
    """
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        _check_sizes(archive, file_name)
        document = json.loads(archive.read(DOCUMENT_NAME))
        if document["format"] != FORMAT_NAME:
            raise ValueError(f"its format is {document['format']!r}")
        version = document["version"]
        if version > FORMAT_VERSION:
            raise InputError(
                t"{file_name} is a model file of version {version}, but this ray_micro reads up "
                t"to version {FORMAT_VERSION}. Upgrade ray_micro.",
                code="unsupported_model_version",
            )
        if document["model"]["type"] != ROOT_TAG:
            raise ValueError(f"its root node is not a {ROOT_TAG}")
        arguments: Arguments = _decode_node(document["model"], SCHEMAS[version], archive, set())
    return arguments | {"metadata": ModelMetadata.from_dict(arguments["metadata"])}


def _encode_object(value: object, tag: str, archive: zipfile.ZipFile) -> dict[str, Any]:
    attributes = SCHEMAS[FORMAT_VERSION][tag].attributes
    fields = {key: _encode_node(getattr(value, name), archive) for key, name in attributes.items()}
    return {"type": tag, "fields": fields}


def _encode_node(value: object, archive: zipfile.ZipFile) -> dict[str, Any]:
    """Return the JSON node of `value`, and write its arrays to `archive`."""
    if tag := _TAGS_BY_TYPE.get(type(value)):
        return _encode_object(value, tag, archive)
    match value:
        case np.ndarray():
            entry_name = f"arrays/{len(archive.filelist)}.npy"
            with archive.open(zipfile.ZipInfo(entry_name), "w", force_zip64=True) as file:
                np.save(file, np.ascontiguousarray(value), allow_pickle=False)
            return {"array": entry_name}
        case tuple():
            return {"items": [_encode_node(item, archive) for item in value]}
        case ModelMetadata():
            return {"value": value.to_dict()}
        case UnboundedRanges():
            return {"value": None}
        case _:
            return {"value": value}


def _decode_node(
    node: dict[str, Any],
    schemas: Mapping[str, TagSchema],
    archive: zipfile.ZipFile,
    used_entries: set[str],
) -> Any:
    if "array" in node:
        entry_name = node["array"]
        if entry_name in used_entries:  # reuse would bypass the size limit
            raise ValueError(f"{entry_name} is used twice")
        used_entries.add(entry_name)
        array = np.load(io.BytesIO(archive.read(entry_name)), allow_pickle=False)
        if array.dtype.kind not in "fi" or not np.isfinite(array).all():
            raise ValueError(f"{entry_name} does not hold finite numbers")
        return array
    if "type" in node:
        schema = schemas[node["type"]]
        arguments = {
            name: _decode_node(node["fields"][key], schemas, archive, used_entries)
            for key, name in schema.attributes.items()
        }
        return schema.constructor(**schema.migrate(arguments))
    if "items" in node:
        return tuple(_decode_node(item, schemas, archive, used_entries) for item in node["items"])
    return node["value"]


def _check_sizes(archive: zipfile.ZipFile, file_name: str) -> None:
    total_bytes = sum(entry.file_size for entry in archive.filelist)
    if (
        total_bytes > MAX_ARCHIVE_BYTES
        or archive.getinfo(DOCUMENT_NAME).file_size > MAX_DOCUMENT_BYTES
    ):
        total_mb = total_bytes >> 20
        max_total_mb = MAX_ARCHIVE_BYTES >> 20
        max_document_mb = MAX_DOCUMENT_BYTES >> 20
        raise InputError(
            t"{file_name} decompresses to {total_mb:,} MB, which exceeds the limit for a model: "
            t"{max_total_mb:,} MB in total, and {max_document_mb} MB for {DOCUMENT_NAME}.",
            code="model_too_large",
        )
