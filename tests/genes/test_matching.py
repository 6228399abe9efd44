import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from ray_micro.genes.matching import match_genes
from ray_micro.genes.merging import merge_duplicate_genes
from ray_micro.genes.mismatch import GENE_MAP_ADVICE, explain_mismatch

TP53 = "ENSG00000141510"


@given(st.lists(st.sampled_from("ABCDE"), min_size=1, max_size=40), st.integers(0, 99))
def test_merge_equals_pandas_mean_for_any_gene_order_and_batch(genes, seed):
    rng = np.random.default_rng(seed)
    values = rng.lognormal(0, 6, (4, len(genes))).astype(np.float32)
    values[rng.random(values.shape) < 0.3] = np.nan
    merged, ids, _ = merge_duplicate_genes(values, genes)

    expected = pd.DataFrame(values.T.astype(float)).groupby(np.array(genes), sort=False).mean()
    assert ids == list(expected.index)
    assert_allclose(merged, expected.T, rtol=1e-7)  # One rounding to float32.
    assert_array_equal(merge_duplicate_genes(values[:1], genes)[0], merged[:1])
    order = rng.permutation(len(genes))
    shuffled, shuffled_ids, _ = merge_duplicate_genes(values[:, order], [genes[i] for i in order])
    assert_array_equal(shuffled[:, match_genes(ids, shuffled_ids)], merged)


def test_merge_without_duplicates_does_not_copy():
    values = np.ones((2, 2))
    merged, _, notes = merge_duplicate_genes(values, ["A", "B"])
    assert merged is values
    assert notes == []


@pytest.mark.parametrize("date", ["1-Mar", "01-Mar", "Mar-01", "2024-03-01", "3/1/2024"])
def test_date_ids_are_reported_and_never_merged(date):
    merged, ids, notes = merge_duplicate_genes(
        np.array([[1.0, 2, 3, 4]]), ["2-Sep", date, date, "MARCH1"]
    )
    assert (merged.tolist(), ids) == ([[1, 4]], ["2-Sep", "MARCH1"])
    assert f"2-Sep, {date})" in notes[0]
    assert f"Excluded {date}" in notes[1]


@pytest.mark.parametrize(
    ("model_genes", "input_genes", "indices"),
    [
        ([f"{TP53}.14"], ["A", f"{TP53}.16"], [1]),
        ([f"{TP53}.14"], [TP53], [0]),
        ([TP53], [f"{TP53}.16_PAR_Y", f"{TP53}.16"], [1]),
        ([f"{TP53}.14"], [f"{TP53}.16", f"{TP53}.14"], [1]),
        ([f"{TP53}.14"], [f"{TP53}.15", f"{TP53}.16"], [-1]),
        (["AC004556.1"], ["AC004556.3", "AC004556"], [-1]),
        (["CD3E", "C3"], ["C3", "Cd3e"], [-1, 0]),
        ([], ["A"], []),
    ],
)
def test_match_genes_returns_expected_indices(model_genes, input_genes, indices):
    assert match_genes(model_genes, input_genes).tolist() == indices


@pytest.mark.parametrize(
    ("model_genes", "input_genes", "cause"),
    [
        (["CD3E", "C3", "MYC"], ["Cd3e", "C3", "Myc"], "letter case"),
        (["TP53"], [TP53], "trained on gene symbols, but these look like Ensembl ids"),
        (["1007_s_at", "HLA-A"], ["X1007_s_at", "HLA.A"], "check.names"),
        (["TP53"], ["MYC"], "filtered"),
    ],
)
def test_mismatch_message_lists_both_id_sets_and_cause(model_genes, input_genes, cause):
    message = explain_mismatch(model_genes, input_genes, match_genes(model_genes, input_genes))
    assert all(
        fragment in message for fragment in (model_genes[0], input_genes[0], cause, "gene map")
    )
    assert message.endswith(GENE_MAP_ADVICE)


def test_nanostring_background_coefficient_is_not_an_id():
    expected = ["hsa-miR-1|0.014", "hsa-miR-2|0", "hsa-miR-3|0.02"]
    available = ["hsa-miR-900|0.014", "hsa-miR-901|0", "hsa-miR-3|0.03"]
    assert match_genes(expected, available).tolist() == [-1, -1, 2]
