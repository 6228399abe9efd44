"""Read uploaded files with the command line's readers, under the server's lower limits."""

import io
import re
import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec
from python_multipart import FormParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import Field, File, parse_options_header

from ray_micro.errors import InputError
from ray_micro.limits import Limits
from ray_micro.messages import REDACTED_TEXT, Message, format_truncated_list
from ray_micro.model.model import Model
from ray_micro.readers import read_expression
from ray_micro.readers.base.discovery import (
    add_tenx_siblings,
    describe_unread_entries,
    select_data_files,
)
from ray_micro.readers.base.options import ValueScale
from ray_micro.readers.base.source import Source
from ray_micro.readers.formats import detect_format
from ray_micro.serve.formatting import format_message
from ray_micro.serve.request_parsing import RequestMatrix, RequestTooLargeError
from ray_micro.serve.settings import Settings

MAX_FILES = 2000
_MAX_LISTED_FILES = 50 * MAX_FILES
_MAX_PATH_DEPTH = 6
_MAX_NAME_BYTES = 200
_MIN_BYTES_PER_CELL = 2  # a digit and a delimiter
_MAX_DECOMPRESSION_RATIO = 4  # of all files together, relative to `max_body_bytes`
_FILES_ONLY = "The form must contain only files, as in: curl -F file=@new.tsv"
# These formats' libraries trust the sizes that a file declares, so a corrupt file could crash
# the replica.
_UNSUPPORTED_FORMATS = {"hdf5": "an h5ad or other HDF5 file", "r_objects": "an R file"}
# Dropping invalid UTF-8 can leave a name that is empty or starts with "..".
_UNSAFE_NAME_PATTERN = re.compile(r"^\.*$|^\.{2,}")


class _UploadedFile(NamedTuple):
    relative_path: str
    content: io.BytesIO


def read_upload(
    content_type: str, model: Model, settings: Settings, body: bytes, scale: ValueScale = "auto"
) -> RequestMatrix:
    """Read the files in the multipart `body` as ``predict`` would.

    If any file name is a path, the files are read as one directory. Errors and notes are
    formatted for the client.
    """
    files = _parse_form(content_type, body)
    limits = Limits(
        samples=settings.max_samples,
        cells=settings.max_body_bytes // _MIN_BYTES_PER_CELL,
        decompressed_bytes=_MAX_DECOMPRESSION_RATIO * settings.max_body_bytes // len(files),
    )
    is_directory = any("/" in file.relative_path or ".mtx" in file.relative_path for file in files)
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory, "upload")
        try:
            paths, notes = _save_files(files, directory, limits)
            data = read_expression(
                directory if is_directory else paths, model=model, scale=scale, limits=limits
            )
            limits.check_shape("The upload", *data.matrix.shape)
            if data.preparation.ct_scale:
                data = model.harmonize_ct_values(data)
            client_notes, excluded = _format_notes([*notes, *data.notes], directory)
            return RequestMatrix(data.values, data.genes, data.samples, client_notes, excluded)
        except InputError as error:
            client_error = InputError(format_message(error.message, directory), code=error.code)
    # Raised outside the handler, so that its context does not hold the unredacted error.
    raise client_error


def _format_notes(notes: Sequence[str], directory: Path) -> tuple[list[str], list[dict[str, str]]]:
    """Return `notes` for the client, and a record of each sample that they report as excluded."""
    texts = []
    excluded: list[dict[str, str]] = []
    for note in notes:
        text = format_message(note, directory)
        if isinstance(note, Message) and (samples := note.list_excluded_samples()):
            text = text.replace(REDACTED_TEXT, "(listed with the results)")  # numeric ids
            excluded += [{"sample": sample, "reason": text} for sample in samples]
        texts.append(text)
    return texts, excluded


def select_directory_files(body: bytes) -> dict[str, list[str]]:
    """Choose what to upload from a directory, given its file paths as a JSON list in `body`.

    Return the ``paths`` that ``predict`` would read, and ``notes`` that name the others. Those are
    also ``notices`` if one has the extension of a chosen file, as it may be a sample.
    """
    if body.count(b",") > _MAX_LISTED_FILES:
        raise RequestTooLargeError(
            t"The directory has over {_MAX_LISTED_FILES:,} files. Select a subdirectory.",
            code="too_many_files",
        )
    try:
        paths = msgspec.json.decode(body, type=Annotated[list[str], msgspec.Meta(min_length=1)])
    except msgspec.DecodeError, UnicodeDecodeError:
        raise InputError("Send a JSON list of file paths.", code="invalid_json") from None
    directory = Source("", paths[0].partition("/")[0], Limits())
    if not all(path.startswith(f"{directory.name}/") for path in paths):
        raise InputError("The paths must start with one directory's name.", code="invalid_paths")
    entries = [replace(directory, location=path, name=path) for path in sorted(paths)]
    files = add_tenx_siblings(select_data_files(directory, entries).files, entries)
    notes = list(map(format_message, describe_unread_entries(directory, entries, files)))
    extensions = {_get_extension(file) for file in files}
    may_skip_sample = any(_get_extension(entry) in extensions for entry in {*entries} - {*files})
    return {
        "paths": [file.name for file in files],
        "notes": notes,
        "notices": notes if may_skip_sample else [],
    }


def _get_extension(file: Source) -> str:
    return Path(file.name.lower().removesuffix(".gz")).suffix


def _save_files(
    files: Sequence[_UploadedFile], directory: Path, limits: Limits
) -> tuple[list[Path], list[Message]]:
    """Write `files` under `directory`, and return their paths and any notes.

    Files with the same name each get a numbered subdirectory.
    """
    name_counts = Counter(file.relative_path for file in files)
    paths = []
    for file_number, (name, content) in enumerate(files, 1):
        path = directory / (f"file{file_number}/{name}" if name_counts[name] > 1 else name)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.getbuffer())
        except FileExistsError, IsADirectoryError, NotADirectoryError:
            raise InputError(
                t"{name} is the name of both a file and a directory.", code="path_conflict"
            ) from None
        _check_format(path, name, limits)
        paths.append(path)
    if len(name_counts) == len(files):
        return paths, []
    duplicates = format_truncated_list(name for name, count in name_counts.items() if count > 1)
    note = Message(
        t"Several files are named {duplicates}, so they are numbered in upload order.",
        code="duplicate_file_names",
    )
    return paths, [note]


def _check_format(path: Path, name: str, limits: Limits) -> None:
    """Raise `InputError` if the file at `path` is in one of `_UNSUPPORTED_FORMATS`."""
    try:
        format_name = detect_format(Source.from_path(path, limits))
    except InputError:
        return  # The reader reports this error, unless it skips the file.
    if description := _UNSUPPORTED_FORMATS.get(format_name):
        raise InputError(
            t"{name} is {description}. Run `ray-micro convert` on it, and upload the output.",
            code="unsupported_upload_format",
        )


def _parse_form(content_type: str, body: bytes) -> list[_UploadedFile]:
    files: list[_UploadedFile] = []

    def add_part(part: Field | File) -> None:
        if isinstance(part, Field):
            raise InputError(_FILES_ONLY, code="form_without_files")
        if len(files) == MAX_FILES:
            raise RequestTooLargeError(
                t"The limit is {MAX_FILES:,} files. Send fewer files per request.",
                code="too_many_files",
            )
        assert isinstance(part.file_object, io.BytesIO)
        files.append(_UploadedFile(_sanitize_path(part.file_name or b""), part.file_object))

    _, header_options = parse_options_header(content_type)
    try:
        parser = FormParser(
            "multipart/form-data",
            on_field=add_part,
            on_file=add_part,
            boundary=header_options.get(b"boundary"),
            config={"MAX_MEMORY_FILE_SIZE": len(body)},
        )
        parser.write(body)
        parser.finalize()
    except FormParserError:
        raise InputError(
            t"The multipart body cannot be parsed. {_FILES_ONLY}", code="invalid_form"
        ) from None
    if not files:
        raise InputError(_FILES_ONLY, code="form_without_files")
    return files


def _sanitize_path(file_name: bytes) -> str:
    """Convert a client's `file_name` to a short relative path without directory traversal."""
    components = [part for part in re.split(rb"[/\\\0]", file_name) if part.strip(b". ")]
    names = [
        _UNSAFE_NAME_PATTERN.sub("_", component[-_MAX_NAME_BYTES:].decode(errors="ignore"))
        for component in components[-_MAX_PATH_DEPTH:]
    ]
    return "/".join(names) or "file"
