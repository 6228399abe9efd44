"""Build a model: a domain for each platform, and the portable classifier over all of them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from importlib.metadata import version
from itertools import product

import numpy as np

from ray_micro import __version__
from ray_micro.arrays import Bools, Floats, Ints, merge_indices
from ray_micro.methods.classes import (
    MIN_PATIENTS,
    POOLED,
    compute_class_contrasts,
    count_groups_per_class,
    is_connected_design,
    pool_small_classes,
)
from ray_micro.methods.classifiers.portable import (
    MIN_CONTRAST_GENES,
    PortableClassifier,
)
from ray_micro.methods.classifiers.portable_effects import (
    CohortStatistics,
    compute_cohort_statistics,
)
from ray_micro.methods.folds import Fold
from ray_micro.methods.matrix import Tile
from ray_micro.methods.preprocessing.ranks import compute_normal_scores
from ray_micro.model.domain.reference_cohort import ReferenceCohort
from ray_micro.model.gene_ranking import IMPORTANCE_DECIMALS, select_important_genes
from ray_micro.model.metadata import MemberRecord, ModelMetadata
from ray_micro.model.model import Model
from ray_micro.study.platforms import Platform
from ray_micro.study.study import Study
from ray_micro.study.training_set import TrainingSet
from ray_micro.tasks.base import Target, Task
from ray_micro.training.pipeline import Method
from ray_micro.training.plan import FORMULA, Plan
from ray_micro.training.refit import RefitResult, refit_candidates
from ray_micro.training.search import TuningResult

# Skill is 1 minus the ratio of the inner folds' loss to the baseline loss.
DEFAULT_SKILL = 0.8  # without inner folds
MIN_SKILL = 0.05
MULTI_PLATFORM_BLEND_WEIGHT = 0.5  # the rest of each score is from what all platforms share
LIBRARIES = ("numpy", "scipy", "scikit-learn", "numba", "ray")


@dataclass(frozen=True)
class MethodTuning:
    """The tuning of one method on one training set.

    Attributes
    ----------
    platform_results
        One per platform, with None where the method could not be tuned.
    out_of_fold_scores
        Each training sample's scores from an inner fold, if the study needs them.
    """

    training_set: TrainingSet
    method: Method
    platform_results: Sequence[TuningResult | None]
    out_of_fold_scores: Floats | None = None

    @property
    def single_result(self) -> TuningResult | None:
        """The result for the whole study, if it has one platform and that was tuned."""
        return self.platform_results[0] if len(self.platform_results) == 1 else None

    @property
    def swarm_history(self) -> list[float] | None:
        """The best fitness at each iteration of the swarm in `single_result`, if there is one."""
        selections = self.single_result.features.selections.values() if self.single_result else ()
        histories = (selection.fitness_history for selection in selections)
        return next((history.tolist() for history in histories if history is not None), None)


@dataclass(frozen=True)
class ModelFit:
    """A built `model`, the `columns` of its genes in the study, and the `tuning` behind it.

    `platform_indices` has the index of each domain's platform.
    """

    model: Model
    columns: Ints
    tuning: MethodTuning
    platform_indices: Sequence[int]


@dataclass(frozen=True)
class _PlatformSubset:
    """A training set's samples on one platform. `y` is encoded for the whole training set."""

    platform: Platform
    platform_index: int
    result: TuningResult | None
    rows: Ints
    y: Target
    groups: Ints
    contrasts: Floats


def build_models(
    study: Study, plan: Plan, platforms: Sequence[Platform], tunings: Sequence[MethodTuning]
) -> Iterator[ModelFit]:
    """Yield a model for each of `tunings`, which must agree on each platform's normalization."""
    all_subsets = [_split_by_platform(study, plan, platforms, tuning) for tuning in tunings]
    platform_refits = []
    for index, platform in enumerate(platforms):
        subsets = [tuning_subsets[index] for tuning_subsets in all_subsets]
        results = [subset.result for subset in subsets if subset.result]
        contrasts = [subset.contrasts for subset in subsets if subset.result]
        platform_refits.append(refit_candidates(platform.statistics, plan, results, contrasts))
    for tuning, subsets in zip(tunings, all_subsets, strict=True):
        refitted = [
            (subset, next(refits))
            for subset, refits in zip(subsets, platform_refits, strict=True)
            if subset.result
        ]
        untuned = [subset for subset in subsets if not subset.result and len(subset.rows) > 1]
        large_platforms = [subset for subset in untuned if _has_enough_patients(subset)]
        if refitted or large_platforms:
            untuned = large_platforms
        yield _build_model(study, plan, tuning, refitted, untuned)


def get_signature_columns(plan: Plan, fit: ModelFit) -> Ints:
    """Return the study's columns of the model's panel, or else of its most important genes."""
    model = fit.model
    result = fit.tuning.single_result
    if result and result.method.name == FORMULA:  # backward elimination leaves no ranking
        importance = model.importance[np.searchsorted(fit.columns, result.panel)]
        return result.panel[np.argsort(-importance.round(IMPORTANCE_DECIMALS), stable=True)]
    if result and result.method.has_panel:
        return result.panel
    if not fit.tuning.method.has_panel:
        return fit.columns[select_important_genes(model, plan.signature_size)]
    assert model.portable
    domain_columns = [domain.columns for domain in model.domains]
    return fit.columns[_rank_portable_genes(model.portable, domain_columns)[: plan.signature_size]]


def get_uncertain_below(plan: Plan, task: Task) -> float:
    """Return the confidence below which a prediction is ``uncertain``."""
    configured = plan.config.uncertain_below
    return task.default_uncertain_below if configured is None else configured


@cache
def get_library_versions() -> dict[str, str]:
    """Return the versions of the libraries that a result depends on."""
    return {"ray-micro": __version__} | {name: version(name) for name in LIBRARIES}


def _has_enough_patients(subset: _PlatformSubset) -> bool:
    return len(np.unique(subset.groups)) >= MIN_PATIENTS


def _split_by_platform(
    study: Study, plan: Plan, platforms: Sequence[Platform], tuning: MethodTuning
) -> list[_PlatformSubset]:
    """Contrast strata within batches, or within platforms if batches leave some incomparable.

    A platform's small strata are left out of the contrasts, if the other samples suffice.
    """
    training_set = tuning.training_set
    strata = training_set.strata
    stratum_count = training_set.stratum_count
    sample_masks = [np.isin(training_set.rows, platform.rows) for platform in platforms]
    pooled_mask = np.zeros(len(strata), bool)
    for mask in filter(np.any, sample_masks):
        pooled_mask[mask] = pool_small_classes(strata[mask], training_set.groups[mask]) == POOLED
    blockings = (study.batches[training_set.rows], np.argmax(sample_masks, axis=0))
    for kept_mask, blocks in product((~pooled_mask, np.ones_like(pooled_mask)), blockings):
        # A sample that is alone in its block has no contrast.
        blocks = np.where(kept_mask, blocks, blocks.max() + np.cumsum(~kept_mask))
        contrasts = compute_class_contrasts(strata, blocks, stratum_count)
        if is_connected_design(contrasts.T @ contrasts):
            break
    subsets: list[_PlatformSubset] = []
    for platform, result, mask in zip(
        platforms, tuning.platform_results, sample_masks, strict=True
    ):
        fits_portable = len(platforms) > 1 or (
            tuning.method.includes_portable and _supports_ranks(plan, platform, result)
        )
        subsets.append(
            _PlatformSubset(
                platform=platform,
                platform_index=len(subsets),
                result=result,
                rows=np.searchsorted(platform.rows, training_set.rows[mask]),
                y=training_set.y[mask],
                groups=training_set.groups[mask],
                contrasts=contrasts[mask, : stratum_count if fits_portable else 0],
            )
        )
    return subsets


def _supports_ranks(plan: Plan, platform: Platform, result: TuningResult | None) -> bool:
    """Return whether the portable classifier may rank the genes of this platform's samples."""
    if result is None or result.normalization.per_sample == "standardise":
        return True
    return plan.always_fits_portable and not platform.statistics.mixed_units


def _build_model(
    study: Study,
    plan: Plan,
    tuning: MethodTuning,
    refitted: Sequence[tuple[_PlatformSubset, RefitResult]],
    untuned: Sequence[_PlatformSubset],
) -> ModelFit:
    """Build one model. The domains of `untuned` platforms use the portable classifier."""
    raw_matrices = list(map(_read_raw_values, untuned))
    cohorts = [
        ReferenceCohort.from_samples(raw, subset.y, subset.groups)
        for subset, raw in zip(untuned, raw_matrices, strict=True)
    ]
    subsets = [*(subset for subset, _ in refitted), *untuned]
    platform_genes = [refit.training_data.statistics.genes for _, refit in refitted]
    platform_genes += [cohort.columns for cohort in cohorts]
    study_columns = [
        subset.platform.columns[genes]
        for subset, genes in zip(subsets, platform_genes, strict=True)
    ]
    columns = merge_indices(study_columns)
    domain_columns = [np.searchsorted(columns, genes) for genes in study_columns]

    portable = None
    if subsets[0].contrasts.shape[1]:
        training_data = [refit.training_data for _, refit in refitted]
        training_data += [cohort.training_data for cohort in cohorts]
        statistics = [refit.cohort for _, refit in refitted if refit.cohort]
        statistics += map(_summarize_untuned_platform, untuned, raw_matrices, cohorts, strict=True)
        statistics = [
            replace(cohort, genes=genes, has_gene_levels=data.preprocessor.has_gene_levels)
            for cohort, genes, data in zip(statistics, domain_columns, training_data, strict=True)
        ]
        allowed_mask = None if study.allowed_mask is None else study.allowed_mask[columns]
        portable = _fit_portable(plan, tuning, subsets, statistics, columns, allowed_mask)

    domains = []
    platform_indices = [subset.platform_index for subset, _ in refitted]
    for (subset, refit), genes in zip(refitted, domain_columns, strict=False):
        assert subset.result
        bias = subset.result.ensemble.bias
        domain = refit.training_data.build_domain(
            subset.platform.name, genes, refit.members, bias, refit.importance, plan.seed
        )
        if len(subsets) > 1:
            domain = replace(domain, blend_weight=MULTI_PLATFORM_BLEND_WEIGHT)
        domains.append(domain)
    for subset, cohort, genes in zip(
        untuned, cohorts, domain_columns[len(refitted) :], strict=True
    ):
        if portable and (_has_enough_patients(subset) or not domains):
            reindexed = replace(cohort, columns=genes)
            domain, _ = reindexed.build_portable_domain(subset.platform.name, portable, subset.y)
            domains.append(domain)
            platform_indices.append(subset.platform_index)

    training_set = tuning.training_set
    task = training_set.task.fit_decision_rule(training_set.y, tuning.out_of_fold_scores)
    gene_ids = study.data.genes
    metadata = _build_metadata(study, plan, tuning, subsets)
    if tuning.method.has_panel and len(columns) < len(gene_ids):
        metadata = replace(metadata, training_columns=[len(gene_ids), *columns.tolist()])
    model = Model(
        genes=gene_ids if len(columns) == len(gene_ids) else [gene_ids[gene] for gene in columns],
        task=task,
        domains=tuple(domains),
        portable=portable,
        uncertain_below=get_uncertain_below(plan, task),
        metadata=metadata,
    )
    return ModelFit(model, columns, tuning, platform_indices)


def _read_raw_values(subset: _PlatformSubset) -> Floats:
    return subset.platform.matrix.take(subset.rows).read(0, len(subset.platform.columns))


def _summarize_untuned_platform(
    subset: _PlatformSubset, raw: Floats, cohort: ReferenceCohort
) -> CohortStatistics:
    raw = raw.take(cohort.columns, axis=1)
    rows = np.arange(len(raw))
    strata = np.unique(pool_small_classes(subset.y, subset.groups), return_inverse=True)[1]
    fold = Fold(rows, strata, subset.groups, 0.0)
    tile = Tile(cohort.columns, raw, np.array(list(map(compute_normal_scores, raw))))
    return compute_cohort_statistics([(fold, subset.contrasts)], tile)[0]


def _fit_portable(
    plan: Plan,
    tuning: MethodTuning,
    subsets: Sequence[_PlatformSubset],
    cohorts: Sequence[CohortStatistics],
    columns: Ints,
    allowed_mask: Bools | None,
) -> PortableClassifier | None:
    """Fit the portable classifier. Return None if it is optional and has too few genes."""
    if allowed_mask is not None:
        cohorts = [replace(cohort, sd=cohort.sd * allowed_mask[cohort.genes]) for cohort in cohorts]
    # One standard error is added, so that a few samples without an error do not imply certainty.
    ensembles = [subset.result.ensemble for subset in subsets if subset.result]
    losses = [ensemble.loss + ensemble.standard_error for ensemble in ensembles]
    skill = DEFAULT_SKILL
    if losses:
        skill = float(1 - np.mean(losses) / (1 - tuning.training_set.task.baseline))
    portable = PortableClassifier.fit(cohorts, len(columns), max(skill, MIN_SKILL))
    result = subsets[0].result
    if tuning.method.has_panel and result:
        portable = portable.restrict_to_genes(np.searchsorted(columns, result.panel))
    elif tuning.method.has_panel:
        ranking = _rank_portable_genes(portable, [cohort.genes for cohort in cohorts])
        portable = portable.restrict_to_genes(ranking[: plan.signature_size])
    has_enough_genes = np.count_nonzero(portable.effects.any(axis=0)) >= MIN_CONTRAST_GENES
    return portable if has_enough_genes or not result else None


def _rank_portable_genes(portable: PortableClassifier, domain_columns: Sequence[Ints]) -> Ints:
    domain_counts = np.bincount(np.concatenate(domain_columns), minlength=len(portable.noise))
    return portable.rank_genes(domain_counts / len(domain_columns))


def _build_metadata(
    study: Study, plan: Plan, tuning: MethodTuning, subsets: Sequence[_PlatformSubset]
) -> ModelMetadata:
    scales = {subset.platform.statistics.detect_scale(subset.rows) for subset in subsets}
    result = tuning.single_result
    housekeeping = result.features.fold.housekeeping_genes if result else ()
    training_set = tuning.training_set
    classes = training_set.strata * (training_set.task.score_count > 1)  # or else one class
    return ModelMetadata(
        method=tuning.method.name,
        label=study.label,
        scale=" and ".join(sorted(scales)),
        n_samples=len(tuning.training_set.rows),
        members=_describe_members(plan, subsets),
        keeps_samples=any(
            plan.pipelines[candidate.pipeline_index].stores_samples
            for subset in subsets
            if subset.result
            for candidate in subset.result.fractions
        ),
        min_class_patients=int(count_groups_per_class(classes, training_set.groups).min()),
        n_genes_allowed=None if study.allowed_mask is None else int(study.allowed_mask.sum()),
        max_genes=plan.max_genes,
        reference_genes=plan.reference_genes,
        housekeeping=[study.data.genes[gene] for gene in housekeeping] or None,
        config=plan.config.model_dump(mode="json", exclude_defaults=True),
        seed=plan.seed,
        versions=get_library_versions(),
    )


def _describe_members(plan: Plan, subsets: Sequence[_PlatformSubset]) -> list[MemberRecord]:
    """List each candidate with its fraction of the ensemble, averaged over the platforms."""
    weights: dict[tuple[str, str], float] = defaultdict(float)
    for subset in subsets:
        fractions = {("portable", "none"): 1.0}
        if subset.result:
            fractions = {
                (
                    plan.pipelines[candidate.pipeline_index].name,
                    plan.describe_candidate(candidate),
                ): fraction
                for candidate, fraction in subset.result.fractions.items()
            }
        for key, fraction in fractions.items():
            weights[key] += fraction / len(subsets)
    return [
        MemberRecord(method=method, settings=settings, weight=weight)
        for (method, settings), weight in weights.items()
    ]
