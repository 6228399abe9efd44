"""Class profiles, with limits that are calibrated on held-out samples."""

from collections.abc import Callable
from dataclasses import dataclass
from math import pi, sqrt
from typing import NamedTuple, Self

import numpy as np

from ray_micro.arrays import Floats, Ints
from ray_micro.methods.moments import Moments
from ray_micro.model.conformity.profiles import EPSILON, ClassProfiles, ProfileScores
from ray_micro.model.domain.limits import FALSE_ALARM_RATE, PRIOR_SAMPLE_COUNT, compute_t_multiplier

# The nominal rate at which a sample of a known class exceeds each limit. The observed rate is
# lower, because the final profiles are fitted to more samples than those of a fold.
NONCONFORMING_RATE = 0.075
MIN_MARKER_FRACTION = 0.5
# Another lab raises the error on all genes, and another class mostly the two marker scores. These
# coefficients on the standardized scores give a positive sum in the second case.
MARKER_CONTRAST = np.array([1, -1.25, 0, 1])

FOLD_COUNT = 5
CENTER_PRIOR_SAMPLE_COUNT = 30  # the weight of all classes in the typical scores of each
MEAN_DEVIATION_TO_SD = sqrt(pi / 2)  # for a normal distribution


class Conformity(NamedTuple):
    """The results for one sample. `nearest` and `second` index the model's classes.

    Attributes
    ----------
    is_nonconforming
        Whether it is beyond the limit of the `nearest` class.
    is_marker_specific
        Whether it deviates on the class markers, rather than on all genes as in another lab.
    is_intermediate
        Whether its position towards `second` is beyond the limit of the `nearest` class.
    """

    nearest: int
    second: int
    is_nonconforming: bool
    is_marker_specific: bool
    is_intermediate: bool


@dataclass(frozen=True)
class ConformityDetector:
    """Tests whether a sample resembles the class that it is nearest to.

    Attributes
    ----------
    genes, classes
        The indices of the genes of `profiles` in the domain, and of its classes in the model.
    weights, spread
        The weights of the nonconformity scores in their sum, and that sum's mean deviation.
    limits
        Shape (len(classes), 3), for the three tests of `Conformity` in order.
    """

    genes: Ints
    classes: Ints
    profiles: ClassProfiles
    weights: Floats
    spread: float
    limits: Floats

    @classmethod
    def fit(
        cls,
        genes: Ints,
        classes: Ints,
        samples: CalibrationSamples,
        mean: Floats,
        sd: Floats,
        rate: float,
    ) -> Self:
        """Calibrate on `samples`, for the class `mean` and `sd`: (len(classes), len(genes))."""
        y = samples.y
        imputed = np.where(np.isnan(samples.values), mean[y], samples.values)
        profiles = ClassProfiles.from_moments(mean, sd, imputed - mean[y], y)

        def fit_fold(rows: Ints) -> ClassProfiles:
            return ClassProfiles.fit(imputed[rows], y[rows], len(classes))

        calibration = samples.calibrate_limits(fit_fold, len(classes), rate)
        return cls(genes, classes, profiles, *calibration)

    def transfer_to_lab(
        self, kept_genes: Ints, genes: Ints, samples: CalibrationSamples, mean: Floats, sd: Floats
    ) -> Self:
        """Recalibrate on the `samples` of another domain, which have the overall `mean` and `sd`.

        That domain measures the `kept_genes` of `profiles`, and `genes` are their indices in it.
        """

        def fit_fold(rows: Ints) -> ClassProfiles:
            moments = Moments.from_columns(samples.values, rows)
            fold_sd = moments.compute_sd()
            return self.profiles.transfer_to_lab(kept_genes, moments.mean, fold_sd, samples.y[rows])

        profiles = self.profiles.transfer_to_lab(kept_genes, mean, sd, samples.y)
        # Few samples underestimate the tails, and so they get the strictest nominal rate.
        calibration = samples.calibrate_limits(fit_fold, len(self.classes), FALSE_ALARM_RATE, self)
        return type(self)(genes, self.classes, profiles, *calibration)

    def assess_samples(self, values: Floats) -> list[Conformity | None]:
        """Assess normalized `values` of `genes`. A sample that lacks most markers gets None."""
        scores = self.profiles.compute_scores(values)
        weighted = scores.nonconformity * self.weights
        total = weighted.sum(axis=1)
        statistics = np.array([total, weighted @ MARKER_CONTRAST, scores.position])
        exceeded_masks = statistics > self.limits[scores.nearest].T
        results = map(
            Conformity,
            self.classes[scores.nearest].tolist(),
            self.classes[scores.second].tolist(),
            *exceeded_masks.tolist(),
            strict=True,
        )
        return [
            result if fraction >= MIN_MARKER_FRACTION else None
            for result, fraction in zip(results, scores.marker_fraction.tolist(), strict=True)
        ]


@dataclass(frozen=True)
class CalibrationSamples:
    """Normalized `values`, with the class `y` and the patient `groups` of each row."""

    values: Floats
    y: Ints
    groups: Ints

    def select_classes(self, classes: Ints) -> CalibrationSamples:
        """Return the samples of the ascending `classes`, with `y` as indices into those."""
        mask = np.isin(self.y, classes)
        y = np.searchsorted(classes, self.y[mask])
        return CalibrationSamples(self.values[mask], y, self.groups[mask])

    def calibrate_limits(
        self,
        fit_profiles: Callable[[Ints], ClassProfiles],
        n_classes: int,
        rate: float,
        source: ConformityDetector | None = None,
    ) -> tuple[Floats, float, Floats]:
        """Return the weights, spread and limits of a detector, from out-of-fold scores.

        `fit_profiles` takes the training rows of a fold, and `rate` is the nominal false alarm
        rate. A `source` gives the weights and a minimum spread, which few samples cannot.
        """
        scores, y = self._score_out_of_fold(fit_profiles)
        centers = _compute_shrunken_means(
            scores.nonconformity, scores.nearest, n_classes, CENTER_PRIOR_SAMPLE_COUNT
        )
        deviations = scores.nonconformity - centers[scores.nearest]
        weights = source.weights if source else 1 / (deviations.std(axis=0) + EPSILON)
        total = deviations @ weights
        median = np.median(total)
        # The scores are skewed, so the spread is that of their upper half.
        spread = 2 * float(np.maximum(total - median, 0).mean())
        spread = max(spread, source.spread if source else 0)
        limits = centers @ weights + median + spread * _compute_multiple(rate, len(y))

        # A sample that is nearest to another class than its own may itself be a mixture.
        typical_mask = (scores.nearest == y) | (scores.nearest != y).all()
        nearest = scores.nearest[typical_mask]
        positions = scores.position[typical_mask]
        medians = np.array(
            [np.median(positions[nearest == k]) if k in nearest else 0 for k in range(n_classes)]
        )
        distances = np.abs(positions - medians[nearest])[:, None]
        spreads = _compute_shrunken_means(distances, nearest, n_classes, PRIOR_SAMPLE_COUNT)[:, 0]
        pair_rate = rate / (n_classes * (n_classes - 1))
        position_limits = medians + spreads * _compute_multiple(pair_rate, len(nearest))
        contrast_limits = centers * weights @ MARKER_CONTRAST
        return weights, spread, np.column_stack([limits, contrast_limits, position_limits])

    def _score_out_of_fold(
        self, fit_profiles: Callable[[Ints], ClassProfiles]
    ) -> tuple[ProfileScores, Ints]:
        """Return the scores and classes, in order of fold. A patient's samples share a fold."""
        _, first_rows, patients = np.unique(self.groups, return_index=True, return_inverse=True)
        folds = np.argsort(np.argsort(self.y[first_rows], kind="stable"))[patients] % FOLD_COUNT
        fold_scores = [
            fit_profiles(np.flatnonzero(folds != fold)).compute_scores(self.values[folds == fold])
            for fold in np.unique(folds)
        ]
        scores = ProfileScores(*map(np.concatenate, zip(*fold_scores, strict=True)))
        return scores, self.y[np.argsort(folds, kind="stable")]


def _compute_shrunken_means(values: Floats, y: Ints, n_classes: int, prior_count: int) -> Floats:
    """Return the mean row of `values` in each class, with `prior_count` overall means added."""
    indicators = np.eye(n_classes)[:, y]
    sums = indicators @ values + prior_count * values.mean(axis=0)
    means: Floats = sums / (indicators.sum(axis=1, keepdims=True) + prior_count)
    return means


def _compute_multiple(rate: float, n_samples: int) -> float:
    """Return the one-sided prediction limit for `rate`, in mean absolute deviations."""
    return compute_t_multiplier(n_samples, 2 * rate) * MEAN_DEVIATION_TO_SD
