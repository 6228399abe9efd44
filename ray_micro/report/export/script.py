"""Generation of ``predict.R``: the script beside this module, with a model's parameters."""

import math
import re
from collections.abc import Mapping
from importlib.resources import files
from typing import Any

import numpy as np

from ray_micro.expression import CT_ORIGINS
from ray_micro.genes.catalogue import IdentifierResolver
from ray_micro.methods.preprocessing.normalization import MIN_ARRAY_GENES
from ray_micro.metrics.survival.summary import RISK_GROUPS
from ray_micro.model.checks.inputs import constant_values
from ray_micro.model.domain.preprocessor import MISSING_FRACTION_TOLERANCE
from ray_micro.model.model import Model
from ray_micro.model.stages.coverage import MIN_COVERAGE
from ray_micro.model.stages.outliers import get_max_outlier_count
from ray_micro.readers.base import cycle_thresholds
from ray_micro.report.components.tables import format_tsv
from ray_micro.report.export.formula import Formula
from ray_micro.tasks.classification import ClassificationTask
from ray_micro.tasks.regression import RegressionTask
from ray_micro.tasks.survival import SurvivalTask

SCRIPT_NAME = "predict.R"
_PARAMETER_PLACEHOLDER = "model <- list()"
_UNSAFE_BYTE = re.compile(rb'[^ -~]|["\\]')


def build_export_files(model: Model) -> dict[str, bytes]:
    """Return the files of ``export``, by name. Raise `InputError` if `model` is nonlinear."""
    coefficients = Formula.from_model(model).format_coefficients()
    parameters = {f"model${name}": value for name, value in _describe_model(model).items()}
    for index in range(len(model.domains)):
        prefix = f"model$domains[[{index + 1}]]"
        parameters |= {
            f"{prefix}${key}": value for key, value in _describe_domain(model, index).items()
        }
    # One line each: Rscript parses an incomplete statement again after every line.
    statements = [
        f"model <- list(domains = rep(list(list()), {len(model.domains)}))",
        *(f"{name} <- {_format_r_value(value)}" for name, value in parameters.items()),
    ]
    script = (files(__package__) / SCRIPT_NAME).read_text()
    script = script.replace(_PARAMETER_PLACEHOLDER, "\n".join(statements))
    return {"coefficients.tsv": coefficients, SCRIPT_NAME: script.encode()}


def _describe_model(model: Model) -> dict[str, Any]:
    task = model.task
    parameters: dict[str, Any] = {
        "fingerprint": model.fingerprint,
        "warnings": model.training_warnings,
        "task": task.name,
        "header": ["sample", *task.output_columns],
        "genes": model.genes,
        "symbols": IdentifierResolver.from_ids(model.genes).get_symbols(model.genes),
        "rejects_constant_values": len(model.genes) >= constant_values.MIN_GENE_COUNT,
        "ct_scale": model.preparation.ct_scale or "",
        "has_ct_range": model.domains[-1].scale.has_ct_range,
        "requires_linear_values": model.requires_linear_values,
        "ct_origins": CT_ORIGINS,
        "non_detect_pattern": f"^(?:{cycle_thresholds.NON_DETECT_TEXT.pattern})$",
        "control_pattern": f"^(?:{cycle_thresholds.CONTROL_SAMPLE.pattern})$",
    }
    if isinstance(task, SurvivalTask):
        parameters |= {"risk_groups": RISK_GROUPS, "cutoffs": task.cutoffs}
    elif isinstance(task, ClassificationTask):
        parameters |= {
            "header": _format_cells(["sample", "predicted", *task.output_columns]),
            "classes": _format_cells(task.classes),
            "threshold_shift": task.score_shift,
            "log_prior": task.threshold.compute_log_prior(task.score_count)
            if task.threshold
            else 0,
            "min_confidence": model.uncertain_below,
        }
    return parameters


def _describe_domain(model: Model, index: int) -> dict[str, Any]:
    """Return the parameters of domain `index`, with R's 1-based indices and column-major order."""
    formula = Formula.from_model(model, index)
    domain = formula.domain
    preprocessor = domain.preprocessor
    normalization = preprocessor.normalization
    gene_indices = np.arange(len(domain.columns))
    typical_missing_fraction = preprocessor.typical_missing_fraction
    parameters = {
        "columns": domain.columns + 1,
        "intercepts": formula.intercepts,
        "weights": formula.weights.T,
        "log": normalization.log,
        "divisors": normalization.levels,
        "pseudocount": normalization.pseudocount,
        "linear_threshold": normalization.linear_threshold,
        "per_sample": normalization.per_sample,
        "depends_on_other_genes": normalization.depends_on_other_genes,
        "is_reference": np.isin(gene_indices, gene_indices[preprocessor.reference_columns]),
        "has_gene_levels": preprocessor.has_gene_levels,
        "conversion": preprocessor.conversion,
        "mean": preprocessor.mean,
        "sd": preprocessor.sd,
        "abundance": preprocessor.abundance,
        "max_uncorrected_fraction": 0
        if normalization.log == "panel"
        else typical_missing_fraction + MISSING_FRACTION_TOLERANCE,
        "max_missing_importance": 1 - MIN_COVERAGE + typical_missing_fraction,
        "importance": domain.importance,
        "top_genes": domain.top_genes + 1,
        "low": domain.ranges.low,
        "high": domain.ranges.high,
        "margin": domain.ranges.margin,
        "max_outlier_count": get_max_outlier_count(domain),
        "checked_genes": domain.checked_genes + 1,
        "min_checked_count": min(len(domain.checked_genes), MIN_ARRAY_GENES) / 2,
        "minimum_range": domain.scale.minimum_range,
        "maximum_range": domain.scale.maximum_range,
        "unseen_linearity": [] if domain.scale.has_both_scales else [not domain.scale.is_linear],
        "center": domain.novelty.scaler.mean,
        "factors": domain.novelty.scaler.factor,
        "basis": domain.novelty.basis.T,
        "error_limits": domain.novelty.limits,
    }
    if preprocessor.conversion == "ranks":
        gene_order, quantiles = preprocessor.rank_template
        parameters |= {"gene_order": gene_order + 1, "quantiles": quantiles}
    task = model.task
    if isinstance(task, RegressionTask):
        parameters["interval_offsets"] = task.interval_offsets[index] or (math.nan, math.nan)
    elif isinstance(task, SurvivalTask):
        fractions, hazards = (
            task.baselines[index].T if len(task.baselines[index]) else (math.nan,) * 2
        )
        parameters |= {"cohort_fractions": fractions, "baseline_hazards": hazards}
    return parameters


def _format_cells(values: list[Any]) -> list[str]:
    """Return `values` as ``predict`` writes them in its table."""
    return [format_tsv([value], []).decode().removesuffix("\n") for value in values]


def _format_r_value(value: Any) -> str:
    """Return `value` as an R literal in ASCII. A string holds its UTF-8 bytes in any locale."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.ravel().tolist()
    match value:
        case str():
            text = _UNSAFE_BYTE.sub(lambda match: rb"\%03o" % match[0][0], value.encode())
            return f'"{text.decode()}"'
        case bool():
            return str(value).upper()
        case int() | float():
            return repr(value).replace("inf", "Inf") if not math.isnan(value) else "NA"
        case Mapping():
            entries = (f"{name} = {_format_r_value(item)}" for name, item in value.items())
            return f"c({', '.join(entries)})"
        case _:
            return f"c({', '.join(map(_format_r_value, value))})"
