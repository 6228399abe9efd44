"""The positive class, and the sensitivity or specificity that its threshold must reach."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil
from typing import Any

import numpy as np

from ray_micro.arrays import Floats, Ints
from ray_micro.errors import InputError
from ray_micro.inputs import find_class_indices
from ray_micro.messages import Message, format_truncated_list
from ray_micro.tasks.threshold import DecisionThreshold, compute_margins, select_cutoff

STABLE_SIZE_FACTOR = 2.5  # times the fewest patients that can reach a target
MAX_LISTED_CLASSES = 30


@dataclass(frozen=True)
class OperatingTarget:
    """The user's options for the operating point. `positive_index` indexes the task's classes."""

    positive_index: int
    sensitivity: float | None
    specificity: float | None
    prevalence: float | None

    @classmethod
    def from_options(
        cls,
        classes: Sequence[Any],
        positive: Any,
        *,
        sensitivity: float | None,
        specificity: float | None,
        prevalence: float | None,
    ) -> OperatingTarget | None:
        """Validate the options. Return None if none of them is set."""
        options = {"sensitivity": sensitivity, "specificity": specificity, "prevalence": prevalence}
        rates = {option: rate for option, rate in options.items() if rate is not None}
        for option, rate in rates.items():
            if not 0 < rate < 1:
                raise InputError(
                    t"`{option}` must be between 0 and 1, such as 0.95, not {rate:g}.",
                    code="rate_out_of_range",
                )
        if sensitivity is not None and specificity is not None:
            raise InputError(
                "One threshold cannot meet both `sensitivity` and `specificity`. Set only one.",
                code="conflicting_operating_targets",
            )
        if positive is None and not rates:
            return None
        class_names = format_truncated_list(classes, MAX_LISTED_CLASSES)
        if positive is None:
            option = min(rates)
            raise InputError(
                t"`{option}` requires `positive`, the class to detect. Choose from: {class_names}.",
                code="missing_positive_class",
            )
        positive_index = int(find_class_indices(classes, [positive])[0])
        if positive_index < 0:
            raise InputError(
                t"`positive` must name a class, but there is no {positive}. "
                t"Choose from: {class_names}.",
                code="unknown_positive_class",
            )
        return cls(positive_index, sensitivity, specificity, prevalence)

    @property
    def constraint(self) -> dict[str, float]:
        """The required sensitivity or specificity by its name, or nothing if neither is set."""
        rates = {"sensitivity": self.sensitivity, "specificity": self.specificity}
        return {metric: rate for metric, rate in rates.items() if rate}

    def restrict_classes(self, class_indices: Ints) -> OperatingTarget | None:
        """Renumber for the ascending `class_indices`. Return None if they lack the positive one."""
        if self.positive_index not in class_indices:
            return None
        positive_index = int(np.searchsorted(class_indices, self.positive_index))
        return replace(self, positive_index=positive_index)

    def fit_threshold(self, y: Ints, out_of_fold_scores: Floats | None) -> DecisionThreshold:
        """Select the threshold from the training samples' out-of-fold log odds."""
        cutoff = 0.0
        if self.constraint and out_of_fold_scores is not None:
            margins = compute_margins(out_of_fold_scores, self.positive_index)
            positive_mask = y == self.positive_index
            cutoff = select_cutoff(margins, positive_mask, self.sensitivity, self.specificity)
        return DecisionThreshold(self.positive_index, cutoff, self.prevalence)

    def check_sample_size(self, classes: Sequence[Any], y: Ints, groups: Ints) -> list[Message]:
        """Return a warning if there are too few patients to estimate the threshold."""
        if not self.constraint:
            return []
        ((metric, rate),) = self.constraint.items()
        counts_positives = metric == "sensitivity"
        patient_count = len(np.unique(groups[(y == self.positive_index) == counts_positives]))
        min_count = ceil(round(rate / (1 - rate), 9))
        stable_count = ceil(STABLE_SIZE_FACTOR * min_count)
        if patient_count >= stable_count:
            return []
        percent = 100 * rate
        preposition = "with" if counts_positives else "without"
        patients = f"{patient_count:,} patients {preposition} {classes[self.positive_index]}"
        if patient_count >= min_count:
            template = (
                t"Few samples for a {metric} of {percent:g}%: the threshold depends on one or two "
                t"of the {patients}. A stable threshold requires about {stable_count:,}."
            )
            return [Message(template, code="unstable_threshold")]
        max_rate = patient_count / (patient_count + 1)
        template = (
            t"Too few samples for a {metric} of {percent:g}%: {patients} can demonstrate at most "
            t"{max_rate:.1%}, and the threshold is set for that. The target requires at least "
            t"{min_count:,}, and a stable threshold {stable_count:,}."
        )
        return [Message(template, code="unreachable_operating_target")]
