"""A panel's call that one faulty value would explain, though that value is within its range."""

from collections.abc import Iterator

import numpy as np

from ray_micro.arrays import Bools
from ray_micro.messages import Message
from ray_micro.methods.preprocessing.normalization import find_linear_panels
from ray_micro.methods.preprocessing.scaling import SD_DAMPING
from ray_micro.model.domain.ranges import RANGE_HALF_WIDTH_SD
from ray_micro.model.stages.context import InferenceContext
from ray_micro.model.stages.harmonization import HarmonizedSample
from ray_micro.model.stages.quality_control import Flag
from ray_micro.model.stages.scoring import ScoredSample

DEVIANCE_TOLERANCE = 2  # a likelihood ratio of e


def check_sample(scored: ScoredSample, context: InferenceContext) -> Iterator[Flag]:
    """Flag `scored` as uncertain if its formula's call may rest on one faulty value."""
    sample = scored.sample
    domain = sample.domain
    if not domain.preprocessor.is_formula or not sample.is_in_distribution:
        return
    if (gene_mask := _find_dropouts(sample)).any():
        names = context.format_gene_names(domain, gene_mask)
        template = t"{names} is not positive, unlike any training value: check that value"
        yield Flag("uncertain", Message(template, code="dropout"))
    elif (gene_mask := _find_conflicting_gene(sample, int(scored.scores.argmax()))).any():
        names = context.format_gene_names(domain, gene_mask)
        template = t"without {names}, its genes fit another class as well: check that value"
        yield Flag("uncertain", Message(template, code="conflicting_gene"))


def _find_dropouts(sample: HarmonizedSample) -> Bools:
    """Mark the zeros of a linear sample. The pseudocount makes them look like low expression."""
    domain = sample.domain
    raw_values = sample.raw_values[domain.columns]
    threshold = domain.preprocessor.normalization.linear_threshold
    is_linear = find_linear_panels(raw_values[None], threshold)[0]
    is_unexpected = is_linear and domain.scale.is_linear and domain.scale.minimum_range[0] > 0
    return np.asarray(is_unexpected & (raw_values <= 0) & ~sample.outlier_mask)


def _find_conflicting_gene(sample: HarmonizedSample, call: int) -> Bools:
    """Mark the one atypical value, if any, that keeps another class from fitting as well.

    The fit is the Gaussian deviance, in which that value counts as one at its class's boundary.
    """
    gene_mask = np.zeros(len(sample.values), bool)
    ranges = sample.domain.class_ranges
    if ranges is None or not (ranges.sd[call] > 0).all():
        return gene_mask
    sd = np.abs(ranges.sd) + SD_DAMPING * np.median(ranges.sd[call])
    squared_z = np.nan_to_num(np.square((sample.values - ranges.mean) / sd))
    deviances = (squared_z + 2 * np.log(sd) * ~np.isnan(sample.values)).sum(axis=1)
    excess = squared_z.max(axis=1) - RANGE_HALF_WIDTH_SD**2
    alternative_mask = (excess > 0) & (ranges.sd >= 0).all(axis=1)
    alternative_mask[call] = False
    reduced = np.where(alternative_mask, deviances - excess, np.inf)
    best = reduced.argmin()
    gene_mask[squared_z[best].argmax()] = reduced[best] < deviances[call] + DEVIANCE_TOLERANCE
    return gene_mask
