"""Transfer a detector to a domain that has too few samples to fit one."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ray_micro.arrays import Floats, Ints
from ray_micro.model.conformity.detector import FOLD_COUNT, CalibrationSamples
from ray_micro.model.domain.domain_model import DomainModel


def transfer_detector(
    sources: Sequence[DomainModel],
    domain: DomainModel,
    read_values: Callable[[Ints], Floats],
    y: Ints,
    groups: Ints,
) -> DomainModel:
    """Return `domain` with the detector of the first of `sources` that shares genes with it.

    `read_values` returns the normalized values of its genes, for the samples of `y` and `groups`.
    The result depends on those only through the stored gene means and deviations, and the limits.
    """
    for source in sources:
        if not (detector := source.conformity):
            continue
        columns = source.columns[detector.genes]
        measured_mask = np.isin(columns, domain.columns)
        patient_count = len(np.unique(groups[np.isin(y, detector.classes)]))
        if patient_count < FOLD_COUNT or not measured_mask.any():
            continue
        genes = np.searchsorted(domain.columns, columns[measured_mask])
        samples = CalibrationSamples(read_values(genes), y, groups).select_classes(detector.classes)
        mean = domain.preprocessor.mean[genes]
        sd = domain.preprocessor.sd[genes]
        kept_genes = np.flatnonzero(measured_mask)
        return replace(
            domain, conformity=detector.transfer_to_lab(kept_genes, genes, samples, mean, sd)
        )
    return domain
