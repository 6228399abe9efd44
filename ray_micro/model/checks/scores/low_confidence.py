"""A prediction whose confidence is below the threshold of the model."""

from collections.abc import Iterator

import numpy as np

from ray_micro.messages import Message
from ray_micro.model.stages.context import InferenceContext
from ray_micro.model.stages.quality_control import Flag
from ray_micro.model.stages.scoring import ScoredSample


def check_sample(scored: ScoredSample, context: InferenceContext) -> Iterator[Flag]:
    """Flag `scored` as uncertain if its confidence is below `context.min_confidence`."""
    min_confidence = context.min_confidence
    if context.task.compute_confidence(scored.scores) < min_confidence:
        if np.any(context.task.score_shift):
            message = Message("it is close to the model's threshold", code="near_threshold")
        else:
            message = Message(
                t"the top probability is below {min_confidence:.2f}", code="low_confidence"
            )
        yield Flag("uncertain", message)
