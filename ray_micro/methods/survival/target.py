"""The encoded survival target, and its rank scores."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ray_micro.arrays import Floats

# Follow-up differs up to five times between diseases, and twelve times between months and years.
MAX_FOLLOW_UP_RATIO = 7
MIN_FOLLOW_UP_SAMPLES = 20  # for a cohort's follow-up to indicate its unit
FOLLOW_UP_QUANTILE = 0.9

type SurvivalTarget = NDArray[Any]
"""A structured array of ``time``, ``event`` and ``cohort``. Times are compared within cohorts."""


def create_survival_target(
    time: ArrayLike, event: ArrayLike, cohort: ArrayLike = 0
) -> SurvivalTarget:
    """Combine the columns. `event` is false where `time` is censored."""
    y = np.empty(np.shape(time), [("time", "f8"), ("event", "?"), ("cohort", "i8")])
    y["time"] = time
    y["event"] = event
    y["cohort"] = cohort
    return y


def compute_gehan_scores(y: SurvivalTarget) -> Floats:
    """Return the fraction of its cohort known to outlive each sample, minus that known not to.

    The scores sum to 0 in each cohort (Gehan, 1965). They count the pairs that the concordance
    counts, and unlike martingale residuals they are bounded for long survivors.
    """
    # Censoring at the time of an event comes after it.
    ranks = 2 * np.unique(y["time"], return_inverse=True)[1] + ~y["event"]
    scores = np.zeros(len(y))
    for cohort in np.unique(y["cohort"]):
        mask = y["cohort"] == cohort
        later_counts = mask.sum() - np.searchsorted(np.sort(ranks[mask]), ranks[mask], "right")
        earlier_counts = np.searchsorted(np.sort(ranks[mask & y["event"]]), ranks[mask])
        scores[mask] = (later_counts * y["event"][mask] - earlier_counts) / mask.sum()
    return scores


def has_mixed_time_units(y: SurvivalTarget) -> bool:
    """Return whether follow-up differs so much between cohorts that their units must differ."""
    cohorts = np.flatnonzero(np.bincount(y["cohort"]) >= MIN_FOLLOW_UP_SAMPLES)
    times = [np.quantile(y["time"][y["cohort"] == index], FOLLOW_UP_QUANTILE) for index in cohorts]
    return bool(max(times, default=0) > MAX_FOLLOW_UP_RATIO * min(times, default=0))
