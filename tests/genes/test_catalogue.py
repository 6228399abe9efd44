"""Gene id resolution, against published HGNC, NCBI, Ensembl and microarray annotations."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from ray_micro import ExpressionClassifier, read_expression
from ray_micro.genes.catalogue import IdentifierResolver
from ray_micro.genes.matching import build_gene_mapping, find_listed_genes, match_genes
from ray_micro.genes.merging import merge_duplicate_genes
from ray_micro.genes.mismatch import explain_mismatch

SYMBOLS = ["TP53", "ERBB2", "KMT2A", "CST3"]
SYSTEMS = {
    "symbols": SYMBOLS,
    "older symbols": ["TP53", "ERBB2", "MLL", "CST3"],
    "entrez": ["7157", "2064", "4297", "1471"],
    "ensembl": ["ENSG00000141510.16", "ENSG00000141736", "ENSG00000118058.3", "ENSG00000101439"],
    "affymetrix": ["201746_at", "216836_s_at", "212076_at", "201360_at"],
    "depmap": ["TP53 (7157)", "ERBB2 (2064)", "KMT2A (4297)", "CST3 (1471)"],
    "firehose": ["TP53|7157", "ERBB2|2064", "MLL|4297", "CST3|1471"],
}
MOUSE = ["Trp53", "Erbb2", "Kmt2a", "Cst3"]


@pytest.mark.parametrize("model_system", SYSTEMS)
@pytest.mark.parametrize("input_system", SYSTEMS)
def test_all_id_systems_match_each_other(model_system, input_system):
    assert build_gene_mapping(
        SYSTEMS[model_system], SYSTEMS[input_system][::-1]
    ).columns.tolist() == [3, 2, 1, 0]


@pytest.mark.parametrize("system", SYSTEMS)
def test_mouse_and_human_ids_never_match(system):
    ids = SYSTEMS[system]
    assert IdentifierResolver.from_ids(ids).get_symbols(ids) == SYMBOLS
    assert (build_gene_mapping(ids, MOUSE).columns < 0).all()
    assert (build_gene_mapping(MOUSE, ids).columns < 0).all()


def test_mouse_id_systems_match_and_mismatch_reports_species():
    assert build_gene_mapping(MOUSE, ["ENSMUSG00000059552"]).columns.tolist() == [0, -1, -1, -1]
    assert "are human, but these are mouse" in explain_mismatch(
        SYSTEMS["entrez"], MOUSE, np.full(4, -1)
    )


def test_exact_id_has_precedence_and_ambiguous_alias_is_unmatched():
    assert build_gene_mapping(["MLL", "TP53"], ["KMT2A", "MLL", "TP53"]).columns.tolist() == [1, 2]
    assert build_gene_mapping(["4297"], ["MLL", "KMT2A", "TP53"]).sources.tolist() == [1]
    # NAP1 is an alias of NAP1L1, NAPSA, IL8 and frames_by_system. HER2 is an alias of ERBB2 only.
    expected = ["NAP1L1", "NAPSA", "ERBB2", "TP53"]
    assert build_gene_mapping(expected, ["NAP1", "HER2", "TP53"]).columns.tolist() == [-1, -1, 1, 2]


@pytest.mark.parametrize("prefix", ["", "G", "P", "V"])
def test_placeholders_and_row_numbers_do_not_resolve(prefix):
    for count in (30, 7000):
        ids = [f"{prefix}{i}" for i in range(1, count)]
        assert not any(IdentifierResolver.from_ids(ids).get_symbols(ids))


def test_probes_are_averaged_but_not_substituted_on_same_platform():
    values = np.array([[2.0, 4, 7]], np.float32)
    mapping = build_gene_mapping(["TP53", "CST3"], ["201746_at", "211300_s_at", "201360_at"])
    assert mapping.align_values(values).tolist() == [[3, 7]]
    panel = SYSTEMS["affymetrix"]
    assert build_gene_mapping(panel, ["211300_s_at", *panel[1:]]).columns.tolist() == [-1, 1, 2, 3]


def test_compound_ids_match_by_either_component():
    assert match_genes(["GENE1", "3"], ["GENE2|3", "GENE1 (2)"]).tolist() == [1, 0]
    assert match_genes(["GENE1 (2)"], ["GENE1"]).tolist() == [0]
    assert match_genes(["A"], ["A|1", "A|2"]).tolist() == [-1]


def test_gene_list_selects_all_probes_of_listed_genes():
    genes = ["201746_at", "211300_s_at", "216836_s_at", "201360_at"]
    listed_mask, unmatched = find_listed_genes(["tp53", "HER2", "Cst3", "NOTHING"], genes)
    assert (listed_mask.tolist(), unmatched) == ([True, True, True, False], ["Cst3", "NOTHING"])
    assert find_listed_genes(["201746_at"], genes)[0].tolist() == [True, False, False, False]


def test_log_transcripts_are_summed_on_linear_scale():
    rng = np.random.default_rng(0)
    abundances = rng.lognormal(2, 2, (3, 300)) * (rng.random((3, 300)) < 0.7)
    genes = [f"G{i // 3}" for i in range(300)]
    totals = abundances.reshape(3, 100, 3).sum(axis=2)
    assert_allclose(merge_duplicate_genes(abundances, genes, True)[0], totals)
    for pseudocount in (1, 0.001):
        logged = merge_duplicate_genes(np.log2(abundances + pseudocount), genes, True)[0]
        assert_allclose(logged, np.log2(totals + pseudocount), atol=1e-9)


def test_gene_table_is_not_loaded_for_exact_matches():
    code = (
        "from ray_micro.genes import catalogue, matching;"
        "matching.build_gene_mapping(['TP53', 'MYC'], ['MYC', 'EGFR', 'TP53']);"
        "assert not catalogue._load_array.cache_info().currsize"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.fixture(scope="module")
def translated_samples(real_set, real_data):
    """Return the leukaemia test set, and its pandas aggregates by symbol, Entrez and Ensembl id."""
    data = real_set("leukemia", "split=test")
    probes = pd.read_csv(real_data / "genes/probes/GPL80.tsv.gz", sep="\t", index_col=0).symbol
    ncbi = pd.read_csv(next((real_data / "genes").glob("entrez*")), sep="\t", dtype=str)
    frame = pd.DataFrame(data.values.T, data.genes, data.samples).groupby(probes).mean()
    ncbi = ncbi.drop_duplicates("symbol").set_index("symbol")
    frames_by_system = {name: frame.groupby(ncbi[name]).mean() for name in ("entrez", "ensembl")}
    return data, {"symbol": frame, **frames_by_system}


@pytest.mark.parametrize("system", ["symbol", "entrez", "ensembl"])
def test_probe_model_gives_same_predictions_on_gene_level_input(
    real_set, translated_samples, system, tmp_path
):
    model = ExpressionClassifier(engine="local").fit(real_set("leukemia", "split=train"), "label")
    translated_samples[1][system].rename_axis("gene").to_csv(tmp_path / "new.csv")
    predictions = model.classify(read_expression(tmp_path / "new.csv", model=model.model_))
    assert np.mean(predictions.calls == model.predict(translated_samples[0])) >= 0.95
    assert "matched under another id" in predictions.notes[0]


def test_cohorts_with_different_id_systems_are_merged(tmp_path):
    systems = [[*SYSTEMS["affymetrix"], "211300_s_at"], SYSTEMS["entrez"], SYSTEMS["older symbols"]]
    for i, ids in enumerate(systems):
        rows = (f"{gene},{j},{j}\n" for j, gene in enumerate(ids))
        (tmp_path / f"{i}.csv").write_text(f"gene,a{i},b{i}\n{''.join(rows)}")
    data = read_expression(sorted(tmp_path.glob("*.csv")))
    assert data.genes == SYMBOLS
    assert data.values[::2].tolist() == [[2, 1, 2, 3], [0, 1, 2, 3], [0, 1, 2, 3]]
