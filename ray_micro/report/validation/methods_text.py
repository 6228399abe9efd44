"""The methods sentences on the analyses of an external validation."""

from ray_micro.report.analyses.incremental_value import describe_covariate_methods
from ray_micro.report.components.formatting import format_count, format_percent, join_with_and
from ray_micro.workflow.validate import Validation

_CALIBRATION_METHODS = {
    "classification": (
        "The calibration slope is that of a logistic regression on the predicted log odds of {}, "
        "and the intercept that of the same regression with the slope fixed at 1, with Wald CIs."
    ),
    "regression": (
        "The calibration slope is that of a linear regression of the observed on the predicted "
        "{}, and the intercept is their mean difference."
    ),
    "survival": "The calibration slope is the coefficient of the risk score in a Cox model.",
}


def describe_analyses(validation: Validation) -> list[str]:
    """Describe each analysis that `validation` has a result of."""
    diagnostics = validation.diagnostics
    sentences = []
    if (patient_count := validation.samples.patient_count) < len(validation.rows):
        sentences.append(
            f"CIs were clustered by patient ({format_count(patient_count, 'patient')})."
        )
    if diagnostics.discrimination and diagnostics.discrimination.name == "auc":
        sentences.append("The CI of the AUC is Wilson's, with DeLong's variance.")
    if calibration := diagnostics.calibration:
        task_name = validation.model.task.name
        sentences.append(_CALIBRATION_METHODS[task_name].format(calibration.outcome))
        if task_name == "survival" and calibration.overall:
            sentences.append(
                "The intercept is the logarithm of the Kaplan-Meier risk of "
                f"{calibration.outcome} over the mean predicted risk."
            )
        if calibration.overall and calibration.overall.n < len(validation.rows):
            samples = format_count(calibration.overall.n, "sample")
            sentences.append(f"Calibration was assessed on the {samples} with such a prediction.")
    if curves := diagnostics.decision_curves:
        prevalence = format_percent(curves[0].prevalence) if len(curves) == 1 else "each class"
        sentences.append(
            "Net benefit was computed by decision curve analysis (Vickers and Elkin, 2006), at the "
            f"prevalence of {prevalence}."
        )
    score = "the model's fixed score, and both were cross-validated on these samples"
    sentences += describe_covariate_methods(validation.incremental_value, score)
    if validation.subgroups:
        sentences.append(
            f"Subgroups of {join_with_and(validation.subgroups)} were scored separately. Where "
            "two could be compared, heterogeneity was tested by Cochran's Q, with standard errors "
            "from the CIs and no correction for multiple tests."
        )
    if baseline := validation.baseline:
        sentences.append(
            f"The model was compared with a baseline model ({baseline.method}, fingerprint "
            f"{baseline.fingerprint}) on {format_count(baseline.n_samples, 'sample')}, by a "
            "jackknife of their paired difference over patients."
        )
    return sentences
