"""Linear values where the training values were logarithmic, or the reverse."""

from collections.abc import Iterator

import numpy as np

from ray_micro.messages import Message, Sensitive
from ray_micro.model.stages.context import InferenceContext
from ray_micro.model.stages.harmonization import HarmonizedSample
from ray_micro.model.stages.quality_control import Flag


def check_sample(sample: HarmonizedSample, context: InferenceContext) -> Iterator[Flag]:
    """Refuse a `sample` on the wrong scale, unless the portable classifier can rank it."""
    if not sample.has_unit_mismatch or context.portable:
        return
    scale = sample.domain.scale
    minimum = Sensitive(np.nanmin(sample.raw_values))
    maximum = Sensitive(np.nanmax(sample.raw_values))
    training_minimum = scale.minimum_range[0]
    training_maximum = scale.maximum_range[1]
    sample_scale = "log-transformed" if scale.is_linear else "linear"
    training_scale = "linear" if scale.is_linear else "log-transformed"
    message = Message(
        t"its values range from {minimum:.3g} to {maximum:.3g} and appear {sample_scale}, but the "
        t"training values ranged from {training_minimum:.3g} to {training_maximum:.3g}: "
        t"provide {training_scale} values",
        code="unit_mismatch",
    )
    yield Flag("refused", message)
