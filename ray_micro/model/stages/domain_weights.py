"""Stage 3: decide whether a sample needs cross-platform transfer, and weight the domains."""

from typing import Literal, NamedTuple

import numpy as np

from ray_micro.model.domain.preprocessor import MISSING_FRACTION_TOLERANCE
from ray_micro.model.stages.harmonization import HarmonizedSample

MAX_COVERED_MISSINGNESS = 0.5  # the missingness ratio up to which a domain has its full weight


class DomainWeights(NamedTuple):
    """The sources of one sample's scores.

    Attributes
    ----------
    transfer
        Whether the transfer scores replace those of the nearest domain. With ``if_contradicted``
        they do if they confidently predict another class. ``as_limit`` is the same, and otherwise
        limits the confidence of the domain's scores to theirs.
    domain_weights
        In a model of several platforms, their weights beside the portable classifier, by index.
        They sum to at most a half, and the portable classifier has the remainder.
    """

    transfer: Literal["never", "if_contradicted", "as_limit", "always"]
    domain_weights: dict[int, float]

    @property
    def portable_weight(self) -> float:
        """The weight of the portable classifier."""
        return 1 - sum(self.domain_weights.values())


def compute_domain_weights(sample: HarmonizedSample) -> DomainWeights:
    """Return the weights for `sample`. Transfer requires that the portable classifier applies."""
    domain = sample.domain
    # A domain that keeps each sample's level needs it for the signal, which ranks cannot see.
    is_applicable = sample.is_in_distribution if domain.can_convert_units else sample.is_in_range
    # An adapted domain knows its lab's offsets, which the transfer scores do not.
    max_missingness = 1 if domain.is_adapted else MAX_COVERED_MISSINGNESS
    is_covered = is_applicable and sample.missingness.ratio <= max_missingness
    is_ambiguous = _has_ambiguous_platform(sample)
    is_native = is_covered and sample.is_in_distribution and not sample.is_converted
    is_native = is_native and not is_ambiguous
    if (is_native and domain.blend_weight == 1) or sample.portable_values is None:
        return DomainWeights("never", {})
    if not is_covered:
        return DomainWeights("always", {})
    weights = _compute_coverage_weights(sample) if domain.blend_weight < 1 else {}
    if is_ambiguous:
        return DomainWeights("as_limit", weights)
    return DomainWeights("never" if is_native else "if_contradicted", weights)


def _has_ambiguous_platform(sample: HarmonizedSample) -> bool:
    """Return whether `sample` lacks genes of a training domain of log ratios or z-scores.

    Such values look alike on every platform, so only the gene set can identify one.
    """
    domain = sample.domain
    if domain.is_adapted or not domain.scale.is_log_ratio:
        return False
    max_fraction = domain.preprocessor.typical_missing_fraction + MISSING_FRACTION_TOLERANCE
    return bool(sample.missing_mask.mean() > max_fraction)


def _compute_coverage_weights(sample: HarmonizedSample) -> dict[int, float]:
    batches = sample.domain_batches
    ratios = np.array([batch.compute_missingness(sample.row).ratio for batch in batches])
    coverage = np.clip((1 - ratios) / (1 - MAX_COVERED_MISSINGNESS), 0, 1)
    coverage *= [batch.domain.can_convert_units for batch in batches]
    weights = coverage.max() / 2 * coverage / (coverage.sum() or 1)
    return {index: weight for index, weight in enumerate(weights.tolist()) if weight}
