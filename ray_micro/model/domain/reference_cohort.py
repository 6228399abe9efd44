"""Build a domain from in-memory reference samples, by recalibrating existing scores."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ray_micro.arrays import Floats, Ints
from ray_micro.methods.classifiers.linear import Linear
from ray_micro.methods.classifiers.portable import PortableClassifier, compute_median_sd
from ray_micro.methods.folds import Fold
from ray_micro.methods.gene_statistics import ProfileRequest, compute_tile_profiles, mask_rare_genes
from ray_micro.methods.matrix import Tile, select_sketch_genes
from ray_micro.methods.preprocessing.normalization import (
    MIN_ARRAY_GENES,
    NormalizationSpec,
    SampleDistribution,
    detect_scale,
    normalize_samples,
)
from ray_micro.methods.preprocessing.scaling import center_and_impute
from ray_micro.model.domain.domain_builder import DomainTrainingData, select_checked_genes
from ray_micro.model.domain.domain_model import DomainModel
from ray_micro.model.domain.members import Member
from ray_micro.model.domain.preprocessor import Preprocessor
from ray_micro.model.domain.score_alignment import ScoreAlignment, align_scores, compute_score_sd

MAX_GENE_MISSING_FRACTION = 0.5  # a gene that is missing this often counts as not measured
RESIDUAL_OFFSET_SD = 1.0  # of a gene's platform offset, once the domain's mean is known


@dataclass(frozen=True)
class ReferenceCohort:
    """The samples of a new domain.

    Attributes
    ----------
    columns
        The indices of the measured genes among the model's genes.
    values
        Normalized, shape (n_samples, len(columns)).
    """

    columns: Ints
    values: Floats
    training_data: DomainTrainingData

    @classmethod
    def from_samples(
        cls, raw_values: Floats, y: Ints, groups: Ints, template: Preprocessor | None = None
    ) -> Self:
        """Summarize `raw_values` (samples by model genes), normalized as in `template` if any."""
        raw_values = mask_rare_genes(raw_values)
        columns = np.flatnonzero(np.isnan(raw_values).mean(axis=0) < MAX_GENE_MISSING_FRACTION)
        raw_values = raw_values.take(columns, axis=1)
        rows = np.arange(len(raw_values))
        genes = np.arange(len(columns))
        mixed_units = bool(template and template.conversion == "none")
        normalization = (
            template.normalization if template else NormalizationSpec("none", "standardise")
        )
        if not mixed_units and normalization.log != "panel":
            sketch = raw_values.take(select_sketch_genes(len(genes)), axis=1)
            scale = detect_scale(SampleDistribution.from_matrix(sketch), rows)
            normalization = NormalizationSpec(
                "sample" if scale in ("linear", "counts") else "none", normalization.per_sample
            )
        elif len(normalization.levels) > 1:
            levels = tuple(normalization.levels[gene] for gene in columns)
            normalization = replace(normalization, levels=levels)
        reference_genes = None
        if template and template.reference_genes is not None:
            reference_genes = np.flatnonzero(np.isin(columns, template.reference_genes))
        values, factors = normalize_samples(
            normalization, raw_values, slice(None) if reference_genes is None else reference_genes
        )
        fold = Fold(rows, np.unique(y, return_inverse=True)[1], groups, 0.0)
        ((statistics,),) = compute_tile_profiles(
            [ProfileRequest(fold)], factors.size_factor, Tile(genes, raw_values, values)
        )
        checked_genes = select_checked_genes(genes)
        training_data = DomainTrainingData(
            normalization=normalization,
            statistics=statistics,
            reference_genes=reference_genes,
            checked_genes=checked_genes,
            raw_values=raw_values[:, checked_genes],
            normalized_values=values[:, checked_genes],
            missing_fractions=np.isnan(raw_values).mean(axis=1),
            mixed_units=mixed_units,
            fold=fold,
        )
        return cls(columns, values, training_data)

    def build_portable_domain(
        self,
        name: str,
        portable: PortableClassifier,
        y: Ints | None,
        source_domains: Sequence[DomainModel] = (),
    ) -> tuple[DomainModel, ScoreAlignment]:
        """Build a domain from the `portable` contrast of the genes that vary in this cohort.

        `y` is None for unlabelled samples. The members of the best-covered of `source_domains`
        are added, weighted by the fraction of their importance that this cohort measures.
        """
        statistics = self.training_data.statistics
        # With one sample in each class, the within-class deviations are all zero.
        noise_sd = statistics.within_sd if statistics.within_sd.any() else statistics.sd
        present_mask = np.zeros(len(portable.noise), bool)
        present_mask[self.columns] = noise_sd > 0
        weights = portable.compute_contrast(present_mask, RESIDUAL_OFFSET_SD).weights
        columns = np.flatnonzero(weights.any(axis=0))
        genes = np.searchsorted(self.columns, columns)
        predictor = Linear(weights.T[columns, None], np.zeros((1, len(weights))))
        members = [Member(genes, np.ones(len(genes)), predictor, np.ones(1))]
        importance = members[0].compute_importance(statistics.sd)
        portable_sd = compute_score_sd(self._compute_scores(members))
        expected_scores = compute_median_sd(noise_sd) * portable.effects @ weights.T
        if source_domains:
            source_members, source_importance = max(
                map(self.transfer_members, source_domains), key=lambda pair: pair[1].sum()
            )
            source_sd = compute_score_sd(self._compute_scores(source_members)) or np.inf
            coverage = float(source_importance.sum())
            members += _scale_members(source_members, coverage * portable_sd / source_sd)
            importance += source_importance
            expected_scores *= compute_score_sd(self._compute_scores(members)) / (portable_sd or 1)
        # In a small panel, the median deviation is not that of a gene without an effect.
        is_panel = len(present_mask) < MIN_ARRAY_GENES
        return self._build_domain(
            name, members, importance, None if is_panel else expected_scores, y
        )

    def build_transferred_domain(
        self, name: str, source_domain: DomainModel, y: Ints | None
    ) -> tuple[DomainModel, ScoreAlignment]:
        """Build a domain from the members of `source_domain`, without a portable classifier."""
        members, importance = self.transfer_members(source_domain)
        return self._build_domain(name, members, importance, None, y)

    def transfer_members(self, domain: DomainModel) -> tuple[list[Member], Floats]:
        """Return the members and importance of `domain`, restricted to this cohort's genes."""
        measured_mask = np.isin(domain.columns, self.columns)
        new_indices = np.searchsorted(self.columns, domain.columns) * measured_mask
        members = [
            replace(
                member,
                genes=new_indices[member.genes],
                mapping=(member.mapping.T * measured_mask[member.genes]).T,
            )
            for member in domain.members
        ]
        importance = np.bincount(new_indices, domain.importance * measured_mask, len(self.columns))
        return members, importance.astype(float)

    def _compute_scores(self, members: Sequence[Member]) -> Floats:
        centered_values = center_and_impute(self.values, self.training_data.statistics.mean)
        member_scores = [member.compute_scores(centered_values) for member in members]
        return np.asarray(np.sum(member_scores, axis=0))

    def _build_domain(
        self,
        name: str,
        members: Sequence[Member],
        importance: Floats,
        expected_scores: Floats | None,
        y: Ints | None,
    ) -> tuple[DomainModel, ScoreAlignment]:
        alignment = align_scores(self._compute_scores(members), expected_scores, y)
        domain = self.training_data.build_domain(
            name=name,
            columns=self.columns,
            members=tuple(_scale_members(members, alignment.gain)),
            bias=-alignment.gain * alignment.offset,
            importance=importance / (importance.sum() or 1),
            seed=0,
        )
        return domain, alignment


def _scale_members(members: Sequence[Member], factor: float) -> list[Member]:
    return [replace(member, weights=member.weights * factor) for member in members]
