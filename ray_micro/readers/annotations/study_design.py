"""Detect each sample's patient and batch from the annotations."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from ray_micro.errors import InputError
from ray_micro.expression import Expression
from ray_micro.messages import format_truncated_list
from ray_micro.readers.base import column_names
from ray_micro.readers.base.barcodes import find_patient_barcode

Column = Sequence[str | None]

MAX_BATCHES = 200
_MISSING_BATCH = "(none)"
_TIME_OF_DAY = re.compile(r"[ T]\d\d?:\d\d.*")
# Values in a patient column that do not identify a patient.
_PLACEHOLDER_ID = column_names.NamePattern(
    r"(cases?|controls?|ctrl|healthy|normal|patients?|donors?|subjects?|volunteer|disease|tumou?r"
    r"|(un)?affected|yes|no|true|false|none|unknown|missing|not(available|applicable|reported))*"
)


@dataclass(frozen=True)
class SampleGrouping:
    """A partition of the samples into patients or batches.

    Parameters
    ----------
    name
        The source annotation, or "barcode". Several that each identify a subset of the patients
        are joined by " + ".
    values
        The patient or batch of every sample.
    alternatives
        The other batch annotations, the coarsest unit first.
    """

    name: str
    values: list[str]
    alternatives: tuple[str, ...] = ()


def find_patients(data: Expression, label: str | None) -> SampleGrouping | None:
    """Group the samples of `data` by patient, using patient columns and barcodes.

    Ids that differ only in letter case or spaces are one patient, even across cohorts: merging
    two patients cannot inflate an estimate, but splitting one does. A sample without an id is a
    separate patient.

    Parameters
    ----------
    data
        The samples and their annotations.
    label
        The label column, which is never a candidate.

    Returns
    -------
    SampleGrouping or None
        None unless there are several patients, and at least one has several samples.

    Raises
    ------
    InputError
        If two candidates group the same samples differently.
    """
    candidates = _find_patient_columns(data, label)
    for (first_name, first_ids), (second_name, second_ids) in combinations(candidates, 2):
        if not _is_same_partition(first_ids, second_ids):
            first = format_truncated_list([first_name])
            second = format_truncated_list([second_name])
            raise InputError(
                t"Both {first} and {second} could identify the patient, and they group the "
                t"samples differently. Name the correct column with `groups`, or set it to 'none'.",
                code="conflicting_patient_columns",
            )
    if not candidates:
        return None
    (name, ids), *other_candidates = sorted(candidates, key=lambda item: item[1].count(None))
    used_names = [name]
    patients = [text or f"{sample} (alone)" for sample, text in zip(data.samples, ids, strict=True)]
    # The candidates are consistent, so the others can only add to one that has missing ids.
    if not all(ids):
        for name, ids in other_candidates:
            merged = _merge_patients(patients, [text and f"{name}: {text}" for text in ids])
            if len(set(merged)) < len(set(patients)):
                used_names.append(name)
                patients = merged
    return SampleGrouping(" + ".join(used_names), patients) if len(set(patients)) > 1 else None


def find_batches(data: Expression, label: str | None) -> SampleGrouping | None:
    """Group the samples of `data` by a batch annotation, such as study, site or plate.

    A candidate has 2 to `MAX_BATCHES` values, most of them with several samples, and is not the
    `label` column. Missing values form the batch "(none)". ``cohort`` has precedence, and then the
    coarsest unit.
    """
    candidates = {}
    for name, column in data.fields.items():
        if name != label and name in column_names.BATCH:
            if name in column_names.SCAN_DATE:
                column = [text and _TIME_OF_DAY.sub("", text) for text in column]
            batches = [text or _MISSING_BATCH for text in _unify_spellings(column)]
            sizes = Counter(batches).values()
            if 2 <= len(sizes) <= MAX_BATCHES and 2 * sum(size > 1 for size in sizes) > len(sizes):
                candidates[name] = batches
    if not candidates:
        return None
    best_name, *alternatives = sorted(candidates, key=_rank_batch_column)
    return SampleGrouping(best_name, candidates[best_name], tuple(alternatives))


def _rank_batch_column(name: str) -> list[bool]:
    return [name != column_names.COHORT, *(name not in unit for unit in column_names.BATCH_UNITS)]


def parse_patient_ids(name: str, column: Column, labels: Column = ()) -> Column:
    """Return the patient ids in `column`, or an empty tuple if it does not identify patients.

    It does not if `name` is not a patient column's, or if the values are status codes, categories
    such as "living" and "deceased", or words that partition the samples as `labels` does.
    """
    if name not in column_names.PATIENT_OR_ANIMAL:
        return ()
    placeholders = {text for text in set(column) if text and text in _PLACEHOLDER_ID}
    ids = _unify_spellings([None if text in placeholders else text for text in column])
    unique_ids = set(filter(None, ids))
    if name in column_names.ENDS_IN_ID:
        return ids if unique_ids else ()
    status_codes = {"0", "1", "2"} if "case" in column_names.normalize_name(name) else {"0", "1"}
    is_alphabetic = all(len(text) > 1 and not any(map(str.isdigit, text)) for text in unique_ids)
    is_categorical = is_alphabetic and (
        len(unique_ids) <= 2 or bool(labels and _is_same_partition(ids, labels))
    )
    return () if unique_ids <= status_codes or is_categorical else ids


def _find_patient_columns(data: Expression, label: str | None) -> list[tuple[str, Column]]:
    """Return the candidates in which an id repeats. Ids that are all unique may be sample ids."""
    fields = {name: column for name, column in data.fields.items() if name != label}
    labels = data.fields.get(label or "", ())
    named_ids = [(name, parse_patient_ids(name, column, labels)) for name, column in fields.items()]
    non_batch_columns = [
        column for name, column in fields.items() if name not in column_names.BATCH
    ]
    barcode_ids = [
        ("barcode", _extract_patient_barcodes(column))
        for column in (data.samples, *non_batch_columns)
    ]
    return [
        (name, ids)
        for name, ids in (*named_ids, *barcode_ids)
        if len(counts := Counter(filter(None, ids))) < counts.total()
        and max(counts.values()) < len(ids)
    ]


def _extract_patient_barcodes(column: Column) -> Column:
    barcodes = {text: find_patient_barcode(text) for text in set(column) if text}
    return [barcodes.get(text or "") for text in column] if any(barcodes.values()) else ()


def _unify_spellings(column: Column) -> list[str | None]:
    """Replace values that differ only in letter case or spaces with their first spelling."""
    first_spellings: dict[str, str] = {}
    return [
        first_spellings.setdefault(column_names.normalize_value(text), text) if text else None
        for text in column
    ]


def _is_same_partition(first: Column, second: Column) -> bool:
    """Return whether `first` and `second` are one to one on the samples where both are present."""
    pairs = {pair for pair in zip(first, second, strict=True) if all(pair)}
    return len(pairs) == len({left for left, _ in pairs}) == len({right for _, right in pairs})


def _merge_patients(patients: list[str], ids: Column) -> list[str]:
    """Merge the `patients` whose samples share a value in `ids`, under the last such value."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    edges = [(patient, text) for patient, text in zip(patients, ids, strict=True) if text]
    nodes = {name: i for i, name in enumerate(dict.fromkeys([*patients, *filter(None, ids)]))}
    coordinates = np.array([(nodes[patient], nodes[text]) for patient, text in edges]).T
    graph = coo_array((np.ones(len(edges)), tuple(coordinates)), shape=(len(nodes), len(nodes)))
    components = connected_components(graph, directed=False)[1]
    component_names = {components[nodes[text]]: text for _, text in edges}
    return [component_names.get(components[nodes[patient]], patient) for patient in patients]
