"""The cost of the report: the default ``train``, against one that only saves its model."""

import os
import sys
import tempfile
from statistics import median

from benchmarks.common import get_data_directory, measure_process

STUDY_NAMES = ("colon", "prostate")
RUN_COUNT = 5
# The same cross-validation, study checks and model, without the diagnostics or the report's code.
TRAIN_WITHOUT_REPORT = """
import sys
from types import SimpleNamespace
from ray_micro.cli import main
from ray_micro.model.serialization import serialize_model
from ray_micro.workflow import train

skip = lambda *arguments: None
train.build_signature = train.compute_pca_embedding = train._complete_signature = skip
train.score_panel_sizes = None
sys.modules["ray_micro.cli.summary"] = SimpleNamespace(print_training_summary=skip)
sys.modules["ray_micro.report.outputs"] = SimpleNamespace(
    build_training_files=lambda run, _: {"model.raymicro": serialize_model(run.model)}
)
main()
"""
TRAIN_WITH_REPORT = """
from ray_micro.cli import main
from ray_micro.workflow import train
main()
"""


def measure_training(code: str, study_name: str) -> tuple[float, float]:
    """Return the wall and CPU seconds of a process that runs `code` as the command line."""
    directory = get_data_directory() / "sets" / study_name
    inputs = [directory / "expression.tsv.gz", "--samples", directory / "samples.tsv"]
    start = os.times()
    with tempfile.TemporaryDirectory() as output_directory:
        arguments = [sys.executable, "-c", code, "train", *inputs, "--out", output_directory]
        usage = measure_process(arguments)
    end = os.times()
    return usage.seconds, sum(end[2:4]) - sum(start[2:4])


def main() -> None:
    measure_training(TRAIN_WITH_REPORT, STUDY_NAMES[0])  # Fill the JIT and template caches.
    for name in STUDY_NAMES:
        runs = [
            (
                measure_training(TRAIN_WITH_REPORT, name),
                measure_training(TRAIN_WITHOUT_REPORT, name),
            )
            for _ in range(RUN_COUNT)
        ]
        for index, clock in enumerate(["wall", "CPU"]):
            seconds = median(with_report[index] for with_report, _ in runs)
            ratio = median(with_report[index] / without[index] for with_report, without in runs)
            print(f"{name}, {clock}: {seconds:.2f} s, {ratio - 1:+.1%} with the report")
