"""Match one list of gene ids to another: by syntax first, and then through the gene table."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ray_micro.arrays import Bools, Floats, Ints
from ray_micro.genes.catalogue import IdentifierResolver, infer_species
from ray_micro.genes.ids import split_compound_id, subsample_ids
from ray_micro.genes.merging import aggregate_columns
from ray_micro.messages import Message, format_truncated_list


def match_genes(expected: Sequence[str], available: Sequence[str]) -> Ints:
    """Return the index in `available` of each `expected` id, or -1.

    Ids match exactly, or else without their version or by a component of a compound id, if that
    match is unique. Matching is case-sensitive, because case distinguishes mouse from human genes.

    >>> match_genes(["ENSG00000141510.14", "CD3E"], ["Cd3e", "ENSG00000141510.16"]).tolist()
    [1, -1]
    >>> match_genes(["TP53", "4609"], ["MYC|4609", "TP53|7157"]).tolist()
    [1, 0]
    """
    index_by_id = dict(zip(available, range(len(available)), strict=True))
    indices = np.array([index_by_id.get(gene, -1) for gene in expected], dtype=np.intp)
    missing_indices = np.flatnonzero(indices < 0).tolist()
    if not missing_indices or all(
        split_compound_id(gene) == [gene]
        for gene in (*subsample_ids(expected), *subsample_ids(available))
    ):
        return indices
    matched_indices = set(indices.tolist())
    index_by_component: dict[str, int] = {}
    for gene, i in index_by_id.items():
        if i not in matched_indices:
            for part in split_compound_id(gene):
                index_by_component[part] = i if index_by_component.get(part, i) == i else -1
    for i in missing_indices:
        for part in split_compound_id(expected[i]):
            if indices[i] < 0:
                indices[i] = index_by_component.get(part, -1)
    return indices


@dataclass(frozen=True)
class GeneMapping:
    """The columns of the expected genes among the available ones.

    Attributes
    ----------
    columns
        Shape (n_expected,): the column of each gene or of its first probe, or -1.
    sources, targets
        Parallel arrays of the available and expected indices that the gene table matched.
    """

    columns: Ints
    sources: Ints
    targets: Ints

    def align_values(self, values: Floats) -> Floats:
        """Reorder `values` to (n_samples, n_expected): NaN if absent, and probes averaged."""
        padded = np.hstack([values, np.full((len(values), 1), np.nan, np.float32)])
        aligned = padded.take(self.columns, axis=1)
        if len(self.targets) and (multiprobe_mask := np.bincount(self.targets) > 1).any():
            pair_mask = multiprobe_mask[self.targets]
            genes = np.flatnonzero(multiprobe_mask)
            targets = np.searchsorted(genes, self.targets[pair_mask])
            sources = self.sources[pair_mask]
            aligned[:, genes] = aggregate_columns(values, sources, targets, len(genes))
        return aligned

    def describe_matches(self, expected: Sequence[str], available: Sequence[str]) -> list[Message]:
        """Return a note on the genes that the gene table matched, or no note if it matched none."""
        genes = np.unique(self.targets).tolist()
        gene_count = len(genes)
        examples = format_truncated_list(
            f"{available[self.columns[i]]} = {expected[i]}" for i in genes[:3]
        )
        note = Message(
            t"{gene_count:,} genes were matched under another id, such as {examples}.",
            code="genes_matched_by_table",
        )
        return [note] if genes else []


def build_gene_mapping(
    expected: Sequence[str], available: Sequence[str], *, match_probes: bool = True
) -> GeneMapping:
    """Apply `match_genes`, then match the remaining ids of both lists through the gene table.

    If `match_probes` is false, an available probe matches only its own id.
    """
    columns = match_genes(expected, available)
    pairs = _match_by_table(expected, available, columns, match_probes=match_probes)
    sources, targets = np.array(pairs, np.intp).reshape(-1, 2).T
    columns[targets[::-1]] = sources[::-1]
    return GeneMapping(columns, sources, targets)


def _match_by_table(
    expected: Sequence[str], available: Sequence[str], columns: Ints, *, match_probes: bool
) -> list[tuple[int, int]]:
    """Return (available, expected) index pairs for the ids that `columns` leaves unmatched."""
    missing_indices = np.flatnonzero(columns < 0).tolist()
    unused_mask = np.ones(len(available), bool)
    unused_mask[columns[columns >= 0]] = False
    if not (missing_indices and unused_mask.any()):
        return []
    missing = IdentifierResolver.from_ids(expected).resolve_ids(
        [expected[i] for i in missing_indices]
    )
    if not (missing.gene_indices >= 0).any():
        return []
    unused_indices = np.flatnonzero(unused_mask)
    unused = IdentifierResolver.from_ids(available).resolve_ids(
        [available[i] for i in unused_indices.tolist()]
    )
    candidate_mask = np.isin(unused.gene_indices, missing.gene_indices) & (unused.gene_indices >= 0)
    # On the training platform an absent probe stays missing: the gene's other probes differ from
    # it in signal level.
    is_same_platform = 2 * len(missing_indices) < len(expected) and missing.probe_mask.any()
    if not match_probes or is_same_platform:
        candidate_mask &= ~unused.probe_mask

    # Only a gene's lowest tier is used, so a current symbol has precedence over a previous one.
    order = np.flatnonzero(candidate_mask)[np.argsort(unused.tiers[candidate_mask], kind="stable")]
    sources_by_gene: dict[int, list[int]] = defaultdict(list)
    best_tiers: dict[int, int] = {}
    for source, gene, tier in zip(
        unused_indices[order].tolist(),
        unused.gene_indices[order].tolist(),
        unused.tiers[order].tolist(),
        strict=True,
    ):
        if best_tiers.setdefault(gene, tier) == tier:
            sources_by_gene[gene].append(source)
    return [
        (source, target)
        for target, gene in zip(missing_indices, missing.gene_indices.tolist(), strict=True)
        for source in sources_by_gene.get(gene, ())
    ]


def find_listed_genes(names: Sequence[str], genes: Sequence[str]) -> tuple[Bools, list[str]]:
    """Return the mask of the `genes` that `names` lists, and the names that match no gene.

    A gene's symbol or id selects all its probes. A probe id selects only that probe.
    """
    columns_by_id = defaultdict[str, list[int]](list)
    for column, gene in enumerate(genes):
        for key in {gene, *split_compound_id(gene)}:
            columns_by_id[key].append(column)
    gene_indices = IdentifierResolver.from_ids(genes).resolve_ids(genes).gene_indices

    # A gene list is too short to infer its id system, so it is resolved in every system.
    species = "mouse" if infer_species(genes) == "mouse" else "human"
    resolver = IdentifierResolver(("ensembl", "entrez", species, "probes"))
    convert_case = str.capitalize if species == "mouse" else str.upper
    cased_names = [
        convert_case(name) if name.islower() and name not in columns_by_id else name
        for name in names
    ]
    resolved = resolver.resolve_ids(names)
    listed_indices = np.where(
        resolved.gene_indices >= 0,
        resolved.gene_indices,
        resolver.resolve_ids(cased_names).gene_indices,
    )
    present_mask = np.array([name in columns_by_id for name in names], bool)
    listed_indices[present_mask & resolved.probe_mask] = -1

    listed_mask = np.isin(gene_indices, listed_indices[listed_indices >= 0])
    table_match_mask = np.isin(listed_indices, gene_indices[listed_mask])
    unmatched_names = []
    for name, cased_name, has_table_match in zip(names, cased_names, table_match_mask, strict=True):
        keys = (name, cased_name, *split_compound_id(name))
        columns = [column for key in keys for column in columns_by_id.get(key, ())]
        listed_mask[columns] = True
        if not (columns or has_table_match):
            unmatched_names.append(name)
    return listed_mask, unmatched_names
