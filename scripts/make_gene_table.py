"""Compile ray_micro/genes/table.npz: python scripts/make_gene_table.py SOURCE_DIRECTORY

ray_micro/genes/README.md lists the files that SOURCE_DIRECTORY must contain.
"""

import sys
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

MAX_ID_LENGTH = 26  # Only transgenes and misplaced descriptions are longer.
MIN_LOC_DIGITS = 5  # The shortest Entrez id that gets a LOC alias.
NO_GENE = -1  # The gene index of an ambiguous or unknown id.
OUTPUT_PATH = Path(__file__).parents[1] / "ray_micro/genes/table.npz"

type IdGenePairs = Iterable[tuple[str, int]]
type IdIndex = dict[str, tuple[int, int]]  # id -> (gene index, tier)


def read_table(path: Path) -> pd.DataFrame:
    return pd.read_csv(path, sep="\t", dtype=str, keep_default_na=False)


def split_id_cells(cells: Iterable[str], genes: Iterable[int]) -> IdGenePairs:
    """Pair each id in `cells`, such as "A|B", with the corresponding index in `genes`."""
    for cell, gene in zip(cells, genes, strict=True):
        for identifier in cell.split("|"):
            yield identifier, gene


def build_index(*tiers: IdGenePairs) -> IdIndex:
    """Map each id to its gene in the first of `tiers` that has it, or `NO_GENE` if ambiguous."""
    index: IdIndex = {}
    for tier, pairs in enumerate(tiers):
        for raw_id, gene in pairs:
            identifier = raw_id.strip()
            indexed_gene, indexed_tier = index.setdefault(identifier, (gene, tier))
            if indexed_tier == tier and indexed_gene != gene:
                index[identifier] = (NO_GENE, tier)
    return {key: entry for key, entry in index.items() if key and key.isascii()}


def get_gene(index: IdIndex, identifier: str) -> int:
    return index[identifier][0] if identifier in index else NO_GENE


def encode_index(id_system: str, index: IdIndex) -> dict[str, np.ndarray]:
    """Return `index` as arrays that are sorted by id, with `id_system` as their key prefix."""
    ids = sorted(identifier for identifier in index if len(identifier) <= MAX_ID_LENGTH)
    genes, tiers = np.array([index[identifier] for identifier in ids], np.int32).T
    columns = {"ids": np.array(ids, "S"), "genes": genes, "tiers": tiers.astype(np.int8)}
    return {f"{id_system}_{name}": column for name, column in columns.items()}


def main(source_directory: Path) -> None:
    hgnc = read_table(max(source_directory.glob("hgnc_2*")))
    archived_hgnc = read_table(max(source_directory.glob("hgnc_complete_set*")))
    ncbi = read_table(max(source_directory.glob("entrez_human*")))
    mgi = read_table(max(source_directory.glob("mgi*")))
    mgi = mgi[(mgi.gene_type != "transgene") & (mgi.symbol.str.len() <= MAX_ID_LENGTH)]

    hgnc_genes = range(len(hgnc))
    approved_index = build_index(
        split_id_cells(hgnc.symbol, hgnc_genes), split_id_cells(hgnc.prev_symbols, hgnc_genes)
    )
    ensembl_index = build_index(split_id_cells(hgnc.ensembl_id, hgnc_genes))
    gene_by_hgnc_id = dict(zip(hgnc.source_id, hgnc_genes, strict=True))
    gene_by_entrez_id = {
        entrez_id: gene_by_hgnc_id[hgnc_id]
        for entrez_id, hgnc_id in zip(archived_hgnc.entrez_id, archived_hgnc.hgnc_id, strict=True)
        if entrez_id and hgnc_id in gene_by_hgnc_id
    }

    # Join NCBI's genes to HGNC's by Entrez id, symbol or Ensembl id. Append the unmatched ones.
    symbols = list(hgnc.symbol)
    for entrez_id, symbol, ensembl_id in zip(ncbi.entrez, ncbi.symbol, ncbi.ensembl, strict=True):
        if entrez_id in gene_by_entrez_id:
            continue
        gene = get_gene(approved_index, symbol)
        if gene == NO_GENE:
            gene = get_gene(ensembl_index, ensembl_id)
        if gene == NO_GENE:
            gene = len(symbols)
            symbols.append(symbol)
        gene_by_entrez_id[entrez_id] = gene
    ncbi_genes = [gene_by_entrez_id[entrez_id] for entrez_id in ncbi.entrez]
    mouse_genes = range(len(symbols), len(symbols) + len(mgi))

    loc_aliases = (
        (f"LOC{entrez_id}", gene)
        for entrez_id, gene in gene_by_entrez_id.items()
        if len(entrez_id) >= MIN_LOC_DIGITS
    )
    human_index = build_index(
        split_id_cells(hgnc.symbol, hgnc_genes),
        split_id_cells(hgnc.prev_symbols, hgnc_genes),
        split_id_cells(ncbi.symbol, ncbi_genes),
        [
            *split_id_cells(hgnc.alias_symbols, hgnc_genes),
            *split_id_cells(ncbi.aliases, ncbi_genes),
            *loc_aliases,
        ],
    )
    probes = pd.concat(map(read_table, sorted((source_directory / "probes").glob("GPL*"))))
    probe_genes = (get_gene(human_index, symbol) for symbol in probes.symbol)
    index_by_system = {
        "human": human_index,
        # The empty tiers give mouse aliases the same tier as human aliases.
        "mouse": build_index(
            split_id_cells(mgi.symbol, mouse_genes),
            (),
            (),
            split_id_cells(mgi.alias_symbols, mouse_genes),
        ),
        "ensembl": build_index(
            [
                *split_id_cells(hgnc.ensembl_id, hgnc_genes),
                *split_id_cells(mgi.ensembl_id, mouse_genes),
            ],
            split_id_cells(ncbi.ensembl, ncbi_genes),
        ),
        "entrez": build_index(gene_by_entrez_id.items()),
        "probes": build_index(zip(probes.probe_id, probe_genes, strict=True)),
    }
    arrays = {"symbols": np.array([*symbols, *mgi.symbol], f"S{MAX_ID_LENGTH}")}
    names = hgnc.source_id.map(archived_hgnc.set_index("hgnc_id")["name"]).fillna("")
    arrays["names"] = np.array([name.encode() for name in names], "S")
    for id_system, index in index_by_system.items():
        arrays |= encode_index(id_system, index)
        ambiguous_count = sum(gene == NO_GENE for gene, _ in index.values())
        print(f"{id_system}: {len(index):,} ids, {ambiguous_count:,} ambiguous")
    np.savez_compressed(OUTPUT_PATH, **arrays)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
