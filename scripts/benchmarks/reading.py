"""Reading a 20,000 x 1,000 matrix and a long table with ray_micro and pandas, in new processes."""

import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

GENE_COUNT = 20_000
SAMPLE_COUNT = 1_000
LONG_SAMPLE_COUNT = 500
RUN_COUNT = 3


class ReadUsage(NamedTuple):
    """The cost of one read. Only `peak_megabytes` includes imports."""

    seconds: float
    cpu_seconds: float
    peak_megabytes: float

    def __str__(self) -> str:
        return (
            f"{self.seconds:5.2f} s  {self.cpu_seconds:5.2f} CPU s  {self.peak_megabytes:4.0f} MB"
        )


def write_inputs(directory: Path) -> None:
    import numpy as np
    import pandas as pd

    from ray_micro.readers import read_expression, write_parquet

    values = np.random.default_rng(0).normal(8, 2, (GENE_COUNT, SAMPLE_COUNT)).round(4)
    gene_ids = [f"ENSG{index:011}" for index in range(GENE_COUNT)]
    sample_ids = [f"GSM{index}" for index in range(SAMPLE_COUNT)]
    for file_name, matrix, row_ids, column_ids in (
        ("genes.tsv", values, gene_ids, sample_ids),
        ("samples.tsv", values.T, sample_ids, gene_ids),
    ):
        with (directory / file_name).open("w") as file:
            print("id", *column_ids, sep="\t", file=file)
            for row_id, row in zip(row_ids, matrix, strict=True):
                print(row_id, "\t".join(map(str, row.tolist())), sep="\t", file=file)
    with (directory / "long.tsv").open("w") as file:
        file.write("sample\tgene\tvalue\n")
        for sample_id, row in zip(sample_ids[:LONG_SAMPLE_COUNT], values.T, strict=False):
            cells = zip(gene_ids, row.tolist(), strict=True)
            file.write("".join(f"{sample_id}\t{gene_id}\t{value}\n" for gene_id, value in cells))
    write_parquet(read_expression(directory / "genes.tsv"), directory / "ray_micro.parquet")
    frame = pd.DataFrame(values.astype(np.float32), gene_ids, sample_ids)
    frame.to_parquet(directory / "pandas.parquet")


def measure_read(library: str, path: Path) -> ReadUsage:
    if library == "pandas":
        import pandas as pd
    else:
        from ray_micro.readers import read_expression

    is_long = path.stem == "long"
    start_time = time.perf_counter()
    start_cpu_time = time.process_time()
    if library != "pandas":
        table = read_expression(path).values
    elif path.suffix == ".parquet":
        table = pd.read_parquet(path)
    elif is_long:
        table = pd.read_csv(path, sep="\t").pivot(index="sample", columns="gene", values="value")
    else:
        table = pd.read_csv(path, sep="\t", index_col=0)
    seconds = time.perf_counter() - start_time
    cpu_seconds = time.process_time() - start_cpu_time
    assert table.size == GENE_COUNT * (LONG_SAMPLE_COUNT if is_long else SAMPLE_COUNT)
    peak_megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return ReadUsage(seconds, cpu_seconds, peak_megabytes)


def measure_fastest_read(pool: ProcessPoolExecutor, library: str, path: Path) -> ReadUsage:
    return min(pool.submit(measure_read, library, path).result() for _ in range(RUN_COUNT))


def main() -> None:
    pool = ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1)
    with pool, tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        pool.submit(write_inputs, directory).result()
        for title, our_file_name, pandas_file_name in (
            ("TSV, genes in rows", "genes.tsv", "genes.tsv"),
            ("TSV, samples in rows", "samples.tsv", "samples.tsv"),
            (f"TSV, long, {LONG_SAMPLE_COUNT} samples", "long.tsv", "long.tsv"),
            ("Parquet, in each library's layout", "ray_micro.parquet", "pandas.parquet"),
        ):
            usage = measure_fastest_read(pool, "ray_micro", directory / our_file_name)
            pandas_usage = measure_fastest_read(pool, "pandas", directory / pandas_file_name)
            speedup = pandas_usage.seconds / usage.seconds
            memory_ratio = usage.peak_megabytes / pandas_usage.peak_megabytes
            print(f"{title}\n  ray_micro  {usage}\n  pandas     {pandas_usage}")
            cpu_speedup = pandas_usage.cpu_seconds / usage.cpu_seconds
            print(f"  speedup {speedup:.1f}x (CPU {cpu_speedup:.1f}x), memory {memory_ratio:.2f}x")
