"""The inference pipeline: from raw values to the scores and status of each sample."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ray_micro.arrays import Floats
from ray_micro.model.checks import registry
from ray_micro.model.stages.context import InferenceContext
from ray_micro.model.stages.domain_weights import compute_domain_weights
from ray_micro.model.stages.harmonization import harmonize_samples
from ray_micro.model.stages.quality_control import is_refused, run_quality_checks
from ray_micro.model.stages.scoring import ScoredSample, compute_scores
from ray_micro.model.stages.status import SampleStatus, assign_status


class InferenceResult(NamedTuple):
    """The results of a batch, with one entry for each sample.

    Attributes
    ----------
    scores
        Shape (n_samples, n_outputs), including `Task.score_shift`. NaN for a refused sample.
    scored_samples
        None for a refused sample.
    """

    scores: Floats
    statuses: list[SampleStatus]
    scored_samples: list[ScoredSample | None]


@dataclass(frozen=True)
class InferencePipeline:
    """Runs the stages in order. No sample's result depends on another sample."""

    context: InferenceContext

    def run(self, raw_values: Floats) -> InferenceResult:
        """Score and check `raw_values`, shape (n_samples, n_model_genes)."""
        context = self.context
        input_checks = registry.load_checks(registry.INPUT_CHECKS)
        score_checks = registry.load_checks(registry.SCORE_CHECKS)

        samples = harmonize_samples(raw_values, context)
        flags = [run_quality_checks(input_checks, sample, context) for sample in samples]
        accepted_samples = [sample for sample in samples if not is_refused(flags[sample.row])]
        weights = [compute_domain_weights(sample) for sample in accepted_samples]

        scores = np.full((len(samples), len(context.domains[0].bias)), np.nan)
        scored_samples: list[ScoredSample | None] = [None] * len(samples)
        for scored in compute_scores(accepted_samples, weights, context):
            row = scored.sample.row
            flags[row] = run_quality_checks(score_checks, scored, context) + flags[row]
            if not is_refused(flags[row]):
                scores[row] = scored.scores
                scored_samples[row] = scored
        return InferenceResult(scores, list(map(assign_status, flags)), scored_samples)
