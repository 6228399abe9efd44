"""Cox regression with Efron's method for ties, and a baseline hazard for each cohort."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ray_micro.arrays import Floats, Ints
from ray_micro.methods.survival.target import SurvivalTarget

MAX_ITERATIONS = 50
TOLERANCE = 1e-10  # of the predicted gain in log likelihood, before the last Newton step
MAX_LOG_HAZARD_RANGE = 300  # keeps every hazard above 0 in float64


@dataclass(frozen=True)
class RiskSets:
    """One cohort's `rows` by ascending time, with events before censoring at equal times.

    Attributes
    ----------
    event_indices
        The positions in `rows` of the events. The other arrays have one entry for each.
    starts, stops
        The slice of `rows` that holds the events at the same time.
    fractions
        The fraction of those events that Efron's method removes from the risk set.
    """

    rows: Ints
    event_indices: Ints
    starts: Ints
    stops: Ints
    fractions: Floats

    @classmethod
    def from_target(cls, y: SurvivalTarget) -> list[RiskSets]:
        """Return the risk sets of each cohort of `y` that has an event."""
        order = np.lexsort((~y["event"], y["time"]))
        risk_sets = []
        for cohort in np.unique(y["cohort"][y["event"]]):
            rows = order[y["cohort"][order] == cohort]
            times = y["time"][rows]
            event_indices = np.flatnonzero(y["event"][rows])
            starts = np.searchsorted(times, times[event_indices])
            tie_counts = np.bincount(starts)[starts]
            fractions = (event_indices - starts) / tie_counts
            risk_sets.append(cls(rows, event_indices, starts, starts + tie_counts, fractions))
        return risk_sets

    def sum_at_risk(self, values: Floats) -> Floats:
        """Sum `values`, whose last axis follows `rows`, over each event's risk set."""
        sums = np.zeros((*values.shape[:-1], len(self.rows) + 1))
        np.cumsum(values[..., ::-1], axis=-1, out=sums[..., -2::-1])
        with_ties = sums[..., self.starts]
        return (1 - self.fractions) * with_ties + self.fractions * sums[..., self.stops]

    def accumulate_hazard(self, increments: Floats) -> Floats:
        """Return, for each of `rows`, the sum of the events' `increments` while it was at risk."""
        cumulative = np.bincount(self.starts, increments, len(self.rows)).cumsum()
        removed = np.bincount(self.starts, increments * self.fractions, len(self.rows))
        cumulative[self.event_indices] -= removed[self.starts]
        return cumulative


class CoxFit(NamedTuple):
    """The `coefficients`, and the penalized `information` matrix and `log_likelihood` there."""

    coefficients: Floats
    information: Floats
    log_likelihood: float


def fit_cox(X: Floats, y: SurvivalTarget, penalty: Floats, tolerance: float = TOLERANCE) -> CoxFit:
    """Maximize the log partial likelihood minus ``coefficients @ penalty @ coefficients / 2``.

    `X` is (n_samples, n_features). Newton's method halves any step that lowers the objective.
    `penalty` must be positive definite, unless the maximum is unique and finite.
    """
    matrices = [(risk_sets, X[risk_sets.rows]) for risk_sets in RiskSets.from_target(y)]
    cohorts = [(risk_sets, (matrix - matrix.mean(axis=0)).T) for risk_sets, matrix in matrices]
    coefficients = np.zeros(X.shape[1])
    step = np.zeros(X.shape[1])
    fit = None
    is_converged = False
    for _ in range(MAX_ITERATIONS):
        gradient = -penalty @ coefficients
        log_likelihood = gradient @ coefficients / 2
        information = penalty.copy()
        for risk_sets, features in cohorts:
            terms = _compute_derivatives(risk_sets, features, coefficients)
            log_likelihood += terms[0]
            gradient += terms[1]
            information += terms[2]
        if fit and not is_converged and log_likelihood < fit.log_likelihood:
            step /= 2
        else:
            fit = CoxFit(coefficients, information, float(log_likelihood))
            if is_converged:
                break
            step = np.linalg.solve(information, gradient)
            is_converged = bool(step @ gradient <= 2 * tolerance)
        coefficients = fit.coefficients + step
    assert fit
    return fit


def _compute_derivatives(
    risk_sets: RiskSets, features: Floats, coefficients: Floats
) -> tuple[float, Floats, Floats]:
    """Return one cohort's log likelihood, gradient and information. `features` is transposed."""
    scores = coefficients @ features
    scores = np.maximum(scores - scores.max(), -MAX_LOG_HAZARD_RANGE)
    hazards = np.exp(scores)
    totals = risk_sets.sum_at_risk(hazards)
    means = risk_sets.sum_at_risk(features * hazards) / totals
    weighted = features * np.sqrt(hazards * risk_sets.accumulate_hazard(1 / totals))
    return (
        scores[risk_sets.event_indices].sum() - np.log(totals).sum(),
        (features[:, risk_sets.event_indices] - means).sum(axis=1),
        weighted @ weighted.T - means @ means.T,
    )


def compute_baseline_hazard(scores: Floats, y: SurvivalTarget, horizon: float) -> float:
    """Return the cumulative hazard by `horizon` at a score of 0, for the one cohort of `y`."""
    hazard = 0.0
    for risk_sets in RiskSets.from_target(y):
        increments = 1 / risk_sets.sum_at_risk(np.exp(scores[risk_sets.rows]))
        hazard += increments[y["time"][risk_sets.rows[risk_sets.event_indices]] <= horizon].sum()
    return hazard
