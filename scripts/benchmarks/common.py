"""Data loading, simulation and resource measurement for the benchmarks."""

import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil

from ray_micro import Expression, read_expression
from ray_micro.arrays import Floats, Ints
from ray_micro.expression import ArrayMatrix

STUDY_NAMES = (
    *("leukemia", "colon", "breast_estrogen", "breast_nodal", "all_subtype", "srbct", "prostate"),
    *("lymphoma", "sarcoma", "cns", "breast_relapse", "breast_subtype", "breast_rnaseq"),
)
REPOSITORY_ROOT = Path(__file__).parents[2]
FIRST_RELEASE_COMMIT = "58d223f"
LINEAR_SCALE_THRESHOLD = 100  # A matrix with a larger maximum is not log-transformed.
INTENSITY_FLOOR = 10
POLL_SECONDS = 0.01
FORK_POLL_INTERVAL = 30  # In polls. Reading a fork's unique set size slows the fork down.


def get_data_directory() -> Path:
    if "RAY_MICRO_DATA" not in os.environ:
        sys.exit("Set RAY_MICRO_DATA to the directory of data sets: see docs/benchmarks.md.")
    return Path(os.environ["RAY_MICRO_DATA"]).resolve()


def read_study(name: str, *where: str) -> Expression:
    directory = get_data_directory() / "sets" / name
    return read_expression(
        directory / "expression.tsv.gz", samples=directory / "samples.tsv", where=where
    )


def read_study_arrays(name: str) -> tuple[Floats, Ints]:
    """Return the (n_samples, n_genes) matrix and the class indices of study `name`."""
    data = read_study(name)
    _, y = np.unique(data.fields["label"], return_inverse=True)
    return np.ascontiguousarray(data.values), y


def is_linear_scale(X: Floats) -> bool:
    return bool(np.nanmax(X) > LINEAR_SCALE_THRESHOLD)


def ensure_log_scale(X: Floats) -> Floats:
    """Floor and log2-transform `X` if it is linear, as is usual before scikit-learn."""
    return np.log2(np.maximum(X, INTENSITY_FLOOR)) if is_linear_scale(X) else X


def simulate_study(n_samples: int, n_genes: int, n_classes: int = 2) -> Expression:
    """Simulate log-scale values with 20 latent factors and 20 upregulated genes per class."""
    rng = np.random.default_rng(0)
    y = rng.permutation(n_samples) % n_classes
    X = rng.standard_normal((n_samples, n_genes), np.float32)
    loadings = rng.standard_normal((20, n_genes), np.float32) / 6
    gene_means = rng.uniform(4, 12, n_genes).astype(np.float32)
    for block in np.array_split(X, math.ceil(n_samples / 100)):
        block += rng.standard_normal((len(block), 20), np.float32) @ loadings + gene_means
    for label in range(n_classes):
        X[np.ix_(y == label, rng.choice(n_genes, 20, replace=False))] += 1
    return create_expression(X, {"label": [f"c{label}" for label in y]})


def create_expression(X: Floats, fields: dict[str, list[str]]) -> Expression:
    """Wrap `X` with generated gene and sample ids, and with `fields` as annotations."""
    gene_ids = [f"g{index}" for index in range(X.shape[1])]
    sample_ids = [f"s{index}" for index in range(len(X))]
    return Expression(ArrayMatrix(X), gene_ids, sample_ids, fields)


def measure_seconds(function: Callable[[], object], run_count: int = 1) -> float:
    """Return the median wall time of `run_count` calls of `function`."""
    durations = []
    for _ in range(run_count):
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    return float(np.median(durations))


@dataclass(frozen=True)
class ResourceUsage:
    seconds: float
    peak_gb: float  # The process's resident set size, plus the unique set size of its forks.

    def __str__(self) -> str:
        return f"{self.seconds:7.1f} s {self.peak_gb:6.2f} GB"


def measure_process(arguments: Sequence[object], **environment: str) -> ResourceUsage:
    """Run `arguments` with the extra variables in `environment`. Raise if the process fails."""
    command_line = list(map(str, arguments))
    peak_bytes = 0
    fork_bytes = 0
    poll_count = 0
    start_time = time.perf_counter()
    with psutil.Popen(
        command_line,
        env=os.environ | environment,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    ) as process:
        while process.poll() is None:
            with suppress(psutil.Error):  # A process may exit during the measurement.
                if poll_count % FORK_POLL_INTERVAL == 0:
                    forks = (
                        child for child in process.children() if child.cmdline() == command_line
                    )
                    fork_bytes = sum(fork.memory_full_info().uss for fork in forks)
                peak_bytes = max(peak_bytes, process.memory_info().rss + fork_bytes)
            poll_count += 1
            time.sleep(POLL_SECONDS)
    if process.returncode:
        raise RuntimeError(f"{' '.join(command_line)} exited with status {process.returncode}")
    return ResourceUsage(time.perf_counter() - start_time, peak_bytes / 1e9)


def run_cli(arguments: Sequence[object], **environment: str) -> ResourceUsage:
    """Run ``ray-micro`` with `arguments` in a new process."""
    return measure_process([sys.executable, "-m", "ray_micro", *arguments], **environment)


def warm_up_jit_cache(output_directory: Path, **environment: str) -> None:
    """Train on the demo data, so that later runs do not include numba's compilation."""
    demo_directory = REPOSITORY_ROOT / "ray_micro/demo"
    inputs = [demo_directory / "golub.tsv.gz", "--samples", demo_directory / "samples.tsv"]
    run_cli(["train", *inputs, "--out", output_directory], **environment)


@contextmanager
def check_out_first_release() -> Iterator[dict[str, str]]:
    """Yield the environment in which `run_cli` runs release 0.1.0, with a warm JIT cache."""
    with tempfile.TemporaryDirectory() as directory:
        archive = subprocess.check_output(
            ["git", "archive", FIRST_RELEASE_COMMIT], cwd=REPOSITORY_ROOT
        )
        subprocess.run(["tar", "-xC", directory], input=archive, check=True)
        environment = {"PYTHONPATH": directory, "PYTHONSAFEPATH": "1"}
        warm_up_jit_cache(Path(directory, "run"), **environment)
        yield environment
