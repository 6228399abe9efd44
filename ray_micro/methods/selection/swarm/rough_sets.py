"""Pawlak's rough sets on any decision table: the dependency degree, and a reduct.

A table is a DataFrame, a 2-D array or a list of rows. Its values are hashable categories, so
discretize measurements first. Missing values (None, NaN) form one more category. Columns are
identified by name in a DataFrame, and by index otherwise. Labels are matched to rows by position.
"""

from bisect import bisect_left
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ray_micro.arrays import Floats, Ints
from ray_micro.errors import InputError
from ray_micro.messages import format_truncated_list
from ray_micro.methods.selection.swarm.fitness import compute_crisp_dependencies

DecisionTable = pd.DataFrame | NDArray[Any] | Sequence[Sequence[Hashable]]


def dependency(
    table: DecisionTable, labels: Collection[Hashable], columns: Iterable[Hashable] | None = None
) -> float:
    """Return the fraction of rows whose label is determined by their values in `columns`.

    A row counts if every row with the same values in `columns` has the same label.

    Parameters
    ----------
    table
        Hashable values (n_rows, n_columns): a DataFrame, an array or a list of rows.
    labels
        The decision of each row.
    columns
        Column names, or indices if `table` has no names. The default is all columns.

    Examples
    --------
    >>> table = [["high", "yes"], ["high", "no"], ["low", "no"], ["low", "no"]]
    >>> dependency(table, ["flu", "cold", "well", "well"], columns=[0])
    0.5
    """
    frame = _to_frame(table)
    if columns is not None:
        names = [columns] if isinstance(columns, str) else list(columns)
        if unknown_names := [name for name in names if name not in frame.columns]:
            unknown_columns = format_truncated_list(unknown_names)
            available_columns = format_truncated_list(frame.columns)
            raise InputError(
                t"`table` has no column {unknown_columns}. Its columns are {available_columns}.",
                code="unknown_column",
            )
        frame = frame.loc[:, frame.columns.isin(names)]
    encoded_table = _EncodedTable.from_frame(frame, labels)
    return float(encoded_table.compute_dependencies([range(frame.shape[1])])[0])


def reduct(table: DecisionTable, labels: Collection[Hashable]) -> list[Hashable]:
    """Return a minimal set of columns with the same dependency as all of `table`, in table order.

    The search is greedy, with ties to the earlier column, so a smaller reduct may exist. The
    result is empty if no column increases the dependency, as when all `labels` are equal.

    Parameters
    ----------
    table
        Hashable values (n_rows, n_columns): a DataFrame, an array or a list of rows.
    labels
        The decision of each row.

    Examples
    --------
    >>> table = [[0, 0, 0], [0, 0, 1], [0, 1, 0], [0, 1, 1]]
    >>> reduct(table, ["even", "odd", "odd", "even"])
    [1, 2]
    """
    frame = _to_frame(table)
    encoded_table = _EncodedTable.from_frame(frame, labels)
    selected: list[int] = []
    remaining = list(range(frame.shape[1]))
    current_dependency = encoded_table.compute_dependencies([selected])[0]
    target_dependency = encoded_table.compute_dependencies([remaining])[0]
    while current_dependency < target_dependency:
        subsets = [[*selected, column] for column in remaining]
        dependencies = encoded_table.compute_dependencies(subsets)
        if dependencies.max() == current_dependency:
            # The missing columns are informative only jointly: add all, and prune afterwards.
            selected += remaining
            break
        current_dependency = dependencies.max()
        selected.append(remaining.pop(dependencies.argmax()))
    required_columns = _prune_columns(encoded_table, selected, target_dependency)
    return list(frame.columns[sorted(required_columns)].tolist())


def _to_frame(table: DecisionTable) -> pd.DataFrame:
    if isinstance(table, pd.DataFrame):
        if table.columns.has_duplicates:
            duplicate_columns = format_truncated_list(table.columns[table.columns.duplicated()])
            raise InputError(
                t"`table` repeats the column {duplicate_columns}. Rename or drop the duplicate.",
                code="duplicate_column",
            )
        return table
    cells = table if isinstance(table, np.ndarray) else np.array(table, dtype=object)
    if cells.ndim < 2:
        raise InputError(
            "`table` must be two-dimensional, with rows of equal length.", code="ragged_table"
        )
    if cells.ndim > 2:
        return pd.DataFrame(list(map(list, table)), dtype=object)  # the values are tuples
    return pd.DataFrame(cells, dtype=cells.dtype if cells.dtype.kind in "biuf" else object)


@dataclass(frozen=True)
class _EncodedTable:
    """`values` (n_columns, n_rows) as category codes below `n_levels`, and `labels` as codes."""

    values: Ints
    labels: Ints
    n_levels: int

    @classmethod
    def from_frame(cls, frame: pd.DataFrame, labels: Collection[Hashable]) -> _EncodedTable:
        row_count = len(frame)
        label_count = len(labels)
        if label_count != row_count or row_count == 0:
            raise InputError(
                t"`table` has {row_count:,} rows and {label_count:,} labels. "
                t"It requires at least one row, and one label per row.",
                code="label_count_mismatch",
            )
        values = np.empty(frame.shape[::-1], np.int32)
        try:
            label_codes, _ = pd.factorize(pd.Series(list(labels), dtype=object))
            for codes, (_, column) in zip(values, frame.items(), strict=True):
                codes[:] = pd.factorize(column)[0] + 1  # missing values have the code -1
        except TypeError as error:
            cause = str(error)
            raise InputError(
                t"A value or label is not a category ({cause}). Use strings, numbers or tuples.",
                code="unhashable_value",
            ) from error
        if unlabeled_indices := np.flatnonzero(label_codes < 0).tolist():
            unlabeled_rows = format_truncated_list(unlabeled_indices)
            raise InputError(
                t"There is no label for row {unlabeled_rows} (0-based). Label or remove such rows.",
                code="missing_label",
            )
        return cls(values, label_codes.astype(np.int32), int(values.max(initial=0)) + 1)

    def compute_dependencies(self, subsets: Sequence[Sequence[int]]) -> Floats:
        """Return the dependency of each of `subsets`, which are column lists of equal length."""
        columns = np.array(subsets, np.int32)[:, None]
        return compute_crisp_dependencies(
            self.values[None], self.labels[None], columns, self.n_levels
        )[:, 0]


def _prune_columns(table: _EncodedTable, columns: list[int], target_dependency: float) -> list[int]:
    """Return a minimal subset of `columns` with `target_dependency`, preferring earlier columns.

    The shortest prefix that completes the required columns ends in another required column.
    Dependency is monotonic in the column set, so bisection finds that prefix.
    """
    required_columns: list[int] = []

    def has_target_dependency(prefix_length: int) -> bool:
        subset = required_columns + columns[:prefix_length]
        return bool(table.compute_dependencies([subset])[0] == target_dependency)

    end = len(columns)
    while end := bisect_left(range(end), True, key=has_target_dependency):
        end -= 1
        required_columns.append(columns[end])
    return required_columns
