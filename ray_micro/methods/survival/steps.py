"""``cox`` and ``rank-ridge``: penalized linear risk scores, each scaled to unit variance."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np
from pydantic import PositiveFloat

from ray_micro.arrays import Floats
from ray_micro.methods.classifiers.linear import Linear
from ray_micro.methods.preprocessing.normalization import make_safe_divisor
from ray_micro.methods.steps import Classifier, Grid
from ray_micro.methods.survival.cox import fit_cox
from ray_micro.methods.survival.target import SurvivalTarget, compute_gehan_scores

LIKELIHOOD_TOLERANCE = 0.01  # the Newton step after it leaves far less than the sampling error


class RiskModel(Classifier):
    """The penalty is `alpha` times the samples' mean squared distance from their cohort's mean.

    Differences between the cohorts' mean scores are penalized too, so that platform offsets do
    not decide the risk groups.
    """

    tuned = "alpha"
    supports_sample_subspace = True
    is_linear = True
    alpha: Grid[PositiveFloat] = (10.0, 3.0, 1.0)

    @abstractmethod
    def fit_weights(self, X: Floats, y: SurvivalTarget, offsets: Floats, penalty: float) -> Floats:
        """Return the coefficients of the centered `X`, whose rows have the cohort `offsets`."""

    def fit(self, X: Floats, y: SurvivalTarget, grid: Sequence[float], seed: int) -> Linear:
        mean = X.mean(axis=0)
        centered = X - mean
        offsets = np.zeros_like(centered)
        if np.ptp(y["cohort"]):
            for cohort in np.unique(y["cohort"]):
                mask = y["cohort"] == cohort
                offsets[mask] = centered[mask].mean(axis=0)
        deviations = centered - offsets
        mean_squared_norm = float(np.vdot(deviations, deviations)) / len(X) or 1.0
        weights = np.column_stack(
            [self.fit_weights(centered, y, offsets, alpha * mean_squared_norm) for alpha in grid]
        )
        weights /= make_safe_divisor((deviations @ weights).std(axis=0))
        return Linear(weights[:, :, None], -(mean @ weights)[:, None])


class Cox(RiskModel):
    """Ridge Cox regression, stratified by cohort."""

    name = "cox"
    title = "ridge Cox regression"

    def fit_weights(self, X: Floats, y: SurvivalTarget, offsets: Floats, penalty: float) -> Floats:
        if X.shape[1] > len(X):
            basis = np.linalg.qr(X.T)[0]
            return basis @ self.fit_weights(X @ basis, y, offsets @ basis, penalty)
        # An offset costs as much as it would with one baseline hazard and no difference in risk.
        penalties = penalty * np.eye(X.shape[1]) + y["event"].mean() * (offsets.T @ offsets)
        return fit_cox(X, y, penalties, LIKELIHOOD_TOLERANCE).coefficients


class RankRidge(RiskModel):
    """Ridge regression on Gehan's rank scores, which are 0 on average in each cohort."""

    name = "rank-ridge"
    title = "ridge regression on Gehan's rank scores"

    def fit_weights(self, X: Floats, y: SurvivalTarget, offsets: Floats, penalty: float) -> Floats:
        scores = compute_gehan_scores(y)
        if X.shape[1] > len(X):
            return np.linalg.solve(X @ X.T + penalty * np.eye(len(X)), scores) @ X
        return np.linalg.solve(X.T @ X + penalty * np.eye(X.shape[1]), scores @ X)
