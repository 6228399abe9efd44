"""Weigh each method's candidates by their out-of-fold scores."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ray_micro.arrays import Floats
from ray_micro.tasks.base import EnsembleWeights, Target, Task
from ray_micro.training.pipeline import Method
from ray_micro.training.plan import Plan


class InnerScores(NamedTuple):
    """Out-of-fold `scores` of shape (n_candidates, n_samples, n_scores), and their target."""

    task: Task
    scores: Floats
    y: Target


def compute_method_weights(plan: Plan, inner_scores: InnerScores) -> list[EnsembleWeights]:
    """Return the weights of each method of `plan`, from the scores of `plan.candidates`."""
    task, scores, y = inner_scores
    candidate_indices = {candidate: index for index, candidate in enumerate(plan.candidates)}
    ensembles = []
    for method in plan.methods:
        method_scores = scores[[candidate_indices[candidate] for candidate in method.candidates]]
        if method.minimizes_panel:
            ensemble = _compute_smallest_panel_weights(
                plan, method, InnerScores(task, method_scores, y)
            )
        else:
            ensemble = task.compute_candidate_weights(
                method_scores,
                y,
                is_ensemble=method.is_ensemble,
                pipeline_names=_list_pipeline_names(plan, method),
            )
        ensembles.append(ensemble)
    return ensembles


def _list_pipeline_names(plan: Plan, method: Method) -> list[str]:
    return [plan.pipelines[candidate.pipeline_index].name for candidate in method.candidates]


def _compute_smallest_panel_weights(
    plan: Plan, method: Method, inner_scores: InnerScores
) -> EnsembleWeights:
    """Apply the one-standard-error rule to the panel size.

    Candidates with smaller panels are included only if those are subsets of the selected one.
    """
    task, scores, y = inner_scores
    selector = plan.pipelines[method.candidates[0].pipeline_index].selector
    is_nested = selector is None or selector.has_nested_panels
    sizes = np.array([candidate.panel_size for candidate in method.candidates])
    masks = [sizes <= size if is_nested else sizes == size for size in np.unique(sizes)]
    names = np.array(_list_pipeline_names(plan, method))
    ensembles = [
        task.compute_candidate_weights(
            scores[mask], y, is_ensemble=method.is_ensemble, pipeline_names=names[mask].tolist()
        )
        for mask in masks
    ]
    best = min(ensembles, key=lambda ensemble: ensemble.loss)
    max_loss = best.loss + best.standard_error
    index = next(index for index, ensemble in enumerate(ensembles) if ensemble.loss <= max_loss)
    fractions = np.zeros(len(scores))
    fractions[masks[index]] = ensembles[index].fractions
    weights = np.zeros(len(scores))
    weights[masks[index]] = ensembles[index].weights
    return replace(ensembles[index], fractions=fractions, weights=weights)
