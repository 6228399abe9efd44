"""The classification-specific sentences of the methods paragraph."""

from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING

from ray_micro.metrics.intervals import FOLD_DEPENDENCE
from ray_micro.report.analyses.methods_text import describe_analysis_methods
from ray_micro.report.components.formatting import format_count
from ray_micro.tasks.classification import as_classification

if TYPE_CHECKING:
    from ray_micro.study.study import Study
    from ray_micro.tasks.operating_target import OperatingTarget
    from ray_micro.workflow.assessment import Assessment
    from ray_micro.workflow.train import TrainingRun
    from ray_micro.workflow.validate import Validation

_INTERVAL_DESCRIPTION = (
    "Balanced accuracy is the mean of the per-class sensitivities. Its 95% confidence interval "
    "(CI) combines per-class Wilson intervals, with continuity-corrected upper limits, by "
    "Newcombe's method"
)


def describe_target_distribution(study: Study) -> str:
    """Return the number of samples in each class."""
    counts = Counter(study.y.tolist())
    return _format_class_sizes((name, counts[index]) for index, name in enumerate(study.classes))


def describe_assessment_methods(study: Study, assessment: Assessment) -> list[str]:
    """Describe the CI of balanced accuracy, the threshold, and the batch check."""
    unit = "group" if study.groups.max() + 1 < len(study.y) else "sample"
    sentences = [
        f"{_INTERVAL_DESCRIPTION}, counting each {unit} once and dividing the effective sample "
        f"size by {FOLD_DEPENDENCE:g} for the dependence between folds.",
        "Its upper limit allows for the final model's larger training set.",
        "Classes were weighted equally, and a refused held-out sample counted as an error.",
    ]
    if target := as_classification(study.task).operating_target:
        sentences += _describe_operating_target(study, target)
    if batch := assessment.evaluation.batch:
        sentences.append(
            f"The association of class with {format_count(len(batch.batches), 'batch')} was tested "
            "by a chi-squared test. Where possible, each batch was predicted by a model trained "
            "without it (leave-one-cohort-out cross-validation), and balanced accuracy was "
            "computed within each batch and averaged."
        )
    return sentences + describe_analysis_methods(assessment)


def describe_gene_methods(run: TrainingRun) -> list[str]:
    """Describe the test of differential expression."""
    stratification = ", within batches" if run.study.batch else ""
    return [
        "Differential expression was tested by analysis of variance on each patient's mean"
        f"{stratification}, with the Benjamini-Hochberg false discovery rate."
    ]


def describe_validation_methods(validation: Validation) -> list[str]:
    """Describe which samples were scored, and the CI of balanced accuracy."""
    per_class = validation.metrics.per_class
    sizes = _format_class_sizes((name, entry.n) for name, entry in per_class.items())
    return [
        f"Metrics were computed on the {format_count(len(validation.rows), 'sample')} that had a "
        f"label among the model's classes ({sizes}) and were not used to fit it, including "
        "uncertain and unfamiliar ones. A refused sample counted as an error.",
        f"{_INTERVAL_DESCRIPTION}.",
    ]


def _describe_operating_target(study: Study, target: OperatingTarget) -> list[str]:
    positive = study.classes[target.positive_index]
    sentences = [f"The positive class was {positive}."]
    sentences += [
        f"The decision threshold for a {metric} of {100 * value:g}% for {positive} was chosen "
        "from the inner folds' out-of-fold predictions."
        for metric, value in target.constraint.items()
    ]
    if target.prevalence:
        sentences.append(
            "Predictive values and the final model's probabilities were adjusted by Bayes' rule to "
            f"a prevalence of {100 * target.prevalence:g}%, which changed no call."
        )
    return sentences


def _format_class_sizes(sizes: Iterable[tuple[object, int]]) -> str:
    return "; ".join(f"{name}, n = {size:,}" for name, size in sizes)
