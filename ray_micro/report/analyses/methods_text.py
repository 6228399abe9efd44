"""The methods sentences on the optional analyses of a cross-validation."""

from typing import TYPE_CHECKING

from ray_micro.report.analyses.incremental_value import describe_covariate_methods
from ray_micro.report.analyses.learning_curve import describe_learning_curve_methods

if TYPE_CHECKING:
    from ray_micro.workflow.assessment import Assessment


def describe_analysis_methods(assessment: Assessment) -> list[str]:
    """Describe the prediction interval, incremental value and learning curve, if any."""
    sentences = []
    if assessment.evaluation.primary_estimate.prediction_interval:
        sentences.append(
            "The 95% prediction interval for a new cohort is Student's, from the estimates in the "
            "left-out cohorts, and no narrower than their sampling error implies."
        )
    score = "the out-of-fold score of the expression model"
    sentences += describe_covariate_methods(assessment.incremental_value, score, is_external=False)
    return sentences + describe_learning_curve_methods(assessment.learning_curve)
