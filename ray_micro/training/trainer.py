"""Tune and build models on any training sets of one study, on an open engine."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import date
from functools import partial
from math import ceil

import numpy as np

from ray_micro.arrays import Floats, Ints
from ray_micro.engine import (
    Checkpoint,
    Engine,
    EngineChoice,
    ProgressCallback,
    Workload,
    compute_fingerprint,
    ignore_progress,
    open_engine,
    scale_progress,
)
from ray_micro.expression import Expression
from ray_micro.inputs import take_genes
from ray_micro.methods.classes import count_groups_per_class
from ray_micro.methods.folds import MAX_GRAM_SAMPLES
from ray_micro.methods.matrix import NormalizedMatrix
from ray_micro.methods.projection.pca import can_share_gram
from ray_micro.model.domain.domain_builder import select_checked_genes
from ray_micro.model.predictions import Predictions
from ray_micro.model.sample_hashes import SampleHashes
from ray_micro.storage import CheckpointStore
from ray_micro.study.platforms import Platform, find_platforms
from ray_micro.study.sample_statistics import SampleStatistics
from ray_micro.study.sample_validation import reject_unusable_samples, screen_samples
from ray_micro.study.study import Study
from ray_micro.study.training_set import TrainingSet
from ray_micro.training.class_conformity import add_conformity_detectors
from ray_micro.training.model_builder import (
    MethodTuning,
    ModelFit,
    build_models,
    get_library_versions,
)
from ray_micro.training.pipeline import Method
from ray_micro.training.plan import Plan
from ray_micro.training.search import InnerSearch, TuningResult, batch_equal_keys
from ray_micro.training.workload import estimate_workload

MAX_REFIT_BYTES = 256 << 20  # of the models that one engine task builds together
ARRAYS_PER_MODEL = 18  # float64 arrays over all genes
ARRAYS_PER_SCORE = 3
MIN_PLATFORM_STRATUM_SIZE = 5  # patients, for one of several platforms to be tuned
TUNING_PROGRESS_FRACTION = 0.85


@dataclass(frozen=True)
class ModelRequest[Result]:
    """A model to build, and the function to call on it in the engine task that builds it."""

    tuning: MethodTuning
    use_model: Callable[[Trainer, ModelFit], Result]


@dataclass(frozen=True)
class Trainer:
    """A study and a plan on an open engine. `statistics` covers all the `platforms`.

    After `pool_platforms`, `sample_platforms` has each sample's original platform.
    """

    study: Study
    plan: Plan
    engine: Engine
    statistics: SampleStatistics
    platforms: Sequence[Platform]
    progress: ProgressCallback = ignore_progress
    checkpoint: Checkpoint = field(default_factory=Checkpoint)
    sample_platforms: Ints | None = None

    @property
    def workload(self) -> Workload:
        """The work of one training set."""
        return estimate_workload(self.plan, *self.study.data.matrix.shape)

    @property
    def normalized_matrix(self) -> NormalizedMatrix:
        """The matrix under the normalization that is chosen from all its samples."""
        return self.statistics.normalize_all_samples(self.plan.config.preprocessing)

    def normalize_platform(self, platform: Platform) -> NormalizedMatrix:
        """Return `normalized_matrix` for the samples of `platform` alone."""
        return platform.statistics.normalize_all_samples(self.plan.config.preprocessing)

    def create_search(self, plan: Plan) -> InnerSearch:
        """Return a search of the whole matrix that follows another `plan`."""
        return InnerSearch(self.engine, self.statistics, plan, self.progress, self.sample_platforms)

    def select_method(self, method: Method) -> Trainer:
        """Return a copy whose plan has only `method`."""
        return replace(self, plan=self.plan.select_methods(method))

    def pool_platforms(self) -> Trainer:
        """Return a copy whose models each have one domain for all the platforms."""
        if len(self.platforms) == 1:
            return self
        sample_platforms = np.zeros(len(self.study.y), int)
        for index, platform in enumerate(self.platforms):
            sample_platforms[platform.rows] = index
        platforms = [Platform.from_whole_study(self.study, self.statistics)]
        return replace(self, platforms=platforms, sample_platforms=sample_platforms)

    def with_progress(self, progress: ProgressCallback) -> Trainer:
        """Return a copy that reports to `progress`."""
        return replace(self, progress=progress)

    def to_serial(self) -> Trainer:
        """Return a copy that runs in its caller's thread, and can be sent to an engine task."""
        engine = self.engine.to_serial()
        platforms = [
            replace(
                platform,
                statistics=replace(
                    platform.statistics, shards=engine.shard_matrix(platform.matrix)
                ),
            )
            for platform in self.platforms
        ]
        statistics = platforms[0].statistics
        if len(platforms) > 1:
            shards = engine.shard_matrix(self.study.data.matrix)
            statistics = replace(self.statistics, shards=shards)
        return Trainer(
            self.study,
            self.plan,
            engine,
            statistics,
            platforms,
            sample_platforms=self.sample_platforms,
        )

    def prepare_for_workers(self) -> Trainer:
        """Cache the Gram matrices that all folds share, on the whole engine. Return `to_serial`."""
        pipelines = self.plan.active_pipelines.values()
        scalings = {pipeline.scaling for pipeline in pipelines if pipeline.uses_components}
        for platform in self.platforms:
            is_complete = platform.statistics.is_complete
            is_shared = any(can_share_gram(scaling, is_complete) for scaling in scalings)
            if is_shared and len(platform.rows) <= MAX_GRAM_SAMPLES:
                self.normalize_platform(platform).compute_gram_matrix()
        return self.to_serial()

    def tune_methods(self, training_sets: Sequence[TrainingSet]) -> list[list[MethodTuning]]:
        """Return the tunings by training set and then by method. All sets share their passes."""
        if not self.study.needs_out_of_fold_scores:
            return self._tune_all_platforms(training_sets, use_all_folds=False)
        return [
            [
                replace(tuning, out_of_fold_scores=self._compute_out_of_fold_scores(tuning))
                for tuning in tunings
            ]
            for tunings in self._tune_all_platforms(training_sets, use_all_folds=True)
        ]

    def map_models[Result](self, requests: Sequence[ModelRequest[Result]]) -> list[Result]:
        """Build each requested model in an engine task, and return what `use_model` gives."""
        batches = list(self._batch_tunings([request.tuning for request in requests]))
        batch_results = self.engine.map(
            _run_model_requests,
            self.to_serial(),
            ([requests[index] for index in batch] for batch in batches),
        )
        progress = scale_progress(
            self.progress, TUNING_PROGRESS_FRACTION, 1 - TUNING_PROGRESS_FRACTION
        )
        results: dict[int, Result] = {}
        for batch, batch_result in zip(batches, batch_results, strict=True):
            results.update(zip(batch, batch_result, strict=True))
            progress("Testing outer folds", len(results) / len(requests))
        return [results[index] for index in range(len(requests))]

    def predict_rows(self, fit: ModelFit, rows: Ints) -> Predictions:
        """Predict the study's samples at `rows`, by the code that serves new samples."""
        data = self.study.data
        matrix = take_genes(data.matrix.take(rows), fit.columns)
        sample_ids = [data.samples[row] for row in rows]
        return fit.model.classify(Expression(matrix, fit.model.genes, sample_ids))

    def finalize_model(self, fit: ModelFit) -> ModelFit:
        """Add what only a saved model needs: the date, the reading options and sample hashes."""
        model = fit.model
        preparation = self.study.data.preparation
        gene_map = preparation.gene_map and preparation.gene_map.restrict_targets(model.genes)
        model = replace(
            model,
            preparation=replace(preparation, gene_map=gene_map),
            sample_hashes=tuple(self._hash_samples(fit)),
            metadata=replace(model.metadata, trained=date.today().isoformat()),
        )
        return replace(fit, model=model)

    def _hash_samples(self, fit: ModelFit) -> Iterator[SampleHashes]:
        for platform in self.platforms:
            if len(measured := np.flatnonzero(np.isin(fit.columns, platform.columns))):
                genes = select_checked_genes(measured)
                matrix = take_genes(self.study.data.matrix, fit.columns[genes]).take(platform.rows)
                yield SampleHashes.fit("training", matrix.read(0, len(genes)), genes)

    def _tune_all_platforms(
        self, training_sets: Sequence[TrainingSet], *, use_all_folds: bool
    ) -> list[list[MethodTuning]]:
        platform_results = [
            self._tune_platform(index, training_sets, use_all_folds)
            for index in range(len(self.platforms))
        ]
        return [
            [
                MethodTuning(
                    training_set,
                    method,
                    [results.get((index, method.name)) for results in platform_results],
                )
                for method in self.plan.methods
            ]
            for index, training_set in enumerate(training_sets)
        ]

    def _tune_platform(
        self, platform_index: int, training_sets: Sequence[TrainingSet], use_all_folds: bool
    ) -> dict[tuple[int, str], TuningResult]:
        """Return the results that the platform supports, by training set index and method name."""
        methods = [method for method in self.plan.methods if method.candidates]
        if not methods:
            return {}
        platform = self.platforms[platform_index]
        subsets = {}
        for index, training_set in enumerate(training_sets):
            subset = platform.restrict_training_set(training_set)
            if self._can_tune_subset(subset, training_set):
                subsets[index] = subset
        fraction = TUNING_PROGRESS_FRACTION / len(self.platforms)
        progress = scale_progress(self.progress, platform_index * fraction, fraction)
        plan = self.plan.select_methods(*methods)
        search = InnerSearch(
            self.engine, platform.statistics, plan, progress, self.sample_platforms
        )
        all_results = search.tune_methods(list(subsets.values()), use_all_folds=use_all_folds)
        return {
            (index, result.method.name): result
            for index, results in zip(subsets, all_results, strict=True)
            for result in results
        }

    def _can_tune_subset(self, subset: TrainingSet, training_set: TrainingSet) -> bool:
        """One of several platforms needs every stratum. A panel is selected over all at once."""
        if len(self.platforms) == 1:
            return True
        has_panel = any(method.has_panel for method in self.plan.methods)
        if has_panel or subset.stratum_count < training_set.stratum_count:
            return False
        group_counts = count_groups_per_class(subset.strata, subset.groups)
        return bool(group_counts.min() >= MIN_PLATFORM_STRATUM_SIZE)

    def _compute_out_of_fold_scores(self, tuning: MethodTuning) -> Floats:
        """Return (n_training_samples, n_scores), with NaN for any that no inner fold scored.

        Tuning on a single platform already gives them. Any other model is cross-validated.
        """
        training_set = tuning.training_set
        task = training_set.task
        folds = training_set.make_inner_folds(self.plan.config.inner_folds, self.plan.seed)
        scores = np.full((len(training_set.rows), task.score_count), np.nan)
        if not folds:
            return scores
        tested = np.concatenate([test for _, test in folds])
        if tuning.single_result:
            scores[tested] = tuning.single_result.ensemble.out_of_fold_scores
            return scores
        trainer = self.select_method(tuning.method).with_progress(ignore_progress)
        subsets = [training_set.take_samples(train) for train, _ in folds]
        inner_tunings = trainer._tune_all_platforms(subsets, use_all_folds=False)
        requests = [
            ModelRequest(inner_tuning, partial(Trainer.predict_rows, rows=training_set.rows[test]))
            for (inner_tuning,), (_, test) in zip(inner_tunings, folds, strict=True)
        ]
        outputs = [
            predictions.reindex_outputs(task) for predictions in trainer.map_models(requests)
        ]
        scores[tested] = task.recover_scores(task.concatenate_outputs(outputs))
        return scores

    def _batch_tunings(self, tunings: Sequence[MethodTuning]) -> Iterator[Sequence[int]]:
        """Yield indices of `tunings` with equal normalizations, in at least one batch per core."""
        sample_count, gene_count = self.study.data.matrix.shape
        panel_size = max(
            (pipeline.panel_sizes[-1] for pipeline in self.plan.pipelines if pipeline.selector),
            default=0,
        )
        array_count = ARRAYS_PER_MODEL + ARRAYS_PER_SCORE * self.study.task.score_count
        domain_bytes = 8 * gene_count * array_count + 4 * sample_count * panel_size
        max_size = min(
            MAX_REFIT_BYTES // (domain_bytes * len(self.platforms)),
            ceil(len(tunings) / self.engine.core_count),
        )
        keys = [
            tuple(result and result.normalization for result in tuning.platform_results)
            for tuning in tunings
        ]
        return batch_equal_keys(keys, max_size)


@contextmanager
def open_trainer(
    study: Study,
    plan: Plan,
    engine: EngineChoice,
    progress: ProgressCallback = ignore_progress,
    training_set_count: int = 1,
    checkpoint_store: CheckpointStore | None = None,
) -> Iterator[Trainer]:
    """Open an engine that is sized for `training_set_count`, and validate the study's samples.

    The trainer's study has replicates merged, so splits must be drawn from it, not from `study`.
    """
    progress("Starting", 0.0)
    sample_count, gene_count = study.data.matrix.shape
    plan = plan.enable_subspaces(sample_count, gene_count)
    workload = estimate_workload(plan, sample_count, gene_count)
    with open_engine(engine, workload, training_set_count) as active_engine:
        if workload.fits_in_memory:
            matrix = active_engine.cache_matrix(study.data.matrix)
            study = replace(study, data=replace(study.data, matrix=matrix))
        shards = active_engine.shard_matrix(study.data.matrix)
        statistics = SampleStatistics.from_shards(shards, gene_count, study.allowed_mask)
        reject_unusable_samples(study, statistics)
        platforms = [Platform.from_whole_study(study, statistics)]
        if plan.separates_platforms or (plan.pools_platforms and not statistics.mixed_units):
            platforms = find_platforms(study, statistics, active_engine.shard_matrix)
        study = screen_samples(study, statistics, platforms, plan.config.preprocessing)
        fingerprint = _compute_run_fingerprint(study, plan, statistics) if checkpoint_store else ""
        checkpoint = Checkpoint(checkpoint_store, fingerprint)
        trainer = Trainer(study, plan, active_engine, statistics, platforms, progress, checkpoint)
        yield trainer if plan.separates_platforms else trainer.pool_platforms()


def fit_final_model(trainer: Trainer) -> ModelFit:
    """Fit the plan's one method on all samples, with passes that use the whole engine."""
    ((tuning,),) = trainer.tune_methods([trainer.study.full_training_set])
    (fit,) = build_models(trainer.study, trainer.plan, trainer.platforms, [tuning])
    return trainer.finalize_model(add_conformity_detectors(trainer.platforms, fit))


def _run_model_requests[Result](
    trainer: Trainer, requests: Sequence[ModelRequest[Result]]
) -> list[Result]:
    tunings = [request.tuning for request in requests]
    fits = build_models(trainer.study, trainer.plan, trainer.platforms, tunings)
    return [
        request.use_model(trainer, add_conformity_detectors(trainer.platforms, fit))
        for request, fit in zip(requests, fits, strict=True)
    ]


def _compute_run_fingerprint(study: Study, plan: Plan, statistics: SampleStatistics) -> str:
    """Hash everything that a fold's result depends on."""
    return compute_fingerprint(
        statistics.checksum,
        study.data.samples,
        "\n".join(study.data.genes),
        study.allowed_mask,
        repr(study.task),
        study.y,
        study.groups,
        study.batches,
        bool(study.covariates),
        repr(plan),
        get_library_versions(),
    )
