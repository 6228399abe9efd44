"""Per-gene imputation and scaling, fitted on training samples."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from ray_micro.arrays import Floats, Ints
from ray_micro.methods.moments import Moments

Scaling = Literal["none", "minmax", "standard", "damped"]

SD_DAMPING = 0.5  # as a fraction of the median gene's standard deviation


@dataclass(frozen=True)
class Scaler:
    """The per-gene transform ``(values - mean) * factor``.

    Every `Scaling` centers the genes, as that changes no distance or decision boundary.
    """

    mean: Floats
    factor: Floats

    @classmethod
    def fit(cls, values: Floats, rows: Ints, scaling: Scaling, median_sd: float) -> Scaler:
        """Fit to ``values[rows]``. Only ``damped`` scaling uses `median_sd`."""
        from ray_micro.methods.jit import as_readonly
        from ray_micro.methods.kernels import compute_column_ranges

        moments = Moments.from_columns(values, rows)
        if scaling == "minmax":
            value_range = compute_column_ranges(*as_readonly(values, rows))
        else:
            value_range = moments.m2  # only tested for being positive
        return cls.from_moments(moments, value_range, len(rows), scaling, median_sd)

    @classmethod
    def from_moments(
        cls, moments: Moments, value_range: Floats, n_rows: int, scaling: Scaling, median_sd: float
    ) -> Scaler:
        """Create a scaler from per-gene `moments`. A gene whose `value_range` is 0 gets factor 0.

        ``damped`` adds ``SD_DAMPING * median_sd`` to each standard deviation, so that the noise
        of low-variance genes is not amplified.
        """
        if scaling == "none":
            return cls(moments.mean, (moments.count > 0).astype(np.float64))
        # Dividing by `n_rows` gives the standard deviation after mean imputation.
        divisor = value_range if scaling == "minmax" else np.sqrt(moments.m2 / n_rows)
        if scaling == "damped":
            divisor = divisor + SD_DAMPING * median_sd
        factor = np.divide(1, divisor, out=np.zeros_like(divisor), where=value_range > 0)
        return cls(moments.mean, factor)

    def transform(self, values: Floats, *, inplace: bool = False) -> Floats:
        """Center and scale the columns of `values`. Missing values become 0."""
        centered = center_and_impute(values, self.mean, inplace=inplace)
        return apply_feature_map(centered, self.factor)

    def impute_missing(self, values: Floats) -> Floats:
        """Return `values` with each NaN replaced by its gene's training `mean`."""
        return np.where(np.isnan(values), self.mean, values)


def center_and_impute(values: Floats, mean: Floats, *, inplace: bool = False) -> Floats:
    """Return ``values - mean``, with 0 for missing values."""
    centered: Floats = np.subtract(values, mean, out=values if inplace else None)
    missing_mask = np.isnan(centered)
    if missing_mask.any():
        centered[missing_mask] = 0
    return centered


def apply_feature_map(centered: Floats, mapping: Floats) -> Floats:
    """Multiply `centered` by `mapping`: (n_genes,) in place, or (n_genes, n_dimensions)."""
    if mapping.ndim == 1:
        return np.multiply(centered, mapping, out=centered)
    return centered @ mapping
