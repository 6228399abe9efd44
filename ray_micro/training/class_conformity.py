"""Fit each domain's `ConformityDetector`, and measure how often one detects an unseen class."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ray_micro.arrays import Floats, Ints, merge_indices
from ray_micro.methods.preprocessing.normalization import SampleFactors
from ray_micro.model.conformity.detector import (
    NONCONFORMING_RATE,
    CalibrationSamples,
    ConformityDetector,
)
from ray_micro.model.conformity.profiles import compute_gene_scale, select_markers
from ray_micro.model.conformity.transfer import transfer_detector
from ray_micro.model.domain.domain_model import DomainModel
from ray_micro.model.domain.limits import FALSE_ALARM_RATE
from ray_micro.study.platforms import Platform
from ray_micro.training.model_builder import ModelFit

MARKER_CANDIDATE_COUNT = 100  # for each class, so that each inner fold selects its own markers
VARIABLE_GENE_COUNT = 1000
MAX_SAMPLES = 200  # divided among the classes,
MIN_CLASS_SAMPLE_LIMIT = 20  # but each may have this many


@dataclass(frozen=True)
class UnseenClassResult:
    """How often a class's samples were nonconforming, for a detector that was fitted without it.

    `flagged` is the mean of the fractions in `per_class`.
    """

    flagged: float
    per_class: dict[str, float]


@dataclass(frozen=True)
class _DomainSamples:
    """A bounded subset of the training samples of `domain`, one for each patient and class.

    `rows` and `columns`, which are the domain's genes, index the matrix of `platform`.
    """

    domain: DomainModel
    platform: Platform
    rows: Ints
    columns: Ints
    y: Ints
    groups: Ints

    @property
    def known_classes(self) -> Ints:
        """The classes that have enough patients for the domain to store their statistics."""
        ranges = self.domain.class_ranges
        return np.flatnonzero((ranges.sd >= 0).any(axis=1)) if ranges else np.empty(0, int)

    def select_genes(self, classes: Ints) -> Ints:
        """Return the candidate markers of `classes`, the most variable and the checked genes."""
        assert self.domain.class_ranges
        mean = self.domain.class_ranges.mean[classes]
        sd = self.domain.class_ranges.sd[classes]
        genes = np.flatnonzero((sd >= 0).all(axis=0))
        if len(genes) <= VARIABLE_GENE_COUNT:
            return genes
        scale = compute_gene_scale(sd.take(genes, axis=1))
        markers = select_markers(mean.take(genes, axis=1), scale, MARKER_CANDIDATE_COUNT)
        variable = np.argpartition(-scale, VARIABLE_GENE_COUNT)[:VARIABLE_GENE_COUNT]
        checked = np.intersect1d(self.domain.checked_genes, genes, assume_unique=True)
        return merge_indices([genes[markers.ravel()], genes[variable], checked])

    def read_values(self, genes: Ints) -> Floats:
        """Return the normalized float32 values of the domain's ascending `genes`."""
        statistics = self.platform.statistics
        preprocessor = self.domain.preprocessor
        if statistics.mixed_units or preprocessor.reference_genes is not None:
            raw = statistics.shards.gather_genes(self.columns)[self.rows]
            return preprocessor.normalize_samples(raw)[:, genes].astype(np.float32)
        raw = statistics.shards.gather_genes(self.columns[genes])[self.rows]
        all_factors = statistics.normalize_matrix(preprocessor.normalization).factors
        factors = SampleFactors(
            preprocessor.normalization,
            all_factors.size_factor[self.rows],
            all_factors.center[self.rows],
            all_factors.sd[self.rows],
        )
        return factors.normalize_values(raw, genes).astype(np.float32)

    def fit_detector(self, classes: Ints, genes: Ints, values: Floats) -> ConformityDetector:
        """Fit to `classes`, given the `values` of `genes`.

        The profiles are the statistics that the domain stores anyway, and so disclose no more.
        """
        ranges = self.domain.class_ranges
        assert ranges
        samples = CalibrationSamples(values, self.y, self.groups).select_classes(classes)
        index = np.ix_(classes, genes)
        # A panel was selected on all samples, so its inner folds are optimistic.
        is_panel = self.domain.preprocessor.reference_genes is not None
        rate = FALSE_ALARM_RATE if is_panel else NONCONFORMING_RATE
        return ConformityDetector.fit(
            genes, classes, samples, ranges.mean[index], ranges.sd[index], rate
        )


def add_conformity_detectors(platforms: Sequence[Platform], fit: ModelFit) -> ModelFit:
    """Return `fit` with detectors. A domain without two stored classes uses another domain's."""
    if not fit.model.classes:
        return fit
    all_samples = list(_iterate_domain_samples(platforms, fit))
    fitted_domains = []
    for samples in all_samples:
        detector = None
        classes = samples.known_classes
        if len(classes) > 1 and len(genes := samples.select_genes(classes)):
            detector = samples.fit_detector(classes, genes, samples.read_values(genes))
        fitted_domains.append(replace(samples.domain, conformity=detector))
    domains = tuple(
        domain
        if domain.conformity
        else transfer_detector(
            fitted_domains, domain, samples.read_values, samples.y, samples.groups
        )
        for domain, samples in zip(fitted_domains, all_samples, strict=True)
    )
    return replace(fit, model=replace(fit.model, domains=domains))


def evaluate_unseen_classes(
    platforms: Sequence[Platform], fit: ModelFit
) -> UnseenClassResult | None:
    """Leave each class out of the detectors in turn. Return None without three stored classes."""
    if not fit.model.classes:
        return None
    flags: dict[int, list[bool]] = {}
    for samples in _iterate_domain_samples(platforms, fit):
        classes = samples.known_classes
        if not samples.domain.conformity or len(classes) < 3:
            continue
        gene_lists = [samples.select_genes(classes[classes != unseen]) for unseen in classes]
        all_genes = merge_indices(gene_lists)
        all_values = samples.read_values(all_genes)
        for unseen, genes in zip(classes.tolist(), gene_lists, strict=True):
            values = all_values.take(np.searchsorted(all_genes, genes), axis=1)
            detector = samples.fit_detector(classes[classes != unseen], genes, values)
            results = detector.assess_samples(values[samples.y == unseen])
            flags.setdefault(unseen, []).extend(
                bool(result and result.is_nonconforming) for result in results
            )
    per_class = {str(fit.model.classes[k]): float(np.mean(flags[k])) for k in sorted(flags)}
    return UnseenClassResult(float(np.mean([*per_class.values()])), per_class) if flags else None


def _iterate_domain_samples(
    platforms: Sequence[Platform], fit: ModelFit
) -> Iterator[_DomainSamples]:
    training_set = fit.tuning.training_set
    y = training_set.strata
    for domain, platform_index in zip(fit.model.domains, fit.platform_indices, strict=True):
        platform = platforms[platform_index]
        indices = np.flatnonzero(np.isin(training_set.rows, platform.rows))
        indices = indices[_select_samples(y[indices], training_set.groups[indices])]
        yield _DomainSamples(
            domain=domain,
            platform=platform,
            rows=np.searchsorted(platform.rows, training_set.rows[indices]),
            columns=np.searchsorted(platform.columns, fit.columns[domain.columns]),
            y=y[indices],
            groups=training_set.groups[indices],
        )


def _select_samples(y: Ints, groups: Ints) -> Ints:
    """Return the indices of one sample for each of evenly spaced patients, in each class."""
    classes = np.unique(y)
    max_count = max(MAX_SAMPLES // len(classes), MIN_CLASS_SAMPLE_LIMIT)
    selections = []
    for class_index in classes:
        indices = np.flatnonzero(y == class_index)
        indices = indices[np.unique(groups[indices], return_index=True)[1]]
        count = min(len(indices), max_count)
        selections.append(indices[np.arange(count) * len(indices) // count])
    return merge_indices(selections)
