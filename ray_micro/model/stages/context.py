"""The model state that the stages and the quality checks read."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ray_micro.arrays import Bools
from ray_micro.messages import format_truncated_list
from ray_micro.methods.classifiers.portable import PortableClassifier
from ray_micro.model.domain.domain_model import DomainModel
from ray_micro.tasks.base import Task

MAX_LISTED_GENES = 5


@dataclass(frozen=True)
class InferenceContext:
    """The fitted parts of a model, for one input.

    Attributes
    ----------
    min_confidence
        The `Model.uncertain_below` threshold.
    get_gene_label
        Returns the display name of a model gene, given its index.
    mismatch_cause
        Why most model genes are absent from the input, or an empty string.
    """

    domains: Sequence[DomainModel]
    portable: PortableClassifier | None
    task: Task
    min_confidence: float
    get_gene_label: Callable[[int], str]
    mismatch_cause: str = ""

    def format_gene_names(self, domain: DomainModel, gene_mask: Bools) -> str:
        """List the most important genes in `gene_mask`, which covers the genes of `domain`."""
        order = domain.genes_by_importance
        ranks = np.flatnonzero(gene_mask.take(order))
        columns = domain.columns[order[ranks[:MAX_LISTED_GENES]]]
        names = format_truncated_list(map(self.get_gene_label, columns), MAX_LISTED_GENES)
        return f"{names}, ..." if len(ranks) > MAX_LISTED_GENES else names
