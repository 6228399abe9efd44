"""Convert in-memory inputs: arrays, sparse matrices, DataFrames, AnnData and `Expression`."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ray_micro.arrays import Floats, Ints
from ray_micro.errors import InputError
from ray_micro.expression import ArrayMatrix, Expression, Fields, Matrix
from ray_micro.genes.merging import merge_duplicate_genes
from ray_micro.messages import Sensitive, format_truncated_list

GENES_PER_READ = 8192


class InputTable(NamedTuple):
    """A matrix with its ids, which may contain duplicates, or be None if the input has none."""

    matrix: Matrix
    genes: Sequence[str] | None
    samples: Sequence[str] | None


def to_table(X: Any) -> InputTable:
    """Extract the values and ids from `X`, which is samples by genes."""
    if isinstance(X, Expression):
        return InputTable(X.matrix, X.genes, X.samples)
    if hasattr(X, "obs_names"):  # AnnData
        return InputTable(_to_matrix(X.X[:]), to_ids(X.var_names), to_ids(X.obs_names))
    if not hasattr(X, "columns"):
        return InputTable(_to_matrix(X), None, None)
    samples = to_ids(X.index) if hasattr(X, "index") else None
    return InputTable(_to_matrix(X), to_ids(X.columns), samples)


def to_ids(values: Iterable[Any]) -> list[str]:
    """Convert a list, array or pandas Index to strings. A list of strings is not copied."""
    if isinstance(values, list) and values and type(values[0]) is str:
        return values
    return list(map(str, values.tolist() if hasattr(values, "tolist") else values))


def generate_ids(count: int, prefix: str = "") -> list[str]:
    """Return `count` ids, each `prefix` and a zero-based index, for input that has none."""
    return [f"{prefix}{i}" for i in range(count)]


def _to_matrix(X: Any) -> ArrayMatrix:
    try:
        # Values beyond float32 become infinite, which later validation reports.
        with np.errstate(over="ignore"):
            if hasattr(X, "iloc"):
                X = X.to_numpy(np.float32, na_value=np.nan)
            values = np.asarray(X.toarray() if hasattr(X, "toarray") else X, dtype=np.float32)
    except (TypeError, ValueError) as error:
        cause = Sensitive(str(error))
        raise InputError(
            t"X must contain numbers only, with NaN for missing values: {cause}",
            code="non_numeric_input",
        ) from error
    if values.ndim != 2 or not values.size:
        raise InputError(
            t"X must be samples by genes, but its shape is {values.shape}. "
            t"For one sample, pass X.reshape(1, -1).",
            code="invalid_input_shape",
        )
    return ArrayMatrix(values)


@dataclass(frozen=True)
class ColumnSubsetMatrix:
    """A lazy view of the ascending `columns` of `matrix`."""

    matrix: Matrix
    columns: Ints

    @property
    def shape(self) -> tuple[int, int]:
        """(n_samples, len(columns))."""
        return self.matrix.shape[0], len(self.columns)

    def read(self, start: int, stop: int) -> Floats:
        """Return ``columns[start:stop]``, reading at most `GENES_PER_READ` genes at a time."""
        columns = self.columns[start:stop]
        runs = np.split(columns, np.flatnonzero(np.diff(columns // GENES_PER_READ)) + 1)
        return np.hstack([self.matrix.read(run[0], run[-1] + 1)[:, run - run[0]] for run in runs])

    def take(self, samples: Ints) -> ColumnSubsetMatrix:
        """Return the view of the rows `samples`."""
        return ColumnSubsetMatrix(self.matrix.take(samples), self.columns)


def take_genes(matrix: Matrix, columns: Ints) -> Matrix:
    """Return the ascending `columns` of `matrix`: a copy if it is in memory, or else a view."""
    if len(columns) == matrix.shape[1]:
        return matrix
    if isinstance(matrix, ArrayMatrix):
        return ArrayMatrix(matrix.values[:, columns])
    return ColumnSubsetMatrix(matrix, columns)


def to_expression(X: Any) -> Expression:
    """Convert `X` to an `Expression`, generating absent ids and merging duplicate genes."""
    if isinstance(X, Expression):
        return X
    matrix, genes, samples = to_table(X)
    sample_count, gene_count = matrix.shape
    values, unique_genes, _ = merge_duplicate_genes(
        matrix.read(0, gene_count), genes or generate_ids(gene_count, "x")
    )
    fields = _to_fields(X.obs) if hasattr(X, "obs_names") else {}
    return Expression(
        ArrayMatrix(values), unique_genes, list(samples or generate_ids(sample_count)), fields
    )


def _to_fields(frame: Any) -> Fields:
    def format_value(value: Any) -> str:
        return str(int(value) if isinstance(value, float) and value.is_integer() else value)

    return {
        str(name): [
            format_value(value) if is_present else None
            for value, is_present in zip(column, column.notna(), strict=True)
        ]
        for name, column in frame.items()
    }


def has_ids(X: Any) -> bool:
    """Return whether `X` has gene ids."""
    return isinstance(X, Expression) or hasattr(X, "columns") or hasattr(X, "obs_names")


def resolve_sample_values(values: Any, data: Expression, noun: str) -> NDArray[Any]:
    """Return shape (n_samples,) from `values`: an annotation's name, a Series or a sequence.

    Errors refer to a value by `noun`, such as "label". A missing value is an error.
    """
    if isinstance(values, str):
        name = values
        if name not in data.fields:
            available = format_truncated_list(data.fields)
            raise InputError(
                t"There is no annotation {name!r}. There are: {available}.",
                code="unknown_annotation",
            )
        values = data.fields[name]
    array = np.asarray(align_to_samples(values, data.samples, noun), dtype=object)
    if array.shape[1:] == (1,):
        array = array[:, 0]
    sample_count = len(data.samples)
    if array.shape != (sample_count,):
        raise InputError(
            t"X has {sample_count} samples (rows), but the {noun}s have shape {array.shape}. "
            t"X must be samples by genes.",
            code="sample_count_mismatch",
        )
    scalar_types = str | int | float | np.generic
    missing_mask = [
        not isinstance(value, scalar_types) or value != value or value == "" for value in array
    ]
    if any(missing_mask):
        samples = format_truncated_list(np.array(data.samples)[missing_mask])
        raise InputError(t"These samples have no {noun}: {samples}.", code="missing_sample_values")
    return np.array(array.tolist())


def align_to_samples(values: Any, samples: Sequence[str] | None, noun: str) -> Any:
    """Reorder a pandas object to `samples` by its index. Errors refer to a value by `noun`.

    `values` is returned unchanged, to be joined by position, if either side has no ids.
    """
    if samples is None or not hasattr(values, "iloc"):
        return values
    sample_ids = list(samples)
    index_ids = list(map(str, values.index))
    if sample_ids == index_ids:
        return values
    if sample_ids == generate_ids(len(sample_ids)) or index_ids == generate_ids(len(index_ids)):
        if set(sample_ids) == set(index_ids):
            raise InputError(
                t"X and the {noun}s have the same row numbers in different orders. Sort them into "
                t"the same order, or pass the {noun}s as an array to join them by position.",
                code="ambiguous_row_order",
            )
        return values
    counts = Counter(index_ids)
    if unmatched_samples := [sample for sample in sample_ids if counts[sample] != 1]:
        unmatched = format_truncated_list(unmatched_samples)
        extra_ids = dict.fromkeys(np.array(index_ids)[~np.isin(index_ids, sample_ids)])
        extra = format_truncated_list(extra_ids) or "no others"
        raise InputError(
            t"The {noun}s' index must contain each sample id of X once, and does not for "
            t"{unmatched}. It has {extra}. Correct the ids, or pass an array to join by position.",
            code="index_mismatch",
        )
    row_by_id = {sample: row for row, sample in enumerate(index_ids)}
    return values.iloc[[row_by_id[sample] for sample in sample_ids]]


def find_class_indices(classes: Sequence[Any], labels: Sequence[Any]) -> Ints:
    """Return the index in `classes` of each of `labels`, or -1.

    Matching is case-insensitive unless two classes differ only in letter case.
    """
    exact_indices = {str(name): i for i, name in enumerate(classes)}
    folded_indices = {name.casefold(): i for name, i in exact_indices.items()}
    if len(folded_indices) < len(exact_indices):
        folded_indices = {}
    texts = ("" if label is None else str(label) for label in labels)
    return np.array(
        [exact_indices.get(text, folded_indices.get(text.casefold(), -1)) for text in texts]
    )
