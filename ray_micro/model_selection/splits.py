"""The outer splits and label permutations of a study. No split separates a group."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from ray_micro.arrays import Ints
from ray_micro.errors import InputError
from ray_micro.messages import Message, format_truncated_list
from ray_micro.methods.classes import count_groups_per_class
from ray_micro.study.stratification import has_repeated_groups, split_stratified
from ray_micro.study.study import Study
from ray_micro.study.training_set import TrainingSet

MIN_STRATUM_SIZE = 3  # groups: one to test, and two for the inner folds
MAX_REPEATS = 1000


@dataclass(frozen=True)
class Split:
    """One outer fold. `test` holds rows of the study, and `repeat` and `fold` count from 0."""

    train: TrainingSet
    test: Ints
    repeat: int = 0
    fold: int = 0


def validate_folds(study: Study, folds: Any, repeats: int) -> None:
    """Raise `InputError` unless `study` can be cross-validated with `folds` and `repeats`."""
    is_count = isinstance(folds, Integral)
    if is_count and folds < 2:
        raise InputError(t"`folds` must be at least 2, not {folds}.", code="too_few_folds")
    if not 1 <= repeats <= (MAX_REPEATS if is_count else 1):
        raise InputError(
            t"`repeats` must be 1 to {MAX_REPEATS}, and 1 with custom folds.",
            code="invalid_repeats",
        )
    try:
        study.task.validate_target(study.y, study.groups, MIN_STRATUM_SIZE if is_count else 1)
    except InputError as error:
        if not has_repeated_groups(study.groups):
            raise
        cause = f"Patients are identified by '{study.group}'."
        if study.near_duplicates:
            cause = _describe_near_duplicates(study)
        raise InputError(
            t"{error.message} {cause} If every sample is from a different patient, set `groups` "
            t"to none.",
            code=error.code,
        ) from error


def make_outer_splits(
    study: Study, folds: Any, repeats: int, seed: int
) -> tuple[list[Split], list[Message]]:
    """Return the splits and notes on them. `folds` is a count, a splitter or index pairs."""
    validate_folds(study, folds, repeats)
    notes = []
    if study.near_duplicates:
        summary = _describe_near_duplicates(study)
        is_count = isinstance(folds, Integral)
        effect = "No split separates them." if is_count else "Your folds may separate them."
        notes.append(Message(t"{summary} {effect}", code="near_duplicates"))
    if isinstance(folds, Integral):
        group_counts = count_groups_per_class(study.strata, study.groups)
        fold_count = min(int(group_counts.min()), int(folds))
        if fold_count < int(folds):
            stratum = study.task.describe_stratum(int(group_counts.argmin()))
            template = t"Used {fold_count} folds instead of {folds}: the {stratum} allows no more."
            notes.append(Message(template, code="fold_count_reduced"))
        splits = make_repeated_splits(study, fold_count, repeats, seed)
    else:
        splits = _validate_custom_splits(study, _resolve_index_pairs(study, folds))
    return splits, notes + _check_inner_grouping(splits)


def make_repeated_splits(study: Study, fold_count: int, repeats: int, seed: int) -> list[Split]:
    """Draw stratified folds. Without groups, they are those of `RepeatedStratifiedKFold`."""
    random_state = np.random.RandomState(seed)
    return [
        Split(study.take_training_set(train), test, repeat, fold)
        for repeat in range(repeats)
        for fold, (train, test) in enumerate(
            split_stratified(study.strata, study.groups, fold_count, random_state)
        )
    ]


def permute_target(study: Study, rng: np.random.Generator) -> Study:
    """Return `study` with a permuted target.

    Groups that have one stratum exchange their targets with others of the same batch. A group
    that has several, as in a paired design, is permuted within itself.
    """
    strata = study.strata
    groups = study.groups
    batches = study.batches
    first_rows = np.unique(groups, return_index=True)[1]
    mixed_mask = np.bincount(groups, weights=strata != strata[first_rows][groups]) > 0
    group_sources = first_rows.copy()
    for batch in np.unique(batches):
        exchangeable_mask = ~mixed_mask & (batches[first_rows] == batch)
        group_sources[exchangeable_mask] = rng.permutation(group_sources[exchangeable_mask])
    source_rows = group_sources[groups]
    mixed_rows = np.flatnonzero(mixed_mask[groups])
    grouped_order = np.argsort(groups[mixed_rows], kind="stable")
    shuffled_order = np.lexsort((rng.random(len(mixed_rows)), groups[mixed_rows]))
    source_rows[mixed_rows[grouped_order]] = mixed_rows[shuffled_order]
    return replace(study, y=study.y[source_rows])


def _resolve_index_pairs(study: Study, folds: Any) -> Any:
    """Run `folds` if it is a scikit-learn splitter, and otherwise return it."""
    if not hasattr(folds, "split"):
        return folds
    groups = study.declared_groups
    needs_groups = has_repeated_groups(groups) or "Group" in type(folds).__name__
    return folds.split(study.strata[:, None], study.strata, groups if needs_groups else None)


def _validate_custom_splits(study: Study, index_pairs: Iterable[Any]) -> list[Split]:
    """Check the user's folds against the declared groups. Retesting a sample starts a repeat."""
    rows = np.arange(len(study.y))
    groups = study.declared_groups
    tested_mask = np.zeros(len(rows), bool)
    splits = []
    repeat = 0
    fold = 0
    for number, pair in enumerate(index_pairs, 1):
        try:
            train, test = (rows[np.asarray(indices)] for indices in pair)
        except (IndexError, TypeError, ValueError) as error:
            problem = str(error)
            raise InputError(
                t"Fold {number} is not a pair of sample indices: {problem}", code="invalid_fold"
            ) from error
        if np.isin(groups[test], groups[train]).any():
            raise InputError(
                t"Fold {number} has a sample or group in both training and test.",
                code="overlapping_fold",
            )
        if len(np.unique(study.strata[train])) < 2 or not len(test):
            raise InputError(
                t"Fold {number} needs two classes to train on and a sample to test.",
                code="degenerate_fold",
            )
        if tested_mask[test].any():
            tested_mask[:] = False
            repeat += 1
            fold = 0
        tested_mask[test] = True
        splits.append(Split(study.take_training_set(train), test, repeat, fold))
        fold += 1
    if not splits:
        raise InputError("`folds` has no pair of sample indices.", code="no_folds")
    return splits


def _describe_near_duplicates(study: Study) -> str:
    replicate_sets = format_truncated_list(" = ".join(ids) for ids in study.near_duplicates)
    return f"These samples are near-duplicates, and count as one patient: {replicate_sets}."


def _check_inner_grouping(splits: Sequence[Split]) -> list[Message]:
    """Return a note if the inner folds of some split must separate a group."""
    if all(
        not has_repeated_groups(split.train.groups) or split.train.can_split_by_group
        for split in splits
    ):
        return []
    return [
        Message(
            "Some folds train on too few groups for grouped inner folds, so their settings were "
            "tuned within groups. No group is in both the training and the test set.",
            code="tuned_within_groups",
        )
    ]
