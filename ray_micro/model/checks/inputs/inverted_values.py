"""Values that fall as expression rises, such as qPCR Ct values or a dye swap."""

from collections.abc import Iterator
from statistics import NormalDist

import numpy as np

from ray_micro.arrays import Floats
from ray_micro.messages import Message
from ray_micro.methods.preprocessing.ranks import compute_normal_scores
from ray_micro.model.domain.domain_model import DomainModel
from ray_micro.model.domain.limits import FALSE_ALARM_RATE
from ray_micro.model.domain.scale import is_centered_on_zero
from ray_micro.model.stages.context import InferenceContext
from ray_micro.model.stages.harmonization import HarmonizedSample, harmonize_to_domain
from ray_micro.model.stages.quality_control import Flag

MAX_INVERTED_CORRELATION = -0.3
Z_LIMIT = NormalDist().inv_cdf(1 - FALSE_ALARM_RATE / 2)
EPSILON = 1e-9


def check_sample(sample: HarmonizedSample, context: InferenceContext) -> Iterator[Flag]:
    """Refuse an out-of-distribution `sample` that is anticorrelated with the gene means."""
    if sample.is_in_distribution:
        return
    correlations = [_correlate_with_means(sample.raw_values, domain) for domain in context.domains]
    correlation = max(correlations, key=abs)
    if correlation < MAX_INVERTED_CORRELATION:
        message = Message(
            t"its values appear inverted: they are high where the training values are low "
            t"(correlation {correlation:.2f}), as with qPCR Ct values or a dye swap. Read Ct "
            t"values with --scale ct, and negate the log ratios of a dye swap.",
            code="inverted_values",
        )
        yield Flag("refused", message)


def _correlate_with_means(raw_values: Floats, domain: DomainModel) -> float:
    """Return the correlation of normal scores and gene means, or 0 if it is uninformative."""
    values = raw_values[domain.columns[domain.checked_genes]]
    present_mask = ~np.isnan(values)
    values = values[present_mask]
    means = domain.preprocessor.mean[domain.checked_genes][present_mask]
    if not (
        domain.preprocessor.has_gene_levels and len(values) and np.ptp(values) and np.ptp(means)
    ):
        return 0.0
    # The means of log ratios are unrelated to intensities, and can have either sign by chance.
    if is_centered_on_zero(float(values.min()), float(values.max())) != domain.scale.is_log_ratio:
        return 0.0
    correlation = float(np.corrcoef(compute_normal_scores(values), means)[0, 1])
    # Fisher's z-test, which is the stricter limit for a panel.
    if abs(correlation) <= np.tanh(Z_LIMIT / np.sqrt(max(len(values) - 3, EPSILON))):
        return 0.0
    if domain.scale.is_log_ratio and correlation < 0:
        # Another lab's reference RNA can mirror this one's in part. A dye swap mirrors it exactly.
        negated = harmonize_to_domain(-raw_values[None], domain)
        return correlation if negated.in_distribution_mask[0] else 0.0
    return correlation
