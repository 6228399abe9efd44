"""Inner cross-validation: select each training set's normalization, genes and weights.

Nothing in this module receives an outer fold's test rows or their target.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, chain, islice

import numpy as np

from ray_micro.arrays import Floats, Ints, drop_duplicates, split_by_max_size, split_evenly
from ray_micro.engine import Engine, ProgressCallback, ignore_progress, scale_progress
from ray_micro.methods.folds import Fold, FoldSet
from ray_micro.methods.matrix import Tile
from ray_micro.methods.preprocessing.normalization import NormalizationSpec
from ray_micro.methods.preprocessing.reference_genes import ReferenceGenes
from ray_micro.methods.preprocessing.scaling import Scaler
from ray_micro.study.preprocessing_config import PreprocessingConfig
from ray_micro.study.sample_statistics import SampleStatistics
from ray_micro.study.stratification import IndexPair
from ray_micro.study.training_set import TrainingSet
from ray_micro.tasks.base import EnsembleWeights, Task
from ray_micro.training.candidates import score_fold
from ray_micro.training.ensemble import InnerScores, compute_method_weights
from ray_micro.training.fold_features import (
    FoldData,
    FoldFeatures,
    compute_fold_data,
    compute_max_folds_per_set,
)
from ray_micro.training.pipeline import Candidate, Method
from ray_micro.training.plan import Plan

# Per-sample normalization is dropped only if that lowers the loss by both of these margins.
LOSS_MARGIN = 0.05
STANDARD_ERROR_MARGIN = 1.5
MAX_BATCHED_TASKS = 16
PASS_PROGRESS_FRACTION = 0.45


@dataclass(frozen=True)
class TuningResult:
    """The choices for one method on one training set, from which a model can be refitted."""

    training_set: TrainingSet
    method: Method
    normalization: NormalizationSpec
    features: FoldFeatures
    ensemble: EnsembleWeights

    @property
    def weights(self) -> dict[Candidate, float]:
        """The nonzero weights, by candidate."""
        pairs = zip(self.method.candidates, self.ensemble.weights.tolist(), strict=True)
        return {candidate: weight for candidate, weight in pairs if weight}

    @property
    def fractions(self) -> dict[Candidate, float]:
        """The same candidates' fractions of the ensemble, which sum to 1."""
        pairs = zip(self.method.candidates, self.ensemble.fractions.tolist(), strict=True)
        return {candidate: fraction for candidate, fraction in pairs if fraction}

    @property
    def active_features(self) -> FoldFeatures:
        """`features`, with each selection cut to the largest panel that has a nonzero weight."""
        sizes = {candidate.pipeline_index: candidate.panel_size for candidate in self.weights}
        selections = {
            index: replace(selection, genes=selection.genes[: sizes[index]])
            for index, selection in self.features.selections.items()
            if index in sizes
        }
        return replace(self.features, selections=selections)

    @property
    def reference_genes(self) -> ReferenceGenes | None:
        """The genes that the model normalizes a sample by, unless it uses all."""
        selections = self.active_features.selections.values()
        references = (selection.reference_genes for selection in selections)
        return next(filter(None, references), self.features.reference_genes)

    @property
    def panel(self) -> Ints:
        """The distinct genes of the active selections, those of the longest first."""
        selections = self.active_features.selections.values()
        gene_lists = sorted((selection.genes for selection in selections), key=len)
        return drop_duplicates(np.concatenate([*gene_lists[::-1], np.empty(0, int)]))


@dataclass(frozen=True)
class _InnerFolds:
    """A training set with its inner `folds`, and the training subset of each of those."""

    training_set: TrainingSet
    folds: list[IndexPair]
    subsets: list[TrainingSet]

    def pool_scores(self, fold_scores: Iterable[Floats], candidate_count: int) -> InnerScores:
        """Concatenate the folds' scores, each of shape (n_candidates, n_tested, n_scores)."""
        task = self.training_set.task
        aligned_scores = [
            task.align_scores(scores, subset.task)
            for subset, scores in zip(self.subsets, fold_scores, strict=True)
        ]
        empty = np.empty((candidate_count, 0, task.score_count))
        tested = np.concatenate([np.empty(0, int), *(test for _, test in self.folds)])
        scores = np.concatenate([empty, *aligned_scores], axis=1)
        return InnerScores(task, scores, self.training_set.y[tested])


@dataclass(frozen=True)
class InnerSearch:
    """Tunes a plan's methods on many training sets of one matrix, which share its passes."""

    engine: Engine
    statistics: SampleStatistics
    plan: Plan
    progress: ProgressCallback = ignore_progress
    sample_platforms: Ints | None = None  # as `FoldSet.platforms`

    def tune_methods(
        self, training_sets: Sequence[TrainingSet], *, use_all_folds: bool = False
    ) -> list[list[TuningResult]]:
        """Return results by training set and then by method.

        A large training set uses only its first inner folds, unless `use_all_folds` is set.
        """
        config = self.plan.config.preprocessing
        inner_folds = [
            self._make_inner_folds(training_set, use_all_folds) for training_set in training_sets
        ]
        results = self._tune_in_batches(inner_folds, config)
        if config.per_sample != "auto":
            return results
        # Per-sample normalization enables cross-platform transfer, so it stays unless it clearly
        # raises the loss. It can only do that if the two factors that it removes carry signal.
        signal_masks = list(
            map(self._compare_with_sample_factors, inner_folds, results, strict=True)
        )
        retry_indices = [index for index, mask in enumerate(signal_masks) if any(mask)]
        retry_results = self._tune_in_batches(
            [inner_folds[index] for index in retry_indices],
            config.model_copy(update={"per_sample": False}),
        )
        for index, alternatives in zip(retry_indices, retry_results, strict=True):
            results[index] = [
                alternative if has_signal and _has_lower_loss(alternative, result) else result
                for result, alternative, has_signal in zip(
                    results[index], alternatives, signal_masks[index], strict=True
                )
            ]
        return results

    def build_fold_set(
        self,
        normalization: NormalizationSpec,
        nested_sets: Sequence[Sequence[TrainingSet]],
        task: Task,
    ) -> FoldSet:
        """Prepare shared passes. Each of `nested_sets` is a training set and its inner subsets."""
        data = self.statistics.normalize_matrix(normalization)
        folds = chain.from_iterable(self._map_in_batches(_create_folds, data.sketch, nested_sets))
        return FoldSet(
            data,
            tuple(folds),
            self.plan.seed,
            self.engine.open_pool,
            self._map_in_batches,
            score_genes=task.score_genes,
            platforms=self.sample_platforms,
        )

    def batch_by_normalization(
        self, normalizations: Sequence[NormalizationSpec], folds_per_item: int
    ) -> Iterator[Sequence[int]]:
        """Yield the indices of equal `normalizations`, in batches that can share passes."""
        statistics = self.statistics
        max_folds = compute_max_folds_per_set(
            self.plan, statistics.n_samples, statistics.n_genes, statistics.is_complete
        )
        return batch_equal_keys(normalizations, max_folds // folds_per_item)

    def _make_inner_folds(self, training_set: TrainingSet, use_all_folds: bool) -> _InnerFolds:
        folds = training_set.make_inner_folds(self.plan.config.inner_folds, self.plan.seed)
        if not use_all_folds:
            folds = training_set.truncate_inner_folds(folds)
        subsets = [training_set.take_samples(train) for train, _ in folds]
        return _InnerFolds(training_set, folds, subsets)

    def _map_in_batches[Shared, Item, Result](
        self, function: Callable[[Shared, Item], Result], shared: Shared, items: Iterable[Item]
    ) -> Iterator[Result]:
        """Map short calls of `function`, several to an engine task."""
        batches = split_evenly(list(items), min(2 * self.engine.core_count, MAX_BATCHED_TASKS))
        return chain.from_iterable(self.engine.map(partial(_map_batch, function), shared, batches))

    def _tune_in_batches(
        self, inner_folds: Sequence[_InnerFolds], config: PreprocessingConfig
    ) -> list[list[TuningResult]]:
        normalizations = [
            self.statistics.choose_normalization(inner.training_set.rows, config)
            for inner in inner_folds
        ]
        total = len(inner_folds)
        results: dict[int, list[TuningResult]] = {}
        for batch in self.batch_by_normalization(normalizations, 1 + self.plan.config.inner_folds):
            progress = scale_progress(self.progress, len(results) / total, len(batch) / total)
            batch_folds = [inner_folds[index] for index in batch]
            batch_results = self._tune_batch(batch_folds, normalizations[batch[0]], progress)
            results.update(zip(batch, batch_results, strict=True))
        return [results[index] for index in range(total)]

    def _tune_batch(
        self,
        inner_folds: Sequence[_InnerFolds],
        normalization: NormalizationSpec,
        progress: ProgressCallback,
    ) -> Iterator[list[TuningResult]]:
        plan = self.plan
        nested_sets = [[inner.training_set, *inner.subsets] for inner in inner_folds]
        fold_set = self.build_fold_set(normalization, nested_sets, nested_sets[0][0].task)
        pass_fractions = iter(
            np.linspace(0, PASS_PROGRESS_FRACTION, len(plan.pipelines) + 2).tolist()
        )
        data = compute_fold_data(
            fold_set, plan, lambda stage: progress(stage, next(pass_fractions))
        )

        outer_indices = [0, *accumulate(map(len, nested_sets[:-1]))]
        requests = [
            (fold_index, inner.training_set.rows[test])
            for outer_index, inner in zip(outer_indices, inner_folds, strict=True)
            for fold_index, (_, test) in enumerate(inner.folds, outer_index + 1)
        ]
        outer_features = list(self.engine.map(FoldData.compute_features, data, outer_indices))
        fold_scores = self.engine.map(score_fold, data, requests)
        fit_progress = scale_progress(progress, PASS_PROGRESS_FRACTION, 1 - PASS_PROGRESS_FRACTION)
        pooled_scores = []
        for inner in inner_folds:
            scores = islice(fold_scores, len(inner.folds))
            pooled_scores.append(inner.pool_scores(scores, len(plan.candidates)))
            fit_progress("Tuning on inner folds", len(pooled_scores) / len(inner_folds))

        all_ensembles = self._map_in_batches(compute_method_weights, plan, pooled_scores)
        for inner, features, ensembles in zip(
            inner_folds, outer_features, all_ensembles, strict=True
        ):
            yield [
                TuningResult(inner.training_set, method, normalization, features, ensemble)
                for method, ensemble in zip(plan.methods, ensembles, strict=True)
            ]

    def _compare_with_sample_factors(
        self, inner: _InnerFolds, results: Sequence[TuningResult]
    ) -> list[bool]:
        """Return, by method, whether the samples' location and scale alone predict as well."""
        normalization = results[0].normalization
        losses = np.array([result.ensemble.loss for result in results])
        if normalization.per_sample == "none" or losses.max() <= LOSS_MARGIN:
            return [False] * len(results)
        factors = self.statistics.normalize_matrix(normalization).factors
        location = np.log(factors.size_factor) if normalization.log == "sample" else factors.center
        X = np.column_stack([location, np.log(factors.sd)])[inner.training_set.rows]
        X = Scaler.fit(X, np.arange(len(X)), "standard", 0.0).transform(X)
        task = inner.training_set.task
        step = task.create_linear_step()
        fold_scores = (
            step.fit(X[train], subset.y, [1.0], 0).compute_scores(X[test]).swapaxes(0, 1)
            for (train, test), subset in zip(inner.folds, inner.subsets, strict=True)
        )
        pooled = inner.pool_scores(fold_scores, 1)
        factor_loss = task.compute_loss(pooled.scores, pooled.y)[0]
        max_losses = np.minimum(losses + LOSS_MARGIN, 1 - task.baseline - 2 * LOSS_MARGIN)
        return list((losses > LOSS_MARGIN) & (factor_loss < max_losses))


def batch_equal_keys(keys: Sequence[Hashable], max_size: int) -> Iterator[Sequence[int]]:
    """Yield the indices of equal `keys`, in even batches of at most `max_size`."""
    indices_by_key = defaultdict(list)
    for index, key in enumerate(keys):
        indices_by_key[key].append(index)
    for indices in indices_by_key.values():
        yield from split_by_max_size(indices, max_size)


def _create_folds(sketch: Tile, nested_set: Sequence[TrainingSet]) -> list[Fold]:
    return [
        replace(
            Fold.from_sketch(sketch, subset.rows, subset.strata, subset.groups, is_inner=index > 0),
            target=subset.y,
            residuals=subset.compute_residuals(),
        )
        for index, subset in enumerate(nested_set)
    ]


def _map_batch[Shared, Item, Result](
    function: Callable[[Shared, Item], Result], shared: Shared, items: Sequence[Item]
) -> list[Result]:
    return [function(shared, item) for item in items]


def _has_lower_loss(alternative: TuningResult, default: TuningResult) -> bool:
    margin = max(LOSS_MARGIN, STANDARD_ERROR_MARGIN * default.ensemble.standard_error)
    return alternative.ensemble.loss < default.ensemble.loss - margin
