"""Join a sample table to a matrix by sample id."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from ray_micro.errors import InputError
from ray_micro.expression import Expression, Fields
from ray_micro.messages import Message, format_truncated_list
from ray_micro.readers.base import column_names
from ray_micro.readers.base.barcodes import parse_barcode
from ray_micro.readers.base.redaction import format_cells, mark_if_numeric
from ray_micro.readers.base.sample_ids import normalize_sample_id, pair_ids
from ray_micro.readers.tables import cells
from ray_micro.readers.tables.table import SampleTable

_UUID = re.compile(r"[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}")
_SINGLE_VALUED = column_names.LABEL | column_names.SAMPLE_ANNOTATION | column_names.PATIENT
_MAX_ROWS_PER_SAMPLE = 8
_MAX_QUOTED_ID_LENGTH = 28


class JoinResult(NamedTuple):
    """The annotated samples, and the table's matched and unmatched ids by first row index."""

    data: Expression
    matched_ids: dict[int, str]
    unmatched_ids: dict[int, str]


def find_id_columns(table: SampleTable) -> list[str]:
    """Return the columns of `table` that may contain sample ids, the most likely first."""
    # A sample sheet may have one row per file. If the first column repeats more than that
    # explains, it does not identify samples, and an id column must be unique in every row.
    first_column = next(iter(table.columns.values()))
    sample_count = len(set(first_column))
    if _MAX_ROWS_PER_SAMPLE * sample_count < len(first_column):
        sample_count = len(first_column)

    def is_candidate_column(index: int, name: str) -> bool:
        if name in column_names.SAMPLE_ID | column_names.PATIENT | column_names.GENERIC_ID:
            return True
        column = table.columns[name]
        # Ages or row numbers would match numeric sample ids by coincidence.
        if all(map(cells.is_number, filter(None, column))):
            return index == 0 and not any(map(column_names.is_id_name, table.columns))
        return index == 0 or len(set(column)) >= sample_count

    candidates = [
        name for index, name in enumerate(table.columns) if is_candidate_column(index, name)
    ]
    patient_counts = [
        len(set(table.columns[name])) for name in candidates if name in column_names.PATIENT
    ]

    def rank_candidate(name: str) -> tuple[bool, bool, bool]:
        ids = set(table.columns[name])
        # GDC's clinical table starts with the project, and then the UUID of the case.
        is_coarser_than_patients = len(ids) < max(patient_counts, default=0)
        has_uuids = any(map(_UUID.fullmatch, ids))
        return name not in column_names.SAMPLE_ID, is_coarser_than_patients, has_uuids

    candidates.sort(key=rank_candidate)
    return candidates or list(table.columns)[:1]


def list_candidate_ids(table: SampleTable) -> list[str]:
    """Return the unique values in the columns of `table` that may contain sample ids."""
    names = [] if table.by_position else find_id_columns(table)
    return list(dict.fromkeys(text for name in names for text in table.columns[name]))


def join_sample_table(data: Expression, table: SampleTable, matrix_name: str) -> JoinResult:
    """Inner-join `table` to the samples of `data`, which messages call `matrix_name`."""
    join_rows = _join_by_position if table.by_position else _join_by_id
    return join_rows(data.add_notes(*table.notes), table, matrix_name)


def _join_by_position(data: Expression, table: SampleTable, matrix_name: str) -> JoinResult:
    row_count = len(next(iter(table.columns.values())))
    sample_count = len(data.samples)
    if row_count != sample_count:
        raise InputError(
            t"{table.name} labels {row_count:,} samples by position, but {matrix_name} has "
            t"{sample_count:,}. Use the label file that belongs to this matrix.",
            code="label_count_mismatch",
        )
    note = Message(
        t"{table.name} has no sample ids, so its labels follow the order of {matrix_name}.",
        code="joined_by_position",
    )
    sample_rows = [[row] for row in range(row_count)]
    data = _add_table_columns(data.add_notes(note), table, sample_rows, matrix_name)
    return JoinResult(data, dict(enumerate(data.samples)), {})


def _join_by_id(data: Expression, table: SampleTable, matrix_name: str) -> JoinResult:
    id_column, pairs = _select_id_column(data.samples, table, matrix_name)
    data, pairs = _exclude_normal_aliquots(data, pairs, table.name)
    rows_by_id = defaultdict[str, list[int]](list)
    for row, table_id in enumerate(table.columns[id_column]):
        rows_by_id[table_id].append(row)
    paired_ids = set(pairs.values())
    first_rows = {rows[0]: table_id for table_id, rows in rows_by_id.items() if table_id}
    matched_ids = {row: text for row, text in first_rows.items() if text in paired_ids}
    unmatched_ids = {row: text for row, text in first_rows.items() if text not in paired_ids}

    unmatched_samples = [sample for sample in data.samples if sample not in pairs]
    data = data.add_notes(
        *_describe_inexact_pairs(pairs),
        *describe_unmatched_ids(unmatched_samples, matrix_name, table.name),
    )
    data = data.take([i for i, sample in enumerate(data.samples) if sample in pairs])
    columns = {name: column for name, column in table.columns.items() if name != id_column}
    sample_rows = [rows_by_id[pairs[sample]] for sample in data.samples]
    data = _add_table_columns(data, replace(table, columns=columns), sample_rows, matrix_name)
    return JoinResult(_replace_uuid_ids(data, columns), matched_ids, unmatched_ids)


def _select_id_column(
    samples: Sequence[str], table: SampleTable, matrix_name: str
) -> tuple[str, dict[str, str]]:
    """Return the column of `table` that matches the most `samples`, and each sample's id in it."""
    pairings = {
        name: _pair_samples(samples, table.columns[name]) for name in find_id_columns(table)
    }

    def score_column(name: str) -> tuple[int, int]:
        pairs = pairings[name]
        return len(pairs) - len(_find_normal_aliquots(pairs)), -len(pairs)

    id_column = max(filter(pairings.get, pairings), key=score_column, default=next(iter(pairings)))
    if not pairings[id_column]:
        matrix_ids = format_cells(samples)
        column = mark_if_numeric(id_column)
        table_ids = format_cells(table.columns[id_column])
        raise InputError(
            t"No sample id in {table.name} matches {matrix_name}. The matrix has {matrix_ids}; the "
            t"table's column '{column}' has {table_ids}. Use the same ids in both, and check "
            t"`orientation`.",
            code="no_matching_sample_ids",
        )
    return id_column, pairings[id_column]


def _pair_samples(samples: Sequence[str], table_ids: Sequence[str]) -> dict[str, str]:
    """Pair ids one to one, then pair each remaining aliquot with its vial, sample or patient."""
    pairs = pair_ids(samples, table_ids)
    barcodes = {
        sample: barcode
        for sample in samples
        if sample not in pairs and (barcode := parse_barcode(sample))
    }
    ids_by_key = {normalize_sample_id(text): text for text in table_ids} if barcodes else {}
    for sample, barcode in barcodes.items():
        for key in map(normalize_sample_id, (barcode.vial, barcode.sample, barcode.patient)):
            if key in ids_by_key:
                pairs[sample] = ids_by_key[key]
                break
    return pairs


def _describe_inexact_pairs(pairs: dict[str, str]) -> list[Message]:
    inexact_pairs = format_truncated_list(
        f"{sample[-_MAX_QUOTED_ID_LENGTH:]} = {table_id[-_MAX_QUOTED_ID_LENGTH:]}"
        for sample, table_id in pairs.items()
        if sample != table_id
    )
    note = Message(
        t"Sample ids that are spelled differently were matched: {inexact_pairs}.",
        code="inexact_sample_ids",
    )
    return [note] if inexact_pairs else []


def _add_table_columns(
    data: Expression, table: SampleTable, sample_rows: Sequence[Sequence[int]], matrix_name: str
) -> Expression:
    """Annotate `data` with `table`, given the table's row indices for each sample."""
    fields, conflicting_names = _merge_sample_rows(table, sample_rows, data.samples)
    replaced_names = [
        name for name in fields if name in data.fields and list(data.fields[name]) != fields[name]
    ]
    if replaced_names:
        names = format_truncated_list(replaced_names)
        data = data.add_notes(
            Message(
                t"{table.name} replaces the annotations {names} of {matrix_name}.",
                code="annotations_replaced",
            )
        )
    if conflicting_names:
        names = format_truncated_list(conflicting_names, 10)
        data = data.add_notes(
            Message(
                t"Set to missing where a sample's rows in {table.name} differ: {names}.",
                code="conflicting_annotations",
            )
        )
    return replace(data, fields={**data.fields, **fields})


def _merge_sample_rows(
    table: SampleTable, sample_rows: Sequence[Sequence[int]], samples: Sequence[str]
) -> tuple[Fields, list[str]]:
    """Return one value per sample and column, and the columns in which a sample's rows conflict.

    A conflict gives None. In a label, clinical or patient column, or the only column, it raises.
    """
    fields: Fields = {}
    conflicting_names: dict[str, None] = {}
    multirow_indices = [i for i, rows in enumerate(sample_rows) if len(rows) > 1]
    for name, column in table.columns.items():
        texts = cells.parse_annotations(column)
        fields[name] = [texts[rows[0]] for rows in sample_rows]
        for i in multirow_indices:
            values = list(dict.fromkeys(filter(None, (texts[row] for row in sample_rows[i]))))
            fields[name][i] = values[0] if len(values) == 1 else None
            if len(values) <= 1:
                continue
            if name in _SINGLE_VALUED or len(table.columns) == 1:
                sample = format_cells([samples[i]])
                conflict = format_cells(values)
                raise InputError(
                    t"{table.name}: sample {sample} has two rows that differ in '{name}' "
                    t"({conflict}). Keep one of them.",
                    code="conflicting_sample_rows",
                )
            conflicting_names[name] = None
    return fields, list(conflicting_names)


def _replace_uuid_ids(data: Expression, table_columns: Iterable[str]) -> Expression:
    """Replace sample ids that are file UUIDs, as in GDC downloads, with the sample sheet's ids."""
    id_columns = [
        name for name in table_columns if name in column_names.SAMPLE_ID and all(data.fields[name])
    ]
    if not (id_columns and all(map(_UUID.fullmatch, data.samples))):
        return data
    id_column = id_columns[0]
    samples = column_names.deduplicate_names(map(str, data.fields[id_column]))
    note = Message(
        t"The sample ids are taken from '{id_column}' instead of the file names.",
        code="sample_ids_from_table",
    )
    return replace(data.add_annotations(file=data.samples), samples=samples).add_notes(note)


def _find_normal_aliquots(pairs: dict[str, str]) -> list[str]:
    """Return the samples of normal tissue that `pairs` maps to a patient's barcode."""
    return [
        sample
        for sample, table_id in pairs.items()
        if _get_tissue(sample) == "normal" and _is_patient_barcode(table_id)
    ]


def _exclude_normal_aliquots(
    data: Expression, pairs: dict[str, str], table_name: str
) -> tuple[Expression, dict[str, str]]:
    """Remove the normal samples that matched a patient's row, which describes the tumour."""
    if not (normal_samples := _find_normal_aliquots(pairs)):
        return data, pairs
    sample_count = len(normal_samples)
    samples = format_truncated_list(normal_samples)
    note = Message(
        t"Excluded {sample_count:,} of normal tissue, because their patients' rows in {table_name} "
        t"describe the tumour: {samples}. To include one, add a row with its sample barcode.",
        code="normal_tissue_excluded",
    )
    if sample_count == len(pairs):
        raise InputError(t"No sample remains. {note}", code="no_matching_sample_ids")
    excluded = set(normal_samples)
    data = data.take([i for i, sample in enumerate(data.samples) if sample not in excluded])
    data = data.add_annotations(**{column_names.TCGA_TISSUE: list(map(_get_tissue, data.samples))})
    return data.add_notes(note), {key: text for key, text in pairs.items() if key not in excluded}


def _get_tissue(sample: str) -> str | None:
    barcode = parse_barcode(sample)
    return barcode.tissue if barcode else None


def _is_patient_barcode(text: str) -> bool:
    barcode = parse_barcode(normalize_sample_id(text))
    return barcode is not None and barcode.sample_type is None


def describe_unmatched_ids(ids: Sequence[str], present_in: str, absent_from: str) -> list[Message]:
    """Return a note that `ids` are on one side of a join only, or no note if `ids` is empty."""
    samples = format_truncated_list(ids, 10)
    note = Message(
        t"Excluded samples that are in {present_in} but not in {absent_from}: {samples}.",
        code="unmatched_samples",
    )
    return [note] if ids else []


def mask_other_cohorts(table: SampleTable, cohort: str, cohorts: Sequence[str]) -> SampleTable:
    """Return `table` with empty cells in the rows that it assigns to the other `cohorts`."""
    names = [name for name in table.columns if name.casefold() == column_names.COHORT]
    if not names or cohort not in (row_cohorts := table.columns[names[0]]):
        return table
    other_cohorts = set(cohorts) - {cohort}
    columns = {
        name: [
            "" if row_cohort in other_cohorts else text
            for text, row_cohort in zip(column, row_cohorts, strict=True)
        ]
        for name, column in table.columns.items()
    }
    return replace(table, columns=columns)


def check_shared_table(table_name: str, results: Sequence[JoinResult]) -> list[Message]:
    """Raise if a row matched several cohorts. Return a note on the rows that matched none."""
    match_counts = Counter(item for result in results for item in result.matched_ids.items())
    if shared_ids := [table_id for (_, table_id), count in match_counts.items() if count > 1]:
        samples = format_cells(shared_ids)
        raise InputError(
            t"{table_name} has one row for samples in several cohorts: {samples}. Pass `samples` "
            t"once for each matrix, or add a column 'cohort' and one row per cohort.",
            code="ambiguous_sample_row",
        )
    unmatched_ids = {row: text for result in results for row, text in result.unmatched_ids.items()}
    matched_rows = {row for row, _ in match_counts}
    unused_ids = [text for row, text in unmatched_ids.items() if row not in matched_rows]
    return describe_unmatched_ids(unused_ids, table_name, "any matrix")
