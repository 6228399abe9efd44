"""Cluster a study's batches into platforms: sets that are similar enough to be pooled."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from operator import add

import numpy as np

from ray_micro.arrays import Bools, Floats, Ints
from ray_micro.errors import InputError
from ray_micro.expression import Matrix
from ray_micro.inputs import take_genes
from ray_micro.messages import format_truncated_list
from ray_micro.methods.classes import compute_class_contrasts, is_connected_design
from ray_micro.methods.moments import Moments
from ray_micro.methods.preprocessing.normalization import NormalizationSpec, normalize_samples
from ray_micro.protocols import Shards
from ray_micro.study.sample_statistics import SampleStatistics
from ray_micro.study.study import Study
from ray_micro.study.training_set import TrainingSet

MIN_GENE_OVERLAP = 0.8  # the Jaccard index of two batches' measured genes
MIN_BATCH_SIZE = 10  # with fewer samples, a batch effect cannot be told from patient variation
SINGLE_STRATUM_P_VALUE = 0.01
MAX_BATCHES_IN_NAME = 3


@dataclass(frozen=True)
class Platform:
    """The `rows` of a study and the `columns` that they measure, as a separate `matrix`."""

    name: str
    rows: Ints
    columns: Ints
    matrix: Matrix
    statistics: SampleStatistics

    @classmethod
    def from_whole_study(cls, study: Study, statistics: SampleStatistics) -> Platform:
        """Treat every sample and gene of `study` as one platform."""
        rows = np.arange(statistics.n_samples)
        return cls("", rows, np.arange(statistics.n_genes), study.data.matrix, statistics)

    def restrict_training_set(self, training_set: TrainingSet) -> TrainingSet:
        """Return the platform's samples in `training_set`, with rows that index `matrix`."""
        subset = training_set.take_samples(np.flatnonzero(np.isin(training_set.rows, self.rows)))
        return replace(subset, rows=np.searchsorted(self.rows, subset.rows))


def find_platforms(
    study: Study, statistics: SampleStatistics, shard_matrix: Callable[[Matrix], Shards]
) -> list[Platform]:
    """Return several platforms if batches differ and strata can be compared within them, or one."""
    single_platform = [Platform.from_whole_study(study, statistics)]
    if not study.batch:
        return single_platform
    batches = study.batches
    batch_names = np.unique(study.batch.values)
    measured_mask = find_measured_genes(batches, statistics)
    batch_platforms = _cluster_batches(study, statistics, measured_mask)
    contrasts = compute_class_contrasts(study.strata, batches, study.strata.max() + 1)
    if not batch_platforms.any() or not is_connected_design(contrasts.T @ contrasts):
        return single_platform
    platforms = []
    for platform_index in np.unique(batch_platforms):
        batch_mask = batch_platforms == platform_index
        rows = np.flatnonzero(batch_mask[batches])
        columns = np.flatnonzero(measured_mask[batch_mask].any(axis=0))
        allowed_mask = None if study.allowed_mask is None else study.allowed_mask[columns]
        if allowed_mask is not None and not allowed_mask.any():
            names = format_truncated_list(batch_names[batch_mask])
            raise InputError(
                t"The batch {names} has none of the genes that `genes` and `exclude_genes` allow. "
                t"Exclude it with `where`.",
                code="batch_without_allowed_genes",
            )
        matrix = take_genes(study.data.matrix.take(rows), columns)
        platforms.append(
            Platform(
                format_truncated_list(batch_names[batch_mask], MAX_BATCHES_IN_NAME),
                rows,
                columns,
                matrix,
                SampleStatistics.from_shards(shard_matrix(matrix), len(columns), allowed_mask),
            )
        )
    return platforms


def find_measured_genes(batches: Ints, statistics: SampleStatistics) -> Bools:
    """Return the (n_batches, n_genes) mask of the genes for which a batch has any value."""
    if statistics.is_complete:
        return np.ones((batches.max() + 1, statistics.n_genes), bool)
    return np.hstack(statistics.shards.reduce(partial(_find_measured_in_tile, batches), add))


def standardize_samples(
    raw: Floats, batches: Ints, statistics: SampleStatistics
) -> tuple[Floats, Bools]:
    """Standardize each row of `raw` on a log scale. Also return the mask of linear batches."""
    linear_counts = np.bincount(batches, statistics.distribution.is_likely_linear())
    linear_mask = linear_counts > np.bincount(batches) / 2
    linear_rows = linear_mask[batches]
    values = normalize_samples(NormalizationSpec("none", "standardise"), raw)[0]
    values[linear_rows] = normalize_samples(
        NormalizationSpec("sample", "standardise"), raw[linear_rows]
    )[0]
    return values, linear_mask


def _find_measured_in_tile(batches: Ints, raw: Floats, start: int) -> list[Bools]:
    return [Moments.from_labels(np.ascontiguousarray(raw), batches).count > 0]


def _cluster_batches(study: Study, statistics: SampleStatistics, measured_mask: Bools) -> Ints:
    """Return each batch's platform, by leader clustering with the largest batches first."""
    batches = study.batches
    sizes = np.bincount(batches)
    values, linear_mask = standardize_samples(statistics.sketch, batches, statistics)
    moments = Moments.from_labels(values, batches)
    isolated_mask = _find_single_stratum_batches(study)

    def is_same_platform(leader: int, batch: int) -> bool:
        if isolated_mask[[leader, batch]].any() or linear_mask[leader] != linear_mask[batch]:
            return False
        pair_mask = measured_mask[[leader, batch]]
        if pair_mask.all(axis=0).sum() / pair_mask.any(axis=0).sum() < MIN_GENE_OVERLAP:
            return False
        shared_mask = (moments.count[leader] > 0) & (moments.count[batch] > 0)
        if sizes[batch] < MIN_BATCH_SIZE or not shared_mask.any():
            return True
        sum_of_squares = (moments.m2[leader] + moments.m2[batch])[shared_mask].mean()
        within_variance = sum_of_squares / (sizes[leader] + sizes[batch] - 2)
        squared_offset = np.square(moments.mean[leader] - moments.mean[batch])[shared_mask].mean()
        return bool(squared_offset < within_variance * (1 + 1 / sizes[leader] + 1 / sizes[batch]))

    leaders: list[int] = []
    batch_platforms = np.zeros(len(sizes), int)
    for batch in np.argsort(-sizes, kind="stable").tolist():
        leader = next((leader for leader in leaders if is_same_platform(leader, batch)), batch)
        if leader == batch:
            leaders.append(batch)
        batch_platforms[batch] = leaders.index(leader)
    return batch_platforms


def _find_single_stratum_batches(study: Study) -> Bools:
    """Mark the batches that have one stratum by design. Pooling would confound the two."""
    counts = study.count_by_batch()
    sizes = counts.sum(axis=1)
    stratum_frequencies = counts.sum(axis=0) / counts.sum()
    p_values = stratum_frequencies[counts.argmax(axis=1)] ** sizes
    uniform_mask: Bools = (counts.max(axis=1) == sizes) & (sizes >= MIN_BATCH_SIZE)
    return uniform_mask & (p_values <= SINGLE_STRATUM_P_VALUE)
