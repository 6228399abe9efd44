"""The hidden directory, next to an output directory, that holds an unfinished run's checkpoint."""

import secrets
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from ray_micro.errors import InputError
from ray_micro.storage.locations import Location
from ray_micro.storage.stores import open_store

_DIRECTORY_SUFFIX = ".ray-micro-resume"
_MAX_FILE_BYTES = 1 << 30


@dataclass(frozen=True)
class CheckpointStore:
    """The checkpoint files of the `command` whose results will be written to `output_directory`.

    File names start with `command`, so that no command reads the checkpoint of another.
    """

    output_directory: Location
    command: str

    def add_file(self, run_fingerprint: str, content: bytes) -> None:
        """Write `content` to a new file of the run with `run_fingerprint`."""
        name = f"{self._format_prefix(run_fingerprint)}{secrets.token_hex(4)}"
        with (
            open_store(self.output_directory, "write a checkpoint for") as (store, path),
            store.create_file(f"{_get_checkpoint_directory(path)}/{name}") as file,
        ):
            file.write(content)

    def read_files(self, run_fingerprint: str) -> Iterator[bytes]:
        """Yield the contents of the files with `run_fingerprint`, up to the first read error."""
        with suppress(InputError), open_store(self.output_directory, "read") as (store, path):
            directory = _get_checkpoint_directory(path)
            if store.get_entry_type(directory) != "directory":
                return
            for name in store.list_directory(directory):
                if name.startswith(self._format_prefix(run_fingerprint)):
                    yield store.read_bytes(f"{directory}/{name}", _MAX_FILE_BYTES)

    def remove_directory(self) -> None:
        """Remove the checkpoint directory, with the files of all runs and commands."""
        with open_store(self.output_directory, "remove the checkpoint of") as (store, path):
            store.remove_directory(_get_checkpoint_directory(path))

    def _format_prefix(self, run_fingerprint: str) -> str:
        return f"{self.command}-{run_fingerprint}-"


def _get_checkpoint_directory(output_path: str) -> str:
    parent, separator, name = output_path.rpartition("/")
    if not separator:  # The root of a bucket has no parent.
        return f"{name}/{_DIRECTORY_SUFFIX}"
    return f"{parent}/.{name}{_DIRECTORY_SUFFIX}"
