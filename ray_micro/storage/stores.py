"""One set of file operations for the local file system and for object stores."""

import os
import posixpath
import secrets
import shutil
import tempfile
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Literal
from urllib.parse import unquote, urlsplit

from ray_micro.errors import InputError
from ray_micro.storage.locations import (
    Location,
    get_scheme,
    redact_location,
    resolve_filesystem,
    resolve_location,
)

EntryType = Literal["file", "directory"]

_OBJECT_STORE_SCHEMES = ("s3", "gs")
_ENTRY_TYPES: dict[str, EntryType] = {"File": "file", "Directory": "directory"}
_MAX_SINGLE_COPY_BYTES = 5 << 30  # S3's limit for one copy request.
_COPY_CHUNK_BYTES = 1 << 24


class LocalStore:
    """The local file system."""

    def normalize_path(self, path: str) -> str:
        """Return the canonical form of `path`, with symbolic links resolved."""
        return os.path.realpath(path)

    def get_file_id(self, path: str) -> Hashable:
        """Return a key that is equal for all paths of an existing file, including hard links."""
        status = Path(path).stat()
        return status.st_dev, status.st_ino

    def get_entry_type(self, path: str) -> EntryType | None:
        """Return the type of the entry at `path`, or None if it does not exist."""
        if Path(path).is_dir():
            return "directory"
        return "file" if Path(path).exists() else None

    def list_directory(self, path: str) -> list[str]:
        """Return the names of the entries in the directory `path`."""
        return [entry.name for entry in Path(path).iterdir()]

    def read_bytes(self, path: str, max_bytes: int) -> bytes:
        """Return the first `max_bytes` bytes of the file `path`."""
        with Path(path).open("rb") as file:
            return file.read(max_bytes)

    @contextmanager
    def create_file(self, path: str) -> Iterator[BinaryIO]:
        """Open `path` for writing, create its parents, and sync it to disk when the block ends."""
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        with Path(path).open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())

    def move_file(self, source: str, target: str) -> None:
        """Rename `source` to `target`, replacing any file there."""
        Path(target).parent.mkdir(parents=True, exist_ok=True)
        Path(source).replace(target)

    def remove_directory(self, path: str) -> None:
        """Remove the directory `path` recursively, ignoring errors."""
        shutil.rmtree(path, ignore_errors=True)

    def check_writable(self, path: str) -> None:
        """Raise `OSError` unless the directory `path`, or its nearest ancestor, accepts a file."""
        candidates = (Path(path), *Path(path).parents)
        existing_path = next(candidate for candidate in candidates if candidate.exists())
        tempfile.TemporaryFile(dir=existing_path).close()


class ObjectStore:
    """An object store with the methods of `LocalStore`. Its paths start with the bucket name."""

    def __init__(self, uri: Location) -> None:
        self.filesystem, self.root_path = resolve_filesystem(uri)

    def normalize_path(self, path: str) -> str:
        """Return `path` without redundant separators and dot segments."""
        return posixpath.normpath(path)

    def get_file_id(self, path: str) -> Hashable:
        """Return a key that is equal for all equivalent paths of an object."""
        return self.filesystem.type_name, self.normalize_path(path)

    def get_entry_type(self, path: str) -> EntryType | None:
        """Return the type of the entry at `path`, or None if it does not exist."""
        return _ENTRY_TYPES.get(self.filesystem.get_file_info(path).type.name)

    def list_directory(self, path: str) -> list[str]:
        """Return the names of the entries directly under the prefix `path`."""
        from pyarrow import fs

        return [info.base_name for info in self.filesystem.get_file_info(fs.FileSelector(path))]

    def read_bytes(self, path: str, max_bytes: int) -> bytes:
        """Return the first `max_bytes` bytes of the object `path`."""
        with self.filesystem.open_input_file(path) as file:
            return bytes(file.read(min(max_bytes, file.size())))

    @contextmanager
    def create_file(self, path: str) -> Iterator[BinaryIO]:
        """Open the object `path` for writing, without compression by file extension."""
        with self.filesystem.open_output_stream(path, compression=None) as file:
            yield file

    def move_file(self, source: str, target: str) -> None:
        """Copy `source` to `target`, and delete `source`."""
        from pyarrow import fs

        if self.filesystem.get_file_info(source).size <= _MAX_SINGLE_COPY_BYTES:
            self.filesystem.move(source, target)
            return
        fs.copy_files(  # This streams the object through the local machine.
            source,
            target,
            source_filesystem=self.filesystem,
            destination_filesystem=self.filesystem,
            chunk_size=_COPY_CHUNK_BYTES,
        )
        self.filesystem.delete_file(source)

    def remove_directory(self, path: str) -> None:
        """Delete all objects under the prefix `path`, ignoring errors."""
        with suppress(OSError):
            self.filesystem.delete_dir(path)

    def check_writable(self, path: str) -> None:
        """Raise `OSError` unless an object can be created under the prefix `path`."""
        probe_path = f"{path}/{generate_temporary_name()}"
        self.filesystem.open_output_stream(probe_path).close()
        self.filesystem.delete_file(probe_path)


Store = LocalStore | ObjectStore


@contextmanager
def open_store(location: Location, operation: str) -> Iterator[tuple[Store, str]]:
    """Yield the store of `location` and the path within it.

    An `OSError` or `ValueError` in the block becomes an `InputError` that names `operation`, which
    is a verb such as ``read``.
    """
    scheme = get_scheme(location)
    name = redact_location(location)
    if scheme not in ("", "file", *_OBJECT_STORE_SCHEMES):
        raise InputError(
            t"Cannot {operation} {name}: use a path, or an s3://, gs:// or file:// URI.",
            code="unsupported_uri_scheme",
        )
    try:
        if scheme in _OBJECT_STORE_SCHEMES:
            store = ObjectStore(location)
            yield store, store.root_path.rstrip("/")
        else:
            path = unquote(urlsplit(os.fspath(location)).path) if scheme else location
            yield LocalStore(), os.path.realpath(resolve_location(path))
    except InputError:
        raise
    except (OSError, ValueError) as error:
        cause = redact_location(getattr(error, "strerror", None) or str(error))
        raise InputError(
            t"Cannot {operation} {name}: {cause}. Check the location and your permissions.",
            code="storage_error",
        ) from error


def generate_temporary_name() -> str:
    """Return a random hidden name for an incomplete file or directory."""
    return f".ray-micro-partial-{secrets.token_hex(4)}"
