"""Refit the tuned candidates on a whole training set, for one platform's part of a model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from operator import add
from typing import NamedTuple

import numpy as np

from ray_micro.arrays import Floats, Ints, merge_indices
from ray_micro.methods.classifiers.linear import Linear
from ray_micro.methods.classifiers.neighbors import KnnPredictor, compute_row_basis
from ray_micro.methods.classifiers.portable_effects import (
    CohortStatistics,
    compute_cohort_statistics,
)
from ray_micro.methods.gene_statistics import (
    GeneProfile,
    ProfileRequest,
    compute_tile_profiles,
    mask_rare_genes,
)
from ray_micro.methods.matrix import Tile, select_sketch_genes
from ray_micro.methods.preprocessing.ranks import NormalScoreMap
from ray_micro.methods.preprocessing.scaling import Scaling
from ray_micro.model.domain.domain_builder import DomainTrainingData, select_checked_genes
from ray_micro.model.domain.members import Member, merge_linear_members
from ray_micro.study.sample_statistics import SampleStatistics
from ray_micro.training.candidates import fit_candidates
from ray_micro.training.fold_features import GeneValues
from ray_micro.training.plan import Plan
from ray_micro.training.search import TuningResult

type _TileSummary = tuple[GeneProfile, CohortStatistics | None]


@dataclass(frozen=True)
class RefitResult:
    """`members` over the genes of `training_data`, and each of those genes' `importance`.

    `cohort` has the portable classifier's statistics of those genes, if they were requested.
    """

    training_data: DomainTrainingData
    members: tuple[Member, ...]
    importance: Floats
    cohort: CohortStatistics | None


class _FittedMember(NamedTuple):
    """A member over the matrix's columns, and its fraction of the ensemble.

    With a `dual_scaling`, its mapping holds weights on the training samples, not yet on genes.
    """

    member: Member
    fraction: float
    dual_scaling: Scaling | None


def refit_candidates(
    statistics: SampleStatistics,
    plan: Plan,
    results: Sequence[TuningResult],
    contrasts: Sequence[Floats],
) -> Iterator[RefitResult]:
    """Refit `results` that have one normalization, in two shared passes over the matrix.

    `contrasts` has, for each result, the sample weights that give the portable classifier's
    effects, with no columns if it is not needed.
    """
    plan = plan.to_refit_plan()
    data = statistics.normalize_matrix(results[0].normalization)
    input_genes = [_find_input_genes(plan, result, data.n_genes) for result in results]
    needs_all = list(map(partial(_needs_all_genes, plan), results, contrasts, strict=True))
    checked_genes = [
        select_checked_genes(select_sketch_genes(data.n_genes) if is_whole else genes)
        for genes, is_whole in zip(input_genes, needs_all, strict=True)
    ]
    gathered_genes = merge_indices([*input_genes, *checked_genes])
    gathered = GeneValues(gathered_genes, data.shards.gather_genes(gathered_genes), data.factors)
    fitted_members = [_fit_members(plan, result, gathered) for result in results]

    requests = [
        (_create_profile_request(result, members), result_contrasts)
        for result, members, result_contrasts in zip(
            results, fitted_members, contrasts, strict=True
        )
    ]
    tile_summaries = []
    if whole_requests := list(compress(requests, needs_all)):
        fits_portable = any(weights.size for _, weights in whole_requests)
        score_map = statistics.normal_score_map if fits_portable else None
        summarize = partial(_summarize_tile, whole_requests, data.factors.size_factor, score_map)
        tile_summaries = data.reduce(summarize, add)
    whole_summaries: Iterator[Sequence[_TileSummary]] = zip(*tile_summaries, strict=True)

    for index, result in enumerate(results):
        values = gathered.with_reference_genes(result.reference_genes)
        if needs_all[index]:
            summaries = next(whole_summaries)
            missing_fractions = statistics.missing_fractions
        else:
            genes = input_genes[index]
            tile = Tile(genes, values.take_raw(genes), values.take_normalized(genes))
            (summaries,) = _summarize_tile(
                [requests[index]], values.factors.size_factor, None, tile
            )
            missing_fractions = np.isnan(tile.raw).mean(axis=1)
        profile = GeneProfile.from_tiles([profile for profile, _ in summaries])
        cohort_tiles = [cohort for _, cohort in summaries if cohort]
        cohort = CohortStatistics.from_tiles(cohort_tiles) if cohort_tiles else None
        training_data = _build_training_data(
            result, values, profile, checked_genes[index], missing_fractions, data.mixed_units
        )
        members, importance = _finalize_members(fitted_members[index], profile)
        yield RefitResult(training_data, members, importance, cohort)


def _summarize_tile(
    requests: Sequence[tuple[ProfileRequest, Floats]],
    size_factor: Floats,
    score_map: NormalScoreMap | None,
    tile: Tile,
) -> list[Sequence[_TileSummary]]:
    """Summarize `tile` for each request and its contrasts, in a list that concatenates tiles.

    With `score_map`, the cohort statistics are of normal scores, like the samples to be scored.
    """
    tile = replace(tile, raw=mask_rare_genes(tile.raw), values=mask_rare_genes(tile.values))
    (profiles,) = compute_tile_profiles([request for request, _ in requests], size_factor, tile)
    pairs = [(request.fold, contrasts) for request, contrasts in requests if contrasts.size]
    if pairs and score_map:
        tile = replace(tile, values=score_map.transform(tile.raw))
    cohorts = iter(compute_cohort_statistics(pairs, tile) if pairs else ())
    return [
        [
            (profile, next(cohorts) if contrasts.size else None)
            for profile, (_, contrasts) in zip(profiles, requests, strict=True)
        ]
    ]


def _needs_all_genes(plan: Plan, result: TuningResult, contrasts: Floats) -> bool:
    """Return whether the model needs the profile of every gene, not only of its input genes."""
    pipelines = [plan.pipelines[candidate.pipeline_index] for candidate in result.weights]
    if any(pipeline.uses_components or pipeline.uses_subspace for pipeline in pipelines):
        return True
    compares_genes = result.normalization.depends_on_other_genes or contrasts.size > 0
    return compares_genes and not result.reference_genes


def _find_input_genes(plan: Plan, result: TuningResult, n_genes: int) -> Ints:
    """Return the genes that a classifier reads directly, and any reference genes."""
    active_indices = {candidate.pipeline_index for candidate in result.weights}
    unselected_indices = active_indices - set(result.features.selections)
    reads_all = any(plan.pipelines[index].reads_all_genes for index in unselected_indices)
    input_mask = np.full(n_genes, reads_all)
    input_mask[result.panel] = True
    if result.reference_genes:
        input_mask[result.reference_genes.genes] = True
    return np.flatnonzero(input_mask)


def _fit_members(plan: Plan, result: TuningResult, values: GeneValues) -> list[_FittedMember]:
    """Fit the candidates that have a nonzero weight."""
    weights = result.weights
    fractions = result.fractions
    features = result.active_features
    fitted_members = []
    for fit in fit_candidates(plan, features, values, list(weights)):
        fit_weights = np.array([weights[candidate] for candidate in fit.candidates])
        fraction = sum(fractions[candidate] for candidate in fit.candidates)
        if fit.features.genes is not None:
            member = Member(fit.features.genes, fit.features.mapping, fit.predictor, fit_weights)
            fitted_members.append(_FittedMember(member, fraction, None))
            continue
        pipeline = plan.pipelines[fit.candidates[0].pipeline_index]
        bases = features.subspaces if pipeline.uses_subspace else features.components
        dual_weights = bases[pipeline.scaling].dual_weights
        components = np.arange(dual_weights.shape[1])
        member = Member(components, fit.features.mapping, fit.predictor, fit_weights)
        if isinstance(fit.predictor, Linear):  # then one column per score is enough
            bias = fit.predictor.bias
            identity = Linear(np.eye(bias.shape[1])[:, None], (fit_weights @ bias)[None])
            member = Member(components, member.compute_coefficients(), identity, np.ones(1))
        elif pipeline.is_anonymized and isinstance(fit.predictor, KnnPredictor):
            # No other direction changes which prototypes are nearest.
            basis = compute_row_basis(fit.predictor.train_samples)
            predictor = replace(fit.predictor, train_samples=fit.predictor.train_samples @ basis)
            member = replace(member, mapping=member.mapping @ basis, predictor=predictor)
        member = replace(member, mapping=dual_weights @ member.mapping)
        fitted_members.append(_FittedMember(member, fraction, pipeline.scaling))
    return fitted_members


def _create_profile_request(
    result: TuningResult, fitted_members: Sequence[_FittedMember]
) -> ProfileRequest:
    duals = [(scaling, member.mapping) for member, _, scaling in fitted_members if scaling]
    return ProfileRequest(result.features.fold, duals)


def _build_training_data(
    result: TuningResult,
    values: GeneValues,
    profile: GeneProfile,
    checked_genes: Ints,
    missing_fractions: Floats,
    mixed_units: bool,
) -> DomainTrainingData:
    rows = result.training_set.rows
    reference_indices = None
    if result.reference_genes:
        reference_indices = np.searchsorted(profile.genes, result.reference_genes.genes)
    normalization = values.factors.normalization
    if len(normalization.levels) > 1:
        levels = tuple(normalization.levels[gene] for gene in profile.genes)
        normalization = replace(normalization, levels=levels)
    return DomainTrainingData(
        normalization=normalization,
        statistics=profile,
        reference_genes=reference_indices,
        checked_genes=np.searchsorted(profile.genes, checked_genes),
        raw_values=values.take_raw(checked_genes)[rows],
        normalized_values=mask_rare_genes(values.take_normalized(checked_genes))[rows],
        missing_fractions=missing_fractions[rows],
        mixed_units=mixed_units,
        fold=result.features.fold,
    )


def _finalize_members(
    fitted_members: Sequence[_FittedMember], profile: GeneProfile
) -> tuple[tuple[Member, ...], Floats]:
    """Reindex the members to the genes of `profile`. Also return those genes' importance."""
    members = []
    importance = np.zeros(len(profile.genes))
    loadings = iter(profile.loadings)
    for member, fraction, dual_scaling in fitted_members:
        if dual_scaling:
            member = replace(member, genes=profile.genes, mapping=next(loadings).T.copy())
        genes = np.searchsorted(profile.genes, member.genes)
        mapping = (member.mapping.T * (profile.sd[genes] > 0)).T  # for `mask_rare_genes`
        members.append(replace(member, genes=genes, mapping=np.ascontiguousarray(mapping)))
        importance += fraction * members[-1].compute_importance(profile.sd)
    return merge_linear_members(members), importance
