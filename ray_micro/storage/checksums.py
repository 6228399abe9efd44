"""The SHA-256 checksums of a job's input files, computed while the job runs."""

import hashlib
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from ray_micro.storage.locations import (
    Location,
    redact_location,
    resolve_filesystem,
    resolve_location,
)

_CHUNK_BYTES = 1 << 24


@dataclass(frozen=True)
class InputFile:
    """A file as it was when a job read it.

    Attributes
    ----------
    name, location
        The name in messages, and the absolute path or URI, which may contain credentials.
    role
        What the job used it as, such as ``matrix`` or ``config``.
    """

    name: str
    location: str
    size: int | None
    mtime_ns: int | None
    role: str = "matrix"

    @classmethod
    def from_location(cls, role: str, location: Location) -> Self:
        """Record the current size and modification time of the file at `location`."""
        filesystem, path = resolve_filesystem(location)
        info = filesystem.get_file_info(path)
        name = redact_location(location)
        return cls(name, resolve_location(location), info.size, info.mtime_ns, role)

    def __repr__(self) -> str:
        return f"InputFile({self.role}: {self.name})"


def start_hashing(files: Sequence[InputFile]) -> Future[list[str | None]]:
    """Hash `files` on a background thread, and return the future of their SHA-256 checksums."""
    future: Future[list[str | None]] = Future()
    caller = threading.current_thread()

    def hash_files() -> None:
        try:
            future.set_result(
                [_compute_sha256(file, caller) for file in files if caller.is_alive()]
            )
        except Exception as error:
            future.set_exception(error)

    # An executor would delay the exit of a failed job until all files are hashed.
    threading.Thread(target=hash_files).start()
    return future


def _compute_sha256(file: InputFile, caller: threading.Thread) -> str | None:
    """Return the checksum of `file`, or None if it has changed or become unreadable.

    Reading stops when the thread `caller` ends, as the result is then unused.
    """
    with suppress(OSError):
        filesystem, path = resolve_filesystem(file.location)
        digest = hashlib.sha256()
        with filesystem.open_input_file(path) as stream:
            while caller.is_alive() and (chunk := stream.read_buffer(_CHUNK_BYTES)):
                digest.update(chunk)
        info = filesystem.get_file_info(path)
        if (info.size, info.mtime_ns) == (file.size, file.mtime_ns):
            return digest.hexdigest()
    return None
