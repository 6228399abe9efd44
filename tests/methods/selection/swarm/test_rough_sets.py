import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ray_micro.errors import InputError
from ray_micro.methods.selection.swarm.rough_sets import dependency, reduct


def compute_reference_dependency(rows, labels, columns):
    def is_indiscernible(a, b):
        return all(a[column] == b[column] for column in columns)

    pairs = list(zip(rows, labels, strict=True))
    return np.mean([all(y == z for b, z in pairs if is_indiscernible(a, b)) for a, y in pairs])


@st.composite
def draw_decision_table(draw):
    width = draw(st.integers(1, 6))
    categories = [0, 1, "1", None, (1, 2), (2, 1), -1.5, 2**70]
    value = st.sampled_from(draw(st.lists(st.sampled_from(categories), min_size=2, max_size=4)))
    rows = draw(st.lists(st.lists(value, min_size=width, max_size=width), min_size=1, max_size=25))
    return rows, [draw(st.sampled_from(["a", "b", 3])) for _ in rows]


@given(draw_decision_table(), st.data())
def test_dependency_matches_definition(table, data):
    rows, labels = table
    all_columns = range(len(rows[0]))
    columns = data.draw(st.lists(st.sampled_from(all_columns)))
    assert dependency(rows, labels, columns) == compute_reference_dependency(rows, labels, columns)
    assert dependency(rows, labels) == compute_reference_dependency(rows, labels, all_columns)


@given(draw_decision_table())
def test_reduct_preserves_dependency_and_is_minimal(table):
    rows, labels = table
    columns = reduct(rows, labels)
    expected = compute_reference_dependency(rows, labels, range(len(rows[0])))
    assert columns == sorted(set(columns))
    assert compute_reference_dependency(rows, labels, columns) == expected
    for column in columns:
        assert compute_reference_dependency(rows, labels, set(columns) - {column}) < expected


def test_rows_differing_in_one_of_300_columns_are_discernible():
    rows = np.vstack([np.eye(300, dtype=int), np.zeros(300, int)])
    assert dependency(rows, range(301)) == 1
    assert dependency(rows, range(301), range(1, 300)) == 299 / 301


def test_reduct_finds_interacting_columns_in_wide_table():
    rows = np.zeros((8, 2000), int)
    rows[:, [5, 900, 1999]] = np.indices((2, 2, 2)).reshape(3, 8).T
    assert reduct(rows, rows.sum(axis=1) % 2) == [5, 900, 1999]


def test_dataframe_uses_column_names_and_treats_nan_as_category():
    table = pd.DataFrame(
        {
            "ward": pd.Categorical(["x", "x", "x", "x"]),
            "fever": [np.nan, np.nan, 1.0, 1.0],
            "cough": ["yes", "no", "no", "no"],
        },
        index=[9, 8, 7, 6],
    )
    labels = pd.Series(["flu", "cold", "well", "well"])
    assert dependency(table, labels, ["fever"]) == dependency(table, labels, "fever") == 0.5
    assert reduct(table, labels) == ["fever", "cough"]


@pytest.mark.parametrize(
    ("table", "labels", "columns", "message"),
    [
        ([[1, 2], [1]], "ab", None, "equal length"),
        ([1, 2], "ab", None, "equal length"),
        ([[1], [2]], "abc", None, "2 rows and 3 labels"),
        (np.empty((0, 2)), [], None, "at least one row"),
        ([[1], [2]], ["a", None], None, "no label for row 1"),
        ([[1], [2]], "ab", [1], "no column 1"),
        ([[{1}], [{2}]], "ab", None, "not a category"),
        (pd.DataFrame([[1, 2]], columns=["g", "g"]), "a", None, "repeats the column g"),
    ],
)
def test_invalid_table_raises_input_error(table, labels, columns, message):
    with pytest.raises(InputError, match=message):
        dependency(table, labels, columns)
