"""Explain a prediction by each gene's contribution to its log odds, or to its only score."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal, NamedTuple

import numpy as np

from ray_micro.arrays import Floats, Ints
from ray_micro.methods.classifiers.linear import Linear
from ray_micro.methods.classifiers.portable import compute_profile_residuals
from ray_micro.methods.preprocessing.scaling import apply_feature_map, center_and_impute
from ray_micro.model.domain.domain_model import DomainModel
from ray_micro.model.domain.members import Member
from ray_micro.model.domain.ranges import RANGE_HALF_WIDTH_SD
from ray_micro.model.stages.context import InferenceContext
from ray_micro.model.stages.harmonization import HarmonizedSample
from ray_micro.model.stages.scoring import ScoredSample
from ray_micro.tasks.classification import ClassificationTask

EXPLAINED_GENE_COUNT = 5
CANDIDATE_GENE_COUNT = 30  # the largest contributions, among which the explained genes are chosen
SIGNIFICANT_DIGITS = 4
MAX_INLINE_CLASS_NAMES_LENGTH = 30

type RangesByClass = dict[str, tuple[float, float]]
type Level = Literal["high", "low"]


@dataclass(frozen=True)
class GeneContribution:
    """One gene's contribution to a prediction.

    Attributes
    ----------
    log_odds
        Its contribution to the predicted class, against the runner-up, or to the only score.
    value, ranges
        Its input value, and the typical range of each class in the same unit. A sample from
        another platform has no ranges.
    level
        Relative to the runner-up if both classes have a range, and otherwise to an average sample.
    """

    gene: str
    label: str
    log_odds: float
    value: float
    ranges: RangesByClass
    level: Level


@dataclass(frozen=True)
class Explanation:
    """The `log_odds` of the `called` class `against` the runner-up, and its top `genes`.

    `log_odds` is the `baseline`, that of an average sample, plus the contributions of all genes.
    For a model without classes it is the score, and `called` and `against` are None.
    """

    called: Any
    against: Any
    log_odds: float
    baseline: float
    genes: list[GeneContribution]

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON record. Its keys are part of the HTTP interface."""
        has_classes = self.called is not None
        genes = [
            {
                "gene": gene.gene,
                "label": gene.label,
                "log_odds" if has_classes else "contribution": gene.log_odds,
                "value": gene.value,
                "ranges": dict(gene.ranges),
                "description": self._describe_gene(gene),
            }
            for gene in self.genes
        ]
        record = {"called": self.called, "against": self.against, "log_odds": self.log_odds}
        if not has_classes:
            record = {"score": self.log_odds}
        return record | {"baseline": self.baseline, "genes": genes}

    def __str__(self) -> str:
        text = "; ".join(
            f"{gene.label} = {_format_number(gene.value)}: {self._describe_gene(gene)}"
            for gene in self.genes
        )
        return text or "no single gene supports this prediction"

    def _describe_gene(self, gene: GeneContribution) -> str:
        if self.called is None:
            effect = "raises" if gene.log_odds > 0 else "lowers"
            return f"{gene.level}, which {effect} the prediction by {abs(gene.log_odds):.2g}"
        classes = [str(self.called), str(self.against)]
        names = classes
        if len("".join(classes)) >= MAX_INLINE_CLASS_NAMES_LENGTH:
            names = ["this class", "the runner-up"]
        ranges = ", ".join(
            f"{name} {' to '.join(map(_format_number, gene.ranges[class_name]))}"
            for name, class_name in zip(names, classes, strict=True)
            if class_name in gene.ranges
        )
        if called_range := gene.ranges.get(classes[0]):
            if _is_within(gene.value, called_range):
                return f"{gene.level}, as in {names[0]} ({ranges})"
            if (gene.value > called_range[1]) == (gene.level == "high"):
                return f"{gene.level}er still than is typical of {names[0]} ({ranges})"
            if classes[1] in gene.ranges:
                return f"between the two classes, but nearer {names[0]} ({ranges})"
        return f"{gene.level}, which favours {names[0]}"


class _Contrast(NamedTuple):
    """The score columns to explain, and their signs: a class minus the runner-up, or one score."""

    columns: Ints
    signs: Ints

    def reduce_scores(self, rows: Floats) -> Floats:
        """Reduce the first axis of `rows`, which has one entry per score column."""
        return self.signs @ rows[self.columns]


def explain_sample(
    scored: ScoredSample, context: InferenceContext, gene_ids: list[str]
) -> tuple[Explanation, Floats]:
    """Return the explanation of `scored`, and the contribution of each of the model's genes."""
    task = context.task
    columns = np.argsort(-scored.scores, kind="stable")[:2]
    contrast = _Contrast(columns, np.array([1, -1])[: len(columns)])
    scores = scored.scores - task.score_shift
    classes = task.classes if isinstance(task, ClassificationTask) else []
    if isinstance(task, ClassificationTask) and task.threshold:
        scores = scores + task.threshold.compute_log_prior(len(classes))
    log_odds = float(contrast.reduce_scores(scores))
    contributions = _compute_contributions(scored, contrast)
    raw_values = scored.sample.raw_values
    genes = _select_top_genes(contributions if classes else np.abs(contributions), raw_values)
    descriptions = _describe_genes(scored, context, genes, contrast, classes)
    explanation = Explanation(
        called=classes[columns[0]] if classes else None,
        against=classes[columns[1]] if classes else None,
        log_odds=log_odds,
        baseline=log_odds - float(contributions.sum()),
        genes=[
            GeneContribution(
                gene=gene_ids[gene],
                label=context.get_gene_label(gene),
                log_odds=float(contributions[gene]),
                value=float(str(raw_values[gene])),  # the shortest decimal form of a float32
                ranges=ranges,
                level="high" if deviation > 0 else "low",
            )
            for gene, ranges, deviation in islice(descriptions, EXPLAINED_GENE_COUNT)
        ],
    )
    return explanation, contributions


def _describe_genes(
    scored: ScoredSample,
    context: InferenceContext,
    genes: Ints,
    contrast: _Contrast,
    classes: list[Any],
) -> Iterator[tuple[int, RangesByClass, float]]:
    """Yield each of `genes` with its class ranges, and a deviation that is positive if it is high.

    A gene is skipped if its value is more typical of the runner-up. It can still have a positive
    contribution, through its correlation with other genes or its distance from the overall mean.
    """
    sample = scored.sample
    domain = sample.domain
    gene_ranges: list[RangesByClass] = [{} for _ in genes]
    if classes and not scored.is_transferred and sample.is_in_range:
        gene_ranges = _compute_class_ranges(sample, genes, classes)
    deviations: Floats = np.zeros(len(sample.raw_values))
    if scored.gene_terms is not None and context.portable and sample.portable_values is not None:
        deviations, _ = compute_profile_residuals(sample.portable_values, context.portable.profile)
    if not scored.is_transferred:
        deviations[domain.columns] = sample.values - domain.preprocessor.mean
    for gene, ranges in zip(genes.tolist(), gene_ranges, strict=True):
        pair_ranges = [ranges.get(str(classes[column])) for column in contrast.columns if ranges]
        if domain.class_ranges and pair_ranges and pair_ranges[0] and pair_ranges[1]:
            index = np.searchsorted(domain.columns, gene)
            means = domain.class_ranges.mean[contrast.columns, index]
            deviation = means[0] - means[1]
            raw_value = sample.raw_values[gene]
            is_nearer_called = (sample.values[index] - means.mean()) * deviation > 0
            is_within = [_is_within(raw_value, bounds) for bounds in pair_ranges if bounds]
            if not is_nearer_called or is_within == [False, True]:
                continue
        else:
            deviation = deviations[gene]
        yield gene, ranges, deviation


def _is_within(value: float, bounds: tuple[float, float]) -> bool:
    return bool(bounds[0] <= value <= bounds[1])


def _compute_contributions(scored: ScoredSample, contrast: _Contrast) -> Floats:
    contributions = np.zeros(len(scored.sample.raw_values))
    for weight, domain, values in scored.domain_terms:
        centered_values = center_and_impute(values[None], domain.preprocessor.mean)[0]
        for member in domain.members:
            member_contributions = _compute_member_contributions(
                member, domain, centered_values[member.genes], contrast
            )
            np.add.at(contributions, domain.columns[member.genes], weight * member_contributions)
    if scored.gene_terms is not None:
        contributions += contrast.reduce_scores(scored.gene_terms)
    return contributions


def _compute_member_contributions(
    member: Member, domain: DomainModel, centered_values: Floats, contrast: _Contrast
) -> Floats:
    """Return exact contributions for a linear `member`.

    For any other, its total is divided as by a linear model along the difference of class means.
    """
    if isinstance(member.predictor, Linear):
        coefficients = contrast.reduce_scores(member.compute_coefficients().T)
        return coefficients * centered_values
    features = apply_feature_map(np.array([centered_values, 0 * centered_values]), member.mapping)
    scores = member.weights @ member.predictor.compute_scores(features)
    sample_log_odds, baseline_log_odds = contrast.reduce_scores(scores.T)
    direction = centered_values
    if domain.class_ranges:
        direction = contrast.reduce_scores(domain.class_ranges.mean)[member.genes]
    feature_direction = apply_feature_map(direction[None].astype(float), member.mapping)[0]
    if member.mapping.ndim == 1:
        coefficients = member.mapping * feature_direction
    else:
        coefficients = member.mapping @ feature_direction
    fractions: Floats = centered_values * coefficients
    if not fractions.any():
        return fractions
    fractions = fractions / np.abs(fractions).sum()
    total = sample_log_odds - baseline_log_odds
    remainder = total - abs(total) * fractions.sum()
    contributions: Floats = abs(total) * fractions + remainder * np.abs(fractions)
    return contributions


def _select_top_genes(contributions: Floats, raw_values: Floats) -> Ints:
    """Return the measured genes with the largest positive `contributions`, in descending order."""
    pivot = min(CANDIDATE_GENE_COUNT, len(contributions) - 1)
    genes = np.argpartition(-contributions, pivot)[:CANDIDATE_GENE_COUNT]
    genes = genes[np.lexsort((genes, -contributions[genes]))]
    return genes[(contributions[genes] > 0) & ~np.isnan(raw_values[genes])]


def _compute_class_ranges(
    sample: HarmonizedSample, genes: Ints, classes: list[Any]
) -> list[RangesByClass]:
    """Return the known class ranges of each of the model `genes`, in the unit of `sample`."""
    gene_ranges: list[RangesByClass] = [{} for _ in genes]
    domain = sample.domain
    if domain.class_ranges is None:
        return gene_ranges
    positions = np.flatnonzero(np.isin(genes, domain.columns))
    domain_genes = np.searchsorted(domain.columns, genes[positions])
    mean = domain.class_ranges.mean[:, domain_genes]
    sd = domain.class_ranges.sd[:, domain_genes]
    bounds = np.array([mean - RANGE_HALF_WIDTH_SD * sd, mean + RANGE_HALF_WIDTH_SD * sd], float)
    lower_bounds, upper_bounds = domain.preprocessor.invert_normalization(
        bounds, domain_genes, sample.raw_values[domain.columns], sample.values
    ).tolist()
    for class_index, index in np.argwhere(sd >= 0).tolist():
        class_range = (lower_bounds[class_index][index], upper_bounds[class_index][index])
        gene_ranges[positions[index]][str(classes[class_index])] = class_range
    return gene_ranges


def _format_number(value: float) -> str:
    return np.format_float_positional(value, SIGNIFICANT_DIGITS, fractional=False, trim="-")
