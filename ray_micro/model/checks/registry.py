"""The quality checks, in order of execution. To add one, write its module and list it here."""

from functools import cache
from importlib import import_module
from typing import Any

from ray_micro.model.stages.quality_control import QualityCheck

# Adaptation cannot correct these defects, so it rejects reference samples that have them.
DEFECT_CHECKS = (
    "inputs.constant_values",
    "inputs.infinite_values",
    "inputs.low_depth",
    "inputs.inverted_values",
)
# These take a `HarmonizedSample`. A refusal skips the remaining checks, and the scoring.
INPUT_CHECKS = (
    *DEFECT_CHECKS,
    "inputs.unit_mismatch",
    "inputs.masked_outliers",
    "inputs.missing_genes",
    "inputs.insufficient_genes",
    "inputs.out_of_distribution",
)
# These take a `ScoredSample`.
SCORE_CHECKS = (
    "scores.class_mismatch",
    "scores.between_classes",
    "scores.low_confidence",
    "scores.influential_outlier",
    "scores.conflicting_gene",
)


@cache
def load_checks(module_names: tuple[str, ...]) -> tuple[QualityCheck[Any], ...]:
    """Return the `check_sample` function of each of `module_names` in this package."""
    return tuple(
        import_module(f"ray_micro.model.checks.{name}").check_sample for name in module_names
    )
