"""Find classes that differ in sequencing depth, which changes the noise and the zeros."""

from collections.abc import Iterator

import numpy as np

from ray_micro.arrays import Floats
from ray_micro.inspection.checks.confounding import (
    bin_values,
    compute_log_sketch,
    has_differential_gene,
    measure_confounding,
)
from ray_micro.model_selection.evaluation import Evaluation
from ray_micro.study.finding import StudyFinding
from ray_micro.study.platforms import Platform
from ray_micro.study.replicates import MIN_SEQUENCING_ZERO_FRACTION
from ray_micro.training.trainer import Trainer

HIGH_EXPRESSION_FRACTION = 0.1  # of the genes; depth does not bias their log values


def check_study(trainer: Trainer, evaluation: Evaluation) -> Iterator[StudyFinding]:
    """Yield ``confounded_depth``. Without raw counts, depth is measured by the genes detected."""
    study = trainer.study
    depths = np.full(len(study.y), np.nan)
    platforms = []
    for platform in trainer.platforms:
        if (depth := _measure_depth(platform)) is not None:
            depths[platform.rows] = (depth - depth.mean()) / (depth.std() or 1)
            platforms.append(platform)
    if not platforms:
        return
    confounding = measure_confounding(study, evaluation, bin_values(depths, study.y))
    if not (confounding and (confounding.explains_estimate or confounding.is_inflated)):
        return
    has_signal = any(_has_depth_independent_signal(trainer, platform) for platform in platforms)
    has_counts = any(platform.statistics.detect_scale() == "counts" for platform in platforms)
    if has_signal and not has_counts:
        return  # tissues differ in the number of genes that they express
    advice = "Downsample the reads to one depth, and train again."
    if has_signal:
        advice = f"Highly expressed genes also differ, which depth does not explain. {advice}"
    yield confounding.to_finding(
        "confounded_depth",
        "sequencing depth" if has_counts else "the number of detected genes",
        advice,
        invalidates=confounding.explains_estimate and not has_signal,
    )


def _measure_depth(platform: Platform) -> Floats | None:
    """Return each sample's log library size or undetected fraction, or None if it has neither."""
    statistics = platform.statistics
    if statistics.detect_scale() == "counts":
        if statistics.mixed_units and not statistics.is_count_panel(np.arange(len(platform.rows))):
            return None
        return np.log(statistics.raw_moments.mean + 1 / statistics.n_genes)
    floor_mask = statistics.sketch == statistics.distribution.minimum[:, None]
    undetected_fractions: Floats = floor_mask.mean(axis=1)
    if statistics.mixed_units or undetected_fractions.mean() <= MIN_SEQUENCING_ZERO_FRACTION:
        return None
    return undetected_fractions


def _has_depth_independent_signal(trainer: Trainer, platform: Platform) -> bool:
    statistics = platform.statistics
    values = compute_log_sketch(trainer.normalize_platform(platform))
    detected_mask = (statistics.sketch > statistics.distribution.minimum[:, None]).all(axis=0)
    ranking = np.argsort(-values.mean(axis=0), kind="stable")
    columns = ranking[detected_mask[ranking]][: round(HIGH_EXPRESSION_FRACTION * len(ranking))]
    return has_differential_gene(trainer.study, platform.rows, values[:, columns])
