"""Model genes that a sample has no value for."""

from collections.abc import Iterator

import numpy as np

from ray_micro.messages import Message
from ray_micro.model.stages.context import InferenceContext
from ray_micro.model.stages.harmonization import HarmonizedSample
from ray_micro.model.stages.quality_control import Flag


def check_sample(sample: HarmonizedSample, context: InferenceContext) -> Iterator[Flag]:
    """Name the missing genes of `sample`, without affecting its status."""
    missing_count = int(np.count_nonzero(sample.missing_mask))
    if not missing_count:
        return
    gene_count = len(sample.missing_mask)
    gene_names = context.format_gene_names(sample.domain, sample.missing_mask)
    importance = sample.domain.sum_importance(sample.missing_mask)
    message = Message(
        t"lacks {missing_count:,} of the model's {gene_count:,} genes ({gene_names}), which carry "
        t"{importance:.0%} of its weight",
        code="missing_genes",
    )
    yield Flag("ok", message)
