"""JSON and Arrow request bodies."""

import codecs
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_array_equal

from ray_micro.errors import InputError
from ray_micro.serve.request_parsing import RequestParser
from tests.serve.harness import check_corrupted_bodies, serialize_arrow_stream

GENES = ["NaN", 'a "b", [c]', "é", "007", "TP53"]
ARROW_TABLE = pa.table({"gene": GENES, "s": [1.0, 2, 3, 4, 5]})
parser = RequestParser(GENES, max_samples=5)
matrices = arrays(
    np.float32,
    array_shapes(min_dims=2, max_dims=2, max_side=5),
    elements=st.floats(width=32, allow_infinity=False),
)


@given(matrices, st.sampled_from([b"", codecs.BOM_UTF8]), st.sampled_from([None, 2]))
def test_json_and_arrow_round_trip(values, byte_order_mark, indent):
    genes = GENES[: values.shape[1]]
    samples = [f"s{i}" for i in range(len(values))]
    document = {"values": values.tolist(), "genes": genes, "samples": samples}
    frame = pd.DataFrame(values, samples, genes)
    for matrix in (
        parser.parse_json(byte_order_mark + json.dumps(document, indent=indent).encode()),
        parser.parse_arrow(serialize_arrow_stream(pa.Table.from_pandas(frame))),
        parser.parse_arrow(serialize_arrow_stream(pa.Table.from_pandas(frame.T))),
    ):
        assert list(matrix.genes) == genes
        assert list(matrix.samples) == samples
        assert_array_equal(matrix.values, values)


def test_json_accepts_integer_gene_ids_and_omitted_sample_ids():
    matrix = parser.parse_json(b'{"genes": [7157, "a"], "values": [[1, null]]}')
    assert matrix.genes == ["7157", "a"]
    assert matrix.samples == ["1"]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("", "truncated"),
        ('{"values": [[77]]}', "missing required field `genes`"),
        ('{"genes": ["a"], "sample": [], "values": [[77]]}', "unknown field `sample`"),
        ('{"genes": [], "values": [[77]]}', "genes has 0"),
        ('{"genes": [], "values": [[], []]}', "genes is empty"),
        ('{"genes": ["a"], "values": [77]}', "one list for each sample"),
        ('{"genes": ["a"], "values": [[[77]]]}', "got `array`"),
        ('{"genes": ["a"], "values": [[true]]}', "got `bool`"),
        ('{"genes": ["a", "b"], "values": [[77, 77], [77]]}', r"values\[1\] has 1 values"),
        ('{"genes": ["a"], "values": [[77e77]]}', "infinite or out-of-range value for a"),
        ('{"genes": ["a"], "samples": ["s", "t"], "values": [[77]]}', "samples has 2 ids"),
        ('{"genes": ["a"], "samples": ["s", "s"], "values": [[77], [77]]}', "duplicated: s"),
        ('{"genes": ' + "[" * 100_000, "cannot be parsed"),
    ],
    ids=lambda text: text[:30],
)
def test_invalid_json_error_has_cause_and_no_values(body, cause):
    with pytest.raises(InputError, match=cause) as raised:
        parser.parse_json(body.encode())
    assert "77" not in str(raised.value)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (serialize_arrow_stream(ARROW_TABLE, compression="zstd"), "without compression"),
        (serialize_arrow_stream(ARROW_TABLE)[:-30], "not a complete Arrow"),
        (serialize_arrow_stream(ARROW_TABLE.drop_columns("gene")), "one string column"),
        (
            serialize_arrow_stream(ARROW_TABLE.append_column("flag", [[True] * 5])),
            "flag is not numeric",
        ),
        (serialize_arrow_stream(ARROW_TABLE.select([0] + [1] * 6)), "limit is 5"),
    ],
    ids=["compressed", "truncated", "no ids", "not numeric", "too many samples"],
)
def test_invalid_arrow_error_has_cause(body, cause):
    with pytest.raises(InputError, match=cause):
        parser.parse_arrow(body)


def test_corrupted_json_is_parsed_or_raises_input_error():
    body = b'{"genes": ["a", "b"], "samples": ["s"], "values": [[1.5, NaN]]}'
    check_corrupted_bodies(parser.parse_json, body)


def test_corrupted_arrow_is_parsed_or_raises_input_error():
    check_corrupted_bodies(parser.parse_arrow, serialize_arrow_stream(ARROW_TABLE))
