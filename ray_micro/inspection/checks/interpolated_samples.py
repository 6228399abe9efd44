"""Find synthetic samples that lie on the line between two others, as SMOTE and ADASYN make."""

import math
from collections.abc import Iterator

import numpy as np

from ray_micro.arrays import MAX_LOG2_VALUE, Floats, Ints
from ray_micro.messages import Message, format_truncated_list
from ray_micro.model_selection.evaluation import Evaluation
from ray_micro.study.finding import StudyFinding
from ray_micro.study.platforms import Platform
from ray_micro.training.trainer import Trainer

MIN_FEATURES = 10  # with fewer, three unrelated samples can be collinear
MAX_FEATURES = 128  # those with the widest ranges, which rounding affects least
NEIGHBOR_COUNT = 32  # one end of the line is among this many nearest samples
PROBE_COUNT = 24  # samples of a class that are tested before the rest
MAX_COSINE = -0.995  # of the angle at the sample; it allows for rounded values
MIN_SAMPLE_COUNT = 3


def check_study(trainer: Trainer, evaluation: Evaluation) -> Iterator[StudyFinding]:
    """Yield ``interpolated_samples``. A held-out sample then has its sources in training."""
    study = trainer.study
    rows: set[int] = set()
    for platform in trainer.platforms:
        y = study.y[platform.rows]
        for features in _list_feature_spaces(platform):
            for class_index in np.unique(y):
                indices = _find_interpolated_rows(features[y == class_index])
                rows.update(platform.rows[y == class_index][indices].tolist())
    if (sample_count := len(rows)) >= MIN_SAMPLE_COUNT:
        samples = [study.data.samples[row] for row in sorted(rows)]
        sample_ids = format_truncated_list(samples)
        message = Message(
            t"{sample_count:,} samples are interpolated between two others, as by SMOTE: "
            t"{sample_ids}. They leak their sources across the folds. Remove them: classes are "
            t"weighted equally, so oversampling is not needed.",
            code="interpolated_samples",
        )
        figures = {"n_samples": sample_count, "samples": samples}
        yield StudyFinding(message, figures, "some samples are synthetic", True)


def _list_feature_spaces(platform: Platform) -> Iterator[Floats]:
    """Yield complete genes on both the linear and the log scale, as either may have been used."""
    sketch = platform.statistics.sketch
    columns = np.flatnonzero(sketch.min(axis=0) < sketch.max(axis=0))  # false for NaN
    if len(columns) < MIN_FEATURES:
        return
    ranking = np.argsort(-np.ptp(sketch, axis=0)[columns], kind="stable")
    raw = sketch[:, columns[ranking[:MAX_FEATURES]]].astype(np.float64)
    rescaled = np.exp2(raw) if raw.max() <= MAX_LOG2_VALUE else np.log2(np.maximum(raw, 0) + 1)
    for values in raw, rescaled:
        sd = values.std(axis=0) + 1e-12
        # Samples that differ mainly by a factor or an offset are collinear, so both are removed.
        basis, _ = np.linalg.qr(np.column_stack([values.mean(axis=0) / sd, 1 / sd]))
        features = (values - values.mean(axis=0)) / sd
        yield features - features @ basis @ basis.T


def _find_interpolated_rows(features: Floats) -> Ints:
    rows = range(len(features))
    probes = rows[:: math.ceil(len(rows) / PROBE_COUNT)]
    if not any(_is_interpolated(features, row) for row in probes):
        return np.empty(0, int)
    return np.flatnonzero([_is_interpolated(features, row) for row in rows])


def _is_interpolated(features: Floats, row: int) -> bool:
    differences = features - features[row]
    distances = np.sqrt(np.einsum("ij,ij->i", differences, differences))
    distances[distances < 1e-6] = np.inf  # the sample and its copies
    nearest = np.argsort(distances)[:NEIGHBOR_COUNT]
    cosines = differences[nearest] @ differences.T / np.outer(distances[nearest], distances)
    return bool(cosines.min() < MAX_COSINE)
