"""A sample that lies between two classes, such as a tumour diluted with normal tissue."""

from collections.abc import Iterator

from ray_micro.messages import Message
from ray_micro.model.stages.context import InferenceContext
from ray_micro.model.stages.quality_control import Flag
from ray_micro.model.stages.scoring import ScoredSample
from ray_micro.tasks.classification import as_classification


def check_sample(scored: ScoredSample, context: InferenceContext) -> Iterator[Flag]:
    """Flag `scored` as uncertain if it expresses the markers of a second class."""
    conformity = scored.conformity
    if conformity is None or not conformity.is_intermediate:
        return
    classes = as_classification(context.task).classes
    nearest = classes[conformity.nearest]
    second = classes[conformity.second]
    message = Message(
        t"it lies between the classes {nearest} and {second}, and may be a mixture of them",
        code="between_classes",
    )
    yield Flag("uncertain", message)
