"""Read one value per sample, from an annotation or from the caller, as text or as numbers."""

import re
from contextlib import suppress
from typing import Any

import numpy as np

from ray_micro.arrays import Floats
from ray_micro.errors import InputError
from ray_micro.expression import Expression
from ray_micro.inputs import align_to_samples
from ray_micro.messages import Sensitive, format_truncated_list
from ray_micro.readers.annotations.labels import resolve_column
from ray_micro.readers.tables import cells

MAX_MAGNITUDE = 1e100  # so that sums of squares are finite
_THOUSANDS_GROUPED = re.compile(r"-?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")


def read_texts(data: Expression, source: Any, option: str) -> tuple[list[str], str | None]:
    """Return the annotation or the values `source`, with "" where missing, and its name."""
    if isinstance(source, str):
        name = resolve_column(data, source, f"`{option}`")
        return [text or "" for text in data.fields[name]], name
    values = np.asarray(align_to_samples(source, data.samples, f"{option} value"), object)
    if values.shape not in ((sample_count := len(data.samples),), (sample_count, 1)):
        raise InputError(
            t"X has {sample_count} samples (rows), but `{option}` has shape {values.shape}.",
            code="sample_count_mismatch",
        )
    texts = cells.parse_annotations(map(cells.format_cell, values.ravel()))
    return [text or "" for text in texts], None


def read_numbers(data: Expression, source: Any, option: str) -> tuple[Floats, str | None]:
    """Return `read_texts` as numbers, with NaN where missing. Any other text is an error."""
    texts, name = read_texts(data, source, option)
    texts = ["" if text.casefold() == "unknown" else text for text in texts]
    subject = f"`{option}` '{name}'" if name else f"`{option}`"
    decimal_mark = choose_decimal_mark(texts, subject)
    numbers = np.full(len(texts), np.nan)
    invalid_texts = {}
    for row in np.flatnonzero([*map(bool, texts)]):
        with suppress(ValueError):
            numbers[row] = cells.parse_number(texts[row], decimal_mark)
        if not abs(numbers[row]) < MAX_MAGNITUDE:
            invalid_texts[texts[row]] = data.samples[row]
    if invalid_texts:
        examples = Sensitive(format_truncated_list(invalid_texts))
        samples = format_truncated_list(invalid_texts.values())
        raise InputError(
            t"{subject} must hold finite numbers, but has {examples} (samples {samples}). Replace "
            t"each with a number, or leave it empty. For classes, use `label`.",
            code="non_numeric_values",
        )
    return numbers, name


def choose_decimal_mark(texts: list[str], subject: str) -> str:
    """Return the decimal mark of `texts`, or raise `InputError` if it may separate thousands."""
    comma_texts = [text for text in texts if "," in text and cells.is_number(text)]
    if comma_texts and all(map(_THOUSANDS_GROUPED.fullmatch, comma_texts)):
        example = Sensitive(comma_texts[0])
        raise InputError(
            t"In {subject}, the comma in {example} may be a decimal mark or a thousands "
            t"separator. Write the values with decimal points and no separators.",
            code="ambiguous_decimal_mark",
        )
    return "," if comma_texts else "."
