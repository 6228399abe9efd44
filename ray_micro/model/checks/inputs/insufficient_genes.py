"""Too few usable genes for both the nearest domain and the portable classifier."""

from collections.abc import Iterator

import numpy as np

from ray_micro.arrays import Bools
from ray_micro.messages import Message
from ray_micro.methods.preprocessing.normalization import MIN_ARRAY_GENES
from ray_micro.model.domain.domain_model import DomainModel
from ray_micro.model.stages.context import InferenceContext
from ray_micro.model.stages.harmonization import HarmonizedSample
from ray_micro.model.stages.quality_control import Flag
from ray_micro.tasks.base import Task
from ray_micro.tasks.survival import SurvivalTask


def check_sample(sample: HarmonizedSample, context: InferenceContext) -> Iterator[Flag]:
    """Refuse a `sample` that no part of the model can score."""
    can_domain_score = not sample.has_unit_mismatch and not sample.missingness.exceeds_limit
    if can_domain_score or sample.portable_values is not None:
        return
    if can_rank(context.task, sample.domain, sample.missing_mask | sample.outlier_mask):
        text = "its risk score is comparable only with those of samples that have the same genes"
        yield Flag("unfamiliar", Message(text, code="rank_only"))
        return
    limit = sample.missingness.limit
    advice = t" {context.mismatch_cause}" if context.mismatch_cause else t""
    if context.portable:
        template = t"the remaining genes carry too little evidence."
        code = "insufficient_evidence"
    elif sample.missingness.criterion == "normalization":
        template = t"normalization requires {limit:.0%} of its reference genes."
        code = "insufficient_reference_genes"
    else:
        template = t"at most {limit:.0%} of the weight may be missing."
        code = "insufficient_weight"
    yield Flag("refused", Message(template + advice, code=code))


def can_rank(task: Task, domain: DomainModel, missing_mask: Bools) -> bool:
    """Return whether `task` needs only the order of scores, and enough weighted genes remain.

    Missing genes shrink a linear score, but many others still order one platform's samples.
    """
    gene_count = np.count_nonzero(domain.importance[~missing_mask])
    return isinstance(task, SurvivalTask) and bool(gene_count >= MIN_ARRAY_GENES)
