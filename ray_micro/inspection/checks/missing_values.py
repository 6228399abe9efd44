"""Find missing values that depend on the class. A model can learn them through normalization."""

from collections.abc import Iterator
from functools import partial
from operator import add

import numpy as np

from ray_micro.arrays import Floats, Ints
from ray_micro.inspection.checks.confounding import (
    SIGNIFICANCE_LEVEL,
    bin_values,
    compute_log_sketch,
    has_differential_gene,
    measure_confounding,
    select_patient_rows,
)
from ray_micro.messages import Message, format_truncated_list
from ray_micro.methods.moments import Moments
from ray_micro.model_selection.evaluation import Evaluation
from ray_micro.study.finding import StudyFinding
from ray_micro.study.platforms import Platform
from ray_micro.training.trainer import Trainer

CODE = "informative_missingness"
MIN_EXCESS_MISSING_COUNT = 4  # in one class; the normal approximation fails for fewer
MIN_RATE_DIFFERENCE = 0.5  # between a class and the rest, in the fraction of missing values
MAX_RECORDED_GENES = 200
_ADVICE = (
    "If a value is missing because it is below the detection limit, replace it with that limit. "
    "Otherwise remove the gene from the matrix."
)


def check_study(trainer: Trainer, evaluation: Evaluation) -> Iterator[StudyFinding]:
    """Yield ``informative_missingness``, for single genes or else for each sample's total."""
    if trainer.statistics.is_complete:
        return
    study = trainer.study
    rows = select_patient_rows(study)
    test_tile = partial(_test_tile, rows, study.y[rows], study.batches[rows])
    p_values = np.concatenate(trainer.statistics.shards.reduce(test_tile, add))
    columns = np.flatnonzero(p_values * len(p_values) < SIGNIFICANCE_LEVEL)
    if gene_count := len(columns):
        genes = [study.data.genes[column] for column in columns]
        names = format_truncated_list(genes)
        message = Message(
            t"Genes whose missing values depend on the class: {gene_count:,} ({names}). The gene "
            t"list does not reflect that, but the accuracy can. {_ADVICE}",
            code=CODE,
        )
        figures = {"n_genes": gene_count, "genes": genes[:MAX_RECORDED_GENES]}
        invalidates = not _has_signal_in_complete_genes(trainer)
        yield StudyFinding(message, figures, "missing values depend on class", invalidates)
        return
    fractions = trainer.statistics.missing_fractions
    fractions -= (np.bincount(study.batches, fractions) / np.bincount(study.batches))[study.batches]
    confounding = measure_confounding(study, evaluation, bin_values(fractions.round(9), study.y))
    if confounding and (confounding.explains_estimate or confounding.is_inflated):
        invalidates = confounding.explains_estimate and not _has_signal_in_complete_genes(trainer)
        subject = "the number of missing values"
        yield confounding.to_finding(CODE, subject, _ADVICE, invalidates=invalidates)


def _test_tile(rows: Ints, y: Ints, batches: Ints, raw: Floats, start: int) -> list[Floats]:
    """Return each gene's Cochran-Mantel-Haenszel p-value, for the class that differs most."""
    from scipy.special import ndtr

    missing = np.ascontiguousarray(np.isnan(raw[rows]), np.float64)
    rates = Moments.from_labels(missing, batches).mean
    indicators = np.eye(y.max() + 1)[y]
    class_moments = Moments.from_labels(indicators, batches)
    excess_counts = np.abs((indicators - class_moments.mean[batches]).T @ missing)
    weights = (class_moments.m2 * class_moments.count / np.maximum(class_moments.count - 1, 1)).T
    z_scores = excess_counts / np.sqrt(weights @ (rates * (1 - rates)) + 1e-12)
    min_counts = MIN_RATE_DIFFERENCE * (class_moments.m2.T @ (rates < 1))
    is_large = excess_counts >= np.maximum(min_counts, MIN_EXCESS_MISSING_COUNT)
    return [2 * len(weights) * ndtr(-(z_scores * is_large).max(axis=0))]


def _has_signal_in_complete_genes(trainer: Trainer) -> bool:
    def has_signal(platform: Platform) -> bool:
        values = compute_log_sketch(trainer.normalize_platform(platform))
        complete_values = values[:, ~np.isnan(values).any(axis=0)]
        return has_differential_gene(trainer.study, platform.rows, complete_values)

    return any(map(has_signal, trainer.platforms))
