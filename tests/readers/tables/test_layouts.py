"""Each table layout returns the samples and values that were written."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from ray_micro import InputError, read_expression

AWKWARD_SAMPLE_IDS = [
    *("MD500", "cALL1", "CALL2", "pre_detection", "007", "12", "1e5", "1.10", "A", "B", "F", "t"),
    *("S1", "S1.1", "S 1", "P-1", "N", "T", "X", "case", "control", "patient 3", "O'Neil", "Köln"),
    *("a,b", "7days", "TCGA-AA-0001-01A", "GSM12", "2024-01-05", "Max", "SE_2", "KO#2", "None"),
]
TEST_STATISTICS = {
    "DESeq2": ["baseMean", "log2FoldChange", "lfcSE", "stat", "pvalue", "padj"],
    "edgeR": ["logFC", "logCPM", "LR", "PValue", "FDR"],
    "limma": ["logFC", "CI.L", "CI.R", "AveExpr", "t", "P.Value", "adj.P.Val", "B"],
    "contrast": [f"KO_vs_WT.{name}" for name in ("log2FoldChange", "lfcSE", "stat", "padj")],
}


def make_matrix(sample_ids, n_genes=30, seed=0):
    rng = np.random.default_rng(seed)
    genes = pd.Index([f"ENSG{index:011}" for index in range(n_genes)], name="gene")
    values = rng.uniform(4, 12, (n_genes, 1)) + rng.normal(0, 0.5, (n_genes, len(sample_ids)))
    return pd.DataFrame(values.round(4), genes, sample_ids)


def convert_to_long(matrix, names):
    return matrix.unstack().reset_index().set_axis(names, axis=1).set_index(names[0])


def add_measures(matrix, measures, value_name):
    """Return `matrix` with the two column levels (sample, measure)."""
    columns = {
        (sample, name): matrix[sample] if name == value_name else matrix[sample] / 100
        for sample in matrix
        for name in measures
    }
    return pd.DataFrame(columns).rename_axis(index=None, columns=["Scan REF", "Reporter REF"])


def add_bead_statistics(matrix, name_format):
    measures = ["MIN_Signal", "AVG_Signal", "Detection Pval", "BEAD_STDERR", "Avg_NBEADS"]
    table = add_measures(matrix, measures, "AVG_Signal").rename_axis(index="PROBE_ID")
    return table.set_axis([name_format.format(*name) for name in table], axis=1)


def add_test_statistics(matrix, program, is_first=True):
    statistics = pd.DataFrame(0.25, matrix.index, TEST_STATISTICS[program])
    return pd.concat([statistics, matrix] if is_first else [matrix, statistics], axis=1)


LAYOUTS = {
    "genes in rows": lambda matrix: matrix,
    "samples in rows": lambda matrix: matrix.T.rename_axis("sample"),
    "long": lambda matrix: convert_to_long(matrix, ["sample", "gene", "value"]),
    "Olink": lambda matrix: convert_to_long(matrix, ["SampleID", "Assay", "NPX"]),
    "qPCR": lambda matrix: convert_to_long(matrix, ["Sample Name", "Target Name", "CT"]),
    "ArrayExpress": lambda matrix: add_measures(
        matrix, ["Affymetrix:CHPDetectionPvalue", "Affymetrix:CHPSignal"], "Affymetrix:CHPSignal"
    ),
    "measures above samples": lambda matrix: add_measures(
        matrix, ["counts", "TPM"], "TPM"
    ).swaplevel(axis=1),
    "GenomeStudio": lambda matrix: add_bead_statistics(matrix, "{0}.{1}"),
    "BeadStudio": lambda matrix: add_bead_statistics(matrix, "{1}-{0}"),
    "DESeq2": lambda matrix: add_test_statistics(matrix, "DESeq2"),
    "edgeR": lambda matrix: add_test_statistics(matrix, "edgeR", is_first=False),
    "limma": lambda matrix: add_test_statistics(matrix, "limma"),
    "contrast": lambda matrix: add_test_statistics(matrix, "contrast", is_first=False),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@settings(max_examples=15, phases=[Phase.generate], derandomize=True, deadline=None)
@given(
    sample_ids=st.lists(st.sampled_from(AWKWARD_SAMPLE_IDS), min_size=2, max_size=9, unique=True),
    n_genes=st.integers(4, 30),
    delimiter=st.sampled_from("\t,;"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    has_sample_table=st.booleans(),
)
def test_layout_round_trip(
    tmp_path_factory, layout, sample_ids, n_genes, delimiter, encoding, has_sample_table
):
    matrix = make_matrix(sample_ids, n_genes, seed=n_genes)
    path = tmp_path_factory.getbasetemp() / "layout.txt"
    decimal_mark = "," if delimiter == ";" else "."
    LAYOUTS[layout](matrix).to_csv(path, sep=delimiter, decimal=decimal_mark, encoding=encoding)
    table_path = path.with_name("layout_samples.csv")
    pd.DataFrame({"sample": sample_ids, "label": "x"}).to_csv(table_path, index=False)
    data = read_expression(
        path, samples=table_path if has_sample_table else None, scale="expression"
    )
    assert (data.samples, data.genes) == (sample_ids, list(matrix.index))
    assert_array_equal(data.values, matrix.T.astype(np.float32))


@pytest.mark.parametrize("name", ["SD", "GC", "Pos", "Start"])
def test_values_override_gene_annotation_name(read, name):
    matrix = make_matrix(["AB", name, "KL", "MN"])
    assert name in read(matrix.to_csv()).samples
    for values in matrix.std(axis=1), np.linspace(0.3, 0.6, 30), np.arange(30) * 1000:
        data = read(matrix.assign(**{name: values}).to_csv())
        assert data.samples == ["AB", "KL", "MN"]
        assert name in data.notes[-1]


def test_numeric_calls_are_not_samples(read):
    assert read("gene,S1,call,S1.Detection\nA,7.5,1,0.01\nB,3.5,0,1\n").samples == ["S1"]


def test_bead_statistics_beside_plain_sample_names_are_not_samples(read):
    data = read("ID_REF,S1,S1.BEAD_STDERR,S2,Avg_NBEADS\nILMN_1,100,3,200,40\n")
    assert data.samples == ["S1", "S2"]
    assert data.notes[-1].endswith("Not samples: S1.BEAD_STDERR, Avg_NBEADS.")


@pytest.mark.parametrize("layout", ["GenomeStudio", "DESeq2", "limma"])
def test_column_order_and_separators_do_not_change_values(read, layout):
    matrix = make_matrix(["S1", "S2", "S3"])
    table = LAYOUTS[layout](matrix).reset_index().iloc[:, ::-1]
    data = read(table.rename(columns=lambda name: name.replace("_", " ")).to_csv(index=False))
    assert (data.samples, data.genes) == (["S3", "S2", "S1"], list(matrix.index))
    assert_allclose(data.values[::-1], matrix.T, rtol=1e-6)


def test_unknown_measures_require_value_column(read):
    content = "Scan REF,a,a,b,b\nReporter REF,B635,M,B635,M\np1,1,2,3,4\n"
    with pytest.raises(InputError, match="`value_column`: B635, M"):
        read(content)
    assert read(content, value_column="M").values.tolist() == [[2], [4]]


def test_single_genomestudio_measure_gives_sample_ids(read):
    assert read("PROBE_ID,S1.AVG_Signal,S2.AVG_Signal\nILMN_1,1,2\n").samples == ["S1", "S2"]


def test_columns_outside_measure_grid_are_reported(read):
    data = read("ProbeID,GI,a.AVG_Signal,a.NARRAYS,b.AVG_Signal,c.NARRAYS\np1,99,1,2,3,4\n")
    assert data.samples == ["a", "b"]
    assert [note.rpartition(" ")[2] for note in data.notes[1:3]] == ["c.", "GI."]


def test_duplicate_measure_columns_are_rejected(read):
    with pytest.raises(InputError, match="more than once: S1"):
        read("gene,S1_TPM,S1_counts,S1_TPM,S1_counts\nA,1,2,3,4\n")


@pytest.mark.parametrize(
    "header",
    [
        ",S1,,S2,\ngene,counts,TPM,counts,TPM\n",
        ",S1,S1,S2,S2\n,counts,TPM,counts,TPM\ngene,,,,\n",
        "Title\nScan REF,S1,S1,S2,S2\nReporter REF,X:Error,X:RMA,X:Error,X:RMA\n",
    ],
)
def test_two_header_rows_give_one_column_per_sample(read, header):
    data = read(header + "TP53,1,2,3,4\nMYC,5,6,7,8\n")
    assert (data.samples, data.values.tolist()) == (["S1", "S2"], [[2, 6], [4, 8]])


@pytest.mark.parametrize("header", [",S1,S2\ngene,TPM,TPM\n", ",ALL,AML\ngene,S1,S2\n"])
def test_two_sample_header_with_blank_corner_is_not_title(read, header):
    data = read(header + "ENSG00000141510,1,2\nENSG00000136997,3,4\n")
    assert data.samples == ["S1", "S2"]
    assert "title_rows" not in [note.code for note in data.notes]


def test_quantifier_value_column_is_rejected_as_gene_column(read):
    content = "gene,unstranded,stranded_first,stranded_second\nA,4,2,2\nB,6,3,3\n"
    with pytest.raises(InputError, match="'unstranded' holds the values that STAR writes"):
        read(content, gene_column="unstranded")


@pytest.mark.parametrize(
    "name",
    ["E-TABM-631-processed-data.txt", "FullSpikeControls.txt", "SDS_sample.txt", "counts_mini.rda"],
)
def test_real_export_matches_known_contents(real_data, name):
    truth = json.loads((real_data / "exports" / "answers.json").read_text())[name]["truth"]
    data = read_expression(real_data / "exports" / name, scale="expression")
    assert data.matrix.shape == (truth["n_samples"], truth["n_genes"])
    assert data.samples[:3] == truth["first_samples"]
    spot = truth["spot"]
    assert_allclose(data.to_frame().loc[spot["sample"], spot["gene"]], spot["value"], rtol=1e-6)
