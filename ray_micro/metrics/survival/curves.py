"""The Kaplan-Meier estimator."""

from dataclasses import dataclass

import numpy as np

from ray_micro.arrays import Floats, Ints
from ray_micro.methods.survival.target import SurvivalTarget
from ray_micro.metrics.intervals import Interval, compute_wilson_interval


@dataclass(frozen=True)
class KaplanMeier:
    """The `survival` from each of the ascending `times` on, and Greenwood's `variance` of it.

    `at_risk` counts the samples that are followed up to each time or beyond.
    """

    times: Floats
    at_risk: Ints
    survival: Floats
    variance: Floats

    def get_survival(self, time: float | Floats, *, before: bool = False) -> Floats:
        """Return the estimate at `time`, or just `before` it."""
        return np.append(1, self.survival)[
            np.searchsorted(self.times, time, "left" if before else "right")
        ]

    def count_at_risk(self, time: float | Floats) -> Ints:
        """Return the number of samples that are followed up to `time` or beyond."""
        return np.append(self.at_risk, 0)[np.searchsorted(self.times, time)]

    def compute_interval(self, time: float) -> Interval:
        """Return the 95% CI of the survival at `time`: Wilson's, with Greenwood's variance."""
        index = int(np.searchsorted(self.times, time, "right"))
        survival = self.get_survival(time)
        variance = np.append(0, self.variance)[index]
        size = survival * (1 - survival) / variance if variance else self.at_risk[0]
        if survival == 1:  # without an event, only those still at risk are informative
            size = max(self.count_at_risk(time), 1)
        low, high = compute_wilson_interval(np.array([survival]), np.array([size]))
        return float(low[0]), float(high[0])


def compute_kaplan_meier(y: SurvivalTarget) -> KaplanMeier:
    """Estimate the survival curve of all of `y`, whatever its cohorts."""
    times, time_indices, counts = np.unique(y["time"], return_inverse=True, return_counts=True)
    event_counts = np.bincount(time_indices, y["event"])
    at_risk = counts[::-1].cumsum()[::-1]
    survival = np.cumprod(1 - event_counts / at_risk)
    terms = event_counts / (at_risk * np.maximum(at_risk - event_counts, 1))
    return KaplanMeier(times, at_risk, survival, survival**2 * terms.cumsum())
