"""Validated samples with their target, their batches and the groups that no split may separate."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from os import PathLike, fspath
from typing import Any

import numpy as np

from ray_micro.arrays import Bools, Floats, Ints, build_contingency_table
from ray_micro.errors import InputError
from ray_micro.expression import Expression
from ray_micro.genes.matching import find_listed_genes
from ray_micro.inputs import resolve_sample_values, to_expression, to_ids
from ray_micro.messages import Message, format_truncated_list
from ray_micro.readers.annotations.labels import get_annotation, move_columns_to_annotations
from ray_micro.readers.annotations.study_design import (
    MAX_BATCHES,
    SampleGrouping,
    find_batches,
    find_patients,
)
from ray_micro.readers.gene_files import read_gene_list
from ray_micro.study.control_rows import drop_control_rows
from ray_micro.study.covariates import Covariates, read_covariates
from ray_micro.study.stratification import encode_by_first_occurrence
from ray_micro.study.training_set import TrainingSet
from ray_micro.tasks.base import Target, Task
from ray_micro.tasks.classification import ClassificationTask, as_classification
from ray_micro.tasks.operating_target import OperatingTarget
from ray_micro.tasks.registry import get_task_type
from ray_micro.tasks.scalar import ScalarTask, TargetSpec

MAX_LISTED_UNMATCHED_GENES = 200

GeneList = str | PathLike[str] | Iterable[Any] | None
"""Gene names, or the path of a file that lists them."""


@dataclass(frozen=True)
class Study:
    """An expression matrix with its target, patients and batches.

    Attributes
    ----------
    y
        The target, as `task` encodes it.
    declared_groups, groups
        Each sample's patient: as the user or an annotation gave it, and with replicates merged.
    label, group
        The names of the annotations that hold the target and the patients.
    has_independent_samples
        The user stated that no two samples are from one patient.
    near_duplicates
        The sample ids of each set of undeclared replicates.
    notes
        The findings of sample validation, for the user.
    allowed_mask
        The genes that a model may use as features, or None for all.
    housekeeping_columns
        The genes that the user named for a panel to be normalized by.
    """

    data: Expression
    task: Task
    y: Target
    declared_groups: Ints
    groups: Ints
    label: str | None = None
    group: str | None = None
    has_independent_samples: bool = False
    batch: SampleGrouping | None = None
    near_duplicates: Sequence[list[str]] = ()
    notes: tuple[str, ...] = ()
    allowed_mask: Bools | None = None
    housekeeping_columns: tuple[int, ...] = ()
    covariates: Covariates = field(default_factory=dict)

    @classmethod
    def from_inputs(
        cls,
        X: Any,
        y: Any,
        groups: Any = None,
        batches: Any = None,
        *,
        label: str | None = None,
    ) -> Study:
        """Validate the inputs. `groups` and `batches` default to what the annotations show.

        `y` is class labels, or a `TargetSpec`, whose samples without a target are excluded.
        """
        data = drop_control_rows(to_expression(X))
        if isinstance(y, TargetSpec):
            data = move_columns_to_annotations(data, y.column_names)
        task, target, label = get_task_type(y).encode_target(y, data, label)
        patients = resolve_grouping(data, label, groups, "groups", find_patients)
        batch = resolve_grouping(data, label, batches, "batches", find_batches)
        if isinstance(task, ScalarTask) and not (known_mask := task.get_known_mask(target)).all():
            data = _exclude_unknown_targets(data, known_mask)
            target = target[known_mask]
            patients, batch = (
                grouping and replace(grouping, values=list(compress(grouping.values, known_mask)))
                for grouping in (patients, batch)
            )
            if batch and batches is None and len(set(batch.values)) == 1:
                batch = None
        if batch and not 2 <= (batch_count := len(set(batch.values))) <= MAX_BATCHES:
            raise InputError(
                t"`batches` requires 2 to {MAX_BATCHES} batches, but there are {batch_count}.",
                code="batch_count_out_of_range",
            )
        group_indices: Ints = np.arange(len(target))
        if patients:
            group_indices = encode_by_first_occurrence(patients.values)
        study = cls(
            data=data,
            task=task,
            y=target,
            declared_groups=group_indices,
            groups=group_indices,
            label=label,
            group=patients.name if patients else None,
            has_independent_samples=_is_disabled(groups),
            batch=batch,
        )
        return replace(study, y=task.assign_cohorts(target, study.batches))

    @property
    def strata(self) -> Ints:
        """Each sample's stratum, over which folds are balanced."""
        return self.task.get_strata(self.y)

    @property
    def classes(self) -> list[Any]:
        """The classes that `y` indexes, for code that applies only to classification."""
        return as_classification(self.task).classes

    @property
    def batches(self) -> Ints:
        """Each sample's index among the sorted batch names, or zeros without batches."""
        if self.batch is None:
            return np.zeros(len(self.y), int)
        return np.unique(self.batch.values, return_inverse=True)[1]

    @property
    def needs_out_of_fold_scores(self) -> bool:
        """Whether each model needs an out-of-fold score for each of its training samples."""
        return bool(self.covariates) or self.task.needs_out_of_fold_scores

    @property
    def full_training_set(self) -> TrainingSet:
        """All the samples, on which the final model is trained."""
        return self.take_training_set(np.arange(len(self.y)))

    def to_classification(self) -> Study:
        """Return this study, with a scalar target split in two at its median residual."""
        if not isinstance(self.task, ScalarTask):
            return self
        residuals = self.task.compute_residuals(self.y)
        median = np.median(residuals)
        upper_mask = residuals > median if residuals.max() > median else residuals >= median
        task = ClassificationTask(list(self.task.half_names))
        return replace(self, task=task, y=upper_mask.astype(int))

    def take_training_set(self, rows: Ints) -> TrainingSet:
        """Return the samples at `rows`, with their target and groups."""
        return TrainingSet.from_rows(rows, self.task, self.y, self.groups, self.batches)

    def count_by_batch(
        self, rows: Ints | slice = slice(None), weights: Floats | float = 1.0
    ) -> Floats:
        """Sum the `weights` of the samples at `rows` into an (n_batches, n_strata) table."""
        shape = (self.batches.max() + 1, self.strata.max() + 1)
        return build_contingency_table(self.batches[rows], self.strata[rows], shape, weights)

    def restrict_genes(self, genes: GeneList, exclude_genes: GeneList) -> Study:
        """Limit the features to `genes` minus `exclude_genes`. Normalization still uses all."""
        if genes is None and exclude_genes is None:
            return self
        gene_count = len(self.data.genes)
        allowed_mask = np.ones(gene_count, bool)
        notes = []
        for option, gene_list in ("genes", genes), ("exclude_genes", exclude_genes):
            if gene_list is None:
                continue
            listed_mask, list_notes = _match_gene_list(gene_list, self.data.genes, option)
            allowed_mask &= listed_mask if option == "genes" else ~listed_mask
            notes += list_notes
        if not (allowed_count := int(allowed_mask.sum())):
            raise InputError(
                "`exclude_genes` leaves no gene to classify by.", code="all_genes_excluded"
            )
        template = t"The classifier may use {allowed_count:,} of the {gene_count:,} genes."
        notes.append(Message(template, code="genes_restricted"))
        return replace(self, data=self.data.add_notes(*notes), allowed_mask=allowed_mask)

    def with_housekeeping_genes(self, housekeeping: GeneList) -> Study:
        """Name the genes that a panel model normalizes each sample by."""
        if housekeeping is None:
            return self
        listed_mask, notes = _match_gene_list(housekeeping, self.data.genes, "housekeeping")
        if listed_mask[slice(None) if self.allowed_mask is None else self.allowed_mask].all():
            raise InputError(
                "`housekeeping` leaves no gene to classify by.", code="all_genes_excluded"
            )
        columns = tuple(np.flatnonzero(listed_mask).tolist())
        return replace(self, data=self.data.add_notes(*notes), housekeeping_columns=columns)

    def with_operating_target(
        self,
        positive: Any,
        sensitivity: float | None,
        specificity: float | None,
        prevalence: float | None,
    ) -> Study:
        """Set the `positive` class, its `prevalence`, and a target for one of the two rates."""
        if positive is sensitivity is specificity is prevalence is None:
            return self
        task = as_classification(self.task)
        target = OperatingTarget.from_options(
            task.classes,
            positive,
            sensitivity=sensitivity,
            specificity=specificity,
            prevalence=prevalence,
        )
        return replace(self, task=replace(task, operating_target=target))

    def with_covariates(self, covariates: Any) -> Study:
        """Set the `covariates` against which the incremental value of expression is tested."""
        columns, notes = read_covariates(self.data, () if covariates is None else covariates)
        if (label := self.label) and label.casefold() in map(str.casefold, columns):
            raise InputError(
                t"'{label}' is the label, so it cannot be among the `covariates`.",
                code="label_is_covariate",
            )
        return replace(self, data=self.data.add_notes(*notes), covariates=columns)

    def merge_replicates(self, first_rows: Ints, second_rows: Ints) -> Study:
        """Merge the groups of each pair of `first_rows` and `second_rows` into one patient."""
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        sample_ids = np.array(self.data.samples)
        first_groups = self.declared_groups[first_rows]
        second_groups = self.declared_groups[second_rows]
        graph = coo_array(
            (np.ones(len(first_rows)), (first_groups, second_groups)),
            shape=(len(sample_ids), len(sample_ids)),
        )
        _, components = connected_components(graph, directed=False)
        groups = encode_by_first_occurrence(components[self.declared_groups])
        merged_groups = np.unique(groups[first_rows[first_groups != second_groups]])
        near_duplicates = [sample_ids[groups == group].tolist() for group in merged_groups]
        return replace(self, groups=groups, near_duplicates=near_duplicates)


def resolve_grouping(
    data: Expression,
    label: str | None,
    value: Any,
    argument: str,
    find_default: Callable[[Expression, str | None], SampleGrouping | None],
) -> SampleGrouping | None:
    """Resolve the `value` of the `argument` named ``groups`` or ``batches``.

    It is an annotation's name, one value per sample, ``"none"``, or None for `find_default`.
    """
    if value is None:
        return find_default(data, label)
    if _is_disabled(value):
        return None
    name = "given"
    if isinstance(value, str):
        name = value
        value = get_annotation(data, name, f"`{argument}`")
    description = "batch name" if argument == "batches" else "group"
    sample_values = resolve_sample_values(value, data, description)
    return SampleGrouping(name, list(map(str, sample_values.tolist())))


def _exclude_unknown_targets(data: Expression, known_mask: Bools) -> Expression:
    if not known_mask.any():
        raise InputError("No sample has a value of the outcome.", code="empty_label_column")
    sample_count = int(np.count_nonzero(~known_mask))
    samples = format_truncated_list(compress(data.samples, ~known_mask))
    template = t"Excluded {sample_count:,} without a value of the outcome: {samples}."
    note = Message(template, code="unlabelled_samples")
    return data.take(np.flatnonzero(known_mask)).add_notes(note)


def _is_disabled(value: Any) -> bool:
    return isinstance(value, str) and value.casefold() == "none"


def _match_gene_list(
    gene_list: str | PathLike[str] | Iterable[Any], gene_ids: list[str], option: str
) -> tuple[Bools, list[Message]]:
    """Return the mask of the `gene_ids` that are listed, and a note of any unmatched names."""
    if isinstance(gene_list, str | PathLike):
        names = read_gene_list(fspath(gene_list))
    else:
        names = to_ids(gene_list)
    listed_mask, unmatched = find_listed_genes(names, gene_ids)
    if (names or option != "exclude_genes") and not listed_mask.any():
        listed_names = format_truncated_list(names) or "no names"
        available_ids = format_truncated_list(gene_ids)
        raise InputError(
            t"`{option}` matches nothing: it has {listed_names}, and the matrix has "
            t"{available_ids}. Check the ids, and their letter case and species.",
            code="no_gene_matched",
        )
    unmatched_names = format_truncated_list(unmatched, MAX_LISTED_UNMATCHED_GENES)
    note = Message(
        t"In `{option}`, these match no gene: {unmatched_names}.", code="unmatched_genes"
    )
    return listed_mask, [note] if unmatched else []
