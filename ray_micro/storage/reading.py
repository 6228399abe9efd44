"""Inspect locations, and read small files whole."""

import os
from pathlib import PurePosixPath

from ray_micro.errors import InputError
from ray_micro.storage.locations import Location, join_location, redact_location
from ray_micro.storage.stores import open_store


def is_directory(location: Location) -> bool:
    """Return whether `location` is an existing directory."""
    with open_store(location, "read") as (store, path):
        return store.get_entry_type(path) == "directory"


def resolve_file_location(location: Location, file_name: str) -> str:
    """Return `location`, with `file_name` appended if it is a directory."""
    return join_location(location, file_name) if is_directory(location) else os.fspath(location)


def get_relative_path(location: Location, directory: Location) -> str | None:
    """Return the canonical path of `location` relative to `directory`, or None if it is outside."""
    with open_store(location, "write") as (store, path):
        inner_path = PurePosixPath(store.normalize_path(path))
    with open_store(directory, "write") as (store, path):
        outer_path = store.normalize_path(path)
    if not inner_path.is_relative_to(outer_path):
        return None
    return str(inner_path.relative_to(outer_path))


def read_bytes(location: Location, *, limit: int) -> bytes:
    """Return the contents of `location`. Raise `InputError` if they exceed `limit` bytes."""
    name = redact_location(location)
    with open_store(location, "read") as (store, path):
        if store.get_entry_type(path) is None:
            raise InputError(t"{name} does not exist. Check the path.", code="file_not_found")
        content = store.read_bytes(path, limit + 1)
    if len(content) > limit:
        raise InputError(
            t"{name} is larger than the limit of {limit:,} bytes. Check that it is the right file.",
            code="file_too_large",
        )
    return content
