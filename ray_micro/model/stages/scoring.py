"""Stage 4: compute the scores of each source, and blend them by their weights."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ray_micro.arrays import Floats
from ray_micro.methods.classifiers.portable import compute_profile_residuals
from ray_micro.model.conformity.detector import Conformity
from ray_micro.model.domain.domain_model import DomainModel
from ray_micro.model.stages.context import InferenceContext
from ray_micro.model.stages.domain_weights import DomainWeights
from ray_micro.model.stages.harmonization import HarmonizedSample
from ray_micro.model.stages.outlier_influence import InfluentialOutlier, find_influential_outliers
from ray_micro.model.stages.transfer import compute_transfer_terms


class DomainTerm(NamedTuple):
    """One domain's `weight` in a sample's scores, and the normalized `values` that it scored."""

    weight: float
    domain: DomainModel
    values: Floats


class ScoredSample(NamedTuple):
    """A sample's scores, and the terms that they are the weighted sum of.

    Attributes
    ----------
    scores
        Shape (n_outputs,), including `Task.score_shift`.
    gene_terms
        The terms that no domain gives, by gene: (n_outputs, n_model_genes), or None.
    """

    sample: HarmonizedSample
    scores: Floats
    domain_terms: list[DomainTerm]
    gene_terms: Floats | None
    influential_outlier: InfluentialOutlier | None

    @property
    def is_transferred(self) -> bool:
        """Whether it has the transfer scores, as a sample from another platform does."""
        return not self.domain_terms

    @property
    def conformity(self) -> Conformity | None:
        """None if `sample` may be from another platform, or the detector lacks its class."""
        sample = self.sample
        detector = sample.domain.conformity
        if not detector or not sample.is_in_range:
            return None
        lacks_classes = len(detector.classes) < len(self.scores)
        if lacks_classes and self.scores.argmax() not in detector.classes:
            return None
        conformity = sample.domain_batches[sample.domain_index].conformity[sample.row]
        if conformity and (sample.is_in_distribution or conformity.is_marker_specific):
            return conformity
        return None


def compute_scores(
    samples: Sequence[HarmonizedSample], weights: Sequence[DomainWeights], context: InferenceContext
) -> list[ScoredSample]:
    """Score `samples`, which are rows of one harmonized batch, with their `weights`."""
    if not samples:
        return []
    batches = samples[0].domain_batches
    domain_samples = [
        sample
        for sample, sample_weights in zip(samples, weights, strict=True)
        if sample_weights.transfer != "always"
    ]
    domain_scores = np.zeros((len(batches), len(batches[0].values), len(batches[0].domain.bias)))
    if domain_samples:  # All rows are scored, so that no rounding depends on which are transferred.
        for scores, batch in zip(domain_scores, batches, strict=True):
            scores[:] = batch.domain.compute_scores(batch.values) + context.task.score_shift
    outliers = find_influential_outliers(domain_samples, domain_scores, context)
    return [
        _score_sample(
            sample, sample_weights, domain_scores[:, sample.row], outliers.get(sample.row), context
        )
        for sample, sample_weights in zip(samples, weights, strict=True)
    ]


def _score_sample(
    sample: HarmonizedSample,
    weights: DomainWeights,
    domain_scores: Floats,
    outlier: InfluentialOutlier | None,
    context: InferenceContext,
) -> ScoredSample:
    """Score one sample, given its `domain_scores` of shape (n_domains, n_outputs)."""
    values = sample.values
    scores = domain_scores[sample.domain_index]
    if outlier and outlier.is_excluded:
        values = outlier.reduced_values
        scores = outlier.reduced_scores
    scored = ScoredSample(sample, scores, [DomainTerm(1, sample.domain, values)], None, outlier)
    if sample.domain.blend_weight < 1 and weights.transfer != "always":
        scored = _blend_platforms(scored, weights, domain_scores, context)
    if weights.transfer == "never":
        return scored
    assert context.portable
    assert sample.portable_values is not None
    terms = compute_transfer_terms(sample.portable_values, context.portable, context.domains)
    transfer_scores = terms.sum(axis=1) + context.task.score_shift
    if weights.transfer == "always" or (
        transfer_scores.argmax() != scored.scores.argmax()
        and context.task.compute_confidence(transfer_scores) >= context.min_confidence
    ):
        return ScoredSample(sample, transfer_scores, [], terms, outlier)
    if weights.transfer == "as_limit":
        return _limit_confidence(scored, terms.sum(axis=1), context.task.score_shift)
    return scored


def _limit_confidence(scored: ScoredSample, limit: Floats, shift: Floats | float) -> ScoredSample:
    """Shrink the scores, net of `shift`, to at most the top margin of the scores `limit`."""
    scores = scored.scores - shift
    margin, max_margin = np.diff(np.sort([scores, limit]))[:, -1]
    if margin <= max_margin:
        return scored
    factor = max_margin / margin
    return scored._replace(
        scores=factor * scores + shift,
        domain_terms=[term._replace(weight=factor * term.weight) for term in scored.domain_terms],
        gene_terms=None if scored.gene_terms is None else factor * scored.gene_terms,
    )


def _blend_platforms(
    scored: ScoredSample, weights: DomainWeights, domain_scores: Floats, context: InferenceContext
) -> ScoredSample:
    """Average the scores of one training platform with what all the platforms have learned."""
    sample = scored.sample
    if context.portable is None or sample.portable_values is None:
        return scored
    shift = context.task.score_shift
    shared_weight = 1 - sample.domain.blend_weight
    contrast = context.portable.compute_contrast(~np.isnan(sample.portable_values))
    portable_terms, _ = context.portable.compute_terms(sample.portable_values, contrast.weights)
    portable_terms *= context.portable.compute_gain(contrast)
    gene_terms = shared_weight * weights.portable_weight * portable_terms
    shared_scores = weights.portable_weight * (portable_terms.sum(axis=1) + shift)
    terms = [scored.domain_terms[0]._replace(weight=sample.domain.blend_weight)]
    for index, weight in weights.domain_weights.items():
        domain = context.domains[index]
        values = sample.domain_batches[index].values[sample.row]
        scores = domain_scores[index]
        if domain.scale.is_log_ratio:
            values = _substitute_gene_means(values, domain.preprocessor.mean)
            scores = domain.compute_scores(values[None])[0] + shift
        shared_scores += weight * scores
        terms.append(DomainTerm(shared_weight * weight, domain, values))
    scores = scored.scores + shared_weight * (shared_scores - scored.scores)
    return scored._replace(scores=scores, domain_terms=terms, gene_terms=gene_terms)


def _substitute_gene_means(values: Floats, means: Floats) -> Floats:
    """Return `means` plus the residuals of one sample's `values` regressed on them.

    The means of log ratios depend on one lab's reference RNA. Another platform lacks them, which
    would bias all its predictions in one direction.
    """
    residuals, _ = compute_profile_residuals(values, means)
    return np.where(np.isnan(values), np.nan, means + residuals)
