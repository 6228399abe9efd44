"""An infinite value indicates an error upstream, such as the logarithm of zero."""

from collections.abc import Iterator

from ray_micro.messages import Message
from ray_micro.model.stages.context import InferenceContext
from ray_micro.model.stages.harmonization import HarmonizedSample
from ray_micro.model.stages.quality_control import Flag


def check_sample(sample: HarmonizedSample, context: InferenceContext) -> Iterator[Flag]:
    """Refuse a `sample` that has an infinite value."""
    if sample.has_infinite_values:
        yield Flag("refused", Message("it has infinite values", code="infinite_values"))
