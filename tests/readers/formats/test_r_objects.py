"""R objects, which r/make.R wrote."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import rdata
from numpy.testing import assert_array_equal

from ray_micro import InputError, read_expression

FIXTURE_DIRECTORY = Path(__file__).parent / "r"
COUNTS = np.array([*range(1, 12), np.nan]).reshape(3, 4)
FIELDS = {
    "label": ["tumeur", "sain é", None],
    "age": ["61.5", "40", None],
    "smoker": ["TRUE", "FALSE", None],
}
CONTAINERS = ["eset.rds", "se.rds", "ranged.rds", "dge.rds"]
PLAIN_OBJECTS = [
    "matrix.rds",
    "transposed.rds",
    "sparse.rds",
    "frame.rds",
    "tibble.rds",
    "workspace.rda",
]


@pytest.mark.parametrize("name", CONTAINERS + PLAIN_OBJECTS)
def test_object_types_give_equal_data(name):
    data = read_expression(
        FIXTURE_DIRECTORY / name,
        samples=FIXTURE_DIRECTORY / "samples.rds" if name in PLAIN_OBJECTS else None,
    )
    assert (data.samples, data.genes) == (list("abc"), ["TP53", "MYC", "EGFR", "CD3E"])
    assert_array_equal(data.values, COUNTS)
    assert data.fields == FIELDS


@pytest.mark.parametrize("name", ["se.rds", "workspace.rda"])
def test_layer_option_selects_matrix(name):
    assert "`layer` can choose" in read_expression(FIXTURE_DIRECTORY / name).notes[-1]
    assert_array_equal(
        read_expression(FIXTURE_DIRECTORY / name, layer="doubled").values, 2 * COUNTS
    )


@pytest.mark.parametrize(("name", "cause"), [("fit.rds", "holds lm"), ("unnamed.rds", "row names")])
def test_unsupported_object_is_rejected(name, cause):
    with pytest.raises(InputError, match=cause):
        read_expression(FIXTURE_DIRECTORY / name)


def test_truncated_file_is_rejected(read):
    with pytest.raises(InputError, match="not a readable R file"):
        read((FIXTURE_DIRECTORY / "frame.rds").read_bytes()[:150])


@pytest.mark.parametrize("symbols", [[], ["TP53", "BRCA1", "BRCA2"]])
def test_integer_row_names_are_ids_without_another_id_column(tmp_path, symbols):
    frame = pd.DataFrame({"Sample1": [1.0, 2, 3], "Sample2": [4.0, 5, 6]}, [7157, 672, 675])
    if symbols:
        frame["gene"] = pd.Categorical(symbols)
    rdata.write_rds(tmp_path / "frame.rds", frame)
    assert read_expression(tmp_path / "frame.rds").genes == (symbols or ["7157", "672", "675"])
