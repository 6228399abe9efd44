"""Clinical covariates: numeric or categorical columns that may have missing values."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ray_micro.errors import InputError
from ray_micro.expression import Expression
from ray_micro.inputs import align_to_samples
from ray_micro.messages import Message, Sensitive, format_truncated_list
from ray_micro.readers.annotations.labels import get_annotation
from ray_micro.readers.annotations.numbers import choose_decimal_mark
from ray_micro.readers.base.column_names import normalize_value
from ray_micro.readers.tables import cells

MAX_COVARIATES = 200
MAX_CATEGORIES = 50
MIN_NUMBERS_PER_TEXT = 4  # in distinct values, for a column with both to be numeric

Covariates = dict[str, NDArray[Any]]
"""Columns by name: floats with NaN where missing, or strings with "" where missing."""


def read_covariates(
    data: Expression, source: Any, label: str | None = None, noun: str = "covariate"
) -> tuple[Covariates, list[Message]]:
    """Parse `source`: annotation names, a Series, a DataFrame or a mapping. Also return notes.

    The annotation `label` is rejected. Messages call a column a `noun`.
    """
    columns = _get_columns(data, () if source is None else source, noun)
    if label and label.casefold() in map(str.casefold, columns):
        raise InputError(
            t"'{label}' is the label, so it cannot be among the `{noun}s`.",
            code="label_is_covariate",
        )
    if len(columns) > MAX_COVARIATES:
        raise InputError(
            t"There are more than {MAX_COVARIATES} `{noun}s`, which is the limit.",
            code="too_many_covariates",
        )
    sample_count = len(data.samples)
    covariates = {}
    notes = []
    for name, column in columns.items():
        if (value_count := len(column)) != sample_count:
            raise InputError(
                t"The {noun} '{name}' has {value_count:,} values for {sample_count:,} samples.",
                code="covariate_length_mismatch",
            )
        texts = [text or "" for text in cells.parse_annotations(map(cells.format_cell, column))]
        covariates[name], unparsed_texts = parse_covariate(name, texts, noun)
        if unparsed_texts:
            examples = Sensitive(format_truncated_list(unparsed_texts))
            template = t"The {noun} '{name}' is numeric, so these count as missing: {examples}."
            notes.append(Message(template, code="non_numeric_covariate_values"))
    return covariates, notes


def _get_columns(data: Expression, source: Any, noun: str) -> dict[str, Sequence[Any]]:
    if hasattr(source, "to_frame"):
        source = source.to_frame()
    if isinstance(source, Mapping) or hasattr(source, "columns"):
        return {
            str(name): list(align_to_samples(source[name], data.samples, noun)) for name in source
        }
    names = [source] if isinstance(source, str) else list(source)
    if not all(isinstance(name, str) for name in names):
        raise InputError(
            t"`{noun}s` must be names of annotations, or a DataFrame.", code="invalid_covariates"
        )
    return {name: get_annotation(data, name, f"`{noun}s`") for name in names}


def parse_covariate(
    name: str, texts: list[str], noun: str = "covariate"
) -> tuple[NDArray[Any], list[str]]:
    """Return the column's values and, if it is numeric, the distinct texts that are not numbers."""
    choose_decimal_mark(texts, f"the covariate '{name}'")
    numbers = np.array([_parse_number(text) for text in texts])
    unparsed_texts = dict.fromkeys(
        text for text, number in zip(texts, numbers, strict=True) if text and np.isnan(number)
    )
    distinct_count = len(np.unique(numbers[~np.isnan(numbers)]))
    if distinct_count > max(1, MIN_NUMBERS_PER_TEXT * len(unparsed_texts)):
        return numbers, list(unparsed_texts)
    categories = Counter(normalize_value(text) for text in texts if text)
    category_count = len(categories)
    if category_count < 2:
        raise InputError(
            t"The {noun} '{name}' is the same for all samples. Omit it.",
            code="constant_covariate",
        )
    if category_count > min(MAX_CATEGORIES, categories.total() / 2):
        examples = Sensitive(format_truncated_list(categories))
        raise InputError(
            t"The {noun} '{name}' has {category_count:,} categories ({examples}), which is too "
            t"many. Use numeric values, or merge categories.",
            code="too_many_categories",
        )
    first_spellings = {normalize_value(text): text for text in reversed(texts)}
    return np.array([first_spellings[normalize_value(text)] for text in texts]), []


def _parse_number(text: str) -> float:
    """Parse a number with either decimal mark, or return NaN. A bound such as >89 gives 89."""
    try:
        return cells.parse_number(text.lstrip("<>=\u2264\u2265 "), "," if "," in text else ".")
    except ValueError:
        return np.nan
