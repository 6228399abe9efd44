"""Every cohort as qPCR Ct values, read with scale="ct", against its own log values.

The default model and a panel are trained on each cohort's log values. Each predicts that cohort
and the next of its task. A Ct value is an offset minus the log value.
"""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from benchmarks import cohorts as cohort_benchmark
from benchmarks.common import is_linear_scale

from ray_micro import Expression, read_expression
from ray_micro.arrays import Floats
from ray_micro.expression import ArrayMatrix
from ray_micro.readers import write_parquet

OFFSETS = (40, 31.5, 45)
PANEL_SIZE = 20


def replace_values(data: Expression, values: Floats) -> Expression:
    return replace(data, matrix=ArrayMatrix(values.astype(np.float32)))


def read_as_ct(data: Expression, offset: float) -> Expression:
    with TemporaryDirectory() as directory:
        write_parquet(replace_values(data, offset - data.values), path := Path(directory, "ct"))
        return read_expression(path, scale="ct")


def main() -> None:
    cohorts = {}
    for directory, data in cohort_benchmark.read_all_cohorts().items():
        X = data.values
        logs = np.log2(np.maximum(X, 0) + 1) if is_linear_scale(X) else X
        cohorts[directory] = replace_values(data, logs)
    totals = Counter[str]()
    for directory, data in cohorts.items():
        siblings = [path for path in cohorts if path.parent == directory.parent]
        next_cohort = cohorts[siblings[(siblings.index(directory) + 1) % len(siblings)]]
        models = {
            "default": cohort_benchmark.fit_model(data),
            "panel": cohort_benchmark.fit_model(data, PANEL_SIZE),
        }
        for test_name, test in ("own", data), ("next", next_cohort):
            inputs = {offset: read_as_ct(test, offset) for offset in OFFSETS}
            for model_name, model in models.items():
                expected = np.array(model.classify(test).predicted, object)
                totals[f"{model_name}, {test_name} cohort, calls"] += len(expected)
                for offset, ct_data in inputs.items():
                    name = f"{model_name}, {test_name} cohort, changed at offset {offset}"
                    changed_count = int((model.classify(ct_data).predicted != expected).sum())
                    totals[name] += changed_count
                    if changed_count:
                        print(f"{directory.name}: {name}: {changed_count}", flush=True)
    for name, count in sorted(totals.items()):
        print(f"{name}: {count:,}")
