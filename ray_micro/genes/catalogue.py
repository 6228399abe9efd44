"""Look up ids in the bundled table of human and mouse genes. Each id system loads on first use."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ray_micro.arrays import Bools, Ints
from ray_micro.genes.ids import split_compound_id, subsample_ids

ALIAS_TIER = 3  # a name that was never the gene's official symbol
# Without this minimum, placeholders such as G1 and G6 would resolve as aliases.
_MIN_SYMBOL_FRACTION = 0.2
# Many row numbers are Entrez ids by coincidence.
_MIN_NUMERIC_FRACTION = 0.9
# A third of the probes of an Affymetrix Gene ST array are controls, which the table lacks.
_MIN_GENE_ST_FRACTION = 0.4
_GENE_ST_ID_LENGTH = 7
_MAX_ROW_NUMBER_LENGTH = 6
_MAX_KEY_LENGTH = 32


class ResolvedIds(NamedTuple):
    """For each id: its gene's index or -1, its tier (0 is current), and whether it is a probe."""

    gene_indices: Ints
    tiers: Ints
    probe_mask: Bools


@dataclass(frozen=True)
class IdentifierResolver:
    """Resolves ids to genes in the id `systems`, in order of precedence."""

    systems: tuple[str, ...]

    @classmethod
    def from_ids(cls, ids: Sequence[str]) -> IdentifierResolver:
        """Infer the id systems from `ids` as a whole, since a single id is often ambiguous."""
        components = [part for gene in subsample_ids(ids) for part in split_compound_id(gene)]
        numbers = [part for part in components if part.isdigit() and part.isascii()]
        names = [part for part in components if not part.isdigit() and not part.startswith("ENS")]
        symbols = [name for name in names if "_" not in name]
        systems: list[str | None] = []
        if any(part.startswith("ENS") for part in components):
            systems.append("ensembl")
        if numbers and not _is_row_numbering(ids, numbers):
            systems.append(_infer_numeric_system(numbers))
        if len(symbols) < len(names) and _compute_match_fraction("probes", names):
            systems.append("probes")
        if symbols:
            systems.append(_infer_symbol_system(symbols))
        return cls(tuple(dict.fromkeys(filter(None, systems))))

    def resolve_ids(self, ids: Sequence[str]) -> ResolvedIds:
        """Look up `ids`. In a compound id, the more stable component has precedence."""
        resolved = ResolvedIds(
            np.full(len(ids), -1), np.zeros(len(ids), int), np.zeros(len(ids), bool)
        )
        components = list(map(split_compound_id, ids)) if self.systems else []
        for index in range(max(map(len, components), default=0)):
            keys = _encode_keys(
                [parts[index] if index < len(parts) else "" for parts in components]
            )
            for system in self.systems:
                gene_indices, tiers = _look_up_keys(system, keys)
                new_mask = (resolved.gene_indices < 0) & (gene_indices >= 0)
                resolved.gene_indices[new_mask] = gene_indices[new_mask]
                resolved.tiers[new_mask] = tiers[new_mask]
                resolved.probe_mask[new_mask] = system == "probes"
        return resolved

    def get_symbols(self, ids: Sequence[str]) -> list[str]:
        """Return the current symbol for each of `ids`, or "" if it is unknown."""
        gene_indices = self.resolve_ids(ids).gene_indices.tolist()
        return [_load_array("symbols")[i].decode() if i >= 0 else "" for i in gene_indices]

    def get_names(self, ids: Sequence[str]) -> list[str]:
        """Return the full HGNC name for each of `ids`, or "" if it has none."""
        gene_indices = self.resolve_ids(ids).gene_indices.tolist()
        names = _load_array("names") if max(gene_indices, default=-1) >= 0 else ()
        return [names[i].decode() if 0 <= i < len(names) else "" for i in gene_indices]

    def format_labels(self, ids: Sequence[str]) -> list[str]:
        """Format each of `ids` as "SYMBOL (id)", unless its symbol is unknown or part of the id."""
        return [
            f"{symbol} ({gene})" if symbol and symbol not in split_compound_id(gene) else gene
            for gene, symbol in zip(ids, self.get_symbols(ids), strict=True)
        ]


def infer_species(ids: Sequence[str]) -> str | None:
    """Return "human" or "mouse" for `ids`, or None if they are not in the table."""
    resolver = IdentifierResolver.from_ids(ids)
    subsample = subsample_ids(ids)
    mouse_count = sum(gene.startswith("ENSMUS") for gene in subsample)
    if "mouse" in resolver.systems or 2 * mouse_count > len(subsample):
        return "mouse"
    return "human" if (resolver.resolve_ids(subsample).gene_indices >= 0).any() else None


def compute_known_fraction(ids: Sequence[str]) -> float:
    """Return the fraction of `ids` that are in the table, not counting aliases."""
    if not ids:
        return 0.0
    resolved = IdentifierResolver.from_ids(ids).resolve_ids(subsample_ids(ids))
    return float(np.mean((resolved.gene_indices >= 0) & (resolved.tiers < ALIAS_TIER)))


def _is_row_numbering(ids: Sequence[str], numbers: Sequence[str]) -> bool:
    """Return whether `ids` are integers that cover over half of their range, in any order."""
    if not all(map(str.isdigit, subsample_ids(ids))):
        return False
    if max(map(len, numbers)) > _MAX_ROW_NUMBER_LENGTH:
        return False
    values = list(map(int, numbers))
    return len(ids) > 1 and 2 * len(ids) > max(values) - min(values)


def _infer_numeric_system(numbers: Sequence[str]) -> str | None:
    if _compute_match_fraction("entrez", numbers) >= _MIN_NUMERIC_FRACTION:
        return "entrez"
    probe_fraction = _compute_match_fraction("probes", numbers)
    is_gene_st = len(numbers[0]) == _GENE_ST_ID_LENGTH and probe_fraction > _MIN_GENE_ST_FRACTION
    return "probes" if probe_fraction >= _MIN_NUMERIC_FRACTION or is_gene_st else None


def _infer_symbol_system(symbols: Sequence[str]) -> str | None:
    fractions = {system: _compute_match_fraction(system, symbols) for system in ("human", "mouse")}
    best_system = max(fractions, key=fractions.__getitem__)
    return best_system if fractions[best_system] >= _MIN_SYMBOL_FRACTION else None


def _compute_match_fraction(system: str, ids: Sequence[str]) -> float:
    gene_indices, tiers = _look_up_keys(system, _encode_keys(ids))
    return float(np.mean((gene_indices >= 0) & (tiers < ALIAS_TIER)))


def _encode_keys(ids: Sequence[str]) -> NDArray[np.bytes_]:
    return np.array([gene[:_MAX_KEY_LENGTH].encode(errors="replace") for gene in ids], "S")


def _look_up_keys(system: str, keys: NDArray[np.bytes_]) -> tuple[Ints, Ints]:
    """Return the gene index of each of `keys` in `system`, or -1, and its tier."""
    sorted_ids = _load_array(f"{system}_ids")
    indices = np.searchsorted(sorted_ids, keys.astype(sorted_ids.dtype))
    indices = indices.clip(max=len(sorted_ids) - 1)
    gene_indices = np.where(
        sorted_ids[indices] == keys, _load_array(f"{system}_genes")[indices], -1
    )
    return gene_indices, _load_array(f"{system}_tiers")[indices]


@cache
def _load_array(name: str) -> NDArray[Any]:
    with np.load(Path(__file__).with_name("table.npz")) as table:
        return np.asarray(table[name])
