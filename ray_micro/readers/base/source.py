"""Read a local or remote file as bytes or lines, within `Limits`."""

import codecs
import io
import lzma
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain, pairwise
from pathlib import Path
from string.templatelib import Template
from typing import Any

import pyarrow as pa
import pyarrow.fs

from ray_micro.errors import InputError
from ray_micro.limits import Limits
from ray_micro.readers.base.redaction import mark_if_numeric
from ray_micro.storage import InputFile, redact_location, resolve_filesystem, resolve_location

Line = tuple[int, str]
"""A 1-based line number, and the text of the line without its terminator."""

_CODECS_BY_MAGIC = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\x28\xb5\x2f\xfd": "zstd"}
_XZ_MAGIC = b"\xfd7zXZ"
_MAGIC_BYTE_COUNT = 16
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252")
_TEXT_CHUNK_BYTES = 2**16
_MAX_PREAMBLE_LINES = 1000


@dataclass(frozen=True)
class Source:
    """An input file: its absolute path or URI (`location`), and its `name` in messages.

    `opened_files` records the files opened so far, by location. `dataclasses.replace` shares it,
    so that of a directory includes its files.
    """

    location: str
    name: str
    limits: Limits
    opened_files: dict[str, InputFile] = field(default_factory=dict, compare=False, repr=False)

    @classmethod
    def from_path(cls, path: str | Path, limits: Limits, name: str | None = None) -> Source:
        """Create the source for `path`, which may be a URI, without opening it."""
        return cls(resolve_location(path), name or redact_location(path), limits)

    def create_error(
        self,
        problem: Template | str,
        line_number: int | None = None,
        *,
        code: str,
    ) -> InputError:
        """Return an `InputError` with `problem` prefixed by the file's name and `line_number`."""
        if line_number:
            return InputError(t"{self.name}, line {line_number}: {problem}", code=code)
        return InputError(t"{self.name}: {problem}", code=code)

    @contextmanager
    def open_file(self) -> Iterator[Any]:
        """Open the file for random access. I/O errors in the block become `InputError`."""
        try:
            filesystem, path = resolve_filesystem(self.location)
            info = filesystem.get_file_info(path)
            if info.type == pyarrow.fs.FileType.NotFound:
                raise self.create_error(
                    "there is no such file. Check the path.", code="file_not_found"
                )
            if info.type != pyarrow.fs.FileType.File:
                raise self.create_error(
                    "this is a directory or a pipe. Pass the path of a regular file.",
                    code="not_a_regular_file",
                )
            record = InputFile(self.name, self.location, info.size, info.mtime_ns)
            self.opened_files.setdefault(self.location, record)
            with filesystem.open_input_file(path) as file:
                yield file
        except (OSError, EOFError, UnicodeError, lzma.LZMAError, pa.ArrowException) as error:
            cause = mark_if_numeric(str(error).replace(self.location, self.name).strip())
            raise self.create_error(
                t"it cannot be read ({cause}). Check that it is complete and that you have read "
                t"permission.",
                code="unreadable_file",
            ) from error

    @contextmanager
    def open_decompressed(self) -> Iterator[Any]:
        """Open the decompressed contents as a sequential binary stream."""
        with self.open_file() as file:
            magic = bytes(file.read_at(min(_MAGIC_BYTE_COUNT, file.size()), 0))
            codec = next(
                (name for prefix, name in _CODECS_BY_MAGIC.items() if magic.startswith(prefix)),
                None,
            )
            file.seek(0)
            is_xz = magic.startswith(_XZ_MAGIC)
            with lzma.LZMAFile(file) if is_xz else pa.input_stream(file, codec) as stream:
                yield stream

    def read_magic_bytes(self) -> bytes:
        """Return the first decompressed bytes, which identify binary formats."""
        with self.open_decompressed() as stream:
            return bytes(stream.read(_MAGIC_BYTE_COUNT))

    def iter_chunks(self, size: int = 2**24) -> Iterator[bytes]:
        """Yield the decompressed contents `size` bytes at a time, enforcing the byte limit."""
        with self.open_decompressed() as stream:
            byte_count = 0
            while chunk := stream.read(size):
                byte_count += len(chunk)
                self.limits.check_bytes(self.name, byte_count)
                yield chunk

    def iter_lines(self) -> Generator[Line]:
        """Yield the non-blank lines, decompressed and decoded."""
        max_lines = 2 * (self.limits.genes + self.limits.samples) + _MAX_PREAMBLE_LINES
        line_number = 0
        partial_line = io.StringIO()
        for text in self.iter_text_chunks():
            *lines, remainder = text.split("\n")
            if lines:
                lines[0] = partial_line.getvalue() + lines[0]
                partial_line = io.StringIO()
            partial_line.write(remainder)
            for line in lines:
                line_number += 1
                if self.validate_line(line, line_number):
                    yield line_number, line
            self.check_line_length(partial_line.tell(), line_number + 1)
            if line_number > max_lines:
                raise self.create_error(
                    t"it has more than {max_lines:,} lines, which is the limit.",
                    code="too_many_lines",
                )

    def validate_line(self, line: str, line_number: int) -> bool:
        """Return whether `line` has a cell. Raise `InputError` if it is too long or is not text."""
        self.check_line_length(len(line), line_number)
        # Comments are exempt: GEO's protocol lines often contain an undecodable byte.
        if ("\ufffd" in line and line[0] not in "#!") or "\0" in line:
            raise self.create_error(
                "this is not text. Save the file as CSV UTF-8.",
                line_number,
                code="invalid_encoding",
            )
        return bool(line.lstrip(' \t,;"'))

    def check_line_length(self, length: int, line_number: int | None) -> None:
        """Raise `InputError` if a line of `length` characters exceeds the limit."""
        if length > (limit := self.limits.line_length):
            raise self.create_error(
                t"it is longer than the limit of {limit:,} characters.",
                line_number,
                code="line_too_long",
            )

    def iter_text_chunks(self) -> Iterator[str]:
        """Decode with universal newlines, detecting the encoding at the first non-ASCII chunk."""
        decoder = None
        newline_decoder = io.IncrementalNewlineDecoder(None, translate=True)
        for chunk, next_chunk in pairwise(chain(self.iter_chunks(_TEXT_CHUNK_BYTES), [b""])):
            if decoder is None and not chunk.isascii():
                from chardet import detect

                encoding = detect(chunk + next_chunk, include_encodings=_ENCODINGS)["encoding"]
                decoder = codecs.getincrementaldecoder(encoding or "utf-8")("replace")
            is_final = not next_chunk
            text = decoder.decode(chunk, is_final) if decoder else chunk.decode()
            yield newline_decoder.decode(text, is_final)
        yield "\n"
