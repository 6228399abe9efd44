"""The incremental value of expression over covariates: its sentences, figure and JSON record."""

from dataclasses import asdict
from typing import Any

from ray_micro.inspection.incremental_value import IncrementalValue
from ray_micro.messages import format_truncated_list
from ray_micro.report.components.figure import Figure, ForestRow, draw_forest_plot
from ray_micro.report.components.formatting import format_interval, join_with_and
from ray_micro.report.components.tables import format_tsv

MIN_RELEVANT_GAIN = 0.02
MAX_LISTED_COVARIATES = 8
_METRIC_LABELS = {"auc": "AUC", "c_index": "concordance", "r2": "R\xb2"}
_REGRESSION_NAMES = {"auc": "logistic", "c_index": "Cox", "r2": "linear"}
_MODEL_LABELS = {"clinical": "Covariates alone", "expression": "Expression alone", "both": "Both"}


def describe_incremental_value(value: IncrementalValue | None) -> list[str]:
    """State whether expression improves on the covariates, unless `value` is None."""
    if value is None:
        return []
    low, high = value.gain_interval
    if value.adds_value:
        conclusion = "adds"
    elif high < MIN_RELEVANT_GAIN:
        conclusion = "adds little or nothing"
    else:
        conclusion = "is not shown to add"
    covariates = format_truncated_list(value.missing, MAX_LISTED_COVARIATES)
    metric = _METRIC_LABELS[value.metric] + (" within batches" if value.within_batches else "")
    adjusted = ""
    if effect := value.adjusted_effect:
        interval = format_interval(effect.interval, "{:.3g}".format)
        adjusted = (
            f": the adjusted {effect.name.replace('_', ' ')} is {effect.value:.3g} (95% CI "
            f"{interval}) per standard deviation of the score"
        )
    return [
        f"Expression {conclusion} to {covariates}{adjusted}. "
        f"The {metric} is {value.values['clinical']:.2f} "
        f"from the covariates alone, {value.values['expression']:.2f} from expression alone and "
        f"{value.values['both']:.2f} from both: a gain of {value.gain:+.2f} "
        f"(95% CI {low:+.2f} to {high:+.2f})."
    ]


def describe_covariate_methods(
    value: IncrementalValue | None, score_description: str, *, is_external: bool = True
) -> list[str]:
    """Return the methods sentences. The joint model adds the score of `score_description`."""
    if value is None:
        return []
    test = "DeLong's method" if value.metric == "auc" else "a paired jackknife"
    sentences = [
        f"The covariates ({join_with_and(value.missing)}) entered a ridge "
        f"{_REGRESSION_NAMES[value.metric]} regression, with numeric ones as normal scores and "
        "their squares, and missing values as indicator variables. The joint model added "
        f"{score_description}. The gain in {_METRIC_LABELS[value.metric]} was tested by {test}, "
        "clustered by patient."
    ]
    if value.adjusted_effect:
        subject = "Added value was decided by" if is_external else "The adjusted hazard ratio has"
        sentences.append(
            f"{subject} the Wald CI of the score in the same joint regression, without a penalty "
            "and on all samples with a prediction."
        )
    return sentences


def draw_incremental_value(value: IncrementalValue | None) -> list[Figure]:
    """Draw the three models' estimates, unless `value` is None."""
    if value is None:
        return []
    rows = [ForestRow(name, entry, *value.intervals[name]) for name, entry in value.values.items()]
    *single_rows, joint_row = (row._replace(label=_MODEL_LABELS[row.label]) for row in rows)
    label = _METRIC_LABELS[value.metric]
    plot = draw_forest_plot(
        single_rows,
        value.baseline,
        label[0].upper() + label[1:],
        percent=False,
        summary_rows=[joint_row],
    )
    caption = (
        "Three models on the same folds, with 95% CIs. The gain is a paired difference, so it can "
        "be significant although the CIs overlap. The dashed line is chance."
    )
    tsv = format_tsv(["model", value.metric, "low", "high"], rows)
    return [Figure("covariates", "Incremental value", caption, plot, tsv)]


def serialize_incremental_value(value: IncrementalValue | None) -> dict[str, Any] | None:
    """Return the entry ``covariates`` of ``metrics.json``, whose values are keyed by the metric."""
    if value is None:
        return None
    record = asdict(value)
    return {value.metric: record.pop("values"), **record}
