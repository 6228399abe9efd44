"""Numeric columns that describe the genes of a table, such as p-values, and are not samples."""

import re
from collections import Counter
from collections.abc import Sequence, Set

import numpy as np

from ray_micro.readers.base.column_names import NamePattern, normalize_name
from ray_micro.readers.tables import cells

# The columns of DESeq2, edgeR, limma and Cuffdiff. The name of a contrast may surround these.
_EFFECT = re.compile(r"log2?(fc|foldchange)|foldchange|basemean|aveexpr|^logcpm$")
_P_VALUE = re.compile(r"pval|padj|adjp|qval|fdr")
# No sample has one of these names, so they need no other column as evidence.
_STATISTIC = re.compile(
    r"lfcse|aveexpr|teststat|(bead|array)std(ev|err)|avgnbeads|narrays"
    r"|^([qs]val(ue)?|dispersion|pct[12])$"
)
_ANY_STATISTIC = re.compile(re.sub("[$^]", "", f"{_STATISTIC.pattern}|{_P_VALUE.pattern}"))
# These are also ordinary sample ids, so they count only where those programs write them.
_TEST_STATISTIC = re.compile(r"(?i)(^|[\W_])(stat|t|f|lr|z|logcpm|ci\W[lr])($|[\W_])")
_LOG_ODDS = re.compile(r"(?i)(^|[\W_])b($|[\W_])")
_LIMMA_NAMES = frozenset(["t", "B", "CI.L", "CI.R"])
_MAX_TEST_STATISTICS = 6  # columns between an effect and its p-value

_CALL_CODES = frozenset(["-1", "0", "1", "2"])
_PROBABILITY = re.compile(r"0*[.,]\d*|[01]([.,]0*)?|[\d.,]+[eE]-\d+")

_AMBIGUOUS_NAME = NamePattern(r"sd|gc|pos|start|end|stop")
_MIN_ROWS = 10
_MAX_REFERENCE_SAMPLES = 20
_MIN_CORRELATION = 0.5
_MAX_DEVIATION_RATIO = 2
_STANDARD_DEVIATION_TOLERANCE = 0.3


def find_statistic_columns(header: Sequence[str]) -> set[int]:
    """Return the indices of bead statistics, and of differential expression results."""
    # One search excludes most headers, which can have thousands of names.
    if not _ANY_STATISTIC.search(normalize_name("".join(header))):
        return set()
    names = list(map(normalize_name, header))
    effects = {index for index, name in enumerate(names) if _EFFECT.search(name)}
    p_values = {index for index, name in enumerate(names) if _P_VALUE.search(name)}
    indices = effects | p_values if effects and p_values else set()
    # Beside samples A and C, a column B is a sample.
    unique_names = {name for name, count in Counter(header).items() if count == 1}
    has_lettered_samples = any(len(name) == 1 for name in {*header} - _LIMMA_NAMES - {"F"})
    if indices and "aveexpr" in names and not has_lettered_samples:
        indices |= set(map(header.index, unique_names & _LIMMA_NAMES))
    for index, name in enumerate(header):
        is_inside = not (
            effects.isdisjoint(range(index - _MAX_TEST_STATISTICS, index))
            or p_values.isdisjoint(range(index, index + _MAX_TEST_STATISTICS))
        )
        if (
            _STATISTIC.search(names[index])
            or (effects and p_values and name == "stat")
            or (is_inside and _TEST_STATISTIC.search(name))
            or (index > 0 and "adjpval" in names[index - 1] and _LOG_ODDS.search(name))
        ):
            indices.add(index)
    return indices


def has_call_values(name: str, column: Sequence[str]) -> bool:
    """Return whether the numbers in `column` are the p-values or call codes that `name` implies."""
    numbers = set(filter(cells.is_number, column))
    if "detection" in name.casefold():
        return "pval" in normalize_name(name) or all(map(_PROBABILITY.fullmatch, numbers))
    return not numbers or (len(numbers) > 1 and numbers <= _CALL_CODES)


def find_sample_like_columns(
    header: Sequence[str],
    columns: Sequence[Sequence[str]],
    candidates: Set[int],
    non_sample_indices: Set[int],
) -> set[int]:
    """Return the `candidates` with a name such as SD or GC whose values are those of a sample.

    Such a column follows the median of the samples about as closely as they do, and is not their
    standard deviation.
    """
    indices = [index for index in candidates if header[index] in _AMBIGUOUS_NAME]
    references = [i for i in range(len(header)) if i not in non_sample_indices] if indices else []
    if len(references) < 2:
        return set()
    selected_indices = [*indices, *references[:_MAX_REFERENCE_SAMPLES]]
    values = np.array([list(map(_parse_or_nan, columns[index])) for index in selected_indices])
    values = values[:, np.isfinite(values).all(axis=0)]
    if values.shape[1] < _MIN_ROWS:
        return set()
    samples = values[len(indices) :]
    medians = np.median(samples, axis=0)
    max_deviation = _MAX_DEVIATION_RATIO * np.abs(samples - medians).mean(axis=1).max()
    deviations = samples.std(axis=0, ddof=1)
    return {
        index
        for index, column in zip(indices, values, strict=False)
        if np.abs(column - medians).mean() <= max_deviation
        and np.ptp(column) * np.ptp(medians) > 0
        and np.corrcoef(column, medians)[0, 1] > _MIN_CORRELATION
        and not np.allclose(column, deviations, rtol=_STANDARD_DEVIATION_TOLERANCE)
    }


def _parse_or_nan(cell: str) -> float:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return np.nan
