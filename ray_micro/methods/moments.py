"""Mergeable counts, means and centered sums of squares, which ignore missing values."""

from dataclasses import dataclass

import numpy as np

from ray_micro.arrays import Floats, Ints


@dataclass(frozen=True)
class Moments:
    """The count, mean and centered sum of squares (`m2`), as arrays of one shape.

    `mean` and `m2` are 0 where `count` is 0. Strata, such as classes, are the first axis.
    """

    count: Floats
    mean: Floats
    m2: Floats

    @classmethod
    def from_rows(cls, values: Floats, *, with_variance: bool = True) -> Moments:
        """Compute the moments of each row of `values`: (n_samples,).

        Unless `with_variance` is set, `m2`, which takes most of the time, is left at 0.
        """
        count = np.full(len(values), float(values.shape[1]))
        mean = values.sum(axis=1, dtype=np.float64) / count
        has_missing = np.isnan(mean).any()
        if has_missing:
            count -= np.isnan(values).sum(axis=1)
            mean = np.nansum(values, axis=1, dtype=np.float64) / np.maximum(count, 1)
        if not with_variance:
            return cls(count, mean, np.zeros_like(mean))
        deviations = values - mean[:, None]
        if has_missing:
            deviations = np.nan_to_num(deviations, copy=False)
        return cls(count, mean, np.square(deviations, out=deviations).sum(axis=1))

    @classmethod
    def from_strata(
        cls, values: Floats, rows: Ints, strata: Ints, holdout_fold_indices: Ints | None = None
    ) -> Moments:
        """Compute the moments of each column of ``values[rows]`` by stratum: (n_strata, n_genes).

        With `holdout_fold_indices`, the shape is (n_strata, n_folds * n_genes). Column block 0
        covers all `rows`, and block k omits those whose index is k.
        """
        from ray_micro.methods.jit import as_readonly
        from ray_micro.methods.kernels import compute_stratum_moments

        if holdout_fold_indices is None:
            holdout_fold_indices = np.zeros_like(strata)
        arguments = as_readonly(values, rows, strata, holdout_fold_indices)
        count, mean, m2 = compute_stratum_moments(*arguments)
        return cls(count, mean, m2)

    @classmethod
    def from_labels(cls, values: Floats, y: Ints) -> Moments:
        """Compute the moments of each column of `values` by label `y`: (n_classes, n_genes)."""
        return cls.from_strata(values, np.arange(len(values)), y)

    @classmethod
    def from_columns(cls, values: Floats, rows: Ints) -> Moments:
        """Compute the moments of each column of ``values[rows]``: (n_genes,)."""
        moments = cls.from_strata(values, rows, np.zeros_like(rows))
        return cls(moments.count[0], moments.mean[0], moments.m2[0])

    def merge_with(self, other: Moments) -> Moments:
        """Return the moments of the union with the disjoint `other` (Chan, Golub and LeVeque)."""
        count = self.count + other.count
        delta = other.mean - self.mean
        other_fraction = other.count / np.maximum(count, 1)
        m2 = self.m2 + other.m2 + delta**2 * self.count * other_fraction
        return Moments(count, self.mean + delta * other_fraction, m2)

    def pool_strata(self) -> Moments:
        """Return the moments of all strata together: (n_genes,)."""
        count = self.count.sum(axis=0)
        mean = (self.count * self.mean).sum(axis=0) / np.maximum(count, 1)
        return Moments(count, mean, (self.m2 + self.count * (self.mean - mean) ** 2).sum(axis=0))

    def pool_complements(self) -> Moments:
        """Return, for each stratum, the moments of all other strata: (n_strata, n_genes)."""
        if len(self.count) == 2:
            return Moments(self.count[::-1], self.mean[::-1], self.m2[::-1])
        total = self.pool_strata()
        count = total.count - self.count
        delta = (total.mean - self.mean) * total.count / np.maximum(count, 1)
        between_m2 = delta**2 * self.count * count / np.maximum(total.count, 1)
        return Moments(count, self.mean + delta, np.maximum(total.m2 - self.m2 - between_m2, 0))

    def compute_sd(self, ddof: int = 0) -> Floats:
        """Return the standard deviations, with divisor ``max(count - ddof, 1)``."""
        return np.sqrt(self.m2 / np.maximum(self.count - ddof, 1))

    def compute_within_sd(self) -> Floats:
        """Return the pooled within-stratum standard deviation: (n_genes,)."""
        degrees_of_freedom = np.maximum(self.count - 1, 0).sum(axis=0)
        sd: Floats = np.sqrt(self.m2.sum(axis=0) / np.maximum(degrees_of_freedom, 1))
        return sd
