"""Dictionary encoding of text columns, which avoids a Python object for each row."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ray_micro.arrays import Ints
from ray_micro.readers.tables.cells import format_cell


class EncodedColumn(NamedTuple):
    """The distinct `labels` of a column, and the index in `labels` of each row's cell."""

    labels: list[str]
    codes: Ints

    def get_cells(self, rows: Ints | slice = slice(None)) -> list[str]:
        """Return the cells at `rows`. Equal cells share one string."""
        return [self.labels[code] for code in self.codes[rows].tolist()]


def encode_cells(cells: Sequence[str]) -> EncodedColumn:
    """Encode `cells`, with the labels in order of first occurrence."""
    code_by_label: dict[str, int] = {}
    codes = [code_by_label.setdefault(cell, len(code_by_label)) for cell in cells]
    return EncodedColumn(list(code_by_label), np.array(codes, np.int32))


def encode_array(array: pa.Array) -> EncodedColumn:
    """Encode an Arrow `array` of any type. Labels may repeat until `concatenate_columns`."""
    if not pa.types.is_dictionary(array.type):
        array = array.dictionary_encode(null_encoding="encode")
    elif array.null_count:
        return encode_array(array.dictionary_decode())
    # `to_numpy` would import pandas.
    codes = np.from_dlpack(array.indices).astype(np.int32, copy=False)
    dictionary = array.dictionary
    is_text = dictionary.type == pa.string() and not dictionary.null_count
    labels = map(str.strip if is_text else format_cell, dictionary.to_pylist())
    return EncodedColumn(list(labels), codes)


def concatenate_columns(parts: Iterable[EncodedColumn]) -> EncodedColumn:
    """Concatenate `parts` over the union of their labels."""
    code_by_label: dict[str, int] = {}
    blocks = []
    for labels, codes in parts:
        new_codes = [code_by_label.setdefault(label, len(code_by_label)) for label in labels]
        blocks.append(np.array(new_codes, np.int32)[codes])
    return EncodedColumn(list(code_by_label), np.concatenate(blocks))
