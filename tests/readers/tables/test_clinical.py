"""Detection of clinical columns among the genes."""

import numpy as np
import pandas as pd
import pytest

N_SAMPLES = 60
SCALES = {
    "logs": lambda rng, n_genes: (
        rng.normal(8, 2, n_genes) + rng.normal(0, 0.7, (N_SAMPLES, n_genes))
    ),
    "log ratios": lambda rng, n_genes: rng.normal(
        0, rng.uniform(0.1, 0.6, n_genes), (N_SAMPLES, n_genes)
    ),
    "intensities": lambda rng, n_genes: np.exp(
        rng.normal(5, 2, n_genes) + rng.normal(0, 0.4, (N_SAMPLES, n_genes))
    ),
    "low TPM": lambda rng, n_genes: np.exp(
        rng.normal(0, 2, n_genes) + rng.normal(0, 0.4, (N_SAMPLES, n_genes))
    ),
    "counts": lambda rng, n_genes: rng.poisson(
        np.exp(rng.normal(1, 2, n_genes)), (N_SAMPLES, n_genes)
    ),
    "log counts": lambda rng, n_genes: np.log2(
        1 + rng.poisson(np.exp(rng.normal(2, 2, n_genes)), (N_SAMPLES, n_genes))
    ),
}


def format_csv(values, **columns):
    frame = pd.DataFrame(values).add_prefix("G")
    for name, column in columns.items():
        frame.insert(len(frame.columns) // 2, name, column)
    return frame.rename("S{}".format).to_csv(index_label="sample", float_format="%.5g")


@pytest.mark.parametrize("n_genes", [50, 400])
@pytest.mark.parametrize("scale", ["logs", "log ratios", "intensities"])
def test_clinical_columns_are_detected_by_values(read, scale, n_genes):
    rng = np.random.default_rng(0)
    columns = {"Q1": rng.integers(20, 6000, N_SAMPLES), "Q2": rng.integers(0, 2, N_SAMPLES)}
    if scale != "intensities":
        columns["Q3"] = rng.uniform(1, 150, N_SAMPLES)
    content = format_csv(SCALES[scale](rng, n_genes), **columns)
    data = read(content)
    assert (set(data.fields), len(data.genes)) == (set(columns), n_genes)
    assert data.fields["Q1"] == list(map(str, columns["Q1"]))
    assert "Q1" in data.notes[-1]
    assert "Q1" in read(content, known_genes=["G0", "Q1"]).genes


@pytest.mark.parametrize("name", ["DMFS_days", "t.rfs", "days_to_death", "Overall survival time"])
def test_clinical_columns_among_counts_are_detected_by_name(read, name):
    assert read(f"sample,EOS,{name},AGER\nS1,1,20,3\nS2,4,50,6\n").genes == ["EOS", "AGER"]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("scale", SCALES)
def test_high_expression_genes_are_kept(read, scale, seed):
    values = SCALES[scale](np.random.default_rng(seed), 50 * (1 + seed**2))
    if "log" in scale:
        values[0, 0] = 9999
    else:
        values[:, 0] = (values[:, 0] + 1) * 10_000
    assert not read(format_csv(values)).fields


def test_genes_rounded_to_integers_are_kept(read):
    values = np.exp(np.random.default_rng(0).normal(np.linspace(0, 7, 200), 0.2, (N_SAMPLES, 200)))
    values = np.where(values > 1000, values.round(), values)
    values[:, 0] += 5000
    values[:, -3:] = (2 * values[:, -3:]).round()
    assert not read(format_csv(values)).fields


def test_assays_in_different_units_are_kept(read):
    rng = np.random.default_rng(0)
    assays = format_csv(
        rng.normal(5, 1, (N_SAMPLES, 28)),
        PLT=rng.integers(150, 400, N_SAMPLES),
        PT=rng.normal(900, 9, N_SAMPLES),
    )
    assert len(read(assays).genes) == 30


ENSEMBL_IDS = [f"ENSG{index:011}" for index in range(30)]
SYMBOLS = ["TP53", "MYC", "EGFR", "BRCA1", "CD3E", "ESR1", "KRAS", "PTEN", "HLA.A", "KRT5", "VIM"]


def make_count_frame(genes):
    counts = np.random.default_rng(0).poisson(300, (10, len(genes)))
    return pd.DataFrame(counts, [f"GSM{index}" for index in range(10)], genes)


@pytest.mark.parametrize("name", ["V61", "score", "BMI", "tumor_size", "marker2"])
@pytest.mark.parametrize(
    ("genes", "has_gene_rows"), [(ENSEMBL_IDS, False), (ENSEMBL_IDS, True), (SYMBOLS, False)]
)
def test_unknown_id_among_known_genes_is_annotation(read, genes, name, has_gene_rows):
    frame = make_count_frame([*genes[:5], name, *genes[5:]])
    content = (frame.T if has_gene_rows else frame).to_csv()
    data = read(content)
    assert (data.genes, list(data.fields)) == (genes, [name])
    assert name in data.notes[-1]
    assert name in read(content, known_genes=[*genes, name]).genes


@pytest.mark.parametrize("has_gene_rows", [False, True])
def test_current_symbol_among_accessions_stays_a_gene(read, has_gene_rows):
    genes = [*ENSEMBL_IDS, "MYC", "XIST"]
    frame = make_count_frame(genes)
    assert read((frame.T if has_gene_rows else frame).to_csv()).genes == genes


@pytest.mark.parametrize("name", ["EBER1", "QARS", "RP11-34P13.7"])
def test_unknown_id_spelled_as_gene_is_kept_and_reported(read, name):
    data = read(make_count_frame([*SYMBOLS, name]).to_csv())
    assert data.genes[-1] == name
    assert name in data.notes[-1]
