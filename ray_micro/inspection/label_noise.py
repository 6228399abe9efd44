"""Detects possibly mislabelled samples from their out-of-fold probabilities."""

from dataclasses import dataclass

import numpy as np

from ray_micro.metrics.classification import average_by_sample, compute_calls
from ray_micro.model_selection.evaluation import Evaluation
from ray_micro.study.study import Study

MIN_PROBABILITY_RATIO = 3  # of the predicted class to the labelled class


@dataclass(frozen=True)
class LabelIssue:
    """A sample whose `predicted` class is much more probable than its `label`.

    The field names are keys of ``metrics.json`` and columns of ``suspects.tsv``.
    """

    sample: str
    label: str
    predicted: str
    p_label: float
    p_predicted: float


def find_label_issues(study: Study, evaluation: Evaluation) -> list[LabelIssue]:
    """Return the issues by descending probability ratio; none unless `evaluation` beats chance."""
    if not evaluation.beats_chance:
        return []
    is_called = compute_calls(evaluation.probabilities) >= 0
    rows, probabilities = average_by_sample(
        evaluation.probabilities[is_called], evaluation.rows[is_called]
    )
    y = study.y[rows]
    label_probabilities = probabilities[np.arange(len(rows)), y]
    top_probabilities = probabilities.max(axis=1)
    return [
        LabelIssue(
            sample=study.data.samples[rows[index]],
            label=str(study.classes[y[index]]),
            predicted=str(study.classes[probabilities[index].argmax()]),
            p_label=float(label_probabilities[index]),
            p_predicted=float(top_probabilities[index]),
        )
        for index in np.argsort(label_probabilities / top_probabilities, kind="stable")
        if top_probabilities[index] >= MIN_PROBABILITY_RATIO * label_probabilities[index]
    ]
