"""Gene selectors as scikit-learn transformers."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from ray_micro.arrays import Bools
from ray_micro.estimators.base import StepEstimator
from ray_micro.methods.folds import FoldSet
from ray_micro.methods.matrix import Tile
from ray_micro.methods.preprocessing.scaling import SD_DAMPING
from ray_micro.methods.selection.ranking import Ranker, SignalToNoise, TTest
from ray_micro.methods.steps import Selector


class _Selector(SelectorMixin, StepEstimator):  # type: ignore[misc]
    _ranker: ClassVar[Ranker | None] = None  # computes ``scores_`` if the step is not a `Ranker`

    def fit(self, X: Any, y: Any) -> Self:
        """Select the columns of `X` (n_samples, n_genes) that discriminate the classes `y`."""
        X, y = self._validate_training_data(X, y)
        step: Selector
        step, seed = self._build_step()
        fold_set = FoldSet.from_matrix(X, np.arange(len(X)), y, seed)
        self.genes_ = step.select(fold_set, step.sizes[0])[0].genes
        ranker = self._ranker or step
        assert isinstance(ranker, Ranker)
        tile = Tile(np.arange(X.shape[1]), X, X)
        class_scores = ranker.score_tile(fold_set.nested_folds[0], tile)[0]
        self.scores_ = np.maximum(class_scores.max(axis=0), 0)
        return self

    def _get_support_mask(self) -> Bools:
        check_is_fitted(self)
        return np.isin(np.arange(self.n_features_in_), self.genes_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


class TTestSelector(_Selector):
    """Select the `n_genes` genes with the largest moderated t statistic.

    With ``moderation=0`` and ``per_class=False`` it ranks as `f_classif` does.

    Parameters
    ----------
    n_genes
        The number of genes to select.
    moderation
        The fraction of the median gene's standard deviation that is added to each gene's.
    per_class
        With more than two classes, interleave the one-vs-rest rankings. Otherwise rank by F.

    Attributes
    ----------
    genes_
        The selected column indices, in rank order.
    scores_
        Each column's largest absolute t, or the square root of its F.
    """

    _step_name = "ttest"

    def __init__(
        self, n_genes: int = 50, *, moderation: float = SD_DAMPING, per_class: bool = True
    ) -> None:
        self.n_genes = n_genes
        self.moderation = moderation
        self.per_class = per_class


class SNRSelector(_Selector):
    """Select the genes with the largest signal-to-noise ratio (Golub et al. 1999).

    Parameters
    ----------
    n_genes
        The number of genes to select.

    Attributes
    ----------
    genes_
        The selected column indices, in rank order.
    scores_
        Each column's largest absolute signal-to-noise ratio.
    """

    _step_name = "snr"

    def __init__(self, n_genes: int = 50) -> None:
        self.n_genes = n_genes


class KMeansSNRSelector(_Selector):
    """Cluster genes by k-means, and select each cluster's top genes by signal-to-noise ratio.

    Parameters
    ----------
    clusters
        The number of gene clusters.
    per_cluster
        The number of genes to select per cluster.
    standardise
        Standardize each gene before clustering, so that its expression level is ignored.
    random_state
        The seed of the random number generator.

    Attributes
    ----------
    genes_
        The selected column indices, in rank order.
    scores_
        Each column's largest absolute signal-to-noise ratio.
    """

    _step_name = "kmeans-snr"
    _ranker = SignalToNoise()

    def __init__(
        self,
        clusters: int = 10,
        *,
        per_cluster: int = 1,
        standardise: bool = True,
        random_state: Any = 0,
    ) -> None:
        self.clusters = clusters
        self.per_cluster = per_cluster
        self.standardise = standardise
        self.random_state = random_state


class PGSOSelector(_Selector):
    """Select genes by particle-genetic swarm optimization of a rough-set fitness.

    Parameters
    ----------
    n_genes
        The maximum number of genes to select.
    settings
        The step's other settings, such as ``fitness``.
    random_state
        The seed of the random number generator.

    Attributes
    ----------
    genes_
        The selected column indices.
    scores_
        Each column's largest absolute moderated t, which selects the swarm's candidates.
    """

    _step_name = "pgso"
    _ranker = TTest()

    def __init__(
        self, n_genes: int = 10, *, settings: Mapping[str, Any] | None = None, random_state: Any = 0
    ) -> None:
        self.n_genes = n_genes
        self.settings = settings
        self.random_state = random_state
