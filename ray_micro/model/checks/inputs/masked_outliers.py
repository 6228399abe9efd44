"""Outliers that harmonization replaced with missing values."""

from collections.abc import Iterator

import numpy as np

from ray_micro.messages import Message
from ray_micro.model.stages.context import InferenceContext
from ray_micro.model.stages.harmonization import HarmonizedSample
from ray_micro.model.stages.quality_control import Flag

MAX_MASKED_IMPORTANCE = 0.05  # for the status ``ok``


def check_sample(sample: HarmonizedSample, context: InferenceContext) -> Iterator[Flag]:
    """Name the masked outliers of `sample`, which is uncertain if they are important."""
    if not np.count_nonzero(sample.outlier_mask):
        return
    gene_names = context.format_gene_names(sample.domain, sample.outlier_mask)
    importance = sample.domain.sum_importance(sample.outlier_mask)
    message = Message(
        t"ignored outliers far outside the training range: {gene_names} "
        t"({importance:.0%} of the model's weight)",
        code="masked_outliers",
    )
    yield Flag("uncertain" if importance > MAX_MASKED_IMPORTANCE else "ok", message)
