"""Find a matrix or a gene list that was selected by differential expression on these labels.

Sampling noise spreads the test statistics of any genes that were chosen without these samples,
however strong they are. Selection on these samples cuts off the lower half of that spread.
"""

import math
from collections.abc import Iterator

import numpy as np

from ray_micro.arrays import Floats, Ints
from ray_micro.inspection.checks.confounding import SIGNIFICANCE_LEVEL
from ray_micro.messages import Message
from ray_micro.methods.moments import Moments
from ray_micro.methods.preprocessing.scaling import center_and_impute
from ray_micro.model_selection.evaluation import BaseEvaluation
from ray_micro.study.finding import StudyFinding
from ray_micro.training.trainer import Trainer

MIN_GENES = 8
MAX_GENES = 512
LOWER_QUANTILE = 0.1  # above 0, as a list may have some housekeeping genes
QUANTILE_RANGES = ((0, 0.25), (LOWER_QUANTILE, 0.5))  # over which the spread is measured
MAX_LOWER_P_VALUE = 0.2  # of the gene at `LOWER_QUANTILE`; in unselected noise it is 0.9
MAX_SPREAD_RATIO = 0.7  # to the median spread under sampling noise
NARROW_SPREAD_RATIO = 0.2  # required if any random draw is as narrow, as in a short list
GENOME_WIDE_P_VALUE = 1e-6  # selection among 50,000 noise genes does not reach it
PILOT_DRAW_COUNT = 40
DRAW_COUNT = 1000


def check_study(trainer: Trainer, evaluation: BaseEvaluation) -> Iterator[StudyFinding]:
    """Yield ``prefiltered_genes`` if the features' test statistics are truncated from below."""
    study = trainer.study
    matrix = trainer.normalized_matrix
    columns = slice(None, None, math.ceil(len(matrix.sketch.genes) / MAX_GENES))
    genes = matrix.sketch.genes[columns]
    raw = matrix.sketch.raw[:, columns]
    gene_count = matrix.n_genes
    if study.allowed_mask is not None:
        gene_count = int(study.allowed_mask.sum())
        genes = np.flatnonzero(study.allowed_mask)[:: math.ceil(gene_count / MAX_GENES)]
        raw = matrix.shards.gather_genes(genes)
    values = raw.astype(np.float64, order="C")
    if matrix.factors.normalization.log != "none":
        values = np.log2(np.maximum(values, 0) + 1)
    residuals = study.task.compute_residuals(study.y)
    y = study.y if residuals is None else residuals
    relation = "differ between the classes" if residuals is None else "correlate with the outcome"
    # The user's test may have been run with or without normalization.
    centered = values - Moments.from_rows(values).mean[:, None]
    for variant in values, centered, matrix.factors.normalize_values(raw, genes):
        if figures := _test_truncation(variant, y):
            message = Message(
                t"{1 - LOWER_QUANTILE:.0%} of the {gene_count:,} genes {relation} "
                t"at p <= {figures['cutoff_p_value']:.2g}, with a sharper cutoff than sampling "
                t"noise allows. Genes that were selected on all samples inflate the accuracy, even "
                t"on noise. Train on the unfiltered matrix: selection is done inside the folds.",
                code="prefiltered_genes",
            )
            yield StudyFinding(
                message,
                {"n_genes": gene_count, **figures},
                "the genes appear to have been selected using these labels",
                invalidates_estimate=figures["cutoff_p_value"] > GENOME_WIDE_P_VALUE,
            )
            return


def _fit_effects(values: Floats, y: Ints | Floats) -> tuple[Floats, Floats, Floats]:
    """Return each gene's unscaled contrasts, fitted values and residual SD (0 if untestable).

    `y` has class indices, or the float residuals of a target without classes.
    """
    if y.dtype.kind == "f":
        mean = Moments.from_columns(values, np.arange(len(y))).mean
        direction = y[:, None] / np.linalg.norm(y)
        deviations = direction.T @ center_and_impute(values, mean)
        fitted = mean + direction * deviations
        residual_norms = np.linalg.norm(center_and_impute(values, fitted), axis=0)
        return deviations, fitted, residual_norms / np.sqrt(len(y) - 2)
    classes = y.astype(int)
    moments = Moments.from_labels(values, classes)
    deviations = np.sqrt(moments.count) * (moments.mean - moments.pool_strata().mean)
    sd = moments.compute_within_sd() * (moments.count > 0).all(axis=0)
    return deviations, moments.mean[classes], sd


def _test_truncation(values: Floats, y: Ints | Floats) -> dict[str, float] | None:
    """Compare the lower spread of the genes' statistics with that of random contrasts.

    The contrasts are of the residuals, so they keep the correlations between genes.
    """
    from scipy.special import fdtrc

    deviations, fitted, sd = _fit_effects(values, y)
    testable_mask = sd > 1e-9
    class_dof = max(len(deviations) - 1, 1)
    if testable_mask.sum() < MIN_GENES:
        return None
    effects = deviations[:, testable_mask] / sd[testable_mask]
    statistics = np.linalg.norm(effects, axis=0)  # |t| for two classes
    cutoff = np.quantile(statistics, LOWER_QUANTILE)
    cutoff_p_value = float(fdtrc(class_dof, len(y) - class_dof - 1, cutoff**2 / class_dof))
    if not cutoff_p_value < MAX_LOWER_P_VALUE:
        return None
    residuals = center_and_impute(values, fitted)[:, testable_mask]
    residuals /= np.linalg.norm(residuals, axis=0)
    directions = effects / np.maximum(statistics, 1e-12)
    for quantiles in QUANTILE_RANGES:
        spread = np.ptp(np.quantile(statistics, quantiles))
        null_spreads = _draw_null_spreads(residuals, directions, quantiles, PILOT_DRAW_COUNT)
        spread_ratio = float(spread) / max(float(np.median(null_spreads)), 1e-12)
        if spread_ratio > MAX_SPREAD_RATIO:
            continue
        null_spreads = _draw_null_spreads(residuals, directions, quantiles, DRAW_COUNT)
        p_value = len(QUANTILE_RANGES) * np.mean(null_spreads <= spread)
        if not p_value or (p_value < SIGNIFICANCE_LEVEL and spread_ratio <= NARROW_SPREAD_RATIO):
            return {"cutoff_p_value": cutoff_p_value, "spread_ratio": spread_ratio}
    return None


def _draw_null_spreads(
    residuals: Floats, directions: Floats, quantiles: tuple[float, float], draw_count: int
) -> Floats:
    """Return the spreads of noise along `directions`, the (n_classes, n_genes) unit effects."""
    rng = np.random.default_rng(0)
    noise = np.zeros((draw_count, residuals.shape[1]))
    for direction in directions:
        noise += rng.standard_normal((draw_count, len(residuals))) @ residuals * direction
    spreads: Floats = np.ptp(np.quantile(noise, quantiles, axis=1), axis=0)
    return spreads
