"""A classifier's operating point: a threshold for the positive class, and its prevalence."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ray_micro.arrays import Bools, Floats

TIE_OFFSET = 1e-6  # log odds; it exceeds rounding errors


@dataclass(frozen=True)
class DecisionThreshold:
    """The rule that converts log odds under equal priors to calls and probabilities.

    Attributes
    ----------
    positive_index
        An index into the model's classes.
    log_odds_cutoff
        That class is called if its log odds against the most probable other class exceed this.
    prevalence
        If set, probabilities are for a population with this prevalence. Calls do not change.
    """

    positive_index: int
    log_odds_cutoff: float = 0.0
    prevalence: float | None = None

    def compute_shift(self, n_classes: int) -> Floats:
        """Return the offset to each class's log odds that makes the largest the call."""
        return np.where(np.arange(n_classes) == self.positive_index, -self.log_odds_cutoff, 0.0)

    def compute_log_prior(self, n_classes: int) -> Floats:
        """Return each class's offset for `prevalence`. The other classes have equal priors."""
        prevalence = self.prevalence or 1 / n_classes
        log_odds = np.log(prevalence / (1 - prevalence) * (n_classes - 1))
        return np.where(np.arange(n_classes) == self.positive_index, log_odds, 0.0)

    def compute_probability_threshold(self, n_classes: int) -> float:
        """Return the cutoff as a probability against the runner-up class, at `prevalence`."""
        log_odds = self.log_odds_cutoff + self.compute_log_prior(n_classes)[self.positive_index]
        return float((1 + np.tanh(log_odds / 2)) / 2)

    def to_dict(self, classes: Sequence[Any]) -> dict[str, Any]:
        """Return the positive class's name, the probability threshold and the prevalence."""
        return {
            "positive": classes[self.positive_index],
            "threshold": self.compute_probability_threshold(len(classes)),
            "prevalence": self.prevalence,
        }


def compute_margins(logits: Floats, positive_index: int) -> Floats:
    """Return each sample's log odds of the positive class against the most probable other one."""
    other_logits = np.delete(logits, positive_index, axis=1)
    margins: Floats = logits[:, positive_index] - other_logits.max(axis=1)
    return margins


def select_cutoff(
    margins: Floats, positive_mask: Bools, sensitivity: float | None, specificity: float | None
) -> float:
    """Return the cutoff at which new samples are expected to reach `sensitivity` or `specificity`.

    `margins` are out-of-fold, with NaN where unscored. A new sample falls below the k-th lowest of
    n with probability k / (n + 1), for any distribution. If n is too small for the target, the
    cutoff is the most extreme margin. Margins that tie with it, as those of nearest neighbours do,
    fall on the side that meets the target.
    """
    target_margins = margins[
        (positive_mask if sensitivity else ~positive_mask) & ~np.isnan(margins)
    ]
    if not len(target_margins):
        return 0.0
    quantile = 1 - sensitivity if sensitivity else specificity or 0.5
    cutoff = float(np.quantile(target_margins, quantile, method="weibull"))
    return cutoff - TIE_OFFSET if sensitivity else cutoff + TIE_OFFSET
