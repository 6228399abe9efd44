"""Errors and notes that quote cells mark them as sensitive."""

import pytest

from ray_micro import InputError

SECRET = "731"


@pytest.mark.parametrize(
    ("content", "code"),
    [
        ("gene,S1,S2\nA,1,2\nB,3,4\nC,5,6\nD,<731,1\n", "non_numeric_value"),
        ("gene\tS1\tS2\nA\t1.5\t2.5\nB\t1,731.5\t1\n", "invalid_number_format"),
        ("gene,S1,S2\nA,1.5,731e99\n", "infinite_value"),
        ("gene\tS1\tS2\nA\t1,731\t56\n", "ambiguous_decimal_mark"),
        ("gene,S1,S2\nA,1,2\nB,3,4\n7.731,5\n", "ragged_row"),
        ("gene,S1,7.731\nA,1,2\nB,3,4\nC,5,6\nD,1,low\n", "non_numeric_value"),
        ("id,7.731,731\nA,1,2\nB,3,4\n", "ambiguous_orientation"),
        ("2 2 1\n# ALL AML\nALL 7.731\n", "unknown_class_codes"),
    ],
)
def test_error_redacts_values(read, content, code):
    is_sample_table = code == "unknown_class_codes"
    files = ("gene,S1,S2\nA,1,2\n", content) if is_sample_table else (content,)
    with pytest.raises(InputError) as raised:
        read(*files, name="upload")
    assert raised.value.code == code
    assert SECRET in str(raised.value)
    assert SECRET not in raised.value.message.to_redacted_text().split(": ", 1)[1]


def test_redacted_error_keeps_location_and_ids(read):
    with pytest.raises(InputError) as raised:
        read("gene,S1,S2\nA,1,2\nB,3,4\nC,5,6\nD,1,<731\n", name="upload")
    assert raised.value.message.to_redacted_text().startswith(
        "upload, line 5: (a value) in column S2 is not"
    )


def test_note_redacts_skipped_values(read):
    note = read("7.731\ngene,S1,S2\nA,1,2\nB,3,4\n", name="upload").notes[0]
    assert SECRET in note
    assert note.to_redacted_text() == "Skipped above the header of upload: (a value)."
