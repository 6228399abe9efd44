"""Delimited text that ends inside its last line."""

import gzip

import pytest

from ray_micro import InputError

SALMON = "Name\tLength\tEffectiveLength\tTPM\tNumReads\n" + "".join(
    f"T{index}\t1000\t900.000\t{index / 7:.6f}\t{index + 10}.000\n" for index in range(30)
)
COUNTS = "gene,S1,S2\nTP53,10,200\nMYC,30,400\nEGFR,50,600\n"


def get_note_codes(data):
    return [note.code for note in data.notes]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("cut_length", [2, 4, 5, 7, 8, 12, 30])
def test_truncated_salmon_file_is_rejected(read, cut_length, encoding):
    with pytest.raises(InputError, match="it is truncated"):
        read(SALMON[:-cut_length].encode(encoding))


def test_last_row_with_missing_cells_is_rejected(read):
    with pytest.raises(InputError, match="it is truncated"):
        read(COUNTS[:-6])


@pytest.mark.parametrize("content", [SALMON[:-1], COUNTS[:-1], COUNTS[:-2], COUNTS[:-4]])
def test_unterminated_last_line_is_reported(read, content):
    assert "unterminated_last_line" in get_note_codes(read(content))


@pytest.mark.parametrize(
    "content",
    [COUNTS, COUNTS.replace("\n", "\r"), COUNTS.encode("utf-16"), gzip.compress(COUNTS.encode())],
)
def test_complete_file_is_not_reported(read, content):
    assert "unterminated_last_line" not in get_note_codes(read(content))
