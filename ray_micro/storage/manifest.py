"""The hidden file that records which command wrote an output directory, and which files."""

from collections.abc import Collection
from dataclasses import dataclass

from ray_micro.storage.stores import Store

MANIFEST_NAME = ".ray-micro-files"

_HEADER_PREFIX = "# written by "
_MAX_MANIFEST_BYTES = 1 << 24
# Without a header, as in version 0.1.0, a file that only one command writes identifies it.
_COMMAND_BY_MARKER_FILE = {
    "model.raymicro": "train",
    "comparison.tsv": "compare",
    "predictions.tsv": "predict",
}
_COMMON_FILES = ("metrics.json", "report.html")


@dataclass(frozen=True)
class Manifest:
    """The `command` that wrote a directory, or None, and the relative paths of its files."""

    command: str | None
    file_names: tuple[str, ...]

    @classmethod
    def from_directory(cls, store: Store, directory: str) -> Manifest:
        """Read the manifest of `directory`, omitting files that are missing or outside it."""
        manifest_path = f"{directory}/{MANIFEST_NAME}"
        if store.get_entry_type(manifest_path) != "file":
            return _infer_manifest(store, directory)
        content = store.read_bytes(manifest_path, _MAX_MANIFEST_BYTES)
        lines = content.decode(errors="replace").splitlines()
        has_header = bool(lines) and lines[0].startswith(_HEADER_PREFIX)
        command = lines.pop(0).removeprefix(_HEADER_PREFIX) if has_header else _infer_command(lines)
        file_names = tuple(
            name
            for name in lines
            if {"", ".."}.isdisjoint(name.split("/"))
            and store.get_entry_type(f"{directory}/{name}") == "file"
        )
        return cls(command if file_names else None, file_names)

    def to_bytes(self) -> bytes:
        """Return the file's content: a header line, and then one file name on each line."""
        return "\n".join([f"{_HEADER_PREFIX}{self.command}", *self.file_names]).encode()


def _infer_manifest(store: Store, directory: str) -> Manifest:
    """Recognize results in `directory` that were copied without the hidden manifest."""
    if all(store.get_entry_type(f"{directory}/{name}") for name in _COMMON_FILES):
        for marker_file, command in _COMMAND_BY_MARKER_FILE.items():
            if store.get_entry_type(f"{directory}/{marker_file}"):
                return Manifest(command, (marker_file, *_COMMON_FILES))
    return Manifest(None, ())


def _infer_command(file_names: Collection[str]) -> str | None:
    commands = (command for name, command in _COMMAND_BY_MARKER_FILE.items() if name in file_names)
    return next(commands, None)
