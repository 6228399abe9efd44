"""Single-cell formats and pseudobulk, compared with sums by NumPy and pandas."""

import gzip
import io
import json
import tracemalloc
from functools import partial
from types import SimpleNamespace

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from ray_micro import ExpressionClassifier, InputError, load_model, read_expression
from ray_micro.expression import Preparation
from ray_micro.readers import write_parquet
from ray_micro.readers.formats import hdf5

GENES = [f"G{i}" for i in range(150)]


def simulate_cells(donors, seed=0):
    donor = np.tile(donors, 30)
    rates = np.random.default_rng(0).lognormal(-1, 1, 150)
    rates = rates * (1 + 3 * np.outer(donor % 2, np.arange(150) < 15))
    counts = np.random.default_rng(seed).poisson(rates)
    obs = {"donor": [f"D{d}" for d in donor], "label": np.where(donor % 2, "ill", "well")}
    cell_type = np.where(np.arange(len(donor)) < len(donor) / 2, "T", "B")
    return counts, pd.DataFrame({**obs, "kind": cell_type}, [f"c{i}" for i in range(len(donor))])


def write_h5ad(directory, counts, obs, layout=scipy.sparse.csr_matrix):
    study = anndata.AnnData(layout(counts), obs.copy(), pd.DataFrame(index=GENES))
    study.write_h5ad(directory / "cells.h5ad")
    return {"path": directory / "cells.h5ad"}


def write_tenx(directory, counts, obs, prefix=""):
    directory.mkdir(parents=True, exist_ok=True)
    with_antibody = np.vstack([np.full(len(counts), 999), counts.T])
    scipy.io.mmwrite(buffer := io.BytesIO(), scipy.sparse.coo_array(with_antibody))
    (directory / f"{prefix}matrix.mtx.gz").write_bytes(gzip.compress(buffer.getvalue()))
    features = ["CD3\tCD3\tAntibody Capture", *(f"{g}\tname\tGene Expression" for g in GENES)]
    (directory / f"{prefix}features.tsv").write_text("\n".join(features))
    (directory / f"{prefix}barcodes.tsv").write_text("\n".join(obs.index))
    obs.to_csv(directory / "cells.csv", index_label="barcode")
    return {"path": directory, "samples": directory / "cells.csv"}


def write_tenx_hdf5(directory, counts, obs, *, is_legacy=False, name="cells.h5"):
    ids = GENES if is_legacy else ["CD3", *GENES]
    matrix = scipy.sparse.csc_array(np.vstack([np.full(len(counts), 999), counts.T])[-len(ids) :])
    types = ["Antibody Capture", *["Gene Expression"] * len(GENES)]
    texts = {"features/id": ids, "features/name": ids, "features/feature_type": types}
    with h5py.File(directory / name, "w") as root:
        group = root.create_group("GRCh38" if is_legacy else "matrix")
        for key, column in ({"genes": ids, "gene_names": ids} if is_legacy else texts).items():
            group[key] = np.array(column, "S")
        group["barcodes"] = np.array(obs.index.tolist(), "S")
        for key in "data", "indices", "indptr", "shape":
            group[key] = getattr(matrix, key)
    obs.to_csv(directory / "cells.csv", index_label="barcode")
    return {"path": directory / name, "samples": directory / "cells.csv"}


def write_csv(directory, counts, obs):
    pd.DataFrame(counts.T, GENES, obs.index).to_csv(directory / "x.csv", index_label="gene")
    obs.to_csv(directory / "cells.csv", index_label="cell")
    return {"path": directory / "x.csv", "samples": directory / "cells.csv"}


WRITERS = {
    "csr": write_h5ad,
    "csc": partial(write_h5ad, layout=scipy.sparse.csc_matrix),
    "dense": partial(write_h5ad, layout=np.asarray),
    "10x": write_tenx,
    "10x hdf5": write_tenx_hdf5,
    "10x legacy hdf5": partial(write_tenx_hdf5, is_legacy=True),
    "text": write_csv,
}


@pytest.mark.parametrize("format_name", WRITERS)
def test_pseudobulk_sums_counts_by_donor(tmp_path, monkeypatch, format_name):
    monkeypatch.setattr(hdf5, "_BLOCK_VALUES", 1000)
    monkeypatch.setattr(hdf5, "_BLOCK_ENTRIES", 1000)
    counts, obs = simulate_cells(np.arange(4))
    files = WRITERS[format_name](tmp_path, counts, obs)
    assert_array_equal(read_expression(**files).values, counts)
    data = read_expression(**files, pseudobulk="donor")
    assert_array_equal(data.values, pd.DataFrame(counts, obs.index).groupby(obs.donor).sum())
    assert data.fields == {"donor": data.samples, "label": ["well", "ill"] * 2}
    t_cell_data = read_expression(**files, pseudobulk="donor", where=["kind=T"])
    assert_array_equal(t_cell_data.values, counts[:60].reshape(15, 4, -1).sum(axis=0))


@pytest.mark.parametrize("format_name", ["csr", "text"])
def test_pseudobulk_averages_log_values(tmp_path, format_name):
    counts, obs = simulate_cells(np.arange(4))
    data = read_expression(
        **WRITERS[format_name](tmp_path, np.log1p(counts), obs), pseudobulk="donor"
    )
    assert_allclose(data.values, np.log1p(counts).reshape(30, 4, -1).mean(axis=0), rtol=1e-6)


def test_per_donor_tenx_files_join_donor_table(tmp_path):
    for donor in range(3):
        write_tenx(tmp_path / "in", *simulate_cells([donor]), prefix=f"GSM{donor}_")
    (tmp_path / "donors.csv").write_text("sample,label\nGSM2,a\nGSM1,b\nGSM0,c\n")
    data = read_expression(tmp_path / "in", samples=tmp_path / "donors.csv", pseudobulk="file")
    assert (data.samples, data.fields["label"]) == (["GSM0", "GSM1", "GSM2"], list("cba"))
    assert_array_equal(data.values[1], simulate_cells([1])[0].sum(axis=0))


def test_pseudobulk_model_aggregates_new_cells(tmp_path):
    pooled = read_expression(
        **write_h5ad(tmp_path, *simulate_cells(np.arange(16))), pseudobulk="donor"
    )
    write_parquet(pooled, tmp_path / "donors.parquet")
    data = read_expression(tmp_path / "donors.parquet")
    model = ExpressionClassifier(engine="local").fit(data, "label").model_
    new_data = read_expression(
        **write_h5ad(tmp_path, *simulate_cells([20, 21], seed=1)), model=model
    )
    assert (new_data.samples, model.classify(new_data).predicted) == (
        ["D20", "D21"],
        ["well", "ill"],
    )
    single_donor = read_expression(
        write_tenx(tmp_path / "P7", *simulate_cells([7], seed=2))["path"], model=model
    )
    assert (single_donor.samples, model.classify(single_donor).predicted) == (["P7"], ["ill"])
    assert_array_equal(
        read_expression(tmp_path / "donors.parquet", model=model).values, data.values
    )
    with pytest.raises(InputError, match="pooled by 'donor', which this file does not give"):
        read_expression(write_csv(tmp_path, *simulate_cells([7]))["path"], model=model)


def test_incomplete_tenx_directory_is_rejected(tmp_path):
    write_tenx(tmp_path, *simulate_cells([0]))
    matrix = tmp_path / "matrix.mtx.gz"
    matrix.write_bytes(
        gzip.compress(b"\n".join(gzip.decompress(matrix.read_bytes()).split(b"\n")[:-9]))
    )
    with pytest.raises(InputError, match="Is it complete"):
        read_expression(tmp_path)
    (tmp_path / "barcodes.tsv").unlink()
    with pytest.raises(InputError, match="Matrix Market file, which has no ids"):
        read_expression(matrix)


def test_real_tenx_hdf5_matches_ground_truth(real_data):
    path = real_data / "exports" / "filtered_feature_bc_matrix.h5"
    truth = json.loads((path.parent / "answers.json").read_text())[path.name]["truth"]
    frame = read_expression(path).to_frame()
    assert frame.shape == (truth["n_samples"], truth["n_genes"])
    assert frame.loc[truth["spot"]["sample"], truth["spot"]["gene"]] == truth["spot"]["value"]
    assert read_expression(path, pseudobulk="file").values.sum() == truth["total_count"]


def test_unpooled_cells_stay_sparse(tmp_path):
    """Two donors are stacked, and each has a duplicate symbol and an empty one."""
    counts = scipy.sparse.random_array((4000, 5000), density=1e-4, rng=0, dtype=np.float32)
    symbols = ["", "G2", *(f"G{i}" for i in range(2, 4000))]
    for donor in "AB":
        (tmp_path / donor).mkdir()
        scipy.io.mmwrite(tmp_path / donor / "matrix.mtx", counts)
        features = (f"ENSG{i:011}\t{symbol}\n" for i, symbol in enumerate(symbols))
        (tmp_path / donor / "genes.tsv").write_text("".join(features))
        (tmp_path / donor / "barcodes.tsv").write_text("".join(f"c{i}\n" for i in range(5000)))
    tracemalloc.start()
    try:
        data = read_expression(tmp_path, gene_column="symbol")
        retained_bytes = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert retained_bytes < np.prod(data.matrix.shape) / 4  # a dense matrix takes 4 bytes a value
    assert_array_equal(data.matrix.read(1, 200)[5000:], counts.tocsr()[3:202].toarray().T)


@pytest.mark.parametrize(
    ("filtered_path", "other_paths"),
    [
        ("Solo.out/Gene/filtered", ["Gene/raw", "GeneFull/filtered", "SJ/raw"]),
        ("outs/filtered_feature_bc_matrix", ["raw_feature_bc_matrix"]),
        ("outs/filtered_gene_bc_matrices/hg19", ["raw_gene_bc_matrices/hg19"]),
    ],
)
def test_each_run_gives_its_filtered_matrix(tmp_path, filtered_path, other_paths):
    counts, obs = simulate_cells([0])
    for scale, donor in enumerate(["P1", "SJ"], 1):
        write_tenx(tmp_path / donor / filtered_path, scale * counts, obs)
        output_directory = tmp_path / donor / filtered_path.partition("/")[0]
        write_tenx_hdf5(output_directory, 9 * counts, obs, name="filtered_feature_bc_matrix.h5")
        for path in other_paths:
            write_tenx(output_directory / path, 9 * counts, obs)
    data = read_expression(tmp_path, pseudobulk="file")
    assert data.samples == ["P1", "SJ"]
    assert_array_equal(data.values, np.outer([1, 2], counts.sum(axis=0)))
    assert any("Not read" in note and "raw" in note for note in data.notes)
    assert read_expression(tmp_path / "P1", pseudobulk="file").samples == ["P1"]
    uri = (tmp_path / "P1").rename(tmp_path / "P 1").as_uri()
    assert read_expression(uri, pseudobulk="file").samples == ["P 1"]


def test_model_stores_and_applies_cell_filter(tmp_path):
    counts, obs = simulate_cells(np.arange(16))
    files = write_h5ad(tmp_path, counts, obs.assign(split=np.where(obs.donor == "D0", "b", "a")))
    expected = read_expression(**files, pseudobulk="donor", where=["kind=T"])
    pooled = read_expression(**files, pseudobulk="donor", where=["kind=T", "split=a"])
    write_parquet(pooled, tmp_path / "donors.parquet")
    classifier = ExpressionClassifier(method="ridge", engine="local")
    classifier.fit(read_expression(tmp_path / "donors.parquet"), "label").save(tmp_path / "model")
    model = load_model(tmp_path / "model")
    assert list(model.preparation.cell_filter) == ["kind=T"]
    for options in {}, {"pseudobulk": "donor"}:
        assert_array_equal(read_expression(**files, model=model, **options).values, expected.values)


def test_cell_filter_on_new_files(tmp_path):
    preparation = Preparation(pseudobulk="donor", cell_filter=["kind=T", "kind=NK"])
    read = partial(
        read_expression,
        model=SimpleNamespace(genes=GENES, preparation=preparation, rejects_raw_ct=False),
    )
    counts, obs = simulate_cells([0, 1])
    obs.loc[obs.donor == "D1", "kind"] = "B"
    data = read(**write_h5ad(tmp_path, counts, obs))
    assert_array_equal(data.values, [counts[obs.kind == "T"].sum(axis=0)])
    assert any("none of their cells is selected: D1" in note for note in data.notes)
    assert read(tmp_path / "cells.h5ad", where=["kind=B"]).samples == ["D1", "D0"]
    files = write_h5ad(tmp_path, counts, obs.rename(columns={"kind": "lineage"}))
    with pytest.raises(InputError, match="cells with kind=T, kind=NK, and these cells have no"):
        read(**files)
    assert_array_equal(read(**files, where=["lineage=T"]).values, data.values)
