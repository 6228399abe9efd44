"""Multipart uploads, and the redaction of their errors and notes."""

import json
import re
from types import SimpleNamespace

import pytest

from ray_micro.cli import main
from ray_micro.errors import InputError
from ray_micro.expression import Preparation
from ray_micro.serve.formatting import format_message
from ray_micro.serve.settings import Settings
from ray_micro.serve.uploads import read_upload, select_directory_files
from tests.serve.harness import check_corrupted_bodies

QUANT_HEADER = b"Name\tLength\tEffectiveLength\tTPM\tNumReads\n"
# Every measurement contains 77, and nothing else in these files does.
VALID_FILES = {
    "genes as rows": b"gene\ts\tt\nTP53\t77.1\t177.2\nA\t277.3\t77.4\nB\t377.5\t77.6\n",
    "samples as rows": b"sample,TP53,A,B\ns,77.1,177.2,77.7\nt,277.3,77.4,77.8\n",
    "decimal commas": b"gene;s;t\nTP53;77,1;177,2\nA;277,3;77,4\nB;377,5;77,6\n",
    "no header": b"TP53\t77.1\t177.2\nA\t277.3\t77.4\nB\t377.5\t77.6\n",
    "gct": b"#1.2\n2\t2\nName\tDescription\ts\tt\nTP53\tx\t77.1\t177.2\nA\ty\t277.3\t77.4\n",
    "salmon": QUANT_HEADER + b"TP53\t9\t8\t77.1\t177.2\nA\t9\t8\t277.3\t77.4\n",
}


def encode_form(*files):
    """Return a multipart body for the (name, content) pairs in `files`."""
    header = '--b\r\nContent-Disposition: form-data; name="file"; filename="{}"\r\n\r\n'
    parts = [header.format(name).encode() + content + b"\r\n" for name, content in files]
    return b"".join(parts) + b"--b--\r\n"


def parse_form(body):
    model = SimpleNamespace(
        genes=["007", "TP53", "A", "B"], preparation=Preparation(), rejects_raw_ct=False
    )
    return read_upload("multipart/form-data; boundary=b", model, Settings(model=""), body)


def upload_file(content):
    return parse_form(encode_form(("../x.tsv", content)))


def generate_malformed_files(content):
    """Yield `content` without each byte or line prefix, and with text inserted at each offset."""
    for offset in range(len(content)):
        line_start = content.rfind(b"\n", 0, offset) + 1
        yield content[:offset] + content[offset + 1 :]
        yield content[:line_start] + content[offset:]
        yield content[offset:]
        for text in b"x", b"\t", b"\n", b",", b'"', b"e99":
            yield content[:offset] + text + content[offset:]


@pytest.mark.parametrize(
    "content",
    [
        b"gene\ts\nTP53\t1\nA\t77.7x\nB\t2\n",
        b"gene\ts\nTP53\t1\nA\t77,777\nB\t2\n",
        b"gene\ts\nTP53\t1\nA\t77e77\nB\t2\n",
        b"gene\ts\tt\nTP53\t1\t2\nA\t1\t2\n77.7\t1\nB\t1\t2\n",
    ],
)
def test_error_names_file_and_redacts_values(content):
    with pytest.raises(InputError, match=r"x\.tsv") as raised:
        upload_file(content)
    assert "77" not in str(raised.value)
    assert raised.value.__context__ is None


@pytest.mark.parametrize("valid_content", VALID_FILES.values(), ids=VALID_FILES)
def test_no_error_or_note_contains_cell_values(valid_content):
    messages = set()
    for content in generate_malformed_files(valid_content):
        try:
            messages.update(upload_file(content).notes)
        except InputError as error:
            messages.add(str(error))
    assert messages
    assert [message for message in messages if "77" in message or "`" in message] == []


def test_corrupted_form_is_parsed_or_raises_input_error():
    check_corrupted_bodies(parse_form, encode_form(("../x.tsv", b"gene\ts\nTP53\t1\n007\t2\n")))


def test_excluded_sample_of_second_file_is_listed_by_numeric_id():
    rows = b"TP53\t1\t#DIV/0!\t2\nA\t3\t#DIV/0!\t4\nB\t5\t#DIV/0!\t6\n"
    files = [("a.tsv", VALID_FILES["genes as rows"]), ("b.tsv", b"gene\t40\t41\t42\n" + rows)]
    matrix = parse_form(encode_form(*files))
    (exclusion,) = matrix.excluded
    assert exclusion["sample"] == "41"
    assert "(listed with the results)" in exclusion["reason"]
    assert exclusion["reason"] in matrix.notes


def test_reader_arguments_become_options_of_convert(tmp_path):
    text = "`sheet` `value_column` `gene_column` `annotation_columns` `gene_map` `orientation`"
    options = re.findall(r"--[a-z-]+", format_message(text, tmp_path))
    convert_options = {parameter.opts[0] for parameter in main.commands["convert"].params}
    assert len(options) == 6
    assert set(options) <= convert_options
    text = "Run `ray-micro convert`, or pass `scale` ct."
    assert format_message(text, tmp_path) == "Run ray-micro convert, or pass scale=ct."


def test_10x_directory_selection_has_filtered_matrix_and_its_siblings():
    names = ["barcodes.tsv.gz", "features.tsv.gz", "matrix.mtx.gz"]
    paths = [
        f"P1/{kind}_feature_bc_matrix/{name}" for kind in ("filtered", "raw") for name in names
    ]
    selection = select_directory_files(json.dumps(paths).encode())
    assert sorted(selection["paths"]) == paths[:3]
    assert selection["notes"] == ["Not read, in P1: raw_feature_bc_matrix/."]


@pytest.mark.parametrize("body", [b"[]", b"{}", b"[1]", b'["run/a.bam"]', b'[""]', b"\xff"])
def test_invalid_directory_listing_raises_input_error(body):
    with pytest.raises(InputError):
        select_directory_files(body)


def test_hdf5_file_is_rejected():
    with pytest.raises(InputError, match="ray-micro convert"):
        upload_file(b"\x89HDF\r\n\x1a\n" + bytes(100))


@pytest.mark.parametrize(
    ("file_names", "expected_samples"),
    [
        (["b.quant.sf", "a.quant.sf"], ["b", "a"]),
        (["run/P1/quant.sf", "run/P2/quant.sf"], ["P1", "P2"]),
        (["quant.sf", "quant.sf"], ["file1", "file2"]),
        (["../../P1/quant.sf", "/P2/quant.sf"], ["P1", "P2"]),
    ],
)
def test_multiple_files_form_one_matrix(file_names, expected_samples):
    files = [
        (name, QUANT_HEADER + b"TP53\t9\t8\t%d\t7\n" % tpm) for tpm, name in enumerate(file_names)
    ]
    matrix = parse_form(encode_form(*files))
    assert matrix.samples == expected_samples
    assert matrix.values.tolist() == [[0], [1]]
    assert not any("/tmp" in note for note in matrix.notes)
