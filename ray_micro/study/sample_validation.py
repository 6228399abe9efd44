"""Quality checks on a study's samples, before any training."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ray_micro.errors import InputError
from ray_micro.messages import Message, format_truncated_list
from ray_micro.methods.preprocessing.normalization import NormalizationSpec
from ray_micro.study.platforms import Platform
from ray_micro.study.preprocessing_config import PreprocessingConfig
from ray_micro.study.replicates import find_replicate_pairs
from ray_micro.study.sample_statistics import SampleStatistics
from ray_micro.study.shared_patients import find_shared_patients
from ray_micro.study.study import Study

MAX_EXCESS_MISSING_FRACTION = 0.2  # of the genes, above the median sample's
MAX_LISTED_PLATFORMS = 12


def reject_unusable_samples(study: Study, statistics: SampleStatistics) -> None:
    """Raise `InputError` for samples that are infinite, empty or constant."""
    distribution = statistics.distribution
    constant_mask = (distribution.minimum == distribution.maximum) & np.isclose(
        statistics.raw_moments.mean, np.maximum(distribution.minimum, 0)
    )
    checks = [
        (statistics.infinite_mask, "infinite values, as from log(0)", "infinite_samples"),
        (statistics.raw_moments.count == 0, "no values", "empty_samples"),
    ]
    if not statistics.mixed_units:
        checks.append((constant_mask, "one value for all genes", "constant_samples"))
    for failed_mask, problem, code in checks:
        if failed_mask.any():
            sample_ids = format_truncated_list(np.array(study.data.samples)[failed_mask])
            raise InputError(t"These samples have {problem}: {sample_ids}. Remove them.", code=code)


def screen_samples(
    study: Study,
    statistics: SampleStatistics,
    platforms: Sequence[Platform],
    config: PreprocessingConfig,
) -> Study:
    """Return `study` with undeclared replicates merged, and with notes on its samples."""
    replicate_pairs = [np.empty((2, 0), int)]
    notes: list[Message] = []
    for platform in platforms:
        data = platform.statistics.normalize_all_samples(config)
        sample_ids = np.array(study.data.samples)[platform.rows]
        notes += _check_samples(sample_ids, platform.statistics, data.factors.normalization)
        if not study.has_independent_samples:
            batches = study.batches[platform.rows] if study.batch else None
            pairs = find_replicate_pairs(data, study.strata[platform.rows], batches)
            replicate_pairs.append(platform.rows[pairs])
    if study.batch and not study.has_independent_samples:
        replicate_pairs.append(find_shared_patients(study, statistics))
    if len(platforms) > 1:
        notes.append(_describe_platforms(platforms))
    first_rows, second_rows = np.hstack(replicate_pairs)
    if len(first_rows):
        study = study.merge_replicates(first_rows, second_rows)
    return replace(study, notes=tuple(notes))


def _describe_platforms(platforms: Sequence[Platform]) -> Message:
    scales = format_truncated_list(
        (f"{platform.name} ({platform.statistics.detect_scale()})" for platform in platforms),
        MAX_LISTED_PLATFORMS,
    )
    return Message(
        t"These batches differ in genes, scale or offsets, or have one class, so they count as "
        t"separate platforms: {scales}.",
        code="multiple_platforms",
    )


def _check_samples(
    sample_ids: NDArray[np.str_], statistics: SampleStatistics, normalization: NormalizationSpec
) -> Iterator[Message]:
    missing_fractions = statistics.missing_fractions
    max_fraction = np.median(missing_fractions) + MAX_EXCESS_MISSING_FRACTION
    if len(sparse_rows := np.flatnonzero(missing_fractions > max_fraction)):
        samples = format_truncated_list(
            f"{sample_ids[row]} ({missing_fractions[row]:.0%})" for row in sparse_rows
        )
        yield Message(
            t"These samples have far more missing values than most, and may be faulty: {samples}.",
            code="excess_missing_values",
        )
    if normalization.log == "mixed":
        linear_ids = sample_ids[statistics.distribution.is_certainly_linear()]
        linear_count = len(linear_ids)
        samples = format_truncated_list(linear_ids)
        yield Message(
            t"The samples are on two scales, so the {linear_count:,} on a linear scale were "
            t"log2-transformed: {samples}.",
            code="mixed_scales",
        )
