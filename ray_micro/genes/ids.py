"""Parse gene ids by their syntax, without the gene table."""

import re
from collections.abc import Sequence
from itertools import filterfalse

TRANSCRIPT_ID = re.compile(r"ENS[A-Z]*T\d{11}.*|[NX][MR]_\d+([._]\d+)*|uc\d{3}[a-z]{3}(\.\d+)?")
_VERSIONED_ID = re.compile(r"(ENS[A-Z]*\d{11}|[NX][MR]_\d+)\.\d+(_PAR_Y)?")
_ENSEMBL_ID = r"ENS[A-Z]*\d{11}(?:\.\d+)?"
_COMPOUND_ID = re.compile(
    rf"([^|\s]+) ?\((\d+|{_ENSEMBL_ID})\)|([^|\s]+) ?\| ?([^|\s]+)"
    rf"|({_ENSEMBL_ID})[_:](?!PAR_Y$|at$)(\S+)|([^|\s]+)[_:]({_ENSEMBL_ID})"
)
# A placeholder, or the background coefficient of a NanoString probe, as in hsa-miR-1|0.014.
_NON_ID = re.compile(r"[?-]*|0|\d+\.\d+")
_MAX_SIMPLE_ENSEMBL_LENGTH = len("ENSG00000141510.16")
_SUBSAMPLE_SIZE = 1000


def strip_version(gene: str) -> str:
    """Remove the version suffix if `gene` is an Ensembl or RefSeq id. Other ids keep their dots."""
    match = _VERSIONED_ID.fullmatch(gene) if "." in gene else None
    return match[1] + (match[2] or "") if match else gene


def split_compound_id(gene: str) -> list[str]:
    """Return the component ids of `gene` without versions, the most stable first.

    >>> [split_compound_id(gene) for gene in ("TP53 (7157)", "TP53|7157", "?|10357", "HLA-A")]
    [['7157', 'TP53'], ['7157', 'TP53'], ['10357'], ['HLA-A']]
    """
    if gene.count("|") > 1 and gene.startswith("ENS"):  # a GENCODE transcript name
        return [strip_version(gene.partition("|")[0])]
    may_be_compound = (
        "|" in gene
        or gene.endswith(")")
        or ("ENS" in gene and len(gene) > _MAX_SIMPLE_ENSEMBL_LENGTH)
    )
    match = _COMPOUND_ID.fullmatch(gene) if may_be_compound else None
    if match is None:
        return [strip_version(gene)]
    components = map(strip_version, filterfalse(_NON_ID.fullmatch, match.groups("")))
    return sorted(components, key=lambda part: not (part.isdigit() or part.startswith("ENS")))


def subsample_ids(genes: Sequence[str]) -> Sequence[str]:
    """Return up to 1,000 evenly spaced `genes`, which suffice to infer their id system."""
    return genes[:: len(genes) // _SUBSAMPLE_SIZE + 1]


def is_majority_match(pattern: re.Pattern[str], genes: Sequence[str]) -> bool:
    """Return whether `pattern` matches more than half of a subsample of `genes`."""
    subsample = subsample_ids(genes)
    return 2 * sum(bool(pattern.fullmatch(gene)) for gene in subsample) > len(subsample)


def is_transcript_list(genes: Sequence[str]) -> bool:
    """Return whether most of `genes` are transcript ids."""
    return is_majority_match(TRANSCRIPT_ID, genes)
