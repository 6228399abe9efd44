"""A sequencing library with too few reads to measure expression."""

from collections.abc import Iterator

import numpy as np

from ray_micro.messages import Message
from ray_micro.model.domain.limits import TAIL_FRACTION
from ray_micro.model.stages.context import InferenceContext
from ray_micro.model.stages.harmonization import HarmonizedSample
from ray_micro.model.stages.quality_control import Flag


def check_sample(sample: HarmonizedSample, context: InferenceContext) -> Iterator[Flag]:
    """Refuse an out-of-distribution `sample` if over `TAIL_FRACTION` of its expression has no read.

    The Good-Turing estimate of that fraction is the fraction of the total in genes with one read.
    The smallest positive value stands for one read, so scaled counts are recognized too.
    """
    values = sample.raw_values
    if sample.is_in_distribution or not sample.domain.can_convert_units:
        return
    if sample.domain.preprocessor.reference_genes is not None:  # too few genes for the estimate
        return
    if np.fmin.reduce(values) != 0 or not len(positive_values := values[values > 0]):
        return
    singleton_total = positive_values[positive_values == positive_values.min()].sum()
    undetected_fraction = singleton_total / positive_values.sum()
    if undetected_fraction > TAIL_FRACTION:
        detected_count = len(positive_values)
        message = Message(
            t"too few reads: only {detected_count:,} genes are detected, and those with a single "
            t"read hold {undetected_fraction:.0%} of the total. Sequence it to a greater depth.",
            code="low_depth",
        )
        yield Flag("refused", message)
