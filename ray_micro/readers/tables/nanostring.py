"""NanoString code classes, which distinguish genes from control probes, and PlexSet samples."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ray_micro.expression import ArrayMatrix, Expression
from ray_micro.messages import Message
from ray_micro.readers.base.redaction import format_cells

# A smaller panel needs its housekeeping genes for normalisation.
_MIN_SELF_NORMALIZING_GENES = 100
_PLEXSET_CLASS = re.compile(r"([A-Za-z]+)([1-8])s")
_PLATE_ROWS = "ABCDEFGH"
_PLEXSET_NOTE = Message(
    "A PlexSet lane holds one sample for each plate row, whose letter ends the sample id.",
    code="plexset_split",
)


def drop_control_probes(
    data: Expression, code_classes: Sequence[str], protected_genes: Sequence[str]
) -> Expression:
    """Keep the endogenous genes, and housekeeping genes in a small panel or `protected_genes`."""
    data, code_classes = _split_plexset_rows(data, code_classes)
    folded_classes = [name.casefold() for name in code_classes]
    endogenous_count = sum(name.startswith("endogenous") for name in folded_classes)
    if not endogenous_count:
        return data
    is_small_panel = endogenous_count < _MIN_SELF_NORMALIZING_GENES
    protected = set(protected_genes)
    keep_mask = [
        name.startswith("endogenous")
        or (name == "housekeeping" and (is_small_panel or gene in protected))
        for name, gene in zip(folded_classes, data.genes, strict=True)
    ]
    dropped_counts = Counter(
        name for name, is_kept in zip(code_classes, keep_mask, strict=True) if not is_kept
    )
    data = data.filter_genes(keep_mask)
    if not dropped_counts:
        return data
    summary = format_cells(
        (f"{name} ({count:,})" for name, count in sorted(dropped_counts.items())), 20
    )
    return data.add_notes(
        Message(t"Excluded NanoString controls and other probes: {summary}.", code="control_probes")
    )


def is_plexset_lane(data: Expression) -> bool:
    """Return whether `data` was split from one PlexSet lane."""
    return _PLEXSET_NOTE in data.notes and len(data.samples) <= len(_PLATE_ROWS)


def _split_plexset_rows(
    data: Expression, code_classes: Sequence[str]
) -> tuple[Expression, Sequence[str]]:
    """Split each lane into the samples that the class suffixes ``1s`` to ``8s`` identify.

    Returns the samples, and their probes' classes without a suffix. The samples share the controls.
    """
    matches = list(map(_PLEXSET_CLASS.fullmatch, code_classes))
    plate_rows = sorted({match[2] for match in matches if match})
    if not plate_rows:
        return data, code_classes
    # A probe is its class, its name, and its occurrence within the plate row.
    columns: dict[tuple[str, str, int], int] = {}
    occurrences = Counter[tuple[str, str]]()
    lane_values = data.values
    values = np.full((len(data.samples), len(plate_rows), len(matches)), np.nan, np.float32)
    for index, (code_class, gene) in enumerate(zip(code_classes, data.genes, strict=True)):
        match = matches[index]
        occurrences[code_class, gene] += 1
        probe = (match[1] if match else code_class, gene, occurrences[code_class, gene])
        column = columns.setdefault(probe, len(columns))
        rows = plate_rows.index(match[2]) if match else slice(None)
        values[:, rows, column].T[...] = lane_values[:, index]
    letters = [_PLATE_ROWS[int(row) - 1] for row in plate_rows]
    data = replace(
        data.take(np.arange(len(data.samples)).repeat(len(letters))),
        matrix=ArrayMatrix(values.reshape(-1, len(matches))[:, : len(columns)]),
        genes=[gene for _, gene, _ in columns],
        samples=[f"{lane}_{letter}" for lane in data.samples for letter in letters],
        descriptions=(),
    )
    return data.add_notes(_PLEXSET_NOTE), [code_class for code_class, _, _ in columns]
