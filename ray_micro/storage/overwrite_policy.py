"""Files that no output replaces, even with `overwrite`: inputs, models, other commands' results."""

import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import PurePosixPath
from string.templatelib import Template
from typing import Literal

from ray_micro.errors import InputError
from ray_micro.storage.locations import Location, join_location, redact_location
from ray_micro.storage.manifest import MANIFEST_NAME, Manifest
from ray_micro.storage.stores import Store, open_store

ContentType = Literal["model", "Parquet matrix", "table of calls", "other"]

# A single-file output has no manifest and may have any name, so its first bytes identify it.
_SIGNATURES: dict[ContentType, bytes] = {
    "model": rb"(?s)PK\x03\x04.{26}(arrays/|model\.json)",
    "Parquet matrix": rb"PAR1",
    "table of calls": rb"sample\tpredicted\tstatus\t",
}
_SIGNATURE_BYTES = 64


def read_content_type(store: Store, path: str) -> ContentType:
    """Identify the file at `path` by its first bytes."""
    return _detect_content_type(store.read_bytes(path, _SIGNATURE_BYTES))


def check_file_replaceable(
    store: Store,
    path: str,
    location: Location,
    *,
    inputs: Sequence[Location],
    content_type: ContentType | None,
) -> None:
    """Raise `InputError` if `path` is protected from an output of `content_type` (None: unknown).

    `location` is the user's form of `path`, for messages.
    """
    if PurePosixPath(path).name == MANIFEST_NAME:
        reason = t"is reserved for the manifest of an output directory"
        raise _create_error(location, reason, code="reserved_file_name")
    if store.get_entry_type(path) == "file":
        _check_not_inputs(store, {path: location}, inputs)
        _check_not_in_manifest(store, path, location)
        if content_type:
            _check_content_type(store, path, location, content_type)


def list_replaced_files(
    store: Store,
    directory: str,
    location: Location,
    files: Mapping[str, bytes],
    *,
    command: str,
    inputs: Sequence[Location],
) -> list[str]:
    """Return the existing files in `directory` that belong to an earlier run or are in `files`.

    Raise `InputError` if any of them is protected. `location` is the user's form of `directory`.
    """
    manifest = Manifest.from_directory(store, directory)
    previous_command = manifest.command
    if previous_command not in (None, command):
        reason = t"contains the results of {previous_command}"
        raise _create_error(location, reason, code="output_of_other_command")
    unlisted_names = [
        name
        for name in files
        if name not in manifest.file_names and store.get_entry_type(f"{directory}/{name}") == "file"
    ]
    replaced_names = [*manifest.file_names, *unlisted_names]
    locations = {f"{directory}/{name}": join_location(location, name) for name in replaced_names}
    _check_not_inputs(store, locations, inputs)
    for path, file_location in locations.items():
        _check_not_in_manifest(store, path, file_location, store.normalize_path(directory))
    for name in unlisted_names:
        path = f"{directory}/{name}"
        content_type = _detect_content_type(files[name])
        if content_type == "model":
            content_type = "other"  # A model may replace only a model that the manifest lists.
        _check_content_type(store, path, locations[path], content_type)
    return sorted(set(replaced_names))


def _detect_content_type(content: bytes) -> ContentType:
    for content_type, signature in _SIGNATURES.items():
        if re.match(signature, content):
            return content_type
    return "other"


def _check_not_inputs(
    store: Store, locations_by_path: Mapping[str, Location], inputs: Sequence[Location]
) -> None:
    locations_by_id = {
        store.get_file_id(path): location for path, location in locations_by_path.items()
    }
    if not locations_by_id:
        return
    for input_location in inputs:
        for file_id in locations_by_id.keys() & _collect_file_ids(input_location):
            input_name = redact_location(input_location)
            reason = t"is an input, passed as {input_name}"
            raise _create_error(locations_by_id[file_id], reason, code="output_is_input")


def _collect_file_ids(location: Location) -> set[Hashable]:
    """Return the ids of the files at or under `location`. Read errors are left to the reader."""
    file_ids: set[Hashable] = set()
    with suppress(InputError), open_store(location, "read") as (store, path):
        file_ids.update(map(store.get_file_id, _walk_input_files(store, path, set())))
    return file_ids


def _walk_input_files(store: Store, path: str, skipped_paths: set[str]) -> Iterator[str]:
    """Yield the files at or under `path`, except `skipped_paths` and those in a manifest."""
    path = store.normalize_path(path)
    if path in skipped_paths:
        return
    skipped_paths.add(path)  # Symbolic links may form a cycle.
    entry_type = store.get_entry_type(path)
    if entry_type == "file":
        yield path
    elif entry_type == "directory":
        with suppress(PermissionError):
            output_names = (MANIFEST_NAME, *Manifest.from_directory(store, path).file_names)
            skipped_paths.update(f"{path}/{name}" for name in output_names)
            for name in store.list_directory(path):
                yield from _walk_input_files(store, f"{path}/{name}", skipped_paths)


def _check_not_in_manifest(
    store: Store, path: str, location: Location, exempt_directory: str = ""
) -> None:
    """Raise `InputError` if the manifest of an ancestor but `exempt_directory` lists `path`."""
    file_path = PurePosixPath(store.normalize_path(path))
    for directory in file_path.parents:
        if not directory.name or str(directory) == exempt_directory:
            continue
        with suppress(OSError):  # Access to a file does not imply read access to its ancestors.
            manifest = Manifest.from_directory(store, str(directory))
            command = manifest.command
            if command and str(file_path.relative_to(directory)) in manifest.file_names:
                reason = t"is among the results of {command}"
                raise _create_error(location, reason, code="output_of_other_run")


def _check_content_type(
    store: Store, path: str, location: Location, content_type: ContentType
) -> None:
    existing_type = read_content_type(store, path)
    if existing_type not in ("other", content_type):
        raise _create_error(location, t"is a {existing_type}", code="output_type_mismatch")


def _create_error(location: Location, reason: Template, *, code: str) -> InputError:
    name = redact_location(location)
    return InputError(
        t"{name} {reason}, so this output cannot be written there, even with `overwrite`. "
        t"Choose another location.",
        code=code,
    )
