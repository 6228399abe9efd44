"""Test whether a prediction depends on one value outside its training range."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ray_micro.arrays import Floats
from ray_micro.model.domain.domain_model import DomainModel
from ray_micro.model.stages.context import InferenceContext
from ray_micro.model.stages.harmonization import HarmonizedSample
from ray_micro.model.stages.outliers import EXTREME_EXCESS_SD
from ray_micro.tasks.scalar import ScalarTask


class InfluentialOutlier(NamedTuple):
    """A value that a prediction depends on.

    Attributes
    ----------
    gene
        Its index among the genes of the sample's nearest domain.
    is_excluded
        The value is extreme and the other genes confidently disagree, so they decide.
    reduced_values, reduced_scores
        The sample's values and domain scores without it.
    """

    gene: int
    is_excluded: bool
    reduced_values: Floats
    reduced_scores: Floats


class _Candidate(NamedTuple):
    sample: HarmonizedSample
    gene: int
    excess_sd: float


def find_influential_outliers(
    samples: Sequence[HarmonizedSample], domain_scores: Floats, context: InferenceContext
) -> dict[int, InfluentialOutlier]:
    """Rescore `samples` without their most influential value, if that is out of range.

    `domain_scores` has shape (n_domains, n_rows, n_outputs). The result is keyed by row.
    """
    outliers = {}
    for domain_index, domain in enumerate(context.domains):
        candidates = [
            candidate
            for sample in samples
            if sample.domain_index == domain_index and sample.is_in_distribution
            if (candidate := _find_candidate(sample, domain))
        ]
        if not candidates:
            continue
        reduced_values = np.array([candidate.sample.values for candidate in candidates])
        genes = [candidate.gene for candidate in candidates]
        reduced_values[np.arange(len(candidates)), genes] = np.nan
        reduced_scores = domain.compute_scores(reduced_values) + context.task.score_shift
        for candidate, values, scores in zip(
            candidates, reduced_values, reduced_scores, strict=True
        ):
            row = candidate.sample.row
            full_scores = domain_scores[domain_index, row]
            if isinstance(context.task, ScalarTask):  # the value may be real, so it is kept
                if abs(scores[0] - full_scores[0]) > context.task.score_tolerance:
                    outliers[row] = InfluentialOutlier(candidate.gene, False, values, scores)
                continue
            is_same_call = scores.argmax() == full_scores.argmax()
            is_confident = context.task.compute_confidence(scores) >= context.min_confidence
            is_extreme = candidate.excess_sd > EXTREME_EXCESS_SD
            if not is_same_call or (is_extreme and not is_confident):
                is_excluded = bool(is_confident and is_extreme)
                outliers[row] = InfluentialOutlier(candidate.gene, is_excluded, values, scores)
    return outliers


def _find_candidate(sample: HarmonizedSample, domain: DomainModel) -> _Candidate | None:
    influence = domain.compute_influence(sample.values[domain.top_genes], domain.top_genes)
    gene = int(domain.top_genes[np.fmax(influence, 0).argmax()])
    excess = domain.ranges.compute_excess(gene, sample.values[gene])
    sd = domain.preprocessor.sd[gene]
    return _Candidate(sample, gene, excess / sd) if excess > 0 and sd > 0 else None
