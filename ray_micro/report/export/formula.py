"""The linear formula of a model, and its table of coefficients."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ray_micro.arrays import Floats
from ray_micro.errors import InputError
from ray_micro.methods.classifiers.linear import Linear
from ray_micro.model.domain.domain_model import DomainModel
from ray_micro.model.model import Model
from ray_micro.report.components.tables import format_tsv
from ray_micro.tasks.classification import ClassificationTask

_ADVICE = "Train a panel with --max-genes N, or a linear method such as --method ttest+ridge."


@dataclass(frozen=True)
class Formula:
    """The scores of one domain: ``intercepts + normalized_values @ weights``.

    Attributes
    ----------
    weights
        Shape (n_domain_genes, n_outputs).
    """

    model: Model
    domain: DomainModel
    weights: Floats
    intercepts: Floats

    @classmethod
    def from_model(cls, model: Model, domain_index: int = -1) -> Self:
        """Sum the members of a domain, by default the latest. Raise `InputError` if nonlinear."""
        domain = model.domains[domain_index]
        if cause := find_nonlinearity(model):
            method = model.metadata.method
            raise InputError(
                t"The model ({method}) cannot be exported, as it is not one linear formula: "
                t"{cause}. {_ADVICE}",
                code="not_exportable",
            )
        weights = np.zeros((len(domain.columns), len(domain.bias)))
        for member in domain.members:
            np.add.at(weights, member.genes, member.compute_coefficients())
        intercepts = domain.compute_scores(np.zeros((1, len(weights))))[0]
        return cls(model, domain, weights, intercepts)

    @property
    def genes(self) -> list[str]:
        """The id of each row of `weights`."""
        return [self.model.genes[column] for column in self.domain.columns]

    @property
    def roles(self) -> list[str]:
        """``housekeeping`` for a gene that serves to normalize a sample, and else ``marker``."""
        mask = ~self.weights.any(axis=1)
        mask |= np.isin(self.genes, self.model.metadata.housekeeping or [])
        return ["housekeeping" if is_housekeeping else "marker" for is_housekeeping in mask]

    def format_coefficients(self) -> bytes:
        """Return ``coefficients.tsv``, which has a column of weights for each score."""
        task = self.model.task
        names = ["weight"]
        if isinstance(task, ClassificationTask):
            names = [f"weight_{name}" for name in task.classes]
        rows = zip(self.genes, self.roles, *self.weights.T.tolist(), strict=True)
        return format_tsv(["gene", "role", *names], rows)


def find_nonlinearity(model: Model) -> str | None:
    """Return why `model` is not a linear formula in each of its domains, or None if it is."""
    members = [member for domain in model.domains for member in domain.members]
    if not all(isinstance(member.predictor, Linear) for member in members):
        return "it has a classifier that is not linear"
    if model.portable:
        return "it weighs its portable classifier differently for each sample"
    return None
