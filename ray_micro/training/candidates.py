"""Fit one fold's candidates from the results of the passes, for inner and outer folds alike."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from operator import attrgetter

import numpy as np

from ray_micro.arrays import Floats, Ints
from ray_micro.methods.classifiers.linear import Linear
from ray_micro.methods.folds import Fold, FoldSet
from ray_micro.methods.preprocessing.normalization import make_safe_divisor
from ray_micro.methods.preprocessing.scaling import Scaling
from ray_micro.methods.projection.pca import Components, compute_gram_products
from ray_micro.methods.steps import Predictor, Projection, take_leading_columns
from ray_micro.training.fold_features import FoldData, FoldFeatures, GeneValues
from ray_micro.training.pipeline import Candidate, Pipeline
from ray_micro.training.plan import Plan


@dataclass(frozen=True)
class Features:
    """Every sample's feature `values`, and the `mapping` that gives them from centered `genes`.

    `mapping` is a factor per gene, or a matrix. If `genes` is None, its input is the principal
    components of the whole matrix, or the sample subspace.
    """

    values: Floats
    genes: Ints | None
    mapping: Floats

    def take_leading(self, count: int) -> Features:
        """Return the first `count` features."""
        genes = self.genes if self.genes is None or self.mapping.ndim > 1 else self.genes[:count]
        return Features(self.values[:, :count], genes, self.mapping[..., :count])


@dataclass(frozen=True)
class CandidateFit:
    """The joint fit of `candidates` that differ only in the classifier's hyperparameter."""

    candidates: Sequence[Candidate]
    features: Features
    predictor: Predictor


def score_fold(data: FoldData, request: tuple[int, Ints]) -> Floats:
    """Fit the plan's candidates on one fold and score its test rows, without building a model.

    `request` is the fold's index and those rows. Returns (n_candidates, n_rows, n_scores).
    """
    fold_index, test_rows = request
    features = data.compute_features(fold_index)
    scores = [
        fit.predictor.compute_scores(fit.features.values[test_rows])
        for fit in fit_candidates(data.plan, features, data.values, data.plan.candidates)
    ]
    return np.concatenate(scores, axis=1).swapaxes(0, 1)


def fit_candidates(
    plan: Plan, fold_features: FoldFeatures, values: GeneValues, candidates: Sequence[Candidate]
) -> Iterator[CandidateFit]:
    """Fit the sorted `candidates` on the fold's training samples."""
    fold = fold_features.fold
    shared_values = values.with_reference_genes(fold_features.reference_genes)
    shared_builder = _FeatureBuilder(fold_features, shared_values, plan.seed)
    for (pipeline_index, _), group in groupby(candidates, _get_feature_key):
        pipeline = plan.pipelines[pipeline_index]
        members = list(group)
        builder = shared_builder
        selection = fold_features.selections.get(pipeline_index)
        if selection and (reference := selection.reference_genes):
            panel_values = values.with_reference_genes(reference)
            if selection.formula:
                yield _center_formula(
                    members, selection.formula, reference.genes, panel_values, fold
                )
                continue
            builder = _FeatureBuilder(fold_features, panel_values, plan.seed)
        features = builder.build_features(pipeline_index, pipeline, members[-1].panel_size)
        by_width = {
            width: list(same_width)
            for width, same_width in groupby(members, attrgetter("feature_count"))
        }
        grids = {
            width: [candidate.hyperparameter for candidate in same_width]
            for width, same_width in by_width.items()
        }
        X = features.values[fold.rows, : max(by_width)]
        predictors = _fit_predictors(pipeline, X, fold, grids, plan.seed)
        for (width, same_width), predictor in zip(by_width.items(), predictors, strict=True):
            yield CandidateFit(same_width, features.take_leading(width), predictor)


def _center_formula(
    candidates: Sequence[Candidate], formula: Linear, genes: Ints, values: GeneValues, fold: Fold
) -> CandidateFit:
    """Express a selector's `formula` on centered `genes`, as every predictor is."""
    normalized = values.take_normalized(genes)
    scaler = fold.fit_scaler(normalized, "none")
    predictor = replace(formula, bias=formula.compute_scores(scaler.mean[None])[0])
    features = Features(scaler.transform(normalized), genes, scaler.factor)
    return CandidateFit(candidates, features, predictor)


def _get_feature_key(candidate: Candidate) -> tuple[int, int]:
    """Return a key that is equal for candidates whose features are prefixes of one matrix."""
    return candidate.pipeline_index, candidate.panel_size if candidate.n_components else 0


def _fit_predictors(
    pipeline: Pipeline, X: Floats, fold: Fold, grids: Mapping[int, Sequence[float]], seed: int
) -> Iterable[Predictor]:
    """Fit one predictor on each width of `X` in `grids`."""
    classifier = pipeline.classifier
    if pipeline.is_anonymized and classifier.stores_samples:
        return [
            classifier.fit_anonymized_predictor(
                take_leading_columns(X, width), fold.y, fold.groups, grid, seed
            )
            for width, grid in grids.items()
        ]
    assert fold.target is not None
    return classifier.fit_column_prefixes(X, fold.target, grids, seed)


class _FeatureBuilder:
    """Builds one fold's features, and caches the scaled panels that pipelines have in common."""

    def __init__(self, fold_features: FoldFeatures, values: GeneValues, seed: int) -> None:
        self._fold_features = fold_features
        self._fold = fold_features.fold
        self._values = values
        self._seed = seed
        self._panel_cache: list[tuple[Scaling, Features]] = []

    def build_features(self, pipeline_index: int, pipeline: Pipeline, panel_size: int) -> Features:
        projection = pipeline.projection
        if pipeline.uses_components and projection:
            return self._project_components(
                projection, self._fold_features.components[pipeline.scaling]
            )
        if pipeline.uses_subspace:
            scores = self._fold_features.subspaces[pipeline.scaling].scores
            return Features(scores, None, np.ones(scores.shape[1]))
        selection = self._fold_features.selections.get(pipeline_index)
        genes = selection.genes if selection else self._values.genes
        panel = self._scale_panel(genes, pipeline.scaling).take_leading(panel_size)
        return panel if projection is None else self._project_panel(projection, panel)

    def _scale_panel(self, genes: Ints, scaling: Scaling) -> Features:
        for cached_scaling, panel in self._panel_cache:
            assert panel.genes is not None
            if cached_scaling == scaling and np.array_equal(panel.genes[: len(genes)], genes):
                return panel.take_leading(len(genes))
        values = self._values.take_normalized(genes)
        scaler = self._fold.fit_scaler(values, scaling)
        panel = Features(scaler.transform(values, inplace=True), genes, scaler.factor)
        self._panel_cache.append((scaling, panel))
        return panel

    def _project_panel(self, projection: Projection, panel: Features) -> Features:
        rows = self._fold.rows
        values = np.ascontiguousarray(panel.values)
        fold_set = FoldSet.from_matrix(values, rows, self._fold.y, self._seed)
        (products,) = compute_gram_products(fold_set, "none", projection.rank)
        components = products.compute_components(rows, projection.rank)
        projected = self._project_components(projection, components)
        mapping = panel.values[rows].T @ (components.dual_weights @ projected.mapping)
        return Features(projected.values, panel.genes, panel.mapping[:, None] * mapping)

    def _project_components(self, projection: Projection, components: Components) -> Features:
        scores = components.scores[:, : projection.rank]
        rotation = projection.rotate(scores[self._fold.rows])
        # One factor for all dimensions preserves distances, and gives a penalty its usual scale.
        root_mean_square = np.sqrt(np.mean((scores[self._fold.rows] @ rotation) ** 2))
        rotation = rotation / make_safe_divisor(root_mean_square)
        padding = np.zeros((components.scores.shape[1] - len(rotation), rotation.shape[1]))
        return Features(scores @ rotation, None, np.vstack([rotation, padding]))
