"""The sentences under a verdict's headline, which state the estimates that it rests on."""

from typing import TYPE_CHECKING

from ray_micro.messages import format_truncated_list
from ray_micro.metrics.by_batch import BatchCheck
from ray_micro.metrics.classification import ClassificationMetrics
from ray_micro.report.components.formatting import (
    format_interval,
    format_percent,
    format_significance,
)
from ray_micro.report.components.summary import describe_estimate, describe_estimates

if TYPE_CHECKING:
    from ray_micro.model_selection.evaluation import Evaluation
    from ray_micro.workflow.validate import Validation

MIN_IMBALANCE_INFLATION = 0.05  # of accuracy over balanced accuracy, for the report to explain it
MIN_EXPLANATORY_REFUSAL_RATE = 0.1  # above it, refusals are given as the cause of a low estimate

_BELOW_CHANCE_EXPLANATION = (
    "The whole 95% CI is below chance, which no real signal produces. It happens without a signal "
    "if the values were centred or batch-corrected together, or if classes are matched in pairs: "
    "holding out a sample then biases the training set against it. Use the values from before "
    "that step, and declare any pairs as groups."
)
_REFUSAL_EXPLANATION = "Refused samples count as errors, which is why this can be below chance."


def describe_cross_validation_evidence(evaluation: Evaluation) -> list[str]:
    """State the estimates of `evaluation`, and what qualifies them."""
    sentences = describe_estimates(evaluation, "Balanced accuracy", format_percent)
    if evaluation.batch:
        sentences += _describe_batch_caveats(evaluation.batch)
    else:
        sentences.append(_describe_overall_accuracy(evaluation))
    if evaluation.balanced_accuracy_interval[1] < evaluation.chance:
        has_many_refusals = evaluation.refused > MIN_EXPLANATORY_REFUSAL_RATE
        sentences.append(_REFUSAL_EXPLANATION if has_many_refusals else _BELOW_CHANCE_EXPLANATION)
    return sentences


def describe_validation_evidence(validation: Validation) -> list[str]:
    """State the balanced and the overall accuracy of `validation`."""
    metrics = validation.metrics
    if metrics.auc is None:
        return [
            f"Accuracy is {format_percent(metrics.accuracy)} (95% CI "
            f"{format_interval(metrics.balanced_accuracy_interval)}), but all these samples are of "
            "one class, so a model that always predicted it would score 100%."
        ]
    return [
        describe_estimate(validation.estimate, "Balanced accuracy", format_percent),
        _describe_overall_accuracy(metrics),
    ]


def describe_batch_association(batch: BatchCheck) -> str:
    """State how well the batch alone predicts the class."""
    return (
        "The batch alone predicts the class with a balanced accuracy of "
        f"{format_percent(batch.alone)} (Cram\xe9r's V {batch.cramers_v:.2f}, "
        f"{format_significance(batch.p_value)})."
    )


def _describe_overall_accuracy(metrics: ClassificationMetrics) -> str:
    sentence = (
        f"Overall accuracy is {format_percent(metrics.accuracy)}, against a majority-class rate of "
        f"{format_percent(metrics.majority_rate)}."
    )
    is_inflated = metrics.accuracy > metrics.balanced_accuracy + MIN_IMBALANCE_INFLATION
    if is_inflated and not metrics.beats_chance:
        sentence += " It is inflated by class imbalance."
    return sentence


def _describe_batch_caveats(batch: BatchCheck) -> list[str]:
    sentences = []
    if not batch.within:
        sentences.append("No batch has two classes, so none can be scored.")
    for reason in dict.fromkeys(entry.unscored for entry in batch.batches if entry.unscored):
        names = (entry.name for entry in batch.batches if entry.unscored == reason)
        sentences.append(f"Not scored when left out, as {reason}: {format_truncated_list(names)}.")
    if batch.confounded or not batch.within:
        sentences.append(
            f"The pooled estimate may reflect a batch effect. {describe_batch_association(batch)}"
        )
    return sentences
