"""Harrell's concordance and the time-dependent AUC, with CIs that are clustered by patient."""

from dataclasses import dataclass

import numpy as np

from ray_micro.arrays import Floats, Ints
from ray_micro.methods.survival.target import SurvivalTarget, create_survival_target
from ray_micro.metrics.auc import AucEstimate
from ray_micro.metrics.intervals import Interval
from ray_micro.metrics.survival.curves import compute_kaplan_meier

CHANCE = 0.5
MIN_MEAN_BLOCK_SIZE = 5  # samples of one fold and cohort
MAX_CHUNK_PAIRS = 1 << 20


@dataclass(frozen=True, kw_only=True)
class Concordance(AucEstimate):
    """An estimate whose effective sample size is bounded by its number of patients with events."""

    event_groups: Ints

    def get_interval(self, cross_validated: bool) -> Interval:
        """Return the 95% CI."""
        return self.compute_interval(0 * self.event_groups, self.event_groups, cross_validated)


def stratify_by_fold(y: SurvivalTarget, folds: Ints | None) -> SurvivalTarget:
    """Return `y` with its cohorts split by `folds`, as two models' scores are not comparable.

    If that leaves few pairs, as leave-one-out or many small batches do, `y` is returned.
    """
    if folds is None:
        return y
    blocks = folds * (y["cohort"].max(initial=0) + 1) + y["cohort"]
    if np.square(np.bincount(blocks)).sum() < MIN_MEAN_BLOCK_SIZE * len(y):
        return y
    return create_survival_target(y["time"], y["event"], blocks)


def estimate_concordance(
    scores: Floats, y: SurvivalTarget, groups: Ints, weights: Floats | None = None
) -> Concordance | None:
    """Return the fraction of comparable pairs that `scores` order correctly, or None without any.

    A pair is comparable if it is of one cohort, and one sample's event is known to come first. A
    tied or NaN score counts as half. A pair's weight is the entry of `weights` for that event.
    """
    weights = np.ones(len(y)) if weights is None else weights
    pair_totals = np.zeros(len(y))
    sign_totals = np.zeros(len(y))
    for cohort in np.unique(y["cohort"][y["event"]]):
        rows = np.flatnonzero(y["cohort"] == cohort)
        times = y["time"][rows]
        event_mask = y["event"][rows]
        chunk_count = 1 + len(rows) * event_mask.sum() // MAX_CHUNK_PAIRS
        for chunk in np.array_split(rows[event_mask], chunk_count):
            chunk_times = y["time"][chunk, None]
            differences = scores[chunk, None] - scores[rows]
            signs = np.subtract(differences > 0, differences < 0, dtype="i1")
            pairs = np.where(event_mask, chunk_times < times, chunk_times <= times)
            for totals, terms in ((pair_totals, pairs), (sign_totals, pairs * signs)):
                totals[chunk] += weights[chunk] * terms.sum(axis=1)
                totals[rows] += weights[chunk] @ terms
    if not pair_totals.any():
        return None
    somers_d = sign_totals.sum() / pair_totals.sum()
    influence = np.bincount(groups, sign_totals - somers_d * pair_totals) / pair_totals.sum()
    event_groups = np.unique(groups[y["event"]])
    return Concordance(float(somers_d + 1) / 2, influence, event_groups=event_groups)


def estimate_horizon_auc(
    scores: Floats, y: SurvivalTarget, groups: Ints, horizon: float, blocks: Ints
) -> Concordance | None:
    """Return the AUC of an event by `horizon` against longer follow-up, for pairs within `blocks`.

    An event is weighted by the inverse probability of its cohort's remaining uncensored until
    then (Uno et al., 2007).
    """
    case_mask = y["event"] & (y["time"] <= horizon)
    weights = np.ones(len(y))
    for cohort in np.unique(y["cohort"][case_mask]):
        mask = y["cohort"] == cohort
        censoring = compute_kaplan_meier(create_survival_target(y["time"], ~y["event"])[mask])
        weights[mask] /= censoring.get_survival(y["time"][mask], before=True)
    # All cases tie, and samples that are censored before the horizon come before them.
    order = np.where(case_mask, 1, 2 * (y["time"] >= horizon))
    binary_y = create_survival_target(order, case_mask, blocks)
    return estimate_concordance(scores, binary_y, groups, weights)
