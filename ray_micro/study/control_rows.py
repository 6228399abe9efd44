"""Exclude spike-ins and array control probes, which measure the protocol and not the sample."""

import re
from dataclasses import replace
from itertools import compress

import numpy as np

from ray_micro.expression import Expression
from ray_micro.inputs import take_genes
from ray_micro.messages import Message, format_truncated_list

_CONTROL_ID = re.compile(
    r"(?i:(gSpikein_|DQ\d+_)?ERCC[-_.]?00\d{3}|SIRV\d|g?spike[-_. ]?in|phiX)"
    r"|AFFX[-_.](?!SNP)|(?i:affx[-_.].*[-_][as]t$)"  # Affymetrix; Affx-123 is a SNP
    r"|(POS|NEG)_[A-H]\b"  # NanoString
    r"|(GE_Bright|Dark)Corner|\([+-]\)(E1A_r60|eQC|3xSLv1)|3xSLv1|E1A_r60"  # Agilent
)


def drop_control_rows(data: Expression) -> Expression:
    """Return `data` without control rows, so that they affect neither features nor normalization.

    A matrix of controls only is returned unchanged.
    """
    gene_mask = [not _CONTROL_ID.match(gene) for gene in data.genes]
    if all(gene_mask) or not any(gene_mask):
        return data
    control_count = gene_mask.count(False)
    control_ids = format_truncated_list((gene for gene in data.genes if _CONTROL_ID.match(gene)), 3)
    note = Message(
        t"Excluded {control_count:,} spike-in or control rows, which are not genes: {control_ids}.",
        code="control_rows",
    )
    return replace(
        data.add_notes(note),
        matrix=take_genes(data.matrix, np.flatnonzero(gene_mask)),
        genes=list(compress(data.genes, gene_mask)),
        descriptions=list(compress(data.descriptions, gene_mask)),
    )
