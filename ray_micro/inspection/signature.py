"""The gene signature of a model: per-gene statistics, substitutes and selection stability."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ray_micro.arrays import Floats, Ints
from ray_micro.genes.catalogue import IdentifierResolver
from ray_micro.inspection.differential import (
    compute_class_differences,
    compute_false_discovery_rates,
)
from ray_micro.inspection.panel_curve import CurvePoint
from ray_micro.inspection.stability import (
    Stability,
    compute_selection_frequencies,
    measure_stability,
    standardize_within_batches,
)
from ray_micro.methods.classes import compute_class_contrasts, is_connected_design
from ray_micro.methods.classifiers.linear import Linear
from ray_micro.methods.matrix import NormalizedMatrix, Tile
from ray_micro.methods.moments import Moments
from ray_micro.methods.preprocessing.normalization import make_safe_divisor
from ray_micro.methods.preprocessing.scaling import Scaler
from ray_micro.methods.selection.top_genes import TopGenes
from ray_micro.model.model import Model
from ray_micro.model_selection.cross_validation import CrossValidationResult
from ray_micro.study.platforms import MIN_BATCH_SIZE, Platform
from ray_micro.training.model_builder import MethodTuning, ModelFit
from ray_micro.training.trainer import Trainer

MAX_SUBSTITUTES = 3  # per gene
MAX_SUBSTITUTE_CANDIDATES = 6
MIN_SUBSTITUTE_CORRELATION = 0.8
MAX_GENES_WITH_SUBSTITUTES = 500


@dataclass(frozen=True)
class SignatureGene:
    """One row of ``genes.tsv``.

    Attributes
    ----------
    symbol, name, label
        The symbol and full name if they are known, and the symbol combined with the id `gene`.
    direction, class_name, effect_size
        For the class that differs most from the rest: the sign of the difference, its name, and
        the difference in within-class standard deviations.
    selection_frequency
        The fraction of outer folds whose signature has the gene.
    weight, signed_weight
        The gene's fraction of the final model's importance. `signed_weight` is negative if higher
        expression lowers the score of `class_name`.
    log2_fold_change, fdr
        Of `class_name` against the rest, and of the F test across all classes.
    substitutes
        The label and correlation of highly correlated genes outside the signature.
    """

    gene: str
    symbol: str
    name: str
    label: str
    rank: int
    direction: str
    class_name: str
    effect_size: float
    selection_frequency: float
    weight: float
    signed_weight: float
    log2_fold_change: float
    fdr: float
    substitutes: list[tuple[str, float]]
    description: str


class HousekeepingGene(NamedTuple):
    """The attributes of a `SignatureGene` that a housekeeping gene has."""

    symbol: str
    name: str
    label: str
    weight: float

    def __str__(self) -> str:
        return self.label


@dataclass(frozen=True)
class Signature:
    """A model's ranked gene list.

    Attributes
    ----------
    is_panel
        Whether the classifier uses only `genes`. Otherwise they are its most important genes.
    housekeeping_genes
        By id, the genes that a panel model also requires for normalization.
    values
        Expression of shape (n_samples, n_genes), standardized within each platform; NaN if missing.
    columns
        The column of each gene in the study's matrix.
    stability
        None where `measure_stability` has no null distribution.
    panel_curve
        Empty if the genes come from the portable classifier.
    """

    genes: list[SignatureGene]
    is_panel: bool
    housekeeping_genes: dict[str, HousekeepingGene]
    values: Floats
    columns: Ints
    stability: Stability | None = None
    panel_curve: Sequence[CurvePoint] = ()


def build_signature(
    trainer: Trainer, final: ModelFit, tuning: MethodTuning, columns: Ints
) -> Signature:
    """Describe the genes at `columns`, in rank order. `add_fold_statistics` completes it."""
    study = trainer.study.to_classification()
    platforms = trainer.platforms
    matrices = [
        platform.statistics.normalize_matrix(result.normalization)
        if result
        else trainer.normalize_platform(platform)
        for platform, result in zip(platforms, tuning.platform_results, strict=True)
    ]
    z_scores, log2_values = _gather_study_expression(platforms, matrices, columns)
    class_indices, effect_sizes = _find_largest_effects(z_scores, study.y, study.batches)
    fold_changes = compute_class_differences(log2_values, class_indices, study.y, study.batches)
    false_discovery_rates = compute_false_discovery_rates(study, platforms, matrices)
    substitutes = _find_substitutes(platforms, matrices, study.batches, columns, z_scores)
    model_indices = np.searchsorted(final.columns, columns)
    weights = final.model.importance[model_indices]
    coefficients = _sum_linear_coefficients(final.model)[model_indices, class_indices]
    signs = np.sign(np.where(coefficients != 0, coefficients, effect_sizes))

    all_ids = study.data.genes
    descriptions = study.data.descriptions
    resolver = IdentifierResolver.from_ids(all_ids)
    gene_ids = [all_ids[column] for column in columns]
    symbols = resolver.get_symbols(gene_ids)
    names = resolver.get_names(gene_ids)
    labels = resolver.format_labels(gene_ids)
    genes = [
        SignatureGene(
            gene=gene_ids[index],
            symbol=symbols[index],
            name=names[index],
            label=labels[index],
            rank=index + 1,
            direction="up" if effect_sizes[index] > 0 else "down",
            class_name=str(study.classes[class_indices[index]]),
            effect_size=float(effect_sizes[index]),
            selection_frequency=0.0,
            weight=float(weights[index]),
            signed_weight=float(signs[index] * weights[index]),
            log2_fold_change=float(fold_changes[index]),
            fdr=float(false_discovery_rates[column]),
            substitutes=[
                (resolver.format_labels([all_ids[substitute]])[0], correlation)
                for substitute, correlation in substitutes[index]
            ],
            description=descriptions[column] if descriptions else "",
        )
        for index, column in enumerate(columns)
    ]
    result = tuning.single_result
    housekeeping = result.features.fold.housekeeping_genes.tolist() if result else []
    housekeeping_ids = [all_ids[column] for column in housekeeping]
    housekeeping_genes = map(
        HousekeepingGene,
        resolver.get_symbols(housekeeping_ids),
        resolver.get_names(housekeeping_ids),
        resolver.format_labels(housekeeping_ids),
        final.model.importance[np.searchsorted(final.columns, housekeeping)].tolist(),
        strict=True,
    )
    return Signature(
        genes=genes,
        is_panel=tuning.method.has_panel,
        housekeeping_genes=dict(zip(housekeeping_ids, housekeeping_genes, strict=True)),
        values=z_scores,
        columns=columns,
    )


def add_fold_statistics(
    signature: Signature,
    trainer: Trainer,
    result: CrossValidationResult[Any],
    panel_curve: list[CurvePoint],
) -> Signature:
    """Add `panel_curve`, and the selection frequencies and stability in the folds of `result`."""
    fold_signatures = [fold.signature_columns for fold in result.fold_results[0]]
    gene_count = len(trainer.study.data.genes)
    frequencies = compute_selection_frequencies(fold_signatures, gene_count)[signature.columns]
    genes = [
        replace(gene, selection_frequency=frequency)
        for gene, frequency in zip(signature.genes, frequencies.tolist(), strict=True)
    ]
    stability = measure_stability(trainer, result.splits, fold_signatures)
    return replace(signature, genes=genes, stability=stability, panel_curve=panel_curve)


def _gather_study_expression(
    platforms: Sequence[Platform], matrices: Sequence[NormalizedMatrix], columns: Ints
) -> tuple[Floats, Floats]:
    """Stack the results of `_gather_expression` for all `platforms`, in the study's row order."""
    sample_count = sum(len(platform.rows) for platform in platforms)
    z_scores, log2_values = np.empty((2, sample_count, len(columns)))
    for platform, matrix in zip(platforms, matrices, strict=True):
        z_scores[platform.rows], log2_values[platform.rows] = _gather_expression(
            platform, matrix, columns
        )
    return z_scores, log2_values


def _gather_expression(
    platform: Platform, matrix: NormalizedMatrix, columns: Ints
) -> tuple[Floats, Floats]:
    """Return the z-scores and the log2 values of the study's `columns` on `platform`.

    Both have shape (n_platform_samples, n_columns), with NaN for a value that is missing, and in
    the second for a gene that has no logarithm.
    """
    statistics = platform.statistics
    normalization = matrix.factors.normalization
    rows = np.arange(len(platform.rows))
    is_measured = np.isin(columns, platform.columns)
    platform_columns = np.searchsorted(platform.columns, columns[is_measured])
    sorted_columns, inverse = np.unique(platform_columns, return_inverse=True)
    raw = matrix.shards.gather_genes(sorted_columns)[:, inverse]
    normalized = matrix.factors.normalize_values(raw, platform_columns)
    z_scores, log2_values = np.full((2, len(rows), len(columns)), np.nan)
    z_scores[:, is_measured] = np.where(
        np.isnan(normalized), np.nan, _standardize_columns(normalized)
    )
    if normalization.log in ("sample", "mixed"):
        size_factors = matrix.factors.size_factor
        log2_values[:, is_measured] = normalization.transform(raw, size_factors, platform_columns)
    elif statistics.detect_scale(rows) == "log" and not statistics.mixed_units:
        log2_values[:, is_measured] = raw
    else:
        is_positive = np.nan_to_num(raw, nan=1).min(axis=0) > 0
        log2_values[:, is_measured] = np.log2(np.where(is_positive, raw, np.nan))
    return z_scores, log2_values


def _standardize_columns(values: Floats) -> Floats:
    return Scaler.fit(values, np.arange(len(values)), "standard", 0.0).transform(values)


def _find_largest_effects(values: Floats, y: Ints, batches: Ints) -> tuple[Ints, Floats]:
    """Return each gene's class with the largest one-vs-rest effect size, and that effect size.

    With two classes, it is the class with the higher mean. Effects are within `batches`, as fold
    changes are, if that leaves all the classes comparable.
    """
    contrasts = compute_class_contrasts(y, batches, y.max() + 1)
    if batches.any() and is_connected_design(contrasts.T @ contrasts):
        values = values - Moments.from_labels(values, batches).mean[batches]
    moments = Moments.from_labels(values, y)
    differences = moments.mean - moments.pool_complements().mean
    effects = differences / make_safe_divisor(moments.compute_within_sd())
    class_indices = (effects if len(effects) == 2 else np.abs(effects)).argmax(axis=0)
    return class_indices, effects[class_indices, np.arange(values.shape[1])]


def _sum_linear_coefficients(model: Model) -> Floats:
    """Return the linear members' total coefficients, (n_genes, n_classes), centred over classes.

    A single score is that of the second of two classes.
    """
    coefficients = np.zeros((len(model.genes), model.task.score_count))
    for domain in model.domains:
        for member in domain.members:
            if isinstance(member.predictor, Linear):
                coefficients[domain.columns[member.genes]] += member.compute_coefficients()
    if not model.classes:
        return coefficients * [-1, 1]
    coefficients -= coefficients.mean(axis=1, keepdims=True)
    return coefficients


def _find_substitutes(
    platforms: Sequence[Platform],
    matrices: Sequence[NormalizedMatrix],
    batches: Ints,
    columns: Ints,
    z_scores: Floats,
) -> list[list[tuple[int, float]]]:
    """Return (column, correlation) pairs for each of `columns`, by descending correlation.

    The largest platform gives the candidates, and all batches verify them. `z_scores` has the
    expression of `columns`.
    """
    platform = platforms[0]
    excluded_genes = np.flatnonzero(np.isin(platform.columns, columns))
    platform_z_scores = np.nan_to_num(z_scores[platform.rows, :MAX_GENES_WITH_SUBSTITUTES])
    top_genes = (
        matrices[0]
        .reduce(
            partial(_correlate_tile, excluded_genes, platform_z_scores),
            partial(TopGenes.merge_with, depth=MAX_SUBSTITUTE_CANDIDATES),
        )
        .keep_top_genes(MAX_SUBSTITUTE_CANDIDATES)
    )
    indices, ranks = np.nonzero(top_genes.scores >= MIN_SUBSTITUTE_CORRELATION)
    candidates = platform.columns[top_genes.genes[indices, ranks]]
    correlations = top_genes.scores[indices, ranks]
    if batches.any() and len(candidates):
        candidate_z_scores, _ = _gather_study_expression(platforms, matrices, candidates)
        correlations = _correlate_within_batches(z_scores[:, indices], candidate_z_scores, batches)
    substitutes: list[list[tuple[int, float]]] = [[] for _ in columns]
    for pair in np.argsort(-correlations, kind="stable"):
        if correlations[pair] >= MIN_SUBSTITUTE_CORRELATION:
            substitutes[indices[pair]].append((int(candidates[pair]), float(correlations[pair])))
    return [pairs[:MAX_SUBSTITUTES] for pairs in substitutes]


def _correlate_within_batches(values: Floats, candidate_values: Floats, batches: Ints) -> Floats:
    """Return the mean correlation of each pair of columns, over the batches that have `values`.

    It is -1 if the candidate is missing or not positively correlated in one of those batches.
    """
    first = standardize_within_batches(values, batches)
    second = standardize_within_batches(candidate_values, batches)
    indicators = np.eye(batches.max() + 1)[batches].T
    products = indicators @ (first * second)
    sizes = indicators @ np.square(first)
    has_conflict = ((products <= 0) & (sizes.round() >= MIN_BATCH_SIZE)).any(axis=0)
    return np.where(has_conflict, -1, products.sum(axis=0) / make_safe_divisor(sizes.sum(axis=0)))


def _correlate_tile(excluded_genes: Ints, z_scores: Floats, tile: Tile) -> TopGenes:
    rows = np.arange(len(z_scores))
    correlations = z_scores.T @ _standardize_columns(tile.values) / len(rows)
    correlations[:, np.isin(tile.genes, excluded_genes) | ~tile.get_eligible_mask(rows)] = -np.inf
    return TopGenes.from_scores(tile.genes, correlations)
