"""Wall time and peak memory of ``train`` from Parquet, as the matrix grows in each dimension."""

import tempfile
from pathlib import Path

from benchmarks.common import ResourceUsage, check_out_first_release, run_cli, simulate_study

from ray_micro.readers import write_parquet

OBJECT_STORE_LIMIT = {"RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES": str(512 << 20)}


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        matrix_path = Path(directory, "matrix.parquet")

        def write_matrix(n_samples: int, n_genes: int, n_classes: int = 2) -> None:
            matrix_path.unlink(missing_ok=True)
            write_parquet(simulate_study(n_samples, n_genes, n_classes), matrix_path)

        def run_train(*options: str, **environment: str) -> ResourceUsage:
            arguments = ["train", matrix_path, "--out", Path(directory, "run"), "--overwrite"]
            return run_cli([*arguments, *options], **environment)

        write_matrix(200, 20_000)
        run_train()  # Fills the JIT cache.
        base_usage = run_train()
        print(f"{'200 x 20,000':40}{base_usage}")
        for n_samples, n_genes in ((200, 200_000), (2_000, 20_000)):
            write_matrix(n_samples, n_genes)
            usage = run_train()
            time_ratio = usage.seconds / base_usage.seconds
            memory_ratio = usage.peak_gb / base_usage.peak_gb
            title = f"{n_samples:,} x {n_genes:,}"
            print(f"{title:40}{usage} ({time_ratio:.1f}x, {memory_ratio:.1f}x)")
        write_matrix(1_000, 450_000)
        for method in ("ttest+svm", "pca+knn"):
            for engine in ("ray", "local"):
                usage = run_train("--method", method, "--engine", engine, **OBJECT_STORE_LIMIT)
                title = f"1,000 x 450,000, {method}, {engine}"
                print(f"{title:40}{usage}")
        write_matrix(10_000, 20_000, n_classes=30)
        print(f"{'10,000 x 20,000, 30 classes':40}{run_train('--engine', 'local')}")
        with check_out_first_release() as release_environment:
            usage = run_train("--engine", "local", **release_environment)
            print(f"{'The same, release 0.1.0':40}{usage}")
