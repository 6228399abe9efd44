"""The report sections of a classification task. This module satisfies `TaskReport`."""

from collections.abc import Mapping

from ray_micro.report.classification.accuracy_figures import (
    draw_assessment_figures,
    draw_validation_figures,
)
from ray_micro.report.classification.clinical_utility import (
    list_operating_points,
)
from ray_micro.report.classification.conclusions import describe_batch_association
from ray_micro.report.classification.findings import (
    build_class_table,
    describe_genes,
    describe_target,
    summarize_assessment,
    summarize_validation,
)
from ray_micro.report.classification.methods_text import (
    describe_assessment_methods,
    describe_gene_methods,
    describe_target_distribution,
    describe_validation_methods,
)
from ray_micro.report.classification.metrics_json import (
    serialize_assessment,
    serialize_target,
    serialize_validation,
)
from ray_micro.report.classification.study_figures import draw_study_figures
from ray_micro.report.components.formatting import format_percent as format_primary_metric

MODEL_NOUN = "classifier"
FOOTNOTE = (
    "Unless a prevalence is stated with it, a probability in this report assumes equal class "
    "priors: where a class is rare, its true probability is lower."
)
METRIC_LABELS: Mapping[str, str] = {"balanced_accuracy": "Balanced accuracy", "auc": "AUC"}

__all__ = [
    "FOOTNOTE",
    "METRIC_LABELS",
    "MODEL_NOUN",
    "build_class_table",
    "describe_assessment_methods",
    "describe_batch_association",
    "describe_gene_methods",
    "describe_genes",
    "describe_target",
    "describe_target_distribution",
    "describe_validation_methods",
    "draw_assessment_figures",
    "draw_study_figures",
    "draw_validation_figures",
    "format_primary_metric",
    "list_operating_points",
    "serialize_assessment",
    "serialize_target",
    "serialize_validation",
    "summarize_assessment",
    "summarize_validation",
]
