"""The area under the ROC curve (AUC), with a 95% CI that is clustered by patient."""

from dataclasses import dataclass

import numpy as np

from ray_micro.arrays import Bools, Floats, Ints
from ray_micro.metrics.intervals import (
    FOLD_DEPENDENCE,
    Z_95,
    Interval,
    compute_effective_sample_sizes,
    compute_wilson_interval,
)

CHANCE_AUC = 0.5
MIN_VARIANCE = 1e-12
MAX_EFFECTIVE_SIZE_RATIO = 4  # of one AUC's effective sample size to that of its smaller class


@dataclass(frozen=True)
class AucEstimate:
    """The mean of `class_count` AUCs, and its `influence` function, with one value per patient.

    The sum of squares of `influence` is the variance of DeLong et al. (1988).
    """

    auc: float
    influence: Floats
    class_count: int = 1

    @classmethod
    def from_scores(
        cls, scores: Floats, y: Ints, groups: Ints, classes: Ints, batches: Ints | None = None
    ) -> AucEstimate | None:
        """Average the one-vs-rest AUCs of `classes`, or return None if none is defined.

        `scores` has shape (n_predictions, n_classes). Pairs are formed within `batches`.
        """
        strata = np.zeros_like(y) if batches is None else batches
        aucs = []
        influence = np.zeros(groups.max(initial=0) + 1)
        for class_index in classes:
            is_case = y == class_index
            placements = _compute_placement_values(scores[:, class_index], is_case, strata)
            masks = [mask & ~np.isnan(placements) for mask in (is_case, ~is_case)]
            if masks[0].any():
                aucs.append(np.mean([placements[mask].mean() for mask in masks]))
                for mask in masks:
                    residuals = (placements[mask] - placements[mask].mean()) / mask.sum()
                    patient_count = len(np.unique(groups[mask]))
                    residuals *= np.sqrt(patient_count / max(patient_count - 1, 1))
                    influence += np.bincount(groups[mask], residuals, len(influence))
        return cls(float(np.mean(aucs)), influence / len(aucs), len(aucs)) if aucs else None

    def compute_interval(self, y: Ints, groups: Ints, cross_validated: bool) -> Interval:
        """Return the Wilson CI of a proportion with this variance. It has a width at AUC = 1."""
        sizes = compute_effective_sample_sizes(y, groups, y.max() + 1, cross_validated)
        variance = self.influence @ self.influence * (FOLD_DEPENDENCE if cross_validated else 1)
        binomial_size = self.auc * (1 - self.auc) / variance if variance > MIN_VARIANCE else np.inf
        # A mean of AUCs pools their samples. Of n classes, only n - 1 have free scores.
        sizes = np.sort(sizes[sizes > 0])
        sizes = sizes[: np.clip(len(sizes) - 1, 1, self.class_count)]
        size = min(binomial_size, MAX_EFFECTIVE_SIZE_RATIO * len(sizes) ** 2 / np.sum(1 / sizes))
        low, high = compute_wilson_interval(np.array([self.auc]), np.array([size]))
        return float(low[0]), float(high[0])

    def compute_difference(self, other: AucEstimate) -> tuple[float, Interval]:
        """Return this AUC minus that of `other` on the same samples, and the paired CI."""
        difference = self.auc - other.auc
        half_width = Z_95 * float(np.linalg.norm(self.influence - other.influence))
        return difference, (difference - half_width, difference + half_width)


def count_below(reference: Floats, values: Floats) -> Floats:
    """Count the elements of `reference` that are below each of `values`. A tie counts as 0.5."""
    ordered = np.sort(reference)
    return (np.searchsorted(ordered, values) + np.searchsorted(ordered, values, "right")) / 2


def _compute_placement_values(scores: Floats, is_case: Bools, strata: Ints) -> Floats:
    """Return the concordant fraction of each sample's case-control pairs in its stratum, or NaN."""
    placements = np.full(len(scores), np.nan)
    for stratum in np.unique(strata):
        cases = (strata == stratum) & is_case
        controls = (strata == stratum) & ~is_case
        if cases.any() and controls.any():
            placements[cases] = count_below(scores[controls], scores[cases]) / controls.sum()
            placements[controls] = 1 - count_below(scores[cases], scores[controls]) / cases.sum()
    return placements
