"""Decide whether a sample has enough genes for a domain, or for the portable classifier."""

from typing import Literal, NamedTuple

import numpy as np

from ray_micro.arrays import Bools
from ray_micro.methods.classifiers.portable import PortableClassifier
from ray_micro.methods.preprocessing.normalization import MIN_ARRAY_GENES
from ray_micro.model.domain.domain_model import DomainModel

MIN_COVERAGE = 0.7  # of the importance, and of a panel's housekeeping genes or evidence
MIN_ARRAY_COVERAGE = 0.3  # of the genes, if a sample is normalized by all of them
MIN_EVIDENCE_FRACTION = 0.25  # of the portable classifier's evidence from all genes


class Missingness(NamedTuple):
    """A sample's missingness divided by its limit, under the strictest criterion.

    For ``importance``, `limit` is the maximum missing fraction of the importance. For
    ``normalization``, it is the minimum present fraction of the reference genes.
    """

    ratio: float
    criterion: Literal["importance", "normalization"] = "importance"
    limit: float = 0.0

    @property
    def exceeds_limit(self) -> bool:
        """Whether the domain cannot score the sample."""
        return self.ratio > 1


def compute_missingness(domain: DomainModel, missing_mask: Bools) -> Missingness:
    """Compare `missing_mask`, over the genes of `domain`, with the domain's limits.

    The limits are relaxed by the missing fraction that was typical in training.
    """
    if not np.count_nonzero(missing_mask):
        return Missingness(0.0)
    preprocessor = domain.preprocessor
    max_importance = 1 - MIN_COVERAGE + preprocessor.typical_missing_fraction
    importance_ratio = domain.sum_importance(missing_mask) / max_importance
    if preprocessor.normalization.depends_on_other_genes:
        uses_all_genes = preprocessor.reference_genes is None
        min_coverage = MIN_ARRAY_COVERAGE if uses_all_genes else MIN_COVERAGE
        max_fraction = 1 - min_coverage * (1 - preprocessor.typical_missing_fraction)
        reference_mask = missing_mask[preprocessor.reference_columns]
        ratio = int(np.count_nonzero(reference_mask)) / len(reference_mask) / max_fraction
        if ratio > importance_ratio:
            return Missingness(ratio, "normalization", min_coverage)
    return Missingness(importance_ratio, "importance", max_importance)


def has_sufficient_evidence(portable: PortableClassifier, present_mask: Bools) -> bool:
    """Return whether `portable` can score a sample from the model genes in `present_mask`."""
    # Ranks among few genes are uninformative, unless those genes are the markers.
    is_small_panel = np.count_nonzero(present_mask) < MIN_ARRAY_GENES
    min_fraction = MIN_COVERAGE if is_small_panel else MIN_EVIDENCE_FRACTION
    return (
        bool(present_mask.all()) or portable.compute_evidence_fraction(present_mask) > min_fraction
    )
