"""Test whether a per-sample variable explains an estimate, for the checks on confounders."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ray_micro.arrays import Floats, Ints, build_contingency_table
from ray_micro.messages import Message
from ray_micro.methods.matrix import NormalizedMatrix
from ray_micro.methods.moments import Moments
from ray_micro.metrics.by_batch import BalancedAccuracyEstimate
from ray_micro.metrics.intervals import (
    combine_intervals,
    compute_sensitivity_intervals,
    estimate_balanced_accuracy,
)
from ray_micro.model_selection.evaluation import Evaluation
from ray_micro.study.finding import StudyFinding
from ray_micro.study.study import Study

SIGNIFICANCE_LEVEL = 0.01  # of every study check, after correction for the number of genes
BIN_WIDTH = 0.5  # in within-class standard deviations
MIN_DISCORDANT_SAMPLES = 3  # outside their stratum's largest class; fewer cannot be scored


@dataclass(frozen=True)
class Confounding:
    """A variable that predicts the class, and the model's accuracy where it is held constant.

    Attributes
    ----------
    alone
        The leave-one-out balanced accuracy of a classifier whose only feature is the variable.
    within
        The model's estimate within strata of the variable, or None if classes share none.
    is_inflated
        Whether the whole CI of `within` is below the model's overall estimate.
    """

    alone: float
    within: BalancedAccuracyEstimate | None
    is_inflated: bool

    @property
    def explains_estimate(self) -> bool:
        """Whether the model is not shown to beat chance within strata."""
        return not (self.within and self.within.beats_chance)

    def to_finding(
        self, code: str, subject: str, advice: str, *, invalidates: bool, **figures: Any
    ) -> StudyFinding:
        """Describe the variable, which the noun phrase `subject` names."""
        within = self.within
        comparison = t"The classes have too few samples with equal values to be compared."
        if within:
            low, high = within.interval
            comparison = (
                t"Among samples with similar values, the model's is {within.balanced_accuracy:.1%} "
                t"(95% CI {low:.1%} to {high:.1%}), where chance is {within.chance:.1%}."
            )
        message = Message(
            t"The class can be predicted from {subject} alone, with a balanced accuracy of "
            t"{self.alone:.1%}. {comparison} {advice}",
            code=code,
        )
        figures |= {
            "alone": self.alone,
            "within_balanced_accuracy": within and within.balanced_accuracy,
            "within_interval": within and within.interval,
            "within_chance": within and within.chance,
        }
        return StudyFinding(message, figures, f"{subject} is confounded with class", invalidates)


def select_patient_rows(study: Study, rows: Ints | None = None) -> Ints:
    """Return the index in `rows`, by default all, of the first sample of each patient and class."""
    keys = study.groups * len(study.classes) + study.y
    return np.sort(np.unique(keys if rows is None else keys[rows], return_index=True)[1])


def bin_values(values: Floats, y: Ints) -> Ints:
    """Return strata of `values` that are narrow relative to each class of `y`. NaN is one more."""
    within_sd = Moments.from_labels(np.ascontiguousarray(values[:, None]), y).compute_within_sd()[0]
    bins = np.floor(values / (BIN_WIDTH * within_sd)) if within_sd > 0 else values
    strata: Ints = np.unique(bins, return_inverse=True)[1]
    return strata


def measure_confounding(study: Study, evaluation: Evaluation, strata: Ints) -> Confounding | None:
    """Score `evaluation` within `strata`, which has one index per sample, and within batches.

    Return None unless `evaluation` beats chance, and `strata` alone gives half of its margin.
    """
    if not evaluation.beats_chance:
        return None
    alone, (low, _) = _score_strata_alone(study, strata)
    if low <= evaluation.chance or alone < (evaluation.chance + evaluation.balanced_accuracy) / 2:
        return None
    within = _score_within_strata(study, evaluation, strata * len(strata) + study.batches)
    overall = evaluation.batch.within if evaluation.batch else None
    accuracy = (overall or evaluation).balanced_accuracy
    return Confounding(alone, within, bool(within and within.interval[1] < accuracy))


def has_differential_gene(study: Study, rows: Ints, values: Floats) -> bool:
    """Return whether a column of `values`, the complete log values at `rows`, differs by class.

    Each sample is centered on these genes, so that the others have no effect. Welch's test
    allows a class to be noisier.
    """
    from scipy.special import stdtr

    indices = select_patient_rows(study, rows)
    y = np.unique(study.y[rows[indices]], return_inverse=True)[1]
    if values.shape[1] < 2 or not y.any():
        return False
    batches = study.batches[rows[indices]]
    centered = np.ascontiguousarray(values[indices] - values[indices].mean(axis=1, keepdims=True))
    centered -= Moments.from_labels(centered, batches).mean[batches]
    inside = Moments.from_labels(centered, y)
    outside = inside.pool_complements()
    variances = sum(side.compute_sd(ddof=1) ** 2 / side.count for side in (inside, outside))
    t_statistics = np.abs(inside.mean - outside.mean) / np.sqrt(variances + 1e-12)
    p_values = 2 * stdtr(np.minimum(inside.count, outside.count) - 1, -t_statistics)
    return bool((p_values * p_values.size < SIGNIFICANCE_LEVEL).any())


def compute_log_sketch(matrix: NormalizedMatrix) -> Floats:
    """Return the sketch of `matrix` on a log scale, before each sample is standardized."""
    factors = matrix.factors
    sketch = matrix.sketch
    return factors.normalization.transform(sketch.raw, factors.size_factor, sketch.genes)


def _score_strata_alone(study: Study, strata: Ints) -> tuple[float, tuple[float, float]]:
    rows = select_patient_rows(study)
    y = study.y[rows]
    class_count = len(study.classes)
    counts = build_contingency_table(strata[rows], y, (strata.max() + 1, class_count))
    scores = (counts[strata[rows]] - np.eye(class_count)[y]) / counts.sum(axis=0)
    best_mask = scores == scores.max(axis=1, keepdims=True)
    correct = best_mask[np.arange(len(y)), y] / best_mask.sum(axis=1)
    return estimate_balanced_accuracy(correct, y, study.groups[rows])


def _score_within_strata(
    study: Study, evaluation: Evaluation, strata: Ints
) -> BalancedAccuracyEstimate | None:
    """Average the sensitivity of each class in each stratum that has several classes.

    A stratum's weight is proportional to its precision, so its smallest class dominates it.
    """
    rows, correct = evaluation.compute_sample_accuracy()
    y = study.y[rows]
    strata = np.unique(strata[rows], return_inverse=True)[1]
    counts = build_contingency_table(strata, y, (int(strata.max()) + 1, len(study.classes)))
    if len(rows) - counts.max(axis=1).sum() < MIN_DISCORDANT_SAMPLES:
        return None
    class_counts = np.count_nonzero(counts, axis=1)
    mask = class_counts[strata] > 1
    cells = strata * len(study.classes) + y
    sensitivities = compute_sensitivity_intervals(
        correct[mask], cells[mask], study.groups[rows][mask], cross_validated=True
    )
    cell_strata = np.unique(cells[mask]) // len(study.classes)
    weights = 1 / (1 / np.where(counts, counts, np.inf)).sum(axis=1)[cell_strata]
    rates, low, high = np.array(sensitivities) * weights / weights.mean()
    chance = float(np.average(1 / class_counts[cell_strata], weights=weights))
    return BalancedAccuracyEstimate(
        float(rates.mean()), combine_intervals(rates, low, high), chance
    )
