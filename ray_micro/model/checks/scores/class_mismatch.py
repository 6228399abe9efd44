"""A sample that does not resemble its nearest class, as with a class that was not in training."""

from collections.abc import Iterator

from ray_micro.messages import Message
from ray_micro.model.stages.context import InferenceContext
from ray_micro.model.stages.quality_control import Flag
from ray_micro.model.stages.scoring import ScoredSample
from ray_micro.tasks.classification import as_classification


def check_sample(scored: ScoredSample, context: InferenceContext) -> Iterator[Flag]:
    """Flag `scored` as unfamiliar if it is beyond the limit of its nearest class."""
    conformity = scored.conformity
    if conformity is None or not conformity.is_nonconforming:
        return
    name = as_classification(context.task).classes[conformity.nearest]
    if conformity.is_marker_specific:
        message = Message(
            t"no class matches: it is unlike the samples of the nearest class, {name}, and may "
            t"be of a class or disease that was not in training",
            code="no_matching_class",
        )
    else:
        message = Message(
            t"unlike the training samples of {name}, mostly in genes that are not markers: it may "
            t"be from another lab or batch",
            code="shifted_from_class",
        )
    yield Flag("unfamiliar", message)
