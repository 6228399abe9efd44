"""Score a sample from another platform or unit, whose per-gene offsets are unknown."""

from collections.abc import Sequence

import numpy as np

from ray_micro.arrays import Bools, Floats
from ray_micro.methods.classifiers.portable import PortableClassifier
from ray_micro.model.domain.domain_model import DomainModel

# `scripts/benchmark constants` selects these with each task left out.
LINEAR_WEIGHT = 1.0  # of the domains' linear members, beside two contrasts of weight 1
TRANSFER_GAIN = 0.5  # log odds per standard deviation of the offsets, when the skill is 1
MAX_SKILL_LOSS = 0.35  # if a sample shares no gene levels with the training data, as log ratios
EPSILON = 1e-9


def compute_transfer_terms(
    values: Floats, portable: PortableClassifier, domains: Sequence[DomainModel]
) -> Floats:
    """Return each gene's term in the scores of one sample: (n_outputs, n_model_genes).

    `values` is `HarmonizedSample.portable_values`.
    """
    weights = compute_transfer_weights(~np.isnan(values), portable, domains)
    terms, unexplained_fraction = portable.compute_terms(values, weights)
    terms *= compute_transfer_gain(terms.sum(axis=1), portable.skill, unexplained_fraction)
    return terms


def compute_transfer_weights(
    present_mask: Bools, portable: PortableClassifier, domains: Sequence[DomainModel]
) -> Floats:
    """Sum three linear classifiers whose errors differ: (n_outputs, n_model_genes).

    Each is scaled to a fixed length, so however confident the domains' members are, they cannot
    outvote the two contrasts of the portable classifier.
    """
    linear_weights = np.zeros_like(portable.effects)
    for domain in domains:
        if domain.can_convert_units:
            is_whole = len(domain.columns) == len(present_mask)
            linear_weights[:, slice(None) if is_whole else domain.columns] += (
                domain.linear_direction
            )
    linear_weights *= present_mask
    weights = linear_weights * (LINEAR_WEIGHT / (np.linalg.norm(linear_weights) or 1))
    for contrast_weights in (
        portable.compute_contrast(present_mask).weights,
        portable.compute_prototype(present_mask),
    ):
        weights += contrast_weights * (1 / (np.linalg.norm(contrast_weights) or 1))
    return weights


def compute_transfer_gain(scores: Floats, skill: float, unexplained_fraction: float) -> float:
    """Return the factor from the `scores` of `PortableClassifier.compute_terms` to log odds.

    Offsets are heavy-tailed, so an extreme score indicates a large offset as much as a class. The
    top probability therefore saturates at the accuracy that the skill implies, after a loss in
    proportion to the `unexplained_fraction` of the sample's variance.
    """
    retained_skill = skill * (1 - MAX_SKILL_LOSS * unexplained_fraction)
    max_margin = np.log1p(len(scores) * retained_skill / max(1 - retained_skill, EPSILON))
    runner_up, top = np.sort(scores)[-2:]
    margin = max(top - runner_up, EPSILON)
    return float(max_margin * np.tanh(TRANSFER_GAIN * skill * margin / max_margin) / margin)
