"""Gene means and standard deviations, then 15 principal components, of a matrix on disk.

Each tool reads its preferred Parquet layout, on a warm cluster or scheduler.
"""

import tempfile
from functools import partial
from pathlib import Path

import dask.array as da
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import ray.data
from benchmarks.common import measure_seconds, simulate_study
from dask import delayed
from dask_ml.decomposition import PCA
from dask_ml.preprocessing import StandardScaler
from ray.data import preprocessors
from sklearn.decomposition import IncrementalPCA

from ray_micro import read_expression
from ray_micro.arrays import Floats
from ray_micro.engine import Engine, open_engine
from ray_micro.methods.preprocessing.normalization import NormalizationSpec
from ray_micro.methods.projection.pca import compute_gram_products
from ray_micro.readers import write_parquet
from ray_micro.study.sample_statistics import SampleStatistics
from ray_micro.study.training_set import TrainingSet
from ray_micro.tasks.classification import ClassificationTask
from ray_micro.training.config import Config
from ray_micro.training.plan import make_plan
from ray_micro.training.search import InnerSearch

SAMPLE_COUNT = 1_000
GENE_COUNT = 100_000
# Ray Data's scaler requires one column per gene, and does not finish with `GENE_COUNT` of them.
NARROW_GENE_COUNT = 2_000
COMPONENT_COUNT = 15
PARTITION_COUNT = 8
RUN_COUNT = 3


def run_ray_micro_pca(engine: Engine, path: Path) -> Floats:
    data = read_expression(path)
    statistics = SampleStatistics.from_shards(engine.shard_matrix(data.matrix), len(data.genes))
    search = InnerSearch(engine, statistics, make_plan(["pca+knn"], Config(), len(data.genes)))
    rows = np.arange(SAMPLE_COUNT)
    task = ClassificationTask(["unlabelled"])
    training_set = TrainingSet.from_rows(
        rows, task, y=np.zeros_like(rows), groups=rows, batches=0 * rows
    )
    fold_set = search.build_fold_set(NormalizationSpec(), [[training_set]], task)
    (products,) = compute_gram_products(fold_set, "standard", COMPONENT_COUNT)
    return products.compute_components(rows, COMPONENT_COUNT).scores


def run_dask_pca(paths: list[Path]) -> Floats:
    shape = (SAMPLE_COUNT // PARTITION_COUNT, GENE_COUNT)

    def read_partition(path: Path) -> Floats:
        return pq.read_table(path)["values"].combine_chunks().values.to_numpy().reshape(shape)

    X = da.concatenate(
        [da.from_delayed(delayed(read_partition)(path), shape, np.float32) for path in paths]
    )
    pca = PCA(COMPONENT_COUNT, svd_solver="randomized", iterated_power=3, random_state=0)
    return pca.fit_transform(StandardScaler().fit_transform(X)).compute()


def run_ray_data_pca(paths: list[Path], columns: list[str]) -> Floats:
    dataset = ray.data.read_parquet(list(map(str, paths)))
    scaled_dataset = preprocessors.StandardScaler(columns).fit_transform(dataset)
    batches = [frame.to_numpy() for frame in scaled_dataset.iter_batches(batch_format="pandas")]
    pca = IncrementalPCA(COMPONENT_COUNT)
    for batch in batches:
        pca.partial_fit(batch)
    return np.vstack([pca.transform(batch) for batch in batches])


def write_inputs(directory: Path) -> None:
    data = simulate_study(SAMPLE_COUNT, GENE_COUNT)
    write_parquet(data, directory / "wide.parquet")
    for index, partition in enumerate(np.split(data.values, PARTITION_COUNT)):
        table = pa.table(
            {"values": pa.FixedSizeListArray.from_arrays(partition.ravel(), GENE_COUNT)}
        )
        pq.write_table(table, directory / f"rows{index}", use_dictionary=False, compression=None)
    data = simulate_study(SAMPLE_COUNT, NARROW_GENE_COUNT)
    write_parquet(data, directory / "narrow.parquet")
    for index, partition in enumerate(np.split(data.values, 2)):
        table = pa.table(list(partition.T.copy()), data.genes)
        pq.write_table(table, directory / f"columns{index}.parquet")


def time_ray_micro_pca(engine: Engine, path: Path) -> float:
    return measure_seconds(partial(run_ray_micro_pca, engine, path), RUN_COUNT)


def main() -> None:
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        write_inputs(directory)
        paths = sorted(directory.glob("rows*"))
        dask_seconds = measure_seconds(partial(run_dask_pca, paths), RUN_COUNT)
        with open_engine("local") as engine:
            local_seconds = time_ray_micro_pca(engine, directory / "wide.parquet")
        with open_engine("ray") as engine:
            ray_seconds = time_ray_micro_pca(engine, directory / "wide.parquet")
            narrow_seconds = time_ray_micro_pca(engine, directory / "narrow.parquet")
            paths = sorted(directory.glob("columns*"))
            columns = [f"g{index}" for index in range(NARROW_GENE_COUNT)]
            ray_data_seconds = measure_seconds(partial(run_ray_data_pca, paths, columns))
    print(f"{SAMPLE_COUNT} x {GENE_COUNT}: Dask-ML {dask_seconds:.1f} s")
    print(f"  ours on Ray {ray_seconds:.1f} s ({dask_seconds / ray_seconds:.1f}x)")
    print(f"  ours, local {local_seconds:.1f} s ({dask_seconds / local_seconds:.1f}x)")
    print(
        f"{SAMPLE_COUNT} x {NARROW_GENE_COUNT}: "
        f"Ray Data's scaler with IncrementalPCA {ray_data_seconds:.1f} s"
    )
    print(f"  ours on Ray {narrow_seconds:.1f} s ({ray_data_seconds / narrow_seconds:.1f}x)")
