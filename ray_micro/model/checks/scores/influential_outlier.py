"""A prediction that depends on one value outside its training range."""

from collections.abc import Iterator

from ray_micro.messages import Message, format_truncated_list
from ray_micro.model.stages.context import InferenceContext
from ray_micro.model.stages.quality_control import Flag
from ray_micro.model.stages.scoring import ScoredSample


def check_sample(scored: ScoredSample, context: InferenceContext) -> Iterator[Flag]:
    """Flag `scored` as uncertain if scoring detected an influential outlier, and name the gene."""
    outlier = scored.influential_outlier
    if outlier is None:
        return
    column = scored.sample.domain.columns[outlier.gene]
    gene_name = format_truncated_list([context.get_gene_label(column)])
    if outlier.is_excluded:
        message = Message(
            t"ignored a value that contradicts the other genes and is outside the training range: "
            t"{gene_name}",
            code="excluded_outlier",
        )
    else:
        message = Message(
            t"the call depends on a value outside the training range: {gene_name}",
            code="influential_outlier",
        )
    yield Flag("uncertain", message)
