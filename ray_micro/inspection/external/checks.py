"""Explain a poor external result: reversed outcomes, or scores that are shifted in this lab."""

from math import log

from ray_micro.inspection.external.samples import Diagnostics, ScoredSamples
from ray_micro.messages import Message, format_truncated_list
from ray_micro.study.finding import StudyFinding
from ray_micro.tasks.scalar import ScalarTask

MIN_CENTERING_GAIN = 0.05  # in the primary metric
MAX_RISK_RATIO = 1.25  # of observed and expected risk, either way: the usual equivalence margin
_ADAPTATION_ADVICE = (
    "Run ray-micro adapt on some of this lab's samples and their outcomes (more of them, if the "
    "model was already adapted to it), and validate the adapted model on the others."
)


def check_predictions(samples: ScoredSamples, diagnostics: Diagnostics) -> list[StudyFinding]:
    """Return at most one finding, which then decides the verdict."""
    finding = _check_direction(diagnostics) or _check_shift(samples, diagnostics)
    return [finding] if finding else []


def _check_direction(diagnostics: Diagnostics) -> StudyFinding | None:
    if swapped_labels := diagnostics.swapped_labels:
        pairs = format_truncated_list(
            f"{label} as {match}" for label, match in swapped_labels.items()
        )
        template = (
            t"The labels may be swapped: the model ranks {pairs}, significantly better than "
            t"chance. Check the sample table. To rename labels, use --classes NEW=OLD."
        )
        message = Message(template, code="swapped_labels")
        return StudyFinding(message, {"labels": swapped_labels})
    estimate = diagnostics.discrimination
    if estimate and estimate.interval[1] < estimate.baseline:
        text = (
            "The predictions are ranked in reverse of the outcome, significantly worse than "
            "chance. Check that the outcome is coded as it was in training."
        )
        message = Message(text, code="reversed_outcome")
        return StudyFinding(message)
    return None


def _check_shift(samples: ScoredSamples, diagnostics: Diagnostics) -> StudyFinding | None:
    """Find scores that discriminate, but whose offset makes the calls or the risks wrong."""
    estimate = samples.estimate_metric()
    if not (estimate and diagnostics.discrimination and diagnostics.discrimination.beats_chance):
        return None
    if diagnostics.centered_outputs is not None:
        loss = samples.compare_with(diagnostics.centered_outputs)
        if not loss or -loss.value < MIN_CENTERING_GAIN:
            return None
        if estimate.beats_chance and not loss.is_significant:
            return None
        figures = {f"centered_{estimate.name}": estimate.value - loss.value}
    else:
        calibration = diagnostics.calibration
        if not (calibration and calibration.intercept and calibration.intercept_interval):
            return None
        low, high = calibration.intercept_interval
        if abs(calibration.intercept) < log(MAX_RISK_RATIO) or low <= 0 <= high:
            return None
        figures = {"intercept": calibration.intercept}
    unit = ", or an outcome in another unit," if isinstance(samples.task, ScalarTask) else ""
    template = (
        t"The model ranks these samples better than chance, but its predictions are shifted, as a "
        t"change of lab, platform or population{unit} can cause. {_ADAPTATION_ADVICE}"
    )
    return StudyFinding(Message(template, code="shifted_scores"), figures)
