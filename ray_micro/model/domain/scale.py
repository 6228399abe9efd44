"""Detect samples on a linear scale where the training samples were logarithmic, or the reverse."""

from dataclasses import dataclass
from math import ceil
from typing import Self

import numpy as np

from ray_micro.arrays import Bools, Floats
from ray_micro.expression import MAX_RAW_CT, MIN_RAW_CT_MEDIAN
from ray_micro.methods.preprocessing.normalization import SampleDistribution
from ray_micro.model.domain.limits import TAIL_FRACTION

MAX_FIT_SAMPLES = 60
MAX_PEAK_RATIO = 2  # a maximum that differs from the training maxima by more is out of range


@dataclass(frozen=True)
class ScaleCheck:
    """The ranges of the training samples' minima and maxima, and the fraction that was linear."""

    minimum_range: tuple[float, float]
    maximum_range: tuple[float, float]
    linear_fraction: float

    @classmethod
    def fit(cls, raw_values: Floats) -> Self:
        """Fit the ranges without the most extreme samples, which may be corrupt."""
        stride = ceil(len(raw_values) / MAX_FIT_SAMPLES)
        distribution = SampleDistribution.from_matrix(raw_values[::stride])
        extremes = np.array([distribution.minimum, distribution.maximum])
        if np.isfinite(extremes).any():
            extremes = np.sort(extremes[:, ~np.isnan(extremes[0])])
        else:
            extremes = np.zeros((2, 1))
        n_samples = extremes.shape[1]
        trimmed_count = min(ceil(n_samples * TAIL_FRACTION), (n_samples - 1) // 2)
        bounds = extremes[:, [trimmed_count, -1 - trimmed_count]]
        minimum_range, maximum_range = map(tuple, bounds.tolist())
        return cls(minimum_range, maximum_range, float(distribution.is_likely_linear().mean()))

    @property
    def is_linear(self) -> bool:
        """Whether most training samples were on a linear scale."""
        return self.linear_fraction > 1 / 2

    @property
    def is_log_ratio(self) -> bool:
        """Whether the training values were centered near zero, as log ratios are."""
        return is_centered_on_zero(sum(self.minimum_range), sum(self.maximum_range))

    @property
    def has_ct_range(self) -> bool:
        """Whether the training values were in the range of raw qPCR Ct values."""
        middle = np.mean([self.minimum_range, self.maximum_range])
        return bool(middle > MIN_RAW_CT_MEDIAN and self.maximum_range[0] <= MAX_RAW_CT)

    @property
    def has_both_scales(self) -> bool:
        """Whether training had both linear and log-scale samples."""
        return min(self.linear_fraction, 1 - self.linear_fraction) > TAIL_FRACTION

    def find_out_of_range(self, raw_values: Floats) -> Bools:
        """Return the mask of the samples whose maximum or sign is unlike the training samples'."""
        minima = np.fmin.reduce(raw_values, axis=1)
        maxima = np.fmax.reduce(raw_values, axis=1)
        lowest_peak, highest_peak = self.maximum_range
        out_of_range: Bools = (
            (maxima > MAX_PEAK_RATIO * abs(highest_peak))
            | (maxima < lowest_peak - abs(lowest_peak) / MAX_PEAK_RATIO)
            | ((minima < 0) & (self.minimum_range[0] >= 0))
            | ((minima >= 0) & (self.minimum_range[1] < 0))
        )
        return out_of_range

    def find_other_scale(self, raw_values: Floats) -> Bools:
        """Return the mask of the samples on a scale, linear or log, that training lacked."""
        if self.has_both_scales:
            return np.zeros(len(raw_values), bool)
        return SampleDistribution.from_matrix(raw_values).is_likely_linear() ^ self.is_linear


def is_centered_on_zero(minimum: float, maximum: float) -> bool:
    """Return whether values with these extremes resemble log ratios or z-scores."""
    return -minimum > maximum / MAX_PEAK_RATIO > 0
