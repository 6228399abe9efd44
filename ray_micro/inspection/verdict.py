"""Decides the verdict: the headline conclusion that an estimate supports."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

from ray_micro.metrics.by_batch import BatchCheck
from ray_micro.tasks.base import Estimate

if TYPE_CHECKING:
    from ray_micro.model.metadata import VerdictRecord
    from ray_micro.model.model import Model
    from ray_micro.model_selection.evaluation import BaseEvaluation, Evaluation
    from ray_micro.tasks.base import Task

# Of the distance from chance to 1: a lower confidence limit below it is a weak result.
MIN_STRONG_MARGIN = 0.25
MAX_STATUS_FRACTION = 0.2  # of refused or unfamiliar samples, above which the headline names them


@dataclass(frozen=True)
class Verdict:
    """A conclusion and its severity. ``docs/report.md`` lists the headlines."""

    headline: str
    tone: Literal["good", "caution", "bad"]

    def add_caveat(self, caveat: str) -> Verdict:
        """Return a copy with `caveat` appended to the headline, and a tone of at best caution."""
        if self.tone == "good":
            return Verdict(f"{self.headline}, but {caveat}", "caution")
        return Verdict(f"{self.headline}, and {caveat}", self.tone)

    def to_record(self) -> VerdictRecord:
        """Return the form that `ModelMetadata` stores."""
        return {"headline": self.headline, "tone": self.tone}


def grade_estimate(estimate: Estimate) -> Verdict:
    """Compare `estimate` with its baseline. The metric must have a maximum of 1."""
    low, _ = estimate.interval
    if low > estimate.baseline:
        if (low - estimate.baseline) / (1 - estimate.baseline) < MIN_STRONG_MARGIN:
            return Verdict("Only weakly better than chance", "caution")
        return Verdict("Better than chance", "good")
    if estimate.value > (1 + estimate.baseline) / 2:
        return Verdict("Too few samples to rule out chance", "caution")
    return Verdict("No better than chance, on this evidence", "bad")


def has_signal(evaluation: BaseEvaluation) -> bool:
    """Return whether any population's estimate is graded above "no better than chance"."""
    return any(grade_estimate(estimate).tone != "bad" for estimate in evaluation.estimates)


def decide_verdict(task: Task, evaluation: Evaluation) -> Verdict:
    """Grade a cross-validation. If `evaluation.batch` is set, its estimates take precedence."""
    verdict = grade_estimate(task.get_primary_estimate(evaluation))
    if evaluation.batch:
        verdict = _grade_batch_check(evaluation.batch, evaluation.estimates)
    for finding in sorted(evaluation.findings, key=lambda entry: not entry.invalidates_estimate):
        if finding.invalidates_estimate and verdict.tone != "bad":
            verdict = Verdict(f"Cannot be judged: {finding.caveat}", "bad")
        elif finding.caveat:
            verdict = verdict.add_caveat(finding.caveat)
    if evaluation.refused > MAX_STATUS_FRACTION:
        verdict = verdict.add_caveat("many samples are refused")
    return verdict


def get_stored_verdict(model: Model) -> VerdictRecord:
    """Return the verdict from training. For a version 1 file, derive it from the stored metrics."""
    if model.metadata.verdict:
        return model.metadata.verdict
    if estimate := get_stored_estimate(model):
        return grade_estimate(estimate).to_record()
    return Verdict("Its accuracy was not estimated", "caution").to_record()


def get_stored_estimate(model: Model) -> Estimate | None:
    """Return the primary estimate from training, or the pooled one for a file before version 3."""
    if primary := model.metadata.primary_estimate:
        return replace(Estimate(**primary), interval=tuple(primary["interval"]))
    record = model.metadata.cross_validation
    return model.task.get_stored_estimate(record) if record else None


def _grade_batch_check(batch: BatchCheck, estimates: Sequence[Estimate]) -> Verdict:
    """Grade the primary estimate, or that within cohorts if only it is above chance."""
    by_population = {estimate.population: estimate for estimate in estimates}
    within = by_population.get("within_cohort")
    new_cohort = by_population.get("new_cohort")
    if not (within or batch.beats_chance):
        return Verdict("Cannot be judged: batch is confounded with class", "bad")
    verdict = grade_estimate(estimates[0])
    if within and within.beats_chance and not (new_cohort and new_cohort.beats_chance):
        verdict = grade_estimate(within)
        verdict = Verdict(f"{verdict.headline} within cohorts", verdict.tone)
        verdict = verdict.add_caveat("not shown to hold in a new batch")
    return verdict.add_caveat("batch is confounded with class") if batch.confounded else verdict
