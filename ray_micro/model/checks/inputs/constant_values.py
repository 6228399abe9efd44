"""A constant sample cannot be normalized across its genes."""

from collections.abc import Iterator

import numpy as np

from ray_micro.messages import Message
from ray_micro.model.stages.context import InferenceContext
from ray_micro.model.stages.harmonization import HarmonizedSample
from ray_micro.model.stages.quality_control import Flag

MIN_GENE_COUNT = 10  # fewer markers can all be undetected in a valid sample


def check_sample(sample: HarmonizedSample, context: InferenceContext) -> Iterator[Flag]:
    """Refuse a `sample` whose values are all equal, unless each gene is transformed alone."""
    if not context.domains[0].preprocessor.normalization.depends_on_other_genes:
        return
    if len(sample.raw_values) < MIN_GENE_COUNT:
        return
    if np.fmin.reduce(sample.raw_values) == np.fmax.reduce(sample.raw_values):
        yield Flag("refused", Message("all its values are equal", code="constant_values"))
