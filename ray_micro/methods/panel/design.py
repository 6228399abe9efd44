"""Class effects within platforms: the model ``value = platform profile + class effect + noise``."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from ray_micro.arrays import Floats, Ints
from ray_micro.methods.moments import Moments
from ray_micro.methods.preprocessing.normalization import make_safe_divisor

_RANK_TOLERANCE = 1e-9


class ClassStatistics(NamedTuple):
    """The statistics of a panel's candidate genes.

    Attributes
    ----------
    effects
        Each class's mean minus the mean of the class means: (n_classes, n_genes).
    profiles
        Each platform's mean of the class means: (n_platforms, n_genes).
    covariance
        Of the residuals, which include the disagreement between platforms: (n_genes, n_genes).
    """

    effects: Floats
    profiles: Floats
    covariance: Floats


@dataclass(frozen=True)
class Design:
    """One fold's samples, grouped into cells of one platform and one class.

    Attributes
    ----------
    cells
        The cell of each of the fold's samples.
    class_indicators, platform_indicators
        Shape (n_cells, n_classes) and (n_cells, n_platforms). An empty cell's row is zero.
    estimator
        The least-squares map from the cell means to the class effects: (n_classes, n_cells).
    """

    cells: Ints
    class_indicators: Floats
    platform_indicators: Floats
    estimator: Floats

    @classmethod
    def from_cells(cls, cells: Ints, cell_platforms: Ints, cell_classes: Ints) -> Self:
        """Weigh each platform by the square root of its size, so that none dominates."""
        counts = np.bincount(cells, minlength=len(cell_classes))
        occupied_mask = counts[:, None] > 0
        classes = occupied_mask * np.eye(cell_classes.max() + 1)[cell_classes]
        platforms = occupied_mask * np.eye(cell_platforms.max() + 1)[cell_platforms]
        platforms = platforms[:, platforms.any(axis=0)]
        weights = counts / np.sqrt(make_safe_divisor(platforms @ (counts @ platforms)))
        platform_means = (weights * platforms.T) @ classes / (weights @ platforms)[:, None]
        contrasts = classes - platforms @ platform_means
        weighted = weights * contrasts.T
        inverse = np.linalg.pinv(weighted @ contrasts, hermitian=True, rtol=_RANK_TOLERANCE)
        return cls(cells, classes, platforms, inverse @ weighted)

    @property
    def sample_platforms(self) -> Ints:
        """Each sample's column of `platform_indicators`."""
        return np.asarray(self.platform_indicators.argmax(axis=1)[self.cells])

    def compute_platform_sd(self, moments: Moments) -> Floats:
        """Return the within-class SD (n_platforms, n_genes), from the `moments` of the cells."""
        degrees_of_freedom = self.platform_indicators.T @ np.maximum(moments.count - 1, 0)
        return np.sqrt(self.platform_indicators.T @ moments.m2 / np.maximum(degrees_of_freedom, 1))

    def estimate_effects(self, counts: Floats, means: Floats) -> Floats:
        """Return (n_classes, n_genes), from the cells' `counts` and `means`.

        A platform without a value of a gene in one of its classes counts as an effect of 0.
        """
        platforms = self.platform_indicators
        usable_mask = platforms @ (platforms.T @ (counts == 0)) == 0
        effects: Floats = self.estimator @ (means * usable_mask)
        return effects

    def compute_statistics(self, values: Floats) -> ClassStatistics:
        """Summarize the fold's `values` (n_samples, n_genes), for the classes that it has."""
        present_mask = ~np.isnan(values)
        indicators = np.eye(len(self.class_indicators))[self.cells].T
        counts = indicators @ present_mask
        means = indicators @ np.where(present_mask, values, 0) / make_safe_divisor(counts)
        effects = self.estimate_effects(counts, means)
        residuals = np.where(present_mask, values - self.class_indicators[self.cells] @ effects, 0)
        platform_counts = self.platform_indicators.T @ counts
        sums = self.platform_indicators.T @ indicators @ residuals
        measured_mask = platform_counts > 0
        profiles = sums / make_safe_divisor(platform_counts)
        mean_profile = profiles.sum(axis=0) / np.maximum(measured_mask.sum(axis=0), 1)
        residuals -= present_mask * profiles[self.sample_platforms]
        effects = effects[self.class_indicators.any(axis=0)]
        degrees_of_freedom = max(len(values) - len(effects) - len(profiles) + 1, 1)
        return ClassStatistics(
            effects=effects,
            profiles=np.where(measured_mask, profiles, mean_profile),
            covariance=residuals.T @ residuals / degrees_of_freedom,
        )
