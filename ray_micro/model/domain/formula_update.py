"""Move the weights of an adapted panel towards those that the lab's labelled samples suggest."""

from dataclasses import replace

import numpy as np

from ray_micro.methods.classifiers.linear import Linear
from ray_micro.model.domain.domain_model import DomainModel
from ray_micro.model.domain.members import Member

PRIOR_SAMPLES_PER_CLASS = 10  # the weight of the trained formula


def update_formula(domain: DomainModel, samples_per_class: int) -> DomainModel:
    """Blend a formula's weights with a diagonal discriminant of the class ranges of `domain`.

    A gene that the lab measures poorly loses weight, which no offset can achieve. Any other model
    is returned unchanged, and so is one without the statistics of every class.
    """
    preprocessor = domain.preprocessor
    ranges = domain.class_ranges
    if not preprocessor.is_formula or ranges is None or (ranges.sd < 0).any():
        return domain
    (member,) = domain.members
    weights = np.zeros((len(domain.columns), len(domain.bias)))
    np.add.at(weights, member.genes, member.compute_coefficients())
    center = ranges.mean.mean(axis=0, dtype=float)
    variance = np.square(ranges.sd, dtype=float).mean(axis=0)
    lab_weights = ((ranges.mean - center) / (variance + (variance.mean() or 1))).T
    lab_weights -= lab_weights.mean(axis=0)
    lab_weights *= np.linalg.norm(weights) / (np.linalg.norm(lab_weights) or 1)
    fraction = samples_per_class / (samples_per_class + PRIOR_SAMPLES_PER_CLASS)
    weights += fraction * (lab_weights - weights)
    # The scores of the point between the classes stay as they were aligned.
    bias = domain.compute_scores(center[None])[0] - (center - preprocessor.mean) @ weights
    predictor = Linear(weights[:, None], np.zeros((1, len(bias))))
    member = Member(np.arange(len(weights)), np.ones(len(weights)), predictor, np.ones(1))
    importance = member.compute_importance(preprocessor.sd)
    return replace(domain, members=(member,), bias=bias, importance=importance)
