"""Detection of a text file that was truncated inside its last line."""

import re

from ray_micro.messages import Message
from ray_micro.readers.base.source import Source

_TAIL_BYTES = 2**18
_REFERENCE_LINES = 100
_MIN_DECIMAL_REFERENCE_LINES = 10
_DECIMALS = re.compile(rb"\.(\d+)$")
_QUOTED_TEXT = re.compile(rb'"[^"]*+"')


def check_last_line(source: Source) -> list[Message]:
    """Return a note if the last line of an uncompressed `source` has no line terminator.

    Raise `InputError` if that line also has fewer cells than the preceding lines, or if they all
    end in the same number of decimals and it has fewer. A decompressor detects truncation itself.
    """
    with source.open_file() as file:
        size = file.size()
        # Without its null bytes, UTF-16 is ASCII.
        if size < 2 or file.read_at(2, size - 2).strip(b"\0").endswith((b"\n", b"\r")):
            return []
        magic_bytes = source.read_magic_bytes()
        if not magic_bytes or file.read_at(len(magic_bytes), 0) != magic_bytes:
            return []
        tail = file.read_at(min(size, _TAIL_BYTES), max(size - _TAIL_BYTES, 0))
    # The first line is the header, or is incomplete.
    lines = tail.replace(b"\0", b"").splitlines()[1:][-_REFERENCE_LINES:]
    lines = [_QUOTED_TEXT.sub(b"", line) for line in lines]
    if len(lines) > 1 and lines[-1].strip() and _is_last_line_short(lines[-1], lines[:-1]):
        raise source.create_error(
            "it is truncated: the last line is shorter than the others, and has no line end. "
            "Download or copy the file again. If it is complete, end it with a line break.",
            code="truncated_file",
        )
    text = (
        "The last line has no line end, so the file may be truncated. Check its last value and "
        "its number of rows."
    )
    return [Message(text, code="unterminated_last_line")]


def _is_last_line_short(last_line: bytes, lines: list[bytes]) -> bool:
    delimiter = next((byte for byte in (b"\t", b";") if byte in lines[-1]), b",")
    delimiter_counts = {line.count(delimiter) for line in lines}
    if len(delimiter_counts) == 1 and last_line.count(delimiter) < min(delimiter_counts):
        return True
    decimal_counts = set(map(_count_decimals, lines))
    return (
        len(lines) >= _MIN_DECIMAL_REFERENCE_LINES
        and len(decimal_counts) == 1
        and _count_decimals(last_line) < min(decimal_counts)
        and not last_line[-1:].isalpha()
    )


def _count_decimals(line: bytes) -> int:
    match = _DECIMALS.search(line)
    return len(match[1]) if match else 0
