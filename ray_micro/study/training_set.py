"""The samples that one model is trained on, and their inner folds."""

from dataclasses import dataclass, replace

import numpy as np

from ray_micro.arrays import Floats, Ints
from ray_micro.methods.classes import count_groups_per_class
from ray_micro.study.stratification import IndexPair, encode_by_first_occurrence, split_stratified
from ray_micro.tasks.base import Target, Task

# Tuning needs no further inner folds once this many patients have been held out.
SUFFICIENT_PATIENT_COUNT = 2000
SUFFICIENT_STRATUM_SIZE = 100


@dataclass(frozen=True)
class TrainingSet:
    """Some `rows` of a study, with their target and groups. It holds no other sample's target.

    `task` and `y` are restricted to these samples, and `groups` is renumbered from 0.
    """

    rows: Ints
    task: Task
    y: Target
    groups: Ints
    batches: Ints

    @classmethod
    def from_rows(
        cls, rows: Ints, task: Task, y: Target, groups: Ints, batches: Ints
    ) -> TrainingSet:
        """Select `rows` from a study whose samples have target `y`, `groups` and `batches`."""
        subset_task, subset_y = task.restrict_to_samples(y[rows])
        return cls(
            rows, subset_task, subset_y, encode_by_first_occurrence(groups[rows]), batches[rows]
        )

    @property
    def strata(self) -> Ints:
        """Each sample's stratum, numbered consecutively from 0."""
        return self.task.get_strata(self.y)

    @property
    def stratum_count(self) -> int:
        """The number of strata that it has samples of."""
        return len(np.unique(self.strata))

    @property
    def can_split_by_group(self) -> bool:
        """Whether two strata have the two groups that it takes to be both trained and tested."""
        group_counts = count_groups_per_class(self.strata, self.groups)
        return bool(np.count_nonzero(group_counts > 1) > 1)

    def compute_residuals(self) -> Floats | None:
        """Return any residuals of the task, centered within batches so that none selects genes."""
        if (residuals := self.task.compute_residuals(self.y)) is None:
            return None
        means = np.bincount(self.batches, residuals) / np.maximum(np.bincount(self.batches), 1)
        centered: Floats = residuals - means[self.batches]
        return centered

    def take_samples(self, indices: Ints) -> TrainingSet:
        """Return the subset at `indices` of `rows`."""
        subset = TrainingSet.from_rows(indices, self.task, self.y, self.groups, self.batches)
        return replace(subset, rows=self.rows[indices])

    def make_inner_folds(self, fold_count: int, seed: int) -> list[IndexPair]:
        """Return at most `fold_count` folds as indices into `rows`, or none for too few samples."""
        strata = self.strata
        groups = self.groups if self.can_split_by_group else np.arange(len(strata))
        fold_count = min(fold_count, int(count_groups_per_class(strata, groups).max()))
        if fold_count < 2:
            return []
        folds = split_stratified(strata, groups, fold_count, np.random.RandomState(seed))
        return [(train, test) for train, test in folds if len(np.unique(strata[train])) > 1]

    def truncate_inner_folds(self, folds: list[IndexPair]) -> list[IndexPair]:
        """Return the shortest prefix of `folds` that holds out enough patients for tuning."""
        if len(self.rows) <= SUFFICIENT_PATIENT_COUNT:
            return folds
        for fold_count in range(1, len(folds)):
            tested = np.concatenate([test for _, test in folds[:fold_count]])
            group_counts = count_groups_per_class(self.strata[tested], self.groups[tested])
            covered_count = np.count_nonzero(group_counts >= SUFFICIENT_STRATUM_SIZE)
            covers_all_strata = covered_count == self.stratum_count
            if covers_all_strata and group_counts.sum() >= SUFFICIENT_PATIENT_COUNT:
                return folds[:fold_count]
        return folds
