"""Write output files and output directories atomically."""

import ctypes
import os
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from ray_micro.errors import InputError
from ray_micro.messages import format_truncated_list
from ray_micro.storage.locations import Location, redact_location
from ray_micro.storage.manifest import MANIFEST_NAME, Manifest
from ray_micro.storage.overwrite_policy import (
    ContentType,
    check_file_replaceable,
    list_replaced_files,
    read_content_type,
)
from ray_micro.storage.stores import LocalStore, Store, generate_temporary_name, open_store

_RAY_JOB_DIRECTORY = "/runtime_resources/working_dir_files/"
_MAX_LISTED_ENTRIES = 3
_AT_FDCWD = -100
_RENAME_EXCHANGE = 2  # macOS's RENAME_SWAP has the same value.


@dataclass(frozen=True)
class OutputDirectory:
    """A directory for one command's results.

    Parameters
    ----------
    location
        A path or a URI.
    command
        The writing command. A directory with another command's results is rejected.
    inputs
        The files and directories that the command reads, which are never replaced.
    overwrite
        Whether the directory may be non-empty. The command's earlier files are then replaced, as
        are other files that have the name of a new one.
    """

    location: Location
    command: str
    inputs: Sequence[Location] = ()
    overwrite: bool = False

    def check_writable(self) -> None:
        """Raise the `InputError` that `write_files` would raise regardless of its files."""
        with open_store(self.location, "write") as (store, path):
            self._validate_target(store, path, {})

    def write_files(self, files: Mapping[str, bytes]) -> None:
        """Write `files`, keyed by relative path, replacing an earlier run's and keeping others.

        The files are written to a staging directory, which is then exchanged atomically with the
        target. Where that is impossible (a bucket, a mount point, a directory with unrelated
        files), all earlier files are moved out before the new ones move in, so runs never mix.
        """
        files = {MANIFEST_NAME: Manifest(self.command, tuple(files)).to_bytes(), **files}
        with open_store(self.location, "write") as (store, path):
            replaced_names = self._validate_target(store, path, files)
            if isinstance(store, LocalStore) and _is_exchangeable(Path(path), replaced_names):
                with _stage_files(store, str(Path(path).parent), files) as staging_path:
                    if _exchange_directories(staging_path, path):
                        return
            _replace_files(store, path, files, replaced_names)
            _remove_empty_directories(store, path, replaced_names)

    def _validate_target(self, store: Store, path: str, files: Mapping[str, bytes]) -> list[str]:
        """Check that `files` may be written to `path`, and return the names that they replace."""
        _check_outside_job_directory(self.location, path)
        entry_type = store.get_entry_type(path)
        name = redact_location(self.location)
        if entry_type == "file":
            raise InputError(
                t"{name} is a file. Specify a directory for the results.", code="output_is_file"
            )
        replaced_names = list_replaced_files(
            store, path, self.location, files, command=self.command, inputs=self.inputs
        )
        entries = store.list_directory(path) if entry_type else []
        visible_entries = sorted(entry for entry in entries if not entry.startswith("."))
        if visible_entries and not self.overwrite:
            listing = format_truncated_list(visible_entries, _MAX_LISTED_ENTRIES)
            raise InputError(
                t"{name} already contains {listing}. Specify another directory, or pass "
                t"`overwrite`, which replaces an earlier run's files and keeps any others.",
                code="output_not_empty",
            )
        store.check_writable(path)
        return replaced_names


def check_output_file(
    location: Location,
    *,
    overwrite: bool,
    inputs: Sequence[Location] = (),
    content: ContentType | None = None,
) -> None:
    """Raise `InputError` if a file may not be written to `location`.

    Parameters
    ----------
    overwrite
        Whether the file may already exist.
    inputs
        The files and directories that the command reads, which are never replaced.
    content
        The type of the new file, if known. It may not replace an output of another type.
    """
    if _is_stream(location):
        return
    with open_store(location, "write") as (store, path):
        entry_type = store.get_entry_type(path)
        name = redact_location(location)
        _check_outside_job_directory(location, path)
        if entry_type == "directory":
            raise InputError(
                t"{name} is a directory. Specify a file to write.", code="output_is_directory"
            )
        check_file_replaceable(store, path, location, inputs=inputs, content_type=content)
        if entry_type and not overwrite:
            raise InputError(
                t"{name} already exists. Specify another file, or pass `overwrite`.",
                code="output_exists",
            )
        store.check_writable(str(PurePosixPath(path).parent))


@contextmanager
def open_output_file(location: Location, *, overwrite: bool) -> Iterator[BinaryIO]:
    """Open a temporary file that is moved to `location` if the block ends without an error."""
    check_output_file(location, overwrite=overwrite)
    with open_store(location, "write") as (store, path):
        if _is_stream(location):
            # Append, because the stream may be redirected to a file that must not be truncated.
            with Path(location).open("ab") as stream:
                yield stream
            return
        with _stage_files(store, str(PurePosixPath(path).parent), {}) as staging_path:
            staged_file = f"{staging_path}/data"
            with store.create_file(staged_file) as file:
                yield file
            # Check again: the content type is now known, and a file may have been created since.
            content_type = read_content_type(store, staged_file)
            check_output_file(location, overwrite=overwrite, content=content_type)
            if isinstance(store, LocalStore) and store.get_entry_type(path):
                shutil.copymode(path, staged_file)
            store.move_file(staged_file, path)


def write_file(location: Location, content: bytes, *, overwrite: bool) -> None:
    """Write `content` to `location` atomically."""
    with open_output_file(location, overwrite=overwrite) as file:
        file.write(content)


def _replace_files(
    store: Store, directory: str, files: Mapping[str, bytes], replaced_names: list[str]
) -> None:
    """Move `replaced_names` out of `directory` and `files` in. An error rolls all moves back."""
    with _stage_files(store, directory, files) as staging_path, ExitStack() as rollback:
        backup_path = f"{staging_path}/.earlier"
        moves = [(f"{directory}/{name}", f"{backup_path}/{name}") for name in replaced_names]
        moves += [(f"{staging_path}/{name}", f"{directory}/{name}") for name in files]
        for source, target in moves:
            store.move_file(source, target)
            rollback.callback(store.move_file, target, source)
        rollback.pop_all()


def _remove_empty_directories(store: Store, directory: str, file_names: list[str]) -> None:
    """Remove the subdirectories of `directory` that contained only `file_names`."""
    parents = {str(parent) for name in file_names for parent in PurePosixPath(name).parents[:-1]}
    for parent in sorted(parents, reverse=True):
        path = f"{directory}/{parent}"
        if store.get_entry_type(path) and not store.list_directory(path):
            store.remove_directory(path)


def _is_exchangeable(directory: Path, replaced_names: list[str]) -> bool:
    """Return whether `directory` can be renamed, and contains only `replaced_names`."""
    if not directory.exists():
        return True
    replaced_paths = {
        directory / path for name in map(Path, replaced_names) for path in (name, *name.parents)
    }
    return (
        os.access(directory.parent, os.W_OK)
        and not Path.cwd().is_relative_to(directory)
        and not directory.is_mount()
        and all(entry in replaced_paths for entry in directory.rglob("*"))
    )


def _exchange_directories(staging_path: str, target_path: str) -> bool:
    """Atomically swap `staging_path` with `target_path`, and return whether that succeeded."""
    if not Path(target_path).exists():
        Path(staging_path).rename(target_path)
        return True
    status = Path(target_path).stat()
    try:
        os.chown(staging_path, status.st_uid, status.st_gid)
        shutil.copystat(target_path, staging_path)
        libc = ctypes.CDLL(None)
        source = os.fsencode(staging_path)
        target = os.fsencode(target_path)
        if sys.platform == "darwin":
            return bool(libc.renamex_np(source, target, _RENAME_EXCHANGE) == 0)
        return bool(libc.renameat2(_AT_FDCWD, source, _AT_FDCWD, target, _RENAME_EXCHANGE) == 0)
    except OSError, AttributeError:
        return False


@contextmanager
def _stage_files(store: Store, parent_path: str, files: Mapping[str, bytes]) -> Iterator[str]:
    """Yield the path of a temporary directory under `parent_path` that contains `files`."""
    staging_path = f"{parent_path}/{generate_temporary_name()}"
    try:
        for name, content in files.items():
            with store.create_file(f"{staging_path}/{name}") as file:
                file.write(content)
        yield staging_path
    finally:
        store.remove_directory(staging_path)


def _check_outside_job_directory(location: Location, path: str) -> None:
    if _RAY_JOB_DIRECTORY in path:
        name = redact_location(location)
        raise InputError(
            t"{name} is inside this Ray job's temporary working directory, which Ray deletes. "
            t"Specify an absolute path on shared storage, or an s3:// or gs:// URI.",
            code="output_in_job_directory",
        )


def _is_stream(location: Location) -> bool:
    """Return whether `location` is a pipe or a device, such as /dev/stdout."""
    path = Path(location)
    with suppress(OSError):
        return path.match("/dev/std*") or path.is_fifo() or path.is_char_device()
    return False
