"""Reading a directory of salmon files (against pytximport), pseudobulk, and gene id matching."""

import importlib.util
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from benchmarks.common import get_data_directory, measure_process, read_study, run_cli

FILE_COUNT = 500
DISTINCT_FILE_COUNT = 5
TRANSCRIPT_COUNT = 200_000
GENE_COUNT = 60_000
CELL_COUNT = 100_000
SINGLE_CELL_GENE_COUNT = 20_000
NONZEROS_PER_CELL = 2_000
DONOR_COUNT = 40
PREDICT_RUN_COUNT = 5
PYTXIMPORT_SCRIPT = """
import glob, sys, pandas, pytximport
# pytximport 0.13 passes `na_filter`, which pandas 3.1 rejects with the Arrow engine.
read_table = pandas.read_table
pandas.read_table = lambda *path, na_filter=None, **options: read_table(*path, **options)
table = pandas.read_csv(sys.argv[1] + "/tx2gene.csv")
pytximport.tximport(sorted(glob.glob(sys.argv[1] + "/*/*/quant.sf")), "salmon", table)
"""


def write_salmon_files(directory: Path) -> None:
    """Write quants/*/quant.sf and tx2gene.csv in `directory`."""
    rng = np.random.default_rng(0)
    transcript_ids = [f"ENST{index:011}.1" for index in range(TRANSCRIPT_COUNT)]
    gene_indices = np.sort(rng.integers(GENE_COUNT, size=TRANSCRIPT_COUNT))
    gene_ids = [f"ENSG{index:011}" for index in gene_indices]
    gene_map = pd.DataFrame({"transcript_id": transcript_ids, "gene_id": gene_ids})
    gene_map.to_csv(directory / "tx2gene.csv", index=False)
    lengths = rng.integers(300, 9000, TRANSCRIPT_COUNT)
    file_contents = []
    for _ in range(DISTINCT_FILE_COUNT):
        tpms = rng.lognormal(0, 2, TRANSCRIPT_COUNT) * (rng.random(TRANSCRIPT_COUNT) < 0.6)
        rows = (
            f"{transcript_id}\t{length}\t{length - 99.5:.3f}\t{tpm:.6f}\t{tpm * length / 90:.3f}\n"
            for transcript_id, length, tpm in zip(transcript_ids, lengths, tpms, strict=True)
        )
        file_contents.append("Name\tLength\tEffectiveLength\tTPM\tNumReads\n" + "".join(rows))
    for index in range(FILE_COUNT):
        sample_directory = directory / f"quants/S{index}"
        sample_directory.mkdir(parents=True)
        (sample_directory / "quant.sf").write_text(file_contents[index % DISTINCT_FILE_COUNT])


def benchmark_salmon(directory: Path) -> None:
    write_salmon_files(directory)
    paths = [directory / "quants", directory / "matrix.parquet"]
    usage = run_cli(["convert", *paths, "--gene-map", directory / "tx2gene.csv"])
    print(f"{FILE_COUNT} salmon files, summed to genes\n  ray_micro  {usage}")
    if importlib.util.find_spec("pytximport"):
        baseline_usage = measure_process([sys.executable, "-c", PYTXIMPORT_SCRIPT, directory])
        speedup = baseline_usage.seconds / usage.seconds
        print(f"  pytximport {baseline_usage}\n  speedup {speedup:.1f}x")


def benchmark_pseudobulk(directory: Path) -> None:
    import anndata
    from scipy.sparse import csr_matrix

    rng = np.random.default_rng(0)
    stride = SINGLE_CELL_GENE_COUNT // NONZEROS_PER_CELL
    columns = rng.integers(stride, size=(CELL_COUNT, NONZEROS_PER_CELL), dtype=np.int32)
    columns += np.arange(0, SINGLE_CELL_GENE_COUNT, stride, dtype=np.int32)
    counts = rng.integers(1, 9, columns.size, np.uint8).astype(np.float32)
    row_offsets = np.arange(CELL_COUNT + 1) * NONZEROS_PER_CELL
    X = csr_matrix((counts, columns.ravel(), row_offsets), (CELL_COUNT, SINGLE_CELL_GENE_COUNT))
    donors = [f"D{cell % DONOR_COUNT}" for cell in range(CELL_COUNT)]
    annotations = pd.DataFrame({"donor": donors}, map(str, range(CELL_COUNT)))
    input_path = directory / "cells.h5ad"
    anndata.AnnData(X, annotations).write_h5ad(input_path)
    usage = run_cli(["convert", input_path, directory / "donors.parquet", "--pseudobulk", "donor"])
    print(
        f"Pseudobulk of {CELL_COUNT:,} x {SINGLE_CELL_GENE_COUNT:,}, "
        f"{NONZEROS_PER_CELL:,} genes per cell {usage}"
    )


def translate_test_samples() -> dict[str, pd.DataFrame]:
    """Return the `leukemia` test samples as a genes-by-samples frame for each id system."""
    gene_directory = get_data_directory() / "genes"
    test = read_study("leukemia", "split=test")
    probe_frame = pd.DataFrame(test.values.T, test.genes, test.samples)
    platform = pd.read_csv(gene_directory / "probes/GPL80.tsv.gz", sep="\t", index_col=0)
    symbol_frame = probe_frame.groupby(platform.symbol).mean()
    ncbi = pd.read_csv(next(gene_directory.glob("entrez*")), sep="\t", dtype=str)
    ncbi = ncbi.drop_duplicates("symbol").set_index("symbol")
    return {
        "probes": probe_frame,
        "symbols": symbol_frame,
        "entrez": symbol_frame.groupby(ncbi.entrez).mean(),
        "ensembl": symbol_frame.groupby(ncbi.ensembl).mean(),
    }


def benchmark_id_matching(directory: Path) -> None:
    """Train on the `leukemia` probes, and classify the test samples under each id system."""
    study_directory = get_data_directory() / "sets/leukemia"
    model_directory = directory / "model"
    input_path = directory / "new.csv"
    output_path = directory / "calls"
    inputs = [study_directory / "expression.tsv.gz", "--samples", study_directory / "samples.tsv"]
    run_cli(["train", *inputs, "--where", "split=train", "--out", model_directory])
    arguments = ["predict", model_directory, input_path, "--out", output_path, "--overwrite"]
    calls = {}
    for id_system, frame in translate_test_samples().items():
        frame.to_csv(input_path, index_label="gene")
        seconds = min(run_cli(arguments).seconds for _ in range(PREDICT_RUN_COUNT))
        calls[id_system] = pd.read_csv(output_path, sep="\t")
        agreement = (calls[id_system].predicted == calls["probes"].predicted).mean()
        statuses = calls[id_system].status.value_counts().to_dict()
        print(f"predict on {id_system:8} {seconds:.2f} s, {agreement:.0%} agreement, {statuses}")


def main() -> None:
    for run_benchmark in benchmark_id_matching, benchmark_salmon, benchmark_pseudobulk:
        with tempfile.TemporaryDirectory() as directory:
            run_benchmark(Path(directory))
