"""Find the data files in a directory, and report its other entries."""

import os
import re
from collections import defaultdict, deque
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import pyarrow as pa
from pyarrow.fs import FileSelector, FileType, LocalFileSystem

from ray_micro.messages import Message, format_truncated_list
from ray_micro.readers.base.quantifiers import QUANTIFIERS, is_written_by, strip_tenx_suffix
from ray_micro.readers.base.source import Source
from ray_micro.storage import get_scheme, join_location, resolve_filesystem

MATRIX_MARKET_SUFFIXES = (".mtx", ".mtx.gz")
_TENX_FILE = re.compile(
    r"(?P<prefix>.*?)(?P<base_name>matrix\.mtx|(?:features|genes|barcodes)\.tsv)(\.gz)?",
    re.IGNORECASE,
)
_TENX_MATRIX = re.compile(r"(?i)(matrix\.mtx(\.gz)?|_bc_matri(x|ces(_h5)?)\.h5)$")
_FILTERED_MATRIX = re.compile(r"(?i)(?<![a-z])filtered(?![a-z])")
_RAW_MATRIX = re.compile(r"(?i)(?<![a-z])(raw|unfiltered)(?![a-z])")
_NON_DATA_FILE = re.compile(
    r"(?i)(Log\.(\w+\.)?out|\.(summary|log|json|html?|pdf|png|jpe?g|md5?|sh|r|py|ya?ml|ba[mi]|cram"
    r"|f(ast)?q(\.gz)?|parcel|rlf|docx?|pptx?|zip|tar|ini|db))$"
)
_HIDDEN_FILE = re.compile(r"(^|/)(\.|__MACOSX/|~\$)")
_MAX_FILES = 1_000_000
_MAX_LISTED_ENTRIES = 100


class DirectoryContents(NamedTuple):
    """The `files` to read in a directory, and all of its `entries` but the job's other inputs.

    `is_recognized` is true if the names of `files` identify them as a known program's output.
    """

    files: list[Source]
    entries: list[Source]
    is_recognized: bool


def scan_directory(
    directory: Source, other_inputs: Collection[str] = ()
) -> DirectoryContents | None:
    """Search `directory` recursively for data files. Return None if it is not a directory."""
    entries = _list_entries(directory, recursive=True)
    if entries is None:
        return None
    return select_data_files(
        directory, [entry for entry in entries if entry.location not in other_inputs]
    )


def select_data_files(directory: Source, entries: list[Source]) -> DirectoryContents:
    """Choose the files to read among the `entries` of `directory`, by their names alone."""
    files = [
        entry
        for entry in entries
        if not _HIDDEN_FILE.search(name := get_relative_name(entry, directory))
        and not (name.endswith("/") or _NON_DATA_FILE.search(name))
    ]
    if not files:
        names = format_truncated_list(get_relative_name(entry, directory) for entry in entries)
        suffix = t", only {names}" if names else t""
        raise directory.create_error(
            t"this directory contains no tables{suffix}.", code="empty_directory"
        )
    if matrices := _select_tenx_matrices(directory, files):
        return DirectoryContents(matrices, entries, is_recognized=True)
    for quantifier in QUANTIFIERS:
        if outputs := [file for file in files if is_written_by(quantifier, file.name)]:
            return DirectoryContents(outputs, entries, is_recognized=True)
    return DirectoryContents(files, entries, is_recognized=False)


def _select_tenx_matrices(directory: Source, files: list[Source]) -> list[Source]:
    """Return one matrix for each run of Cell Ranger or STARsolo among `files`.

    A raw matrix includes the empty droplets, so it is used only if no filtered one exists.
    """
    matrices = [file for file in files if _TENX_MATRIX.search(file.name)]
    names = {file: get_relative_name(file, directory) for file in matrices}
    if filtered := {file for file in matrices if _FILTERED_MATRIX.search(names[file])}:
        matrices = [
            file for file in matrices if file in filtered or not _RAW_MATRIX.search(names[file])
        ]
    matrix_by_run: dict[str, Source] = {}
    # The sort is stable, and in path order STARsolo's Gene precedes GeneFull and SJ.
    for file in sorted(matrices, key=lambda file: (file not in filtered, file.name[-3:] == ".h5")):
        matrix_by_run.setdefault(strip_tenx_suffix(file.name), file)
    return sorted(matrix_by_run.values(), key=lambda file: file.name) or [
        file for file in files if file.name.endswith(MATRIX_MARKET_SUFFIXES)
    ]


def add_tenx_siblings(files: Collection[Source], entries: Collection[Source]) -> list[Source]:
    """Return `files`, and the `entries` that hold the genes and barcodes of their 10x matrices."""
    prefixes = {match["prefix"] for file in files if (match := _TENX_FILE.fullmatch(file.name))}
    siblings = [
        entry
        for entry in entries
        if (match := _TENX_FILE.fullmatch(entry.name)) and match["prefix"] in prefixes
    ]
    return list(dict.fromkeys([*files, *siblings]))


def describe_unread_entries(
    directory: Source, entries: Collection[Source], read_files: Collection[Source]
) -> list[Message]:
    """Return a note on the `entries` that are not in `read_files`, or no note if there are none.

    A directory without a read file stands for its contents. A repeated name is listed once, with
    its count, after the rarer names: those may be failed samples.
    """
    read_names = {
        get_relative_name(file, directory) for file in add_tenx_siblings(read_files, entries)
    }
    read_directories = {parent for name in read_names for parent in PurePosixPath(name).parents}
    paths_by_name = defaultdict[str, set[str]](set)
    for entry in entries:
        name = get_relative_name(entry, directory)
        if name in read_names:
            continue
        path = PurePosixPath(name)
        if unread := [parent for parent in path.parents if parent not in read_directories]:
            paths_by_name[f"{unread[-1].name}/"].add(f"{unread[-1]}/")
        elif path not in read_directories:
            paths_by_name[path.name + "/" * name.endswith("/")].add(name)
    ranked = sorted(paths_by_name.items(), key=lambda item: (len(item[1]), item[0][-1] != "/"))
    listing = format_truncated_list(
        (
            f"{name} (in {len(paths):,} directories)" if len(paths) > 1 else min(paths)
            for name, paths in ranked
        ),
        _MAX_LISTED_ENTRIES,
    )
    note = Message(t"Not read, in {directory.name}: {listing}.", code="files_skipped")
    return [note] if listing else []


def get_relative_name(file: Source, directory: Source) -> str:
    """Return the path of `file` relative to the `directory` that it was listed from."""
    return file.name[len(directory.name.rstrip("/")) + 1 :]


def find_tenx_sibling(source: Source, name_pattern: str) -> Source | None:
    """Return the 10x file with the directory and prefix of `source` that matches `name_pattern`."""
    directory_name, _, file_name = source.name.rpartition("/")
    if not (source_match := _TENX_FILE.fullmatch(file_name)):
        return None
    file_component = r"[^/?]*(?=\?|$)" if get_scheme(source.location) else r"[^/]*$"
    directory_location = re.sub(file_component, "", source.location, count=1)
    directory = replace(source, location=directory_location, name=directory_name or ".")
    for file in _list_entries(directory, recursive=False) or ():
        match = _TENX_FILE.fullmatch(PurePosixPath(file.name).name)
        if (
            match
            and match["prefix"] == source_match["prefix"]
            and re.match(name_pattern, match["base_name"], re.IGNORECASE)
        ):
            return file
    return None


def _list_entries(directory: Source, *, recursive: bool) -> list[Source] | None:
    """Return the entries of `directory`, sorted by path, or None if it is not a directory.

    The name of a subdirectory ends in a slash.
    """
    try:
        filesystem, path = resolve_filesystem(directory.location)
        path = path.rstrip("/") or "/"
        if filesystem.get_file_info(path).type != FileType.Directory:
            return None
        if recursive and isinstance(filesystem, LocalFileSystem):
            relative_paths = list(islice(_walk_local_directory(Path(path)), _MAX_FILES + 1))
        else:
            relative_paths = [
                entry.path[len(path) :].lstrip("/") + ("" if entry.is_file else "/")
                for entry in filesystem.get_file_info(FileSelector(path, recursive=recursive))
            ]
    except (OSError, pa.ArrowException) as error:
        cause = str(error)
        raise directory.create_error(
            t"it cannot be read ({cause}). Check that you have read permission.",
            code="unreadable_file",
        ) from error
    if len(relative_paths) > _MAX_FILES:
        raise directory.create_error(
            t"it contains more than {_MAX_FILES:,} files, which is the limit.",
            code="too_many_files",
        )
    return [
        replace(
            directory,
            location=join_location(directory.location, relative_path),
            name=f"{directory.name.rstrip('/')}/{os.fsencode(relative_path).decode(errors='replace')}",
        )
        for relative_path in sorted(relative_paths)
    ]


def _walk_local_directory(root: Path) -> Iterator[str]:
    """Yield the relative path of each entry under `root`, entering each directory once.

    Symbolic links are followed last, so that a directory is listed under its own name. A link to
    an ancestor of itself or of `root` is not followed.
    """
    real_root = root.resolve()
    visited = set()
    pending = deque([("", real_root)])
    while pending:
        prefix, directory = pending.popleft()
        if directory in visited or _HIDDEN_FILE.search(prefix):
            continue
        visited.add(directory)
        for entry in sorted(directory.iterdir()):
            if not entry.is_dir():
                yield prefix + entry.name
                continue
            name = f"{prefix}{entry.name}/"
            yield name
            target = entry.resolve()
            if not entry.is_symlink():
                pending.appendleft((name, target))
            elif not (directory.is_relative_to(target) or real_root.is_relative_to(target)):
                pending.append((name, target))
