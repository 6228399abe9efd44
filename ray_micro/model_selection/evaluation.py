"""Pool the outer folds' predictions into cross-validated metrics."""

from __future__ import annotations  # so that signatures can be shown without loading pandas

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ray_micro.arrays import Floats, Ints
from ray_micro.messages import Message, format_truncated_list
from ray_micro.metrics.by_batch import BatchCheck
from ray_micro.metrics.classification import (
    ClassificationMetrics,
    average_by_sample,
    compute_calls,
)
from ray_micro.metrics.operating_point import OperatingPoint, compute_operating_point
from ray_micro.model.predictions import Predictions, Status, format_columns
from ray_micro.model_selection.cross_validation import CrossValidationResult
from ray_micro.model_selection.splits import Split
from ray_micro.study.finding import StudyFinding
from ray_micro.study.study import Study
from ray_micro.tasks.base import Estimate, Population, Target, Task
from ray_micro.tasks.classification import as_classification
from ray_micro.training.model_builder import get_uncertain_below
from ray_micro.training.trainer import Trainer

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, kw_only=True, repr=False)
class BaseEvaluation:
    """The held-out predictions of any task: one per sample in each repeat.

    Attributes
    ----------
    rows, repeat, fold
        Each prediction's row of X, and the split that tested it. All count from 0.
    y_true, outputs
        Each prediction's target, as `task` encodes it, and the pooled outputs of the folds' models.
    group, batch
        The annotation that identifies the patients, and the check of the batches, if any.
    findings
        The faults that the study checks found, such as a confounder.
    """

    task: Task
    method: str
    engine: str
    samples: Sequence[str]
    rows: Ints
    repeat: Ints
    fold: Ints
    y_true: Target
    outputs: Any
    status: list[Status]
    reason: list[str]
    group: str | None = None
    batch: Any = None
    notes: tuple[str, ...] = ()
    findings: tuple[StudyFinding, ...] = ()

    @property
    def estimate(self) -> Estimate:
        """The primary metric, with any batches pooled."""
        return self.task.get_primary_estimate(self)

    @property
    def estimates(self) -> list[Estimate]:
        """The primary metric in a new cohort, within cohorts and pooled, where it is defined."""
        pooled = self.estimate
        by_population: dict[Population, Any] = {
            "new_cohort": self.batch and self.batch.left_out,
            "within_cohort": self.batch and self.batch.within,
            "pooled": pooled,
        }
        return [
            Estimate(
                pooled.name,
                entry.value,
                entry.interval,
                entry.baseline,
                population,
                self.batch.prediction_interval if population == "new_cohort" else None,
            )
            for population, entry in by_population.items()
            if entry
        ]

    @property
    def primary_estimate(self) -> Estimate:
        """The first of `estimates`, which every interface leads with."""
        return self.estimates[0]

    @property
    def beats_chance(self) -> bool:
        """Whether the whole 95% CI is above chance. With batches, their check decides.

        It is false if one of the `findings` invalidates the estimate.
        """
        if any(finding.invalidates_estimate for finding in self.findings):
            return False
        return bool((self.batch or self.estimate).beats_chance)

    def to_columns(self) -> dict[str, Sequence[Any]]:
        """Return the held-out predictions by column. Repeats and folds count from 1."""
        return {
            "sample": [self.samples[row] for row in self.rows],
            "repeat": (self.repeat + 1).tolist(),
            "fold": (self.fold + 1).tolist(),
            **self.task.to_target_columns(self.y_true),
            **self._format_outputs(),
            "status": self.status,
            "reason": self.reason,
        }

    def to_frame(self) -> pd.DataFrame:
        """Return the held-out predictions, as in ``folds.tsv``."""
        import pandas as pd

        return pd.DataFrame(self.to_columns())

    def __repr__(self) -> str:
        estimate = self.estimate
        low, high = estimate.interval
        text = f"{estimate.name.replace('_', ' ')} {estimate.value:.3f} ({low:.3f} to {high:.3f})"
        return f"Evaluation({self.method}: {text}, {len(self.samples):,} samples)"

    def _format_outputs(self) -> dict[str, list[Any]]:
        return format_columns({name: self.outputs[name] for name in self.task.output_columns})


@dataclass(frozen=True, kw_only=True, repr=False)
class ScalarEvaluation(BaseEvaluation):
    """The evaluation of a `ScalarTask`. The fields of `metrics` are also its attributes."""

    metrics: Any

    @property
    def refused(self) -> float:
        """The fraction of the predictions that were refused."""
        return self.status.count("refused") / len(self.status)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("metrics"), name)


@dataclass(frozen=True, kw_only=True, repr=False)
class Evaluation(BaseEvaluation, ClassificationMetrics):
    """A classifier's metrics, and the held-out predictions behind them.

    Attributes
    ----------
    probabilities, decision_scores
        The output of the fold's `Model.classify`, with `probabilities` for equal priors. A refused
        sample has NaN.
    operating_point
        The metrics of the positive class, if one was named.
    """

    classes: list[Any]
    probabilities: Floats
    decision_scores: Floats
    batch: BatchCheck | None = None
    operating_point: OperatingPoint | None = None

    @property
    def predicted(self) -> list[Any]:
        """Each prediction's class, or None where the sample was refused."""
        calls = compute_calls(self.decision_scores)
        return [None if call < 0 else self.classes[call] for call in calls]

    def compute_sample_accuracy(self) -> tuple[Ints, Floats]:
        """Return the tested rows, and the fraction of each one's predictions that are correct."""
        return average_by_sample(compute_calls(self.decision_scores) == self.y_true, self.rows)

    def _format_outputs(self) -> dict[str, list[Any]]:
        columns = zip(self.task.output_columns, self.probabilities.T.tolist(), strict=True)
        return {"predicted": self.predicted, **dict(columns)}


def pool_fold_results(
    trainer: Trainer, result: CrossValidationResult[Any], split_notes: Sequence[str] = ()
) -> list[Any]:
    """Return an `Evaluation`, or else a `ScalarEvaluation`, for each method of the plan."""
    study = trainer.study
    task = study.task
    splits = result.splits
    rows = np.concatenate([split.test for split in splits])
    test_sizes = [len(split.test) for split in splits]
    notes = [*study.notes, *split_notes, *task.get_notes(study.y, study.groups)]
    evaluations = []
    for method, fold_results in zip(trainer.plan.methods, result.fold_results, strict=True):
        fold_predictions = [fold_result.predictions for fold_result in fold_results]
        held_out = BaseEvaluation(
            task=task,
            method=method.name,
            engine=trainer.engine.name,
            samples=study.data.samples,
            rows=rows,
            repeat=np.repeat([split.repeat for split in splits], test_sizes),
            fold=np.repeat([split.fold for split in splits], test_sizes),
            y_true=study.y[rows],
            outputs=task.concatenate_outputs(fold_predictions),
            status=[status for fold in fold_predictions for status in fold.status],
            reason=[reason for fold in fold_predictions for reason in fold.reason],
            group=study.group,
            notes=(*notes, *_describe_refusals(fold_predictions)),
        )
        evaluations.append(
            add_metrics(trainer, held_out, _compute_training_size_ratio(study, splits))
        )
    return evaluations


def add_metrics(trainer: Trainer, held_out: BaseEvaluation, training_size_ratio: float = 1) -> Any:
    """Return the `Evaluation` or `ScalarEvaluation` of the predictions in `held_out`."""
    study = trainer.study
    outputs = held_out.outputs
    metrics = study.task.compute_metrics(
        outputs,
        held_out.rows,
        study.y,
        study.groups,
        uncertain_below=get_uncertain_below(trainer.plan, study.task),
        cross_validated=True,
        training_size_ratio=training_size_ratio,
    )
    shared_fields = {field.name: getattr(held_out, field.name) for field in fields(BaseEvaluation)}
    if not isinstance(metrics, ClassificationMetrics):
        return ScalarEvaluation(**shared_fields, metrics=metrics)
    calls = compute_calls(outputs.decision_probabilities)
    return Evaluation(
        **shared_fields,
        **vars(metrics),
        classes=study.classes,
        probabilities=outputs.balanced_probabilities,
        decision_scores=outputs.decision_probabilities,
        operating_point=evaluate_operating_point(study, calls, held_out.rows),
    )


def evaluate_operating_point(study: Study, calls: Ints, rows: Ints) -> OperatingPoint | None:
    """Score the held-out `calls` of the samples `rows`, if the user named a positive class."""
    if not (target := as_classification(study.task).operating_target):
        return None
    point = compute_operating_point(
        str(study.classes[target.positive_index]),
        target.positive_index,
        calls,
        rows,
        study.y,
        study.groups,
        prevalence=target.prevalence,
        cross_validated=True,
    )
    return point and replace(point, target=target.constraint or None)


def _compute_training_size_ratio(study: Study, splits: Sequence[Split]) -> float:
    """Return the final model's sample count over a fold's, without one sample per stratum."""
    if len(np.unique(np.concatenate([split.test for split in splits]))) < len(study.y):
        return 1  # a custom holdout split, whose own model is the one to estimate
    fold_size = np.mean([len(split.train.rows) - split.train.stratum_count for split in splits])
    return (len(study.y) - len(np.unique(study.strata))) / max(float(fold_size), 1.0)


def _describe_refusals(fold_predictions: Sequence[Predictions]) -> list[Message]:
    reasons = {
        sample: reason
        for fold in fold_predictions
        for sample, status, reason in zip(fold.samples, fold.status, fold.reason, strict=True)
        if status == "refused"
    }
    if not reasons:
        return []
    refused_count = len(reasons)
    sample_ids = format_truncated_list(reasons)
    first_id = format_truncated_list(list(reasons)[:1])
    first_reason = next(iter(reasons.values())).rstrip(".")
    effect = "counted as wrong" if fold_predictions[0].classes else "scored as average samples"
    return [
        Message(
            t"Refused when held out, and {effect}: {refused_count:,} ({sample_ids}). "
            t"For {first_id}, the reason was: {first_reason}.",
            code="refused_in_cross_validation",
        )
    ]
