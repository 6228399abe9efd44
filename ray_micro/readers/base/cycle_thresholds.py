"""Conversion of qPCR cycle thresholds (Ct) to log2 expression, which rises with abundance."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from ray_micro.arrays import Bools, Floats, Ints
from ray_micro.errors import InputError
from ray_micro.expression import (
    CT_ORIGINS,
    MAX_RAW_CT,
    MIN_RAW_CT_MEDIAN,
    ArrayMatrix,
    CtScale,
    Expression,
)
from ray_micro.messages import Message
from ray_micro.readers.base.column_names import NamePattern
from ray_micro.readers.base.redaction import format_cells

NON_DETECT = 999
"""Fluidigm's code for a well without amplification, to which the parsers map other spellings."""
NON_DETECT_TEXT = re.compile(
    r"(?i)undet(\.|ermined|ected)?|no ?(c[tqp]|amp)|n/a|n\.?d\.?|not detected|-+|> ?\d\d([.,]0+)?"
)
NON_DETECT_WELL_TEXT = re.compile(rf"{NON_DETECT_TEXT.pattern}|nan|")
"""In a list of wells, a well without a value was run too."""
NON_DETECT_CODES = (0, -1)
"""Non-detects among raw Ct values only, as they are valid delta Ct values."""
MAX_CT = 100
CONTROL_SAMPLE = NamePattern(
    r"(ntc|nrt|nort|h2o|water|blank|notemplate(control)?|(pos|neg)(itive|ative)?(ctrl|control)"
    r"|std|standard)\d*"
)


def infer_ct_scale(values: Floats) -> CtScale | None:
    """Return ``ct`` for raw Ct values, ``delta_ct`` for lower ones, or None if they are linear."""
    measured = values[~(np.isnan(values) | np.isin(values, (NON_DETECT, *NON_DETECT_CODES)))]
    if not len(measured):
        return "ct"
    if np.abs(measured).max() > MAX_CT:
        return None
    return "ct" if np.median(measured) > MIN_RAW_CT_MEDIAN else "delta_ct"


def is_training_ct_scale(data: Expression, training_scale: CtScale | None) -> bool:
    """Return whether unconverted `data` holds Ct values, as the model's training files did.

    Raise `InputError` if the values cannot show it.
    """
    if not training_scale or data.preparation.ct_scale:
        return False
    scale = infer_ct_scale(data.values)
    if scale == training_scale == "delta_ct":
        raise InputError(
            "The model was trained on delta Ct values, and these could be delta Ct values or log "
            "expression, which has the opposite sign. Pass `scale` ct or `scale` expression.",
            code="ambiguous_scale",
        )
    return scale == "ct"


def check_not_raw_ct(data: Expression) -> None:
    """Raise `InputError` if `data` is unconverted, and in the range of raw Ct values."""
    if data.preparation.ct_scale:
        return
    values = data.values
    values = values[(values > 0) & (values != NON_DETECT)]
    if len(values) and values.max() <= MAX_RAW_CT and np.median(values) > MIN_RAW_CT_MEDIAN:
        raise InputError(
            "The values are in the range of qPCR Ct values, which fall as expression rises. Pass "
            "`scale` ct if they are Ct values, and otherwise `scale` expression.",
            code="ambiguous_scale",
        )


def convert_ct_matrix(
    data: Expression, training_scale: CtScale | None = None, known_samples: Collection[str] = ()
) -> Expression:
    """Convert a matrix of Ct values, in which repeated sample or gene ids are replicate wells.

    Samples that are named as controls are excluded, unless they are in `known_samples`.
    """
    control_ids = [
        id_ for id_ in data.samples if id_ in CONTROL_SAMPLE and id_ not in known_samples
    ]
    if control_ids:
        names = format_cells(dict.fromkeys(control_ids))
        data = data.take([row for row, id_ in enumerate(data.samples) if id_ not in control_ids])
        data = data.add_notes(Message(t"Excluded as control wells: {names}.", code="control_rows"))
    first_rows, sample_codes = _encode_ids(data.samples)
    first_columns, gene_codes = _encode_ids(data.genes)
    merged = replace(
        data.take(first_rows),
        genes=[data.genes[column] for column in first_columns],
        descriptions=data.descriptions and [data.descriptions[i] for i in first_columns],
    )
    cell_indices = sample_codes[:, None] * len(first_columns) + gene_codes
    return convert_wells(merged, cell_indices.ravel(), data.values.ravel(), training_scale)


def convert_wells(
    data: Expression,
    cell_indices: Ints,
    ct_values: Floats,
    training_scale: CtScale | None,
    *,
    is_raw: bool = False,
) -> Expression:
    """Return `data` with the log2 expression of wells, at `cell_indices` of its flat matrix.

    A cell is the mean of its detected wells. If none is detected, it is at the sample's cycle
    limit: the origin of the scale, or the sample's highest Ct if that is higher. `is_raw` states
    that the values are not delta Ct values, however low they are.
    """
    n_samples = len(data.samples)
    n_genes = len(data.genes)
    scale = infer_ct_scale(ct_values)
    if not scale:
        invalid_mask = (np.abs(ct_values) > MAX_CT) & (ct_values != NON_DETECT)
        columns = np.unique(cell_indices[invalid_mask] % n_genes)
        names = format_cells(data.genes[column] for column in columns)
        raise InputError(
            t"These are not Ct values: they exceed {MAX_CT} for {names}. Read quantities without "
            t"`scale` ct, and name clinical columns with `annotation_columns`.",
            code="not_ct_values",
        )
    scale = "ct" if is_raw else scale
    codes = (NON_DETECT, *NON_DETECT_CODES) if scale == "ct" else (NON_DETECT,)
    well_mask = ~np.isnan(ct_values)
    detected_mask = well_mask & ~np.isin(ct_values, codes)
    # The training origin keeps the level of a model that does not normalize each sample.
    scale = training_scale or scale
    origin = CT_ORIGINS[scale]
    rows = cell_indices // max(n_genes, 1)
    limits = np.full(n_samples, origin, ct_values.dtype)
    np.maximum.at(limits, rows[detected_mask], ct_values[detected_mask])
    # Some programs write the number of cycles for a non-detect.
    detected_mask &= ct_values != np.where(limits % 1 == 0, limits, np.nan)[rows]

    def sum_wells(mask: Bools, weights: Floats | None = None) -> Floats:
        sums = np.bincount(cell_indices[mask], weights, n_samples * n_genes)
        return sums.reshape(n_samples, n_genes).astype(float)

    well_counts = sum_wells(well_mask)
    detected_counts = sum_wells(detected_mask)
    means = sum_wells(detected_mask, ct_values[detected_mask]) / np.maximum(detected_counts, 1)
    values = origin - np.where(detected_counts > 0, means, limits[:, None])
    values[well_counts == 0] = np.nan

    text = t"Read as qPCR Ct values, and converted to log2 expression as {origin} - Ct."
    if (well_counts > 1).any():
        text += t" Replicate wells were averaged, without those that did not amplify."
    non_detect_mask = (well_counts > 0) & (detected_counts == 0)
    if non_detect_count := np.count_nonzero(non_detect_mask):
        names = format_cells(data.genes[i] for i in np.flatnonzero(non_detect_mask.any(axis=0)))
        text += t" Non-detects were set to the cycle limit: {non_detect_count:,}, in {names}."
    return replace(
        data.add_notes(Message(text, code="ct_values")),
        matrix=ArrayMatrix(values.astype(np.float32)),
        preparation=replace(data.preparation, ct_scale=scale),
    )


def _encode_ids(ids: Sequence[str]) -> tuple[Ints, Ints]:
    """Return the index of each distinct id's first occurrence, and each id's rank among those."""
    first_indices: dict[str, int] = {}
    indices = np.array([first_indices.setdefault(id_, i) for i, id_ in enumerate(ids)], np.intp)
    return np.unique(indices, return_inverse=True)
