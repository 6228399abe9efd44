"""Within-sample rank transforms, which are invariant to the unit of measurement."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np

from ray_micro.arrays import Floats, Ints

KNOT_COUNT = 129


@dataclass(frozen=True)
class NormalScoreMap:
    """Each sample's piecewise linear map from raw values to normal scores.

    It ranks a tile of genes without the sample's other tiles. Both arrays are
    (n_samples, `KNOT_COUNT`), and ascend within a row.
    """

    knots: Floats
    scores: Floats

    @classmethod
    def from_sketch(cls, raw: Floats) -> Self:
        """Estimate the maps from `raw`, a representative subset of each sample's values."""
        knots = np.zeros((len(raw), KNOT_COUNT))
        scores = np.zeros((len(raw), KNOT_COUNT))
        for row, sorted_values in enumerate(np.sort(raw, axis=1)):
            values = sorted_values[~np.isnan(sorted_values)]
            if len(values):
                quantiles = _compute_normal_quantiles(len(values))
                grid = np.linspace(quantiles[0], quantiles[-1], KNOT_COUNT)
                ranks = np.searchsorted(quantiles, grid)
                knots[row] = values[ranks]
                scores[row] = _average_ties(values, quantiles)[ranks]
        return cls(knots, scores)

    def transform(self, raw: Floats) -> Floats:
        """Return the normal scores of `raw`, shape (n_samples, n_genes). NaN is kept."""
        return np.array(list(map(np.interp, raw, self.knots, self.scores, strict=True)))


def assign_by_rank(raw: Floats, quantiles: Floats) -> Floats:
    """Replace the non-missing values of one sample, `raw`, by the ascending `quantiles`.

    Tied values get the mean of their quantiles, and NaN is kept.
    """
    keys = _sort_packed_keys(raw)
    values = np.full(len(raw), np.nan)
    values[keys & 0xFFFFFFFF] = _average_ties(keys >> 32, quantiles)
    return values


def compute_normal_scores(raw: Floats) -> Floats:
    """Return the standard normal quantiles of the ranks of one sample, `raw`."""
    return assign_by_rank(raw, _compute_normal_quantiles(int(np.count_nonzero(~np.isnan(raw)))))


def _sort_packed_keys(raw: Floats) -> Ints:
    """Return sorted int64 keys of the non-missing values: float32 bits high, and index low.

    This is much faster than `np.argsort`.
    """
    indices = np.flatnonzero(~np.isnan(raw))
    bits = (raw.take(indices).astype(np.float32) + 0).view(np.int32)  # adding 0 turns -0 into 0
    bits ^= (bits >> 31) & 0x7FFFFFFF  # the bits of negative floats sort in reverse
    return np.sort(bits.astype(np.int64) << 32 | indices)


def _average_ties(sorted_values: Ints | Floats, quantiles: Floats) -> Floats:
    is_increase = sorted_values[1:] != sorted_values[:-1]
    if is_increase.all():
        return quantiles
    tie_groups = np.concatenate([[0], np.cumsum(is_increase)])
    means: Floats = np.bincount(tie_groups, quantiles) / np.bincount(tie_groups)
    return means.take(tie_groups)


@lru_cache(maxsize=8)
def _compute_normal_quantiles(count: int) -> Floats:
    """Return `count` evenly spaced standard normal quantiles, by Tukey's lambda approximation."""
    probabilities = (np.arange(count) + 0.5) / count
    quantiles: Floats = 4.91 * (probabilities**0.14 - (1 - probabilities) ** 0.14)
    return quantiles
