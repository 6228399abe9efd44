"""The part of a model that is fitted to one platform or lab."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ray_micro.arrays import Bools, Floats, Ints
from ray_micro.methods.classifiers.linear import Linear
from ray_micro.methods.preprocessing.normalization import make_safe_divisor
from ray_micro.methods.preprocessing.scaling import center_and_impute
from ray_micro.model.conformity.detector import ConformityDetector
from ray_micro.model.domain.members import Member
from ray_micro.model.domain.novelty import NoveltyDetector
from ray_micro.model.domain.preprocessor import Preprocessor
from ray_micro.model.domain.ranges import GeneRanges
from ray_micro.model.domain.scale import ScaleCheck

TOP_GENE_COUNT = 50
ADAPTED_NAME_PREFIX = "adapted"  # stored in model files, as part of `DomainModel.name`


@dataclass(frozen=True)
class ClassRanges:
    """Normalized training statistics, shape (n_classes, n_genes). `sd` is -1 where unknown."""

    mean: Floats
    sd: Floats


@dataclass(frozen=True, eq=False)
class DomainModel:
    """The preprocessing, quality limits and members of one domain. Arrays cover its own genes.

    Attributes
    ----------
    columns
        The indices of its genes among the model's genes.
    importance
        Each gene's fraction of the score variation.
    checked_genes
        The indices of the genes that `scale` and `novelty` use.
    blend_weight
        Its weight in the scores of an in-distribution sample. The remainder goes to the scores
        for cross-platform transfer.
    class_ranges
        For explanations. None if a class had no samples in this domain, or in a version 1 model.
    conformity
        None without two classes of enough patients, or in a model of version 1 or 2.
    """

    name: str
    columns: Ints
    preprocessor: Preprocessor
    members: tuple[Member, ...]
    bias: Floats
    importance: Floats
    checked_genes: Ints
    scale: ScaleCheck
    novelty: NoveltyDetector
    ranges: GeneRanges
    blend_weight: float = 1.0
    class_ranges: ClassRanges | None = None
    conformity: ConformityDetector | None = None

    @property
    def is_adapted(self) -> bool:
        """Whether it was fitted to a lab's reference samples, after training."""
        return self.name.startswith(ADAPTED_NAME_PREFIX)

    @property
    def can_convert_units(self) -> bool:
        """Whether it normalizes each sample, and so can convert one from another platform."""
        return self.preprocessor.conversion != "none"

    @cached_property
    def genes_by_importance(self) -> Ints:
        """All gene indices, in descending order of importance."""
        return np.argsort(-self.importance, kind="stable")

    @cached_property
    def top_genes(self) -> Ints:
        """A prefix of `genes_by_importance`, computed without sorting every gene."""
        count = min(TOP_GENE_COUNT, max(int(np.count_nonzero(self.importance)), 1))
        genes = np.flatnonzero(self.importance >= np.partition(self.importance, -count)[-count])
        return genes[np.argsort(-self.importance[genes], kind="stable")[:count]]

    @cached_property
    def linear_direction(self) -> Floats:
        """The sum of the linear members at unit length, shape (n_outputs, n_genes)."""
        coefficients = np.zeros((len(self.columns), len(self.bias)))
        for member in self.members:
            if isinstance(member.predictor, Linear):
                np.add.at(coefficients, member.genes, member.compute_coefficients())
        centered = np.ascontiguousarray(coefficients.T - coefficients.mean(axis=1))
        return centered / (float(np.linalg.norm(centered)) or 1)

    def compute_scores(self, values: Floats) -> Floats:
        """Return shape (n_samples, n_outputs). NaN in normalized `values` is mean-imputed."""
        centered_values = center_and_impute(values, self.preprocessor.mean)
        return sum((member.compute_scores(centered_values) for member in self.members), self.bias)

    def sum_importance(self, gene_mask: Bools) -> float:
        """Return the total importance of the genes in `gene_mask`, from 0 to 1."""
        return float(self.importance.compress(gene_mask).sum())

    def compute_influence(self, values: Floats, genes: Ints) -> Floats:
        """Return the importance of `genes` times the absolute z-scores of their `values`.

        The influences of a typical sample sum to about 1.
        """
        deviations = np.abs(values - self.preprocessor.mean[genes])
        return self.importance[genes] * deviations / make_safe_divisor(self.preprocessor.sd[genes])
