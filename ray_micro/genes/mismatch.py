"""Diagnose why an input lacks a model's genes."""

import re
from collections.abc import Callable, Sequence

from ray_micro.arrays import Ints
from ray_micro.genes.catalogue import infer_species
from ray_micro.genes.ids import TRANSCRIPT_ID, is_majority_match
from ray_micro.messages import Message, format_truncated_list

_ID_SYSTEMS = {
    "transcripts": TRANSCRIPT_ID,
    "Ensembl ids": re.compile(r"ENS[A-Z]*\d{11}.*"),
    "Affymetrix probes": re.compile(r".+_[as]t"),
    "Illumina probes": re.compile(r"ILMN_\d+|cg\d{8}"),
    "Agilent probes": re.compile(r"A_\d\d_P\d+"),
    "Entrez ids or row numbers": re.compile(r"\d+"),
    "gene symbols": re.compile(r"[A-Za-z][A-Za-z0-9.-]{1,14}"),
}
_TRANSLATE_IDS = "translate the ids with a gene map (two columns: the input's id, the model's)"
_CASE_ADVICE = f"If they are the same genes, {_TRANSLATE_IDS}."
_PUNCTUATION_ADVICE = f"Export them with check.names=FALSE, or {_TRANSLATE_IDS}."
_TRANSCRIPT_ADVICE = "Sum them to genes with a tx2gene table as the gene map."
_DEFAULT_ADVICE = f"Choose another column of ids, or {_TRANSLATE_IDS}."
GENE_MAP_ADVICE = (_CASE_ADVICE, _PUNCTUATION_ADVICE, _TRANSCRIPT_ADVICE, _DEFAULT_ADVICE)
"""The final sentences of `explain_mismatch` that an interface without gene maps must replace."""


def explain_mismatch(expected: Sequence[str], available: Sequence[str], columns: Ints) -> Message:
    """Return the likely reason that `available` lacks `expected` genes, with example ids.

    `columns` is the index in `available` of each expected gene, or -1.
    """
    missing = [gene for gene, column in zip(expected, columns, strict=True) if column < 0]
    used_columns = set(columns.tolist())
    unused = [gene for column, gene in enumerate(available) if column not in used_columns]
    model_ids = format_truncated_list(missing)
    input_ids = format_truncated_list(unused or available) or "no genes"
    examples = t"The model needs {model_ids}; the input has {input_ids}."

    if _has_majority_overlap(missing, unused, str.casefold):
        return Message(
            t"{examples} They differ in letter case, which usually indicates another species "
            t"(human CD3E, mouse Cd3e). {_CASE_ADVICE}",
            code="gene_case_mismatch",
        )
    if _has_majority_overlap(missing, unused, _normalize_punctuation):
        return Message(
            t"{examples} They differ in punctuation, as when R rewrites column names. "
            t"{_PUNCTUATION_ADVICE}",
            code="gene_punctuation_mismatch",
        )
    model_species = infer_species(expected)
    input_species = infer_species(available)
    if model_species and input_species and model_species != input_species:
        return Message(
            t"{examples} The model's genes are {model_species}, but these are {input_species}.",
            code="species_mismatch",
        )
    model_system = _infer_id_system(expected)
    input_system = _infer_id_system(available)
    if input_system == "transcripts" and model_system != "transcripts":
        return Message(
            t"{examples} These are transcripts. {_TRANSCRIPT_ADVICE}",
            code="transcripts_instead_of_genes",
        )
    if model_system and input_system and model_system != input_system:
        return Message(
            t"{examples} The model was trained on {model_system}, but these look like "
            t"{input_system}. {_DEFAULT_ADVICE}",
            code="id_system_mismatch",
        )
    return Message(
        t"{examples} The input may be filtered, or come from another platform or species. "
        t"{_DEFAULT_ADVICE}",
        code="missing_genes",
    )


def _has_majority_overlap(
    genes: Sequence[str], other_genes: Sequence[str], compute_key: Callable[[str], str]
) -> bool:
    """Return whether over half of `genes` are in `other_genes`, comparing by `compute_key`."""
    shared_keys = set(map(compute_key, genes)).intersection(map(compute_key, other_genes))
    return 2 * len(shared_keys) > len(genes)


def _normalize_punctuation(gene: str) -> str:
    """Return a key that is equal for `gene` and its form after R's ``make.names``."""
    return re.sub(r"\W", ".", gene).removeprefix("X")


def _infer_id_system(genes: Sequence[str]) -> str | None:
    return next(
        (system for system, pattern in _ID_SYSTEMS.items() if is_majority_match(pattern, genes)),
        None,
    )
