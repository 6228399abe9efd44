"""The per-gene training statistics that a model stores, computed in one pass over the matrix."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from itertools import islice

import numpy as np

from ray_micro.arrays import Floats, Ints
from ray_micro.methods.classes import MIN_PATIENTS, POOLED
from ray_micro.methods.folds import Fold, compute_weighted_sums
from ray_micro.methods.matrix import Tile
from ray_micro.methods.moments import Moments
from ray_micro.methods.preprocessing.scaling import Scaler, Scaling

PRIOR_SAMPLE_COUNT = 4  # weight of the pooled variance in each class's variance, in samples
_ABUNDANCE_DECIMALS = 2
_DOMINANT_FRACTION = 2 / 3
_MIN_SAMPLES_TO_TRIM = 18  # in fewer, an ordinary value can be dominant


@dataclass(frozen=True)
class ProfileRequest:
    """The specification of one fold's `GeneProfile`.

    Attributes
    ----------
    duals
        Pairs of a scaling and dual weights (len(fold.rows), n_components), to convert to loadings.
    """

    fold: Fold
    duals: Sequence[tuple[Scaling, Floats]] = ()


@dataclass(frozen=True)
class GeneProfile:
    """One fold's statistics of normalized values. Genes are the last axis of every array.

    Attributes
    ----------
    within_sd
        The pooled within-class standard deviation, or 0 if the gene's raw values are constant.
    class_mean, class_sd
        Per class, without the samples that `pool_small_classes` pools. Where fewer than
        `MIN_PATIENTS` remain, they are the overall `mean`, and -1.
    abundance
        The mean of the raw values, each divided by its sample's size factor.
    loadings
        For each of `ProfileRequest.duals`, the map from a centered, unscaled sample to its scores.
    """

    genes: Ints
    mean: Floats
    sd: Floats
    within_sd: Floats
    class_mean: Floats
    class_sd: Floats
    abundance: Floats
    loadings: Sequence[Floats]

    @classmethod
    def from_tiles(cls, profiles: Sequence[GeneProfile]) -> GeneProfile:
        """Concatenate the `profiles` of consecutive tiles along the gene axis."""
        arrays = {
            field.name: np.hstack([getattr(profile, field.name) for profile in profiles])
            for field in fields(cls)
            if field.name != "loadings"
        }
        tile_loadings = zip(*(profile.loadings for profile in profiles), strict=True)
        return cls(**arrays, loadings=list(map(np.hstack, tile_loadings)))


def compute_tile_profiles(
    requests: Sequence[ProfileRequest], size_factor: Floats, tile: Tile
) -> list[list[GeneProfile]]:
    """Return the profile of `tile` for each of `requests`.

    The profiles are wrapped in a one-element list, so that `operator.add` concatenates tiles.
    """
    abundance_weights = np.zeros((len(requests), len(tile.raw)))
    fold_weights: list[tuple[Fold, Floats]] = []
    for weights, request in zip(abundance_weights, requests, strict=True):
        weights[request.fold.rows] = 1 / size_factor[request.fold.rows]
        fold_weights.extend((request.fold, dual_weights) for _, dual_weights in request.duals)
    # Unlike `@`, `vecmat` rounds each request's sums independently of the other requests.
    abundance_sums = np.vecmat(abundance_weights, np.fmax(tile.raw, 0, dtype=np.float64))
    weighted_sums = iter(compute_weighted_sums(fold_weights, tile.values) if fold_weights else ())
    profiles = []
    for request, abundance_sum in zip(requests, abundance_sums, strict=True):
        dual_sums = list(islice(weighted_sums, len(request.duals)))
        profiles.append(_compute_profile(request, tile, abundance_sum, dual_sums))
    return [profiles]


def mask_dominant_values(values: Floats) -> Floats:
    """Return `values` with NaN for any that holds most of its column's sum of squares."""
    moments = Moments.from_columns(values, np.arange(len(values)))
    return np.where(
        np.square(values - moments.mean) > _DOMINANT_FRACTION * moments.m2, np.nan, values
    )


def mask_rare_genes(values: Floats) -> Floats:
    """Return `values` with NaN throughout any gene that too few samples measure to summarize."""
    missing_mask = np.isnan(values)
    if not missing_mask.any():
        return values
    rare_mask = len(values) - missing_mask.sum(axis=0) < min(MIN_PATIENTS, len(values))
    return np.where(rare_mask, np.nan, values)


def _compute_profile(
    request: ProfileRequest,
    tile: Tile,
    abundance_sum: Floats,
    dual_sums: Sequence[Floats],
) -> GeneProfile:
    from ray_micro.methods.jit import as_readonly
    from ray_micro.methods.kernels import compute_column_ranges

    fold = request.fold
    class_moments = Moments.from_strata(tile.values, fold.rows, fold.y)
    overall = class_moments.pool_strata()

    value_range = compute_column_ranges(*as_readonly(tile.values, fold.rows))
    is_allowed = True if tile.allowed_mask is None else tile.allowed_mask[tile.genes]
    loadings = []
    for (scaling, _), sums in zip(request.duals, dual_sums, strict=True):
        scaler = Scaler.from_moments(overall, value_range, len(fold.rows), scaling, fold.median_sd)
        loadings.append(sums * (scaler.factor**2 * is_allowed))

    moments = class_moments
    strata = np.where(fold.pooled_y == POOLED, fold.n_classes, fold.y)
    if strata.max() == fold.n_classes:
        moments = Moments.from_strata(tile.values, fold.rows, strata)
    is_anonymous = moments.count[: fold.n_classes] >= MIN_PATIENTS
    # With missing values, the overall mean could isolate a few samples of one gene.
    pooled_counts = overall.count - (moments.count[: fold.n_classes] * is_anonymous).sum(axis=0)
    is_anonymous &= (pooled_counts == 0) | (pooled_counts >= MIN_PATIENTS)

    # One corrupt value must not widen the range of its class.
    suspect_genes = np.flatnonzero(value_range**2 > overall.m2)
    if len(fold.rows) >= _MIN_SAMPLES_TO_TRIM and len(suspect_genes):
        values = mask_dominant_values(tile.values[np.ix_(fold.rows, suspect_genes)])
        trimmed = Moments.from_labels(values, strata)
        moments.count[:, suspect_genes] = trimmed.count
        moments.mean[:, suspect_genes] = trimmed.mean
        moments.m2[:, suspect_genes] = trimmed.m2
    within_sd = moments.compute_within_sd()
    class_moments = Moments(*(array[: fold.n_classes] for array in vars(moments).values()))
    class_sd = np.sqrt(
        (class_moments.m2 + PRIOR_SAMPLE_COUNT * within_sd**2)
        / (class_moments.count - 1 + PRIOR_SAMPLE_COUNT)
    )
    # Exact values would give a second, differently weighted sum of the same samples.
    mantissa, exponent = np.frexp(abundance_sum / np.maximum(overall.count, 1))
    return GeneProfile(
        genes=tile.genes,
        mean=overall.mean,
        sd=overall.compute_sd(),
        within_sd=within_sd * tile.get_variable_mask(fold.rows),
        class_mean=np.where(is_anonymous, class_moments.mean, overall.mean).astype(np.float32),
        class_sd=np.where(is_anonymous, class_sd, -1).astype(np.float32),
        abundance=np.ldexp(mantissa.round(_ABUNDANCE_DECIMALS), exponent),
        loadings=loadings,
    )
