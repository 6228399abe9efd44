"""Pipelines of steps, and the methods and candidates that are made of them."""

from dataclasses import dataclass
from typing import NamedTuple

from ray_micro.methods.preprocessing.scaling import Scaling
from ray_micro.methods.steps import Classifier, Projection, Selector, Step


@dataclass(frozen=True)
class Pipeline:
    """An optional selector, an optional projection and a classifier.

    Attributes
    ----------
    panel_sizes
        The ascending gene counts to try. Without a selector, only the count of all genes.
    is_anonymized
        The classifier must be fitted so that it stores no patient's values.
    uses_subspace
        The classifier is fitted in the subspace that the samples span, instead of on all genes.
    """

    selector: Selector | None
    projection: Projection | None
    classifier: Classifier
    panel_sizes: tuple[int, ...]
    scaling: Scaling
    is_anonymized: bool = False
    uses_subspace: bool = False

    @property
    def steps(self) -> list[Step]:
        """The steps that it has, in order."""
        return [step for step in (self.selector, self.projection, self.classifier) if step]

    @property
    def name(self) -> str:
        """The steps' names, joined by +."""
        return "+".join(step.name for step in self.steps)

    @property
    def uses_components(self) -> bool:
        """Whether its features are principal components of the whole matrix."""
        return self.selector is None and self.projection is not None

    @property
    def stores_samples(self) -> bool:
        """Whether a model that includes it holds the training samples' values."""
        return self.classifier.stores_samples and not self.is_anonymized

    @property
    def reads_all_genes(self) -> bool:
        """Whether the classifier's input is the whole matrix."""
        return self.selector is None and self.projection is None and not self.uses_subspace


class Candidate(NamedTuple):
    """A pipeline of the plan, with one value for each of its tuned settings."""

    pipeline_index: int
    panel_size: int
    n_components: int  # 0 without a projection
    hyperparameter: float

    @property
    def feature_count(self) -> int:
        """The width of the classifier's input."""
        return self.n_components or self.panel_size


@dataclass(frozen=True)
class Method:
    """Candidates to combine, or to select one from. The method ``portable`` has none.

    Attributes
    ----------
    has_panel
        Its classifier reads only a list of selected genes.
    minimizes_panel
        Tuning selects the smallest panel that does about as well as the best.
    includes_portable
        Its model has the portable classifier, for samples from other platforms.
    """

    name: str
    candidates: tuple[Candidate, ...]
    is_ensemble: bool = False
    has_panel: bool = False
    minimizes_panel: bool = False
    includes_portable: bool = False
