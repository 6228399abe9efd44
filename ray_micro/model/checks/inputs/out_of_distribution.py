"""A sample that is out of distribution in every domain."""

import math
from collections.abc import Iterator

from ray_micro.messages import Message
from ray_micro.model.stages.context import InferenceContext
from ray_micro.model.stages.harmonization import HarmonizedSample
from ray_micro.model.stages.quality_control import Flag


def check_sample(sample: HarmonizedSample, context: InferenceContext) -> Iterator[Flag]:
    """Flag an out-of-distribution `sample` as unfamiliar."""
    if sample.is_in_distribution:
        return
    distance = sample.distance
    detail = t"{distance:.2f} times the limit"
    if math.isinf(distance):
        detail = t"too few genes to test"
    elif distance <= 1:
        detail = t"its values are in another range"
    template = (
        t"out of distribution, unlike the training samples ("
        + detail
        + t"): it may be from another platform, lab or tissue"
    )
    yield Flag("unfamiliar", Message(template, code="out_of_distribution"))
