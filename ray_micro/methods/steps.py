"""Base classes of the three step types: selector, projection and classifier.

A step is a pydantic model of its settings, with the method that fits it. One setting of each step
is a `Grid` of values, which inner cross-validation tunes.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar, Protocol

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from ray_micro.arrays import Floats, Ints
from ray_micro.methods.classifiers.linear import Linear
from ray_micro.methods.folds import FoldSet
from ray_micro.methods.preprocessing.reference_genes import ReferenceGenes

type Grid[Value] = Annotated[
    tuple[Value, ...],
    BeforeValidator(lambda value: value if isinstance(value, list | tuple) else (value,)),
    Field(min_length=1, max_length=100),
]


class Step(BaseModel, ABC):
    """One step of a pipeline. Its fields are its settings."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    name: ClassVar[str]
    title: ClassVar[str]  # the noun phrase for the report's methods text


@dataclass(frozen=True)
class Selection:
    """The column indices selected for one fold. A smaller panel is a prefix of `genes`.

    Attributes
    ----------
    fitness_history
        A search's best fitness after each iteration.
    reference_genes
        For a panel that is normalized by itself: `genes`, then any housekeeping genes.
    formula
        The scores of their normalized values, if the selector also fits them.
    """

    genes: Ints
    fitness_history: Floats | None = None
    reference_genes: ReferenceGenes | None = None
    formula: Linear | None = None


class Selector(Step):
    """A step that selects genes."""

    has_nested_panels: ClassVar[bool] = True  # a smaller selection is a prefix of a larger one

    @property
    @abstractmethod
    def sizes(self) -> Sequence[int]:
        """The candidate panel sizes."""

    @abstractmethod
    def select(self, fold_set: FoldSet, n_genes: int) -> list[Selection]:
        """Return a selection of 1 to `n_genes` genes for each fold of `fold_set`."""


class Projection(Step):
    """A step that applies a linear map to the principal components."""

    @property
    @abstractmethod
    def sizes(self) -> Sequence[int]:
        """The candidate numbers of output dimensions."""

    @property
    @abstractmethod
    def rank(self) -> int:
        """The number of principal components that `rotate` requires."""

    @abstractmethod
    def rotate(self, scores: Floats) -> Floats:
        """Return the map (n_components, n_dimensions), with the best dimension first.

        `scores` are the training samples' principal components: (n_samples, n_components).
        """


class Predictor(Protocol):
    """A fitted classifier: a dataclass of arrays, which the model file stores."""

    def compute_scores(self, X: Floats) -> Floats:
        """Return the scores of `X`: (n_samples, n_settings, n_classes). The highest is the call."""


class Classifier(Step):
    """The final step of a pipeline, which scores every class."""

    tuned: ClassVar[str]  # the name of the setting that holds the grid
    stores_samples: ClassVar[bool] = False  # if so, override `fit_anonymized_predictor`
    supports_sample_subspace: ClassVar[bool] = False  # the fit is invariant to rotating `X`
    is_linear: ClassVar[bool] = False  # `fit` returns `Linear`

    @property
    def grid(self) -> Sequence[float]:
        """The values of the `tuned` setting."""
        values: Sequence[float] = getattr(self, self.tuned)
        return values

    @abstractmethod
    def fit(self, X: Floats, y: Ints, grid: Sequence[float], seed: int) -> Predictor:
        """Fit `X` (n_samples, n_features) to the class indices `y`, for every value of `grid`."""

    def fit_column_prefixes(
        self, X: Floats, y: Ints, grids: Mapping[int, Sequence[float]], seed: int
    ) -> Iterator[Predictor]:
        """Yield the fit to ``X[:, :width]`` for each item of `grids`, whose widths ascend."""
        return (
            self.fit(take_leading_columns(X, width), y, grid, seed) for width, grid in grids.items()
        )

    def fit_anonymized_predictor(
        self, X: Floats, y: Ints, groups: Ints, grid: Sequence[float], seed: int
    ) -> Predictor:
        """Fit a predictor that stores the values of no single patient in `groups`.

        This is `fit`, unless the classifier `stores_samples`.
        """
        return self.fit(X, y, grid, seed)


def take_leading_columns(X: Floats, width: int) -> Floats:
    """Return ``X[:, :width]`` as a contiguous array, copying only if necessary."""
    return np.ascontiguousarray(X[:, :width])
