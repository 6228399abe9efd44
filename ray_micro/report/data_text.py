"""The sentences of the methods paragraph on the data: its size, filters and preprocessing."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from ray_micro.expression import CT_ORIGINS, Expression
from ray_micro.messages import Message
from ray_micro.methods.preprocessing.normalization import (
    LOG_OFFSET,
    MIN_ARRAY_GENES,
    NormalizationSpec,
)
from ray_micro.report.components.formatting import format_count, join_with_and
from ray_micro.report.task_report import get_task_report
from ray_micro.study.study import Study
from ray_micro.training.pipeline import Pipeline
from ray_micro.training.plan import FORMULA, Plan

# By the code of a note, and formatted with its fields. Unlike the note, these name no sample.
_FILTER_SENTENCES = {
    "unmatched_samples": "Samples that lacked expression values or annotations were excluded.",
    "samples_without_values": "Samples without expression values were excluded.",
    "samples_without_measure": "Samples without the selected measure were excluded.",
    "normal_tissue_excluded": "Normal-tissue aliquots were excluded.",
    "unlabelled_samples": "Samples without a label (n = {sample_count:,}) were excluded.",
    "classes_excluded": "Samples with these labels were excluded: {excluded_classes}.",
    "classes_merged": "Labels were recoded: {merged_classes}.",
    "cells_without_donor": "Cells without a donor were excluded.",
    "donors_without_cells": "Donors without a selected cell were excluded.",
    "cells_pooled": "Single cells were aggregated into pseudobulk samples.",
    "gene_map_coverage": "Identifiers were translated by a gene map.",
    "probes_collapsed": "Each gene's value was the mean of its probes.",
    "transcripts_summed": "Transcripts were summed to genes.",
    "duplicate_genes_merged": "Rows with the same gene identifier were averaged.",
    "duplicate_rows_merged": "Replicate measurements of a gene in a sample were averaged.",
    "non_genes_excluded": "Features that are not genes were excluded.",
    "non_gene_features": "Features that are not genes were excluded.",
    "control_probes": "Control probes were excluded.",
    "control_rows": "Spike-in and control rows (n = {control_count:,}) were excluded.",
}
_SCALE_DESCRIPTIONS = {
    "log": "on a log scale",
    "linear": "on a linear scale",
    "counts": "counts",
    "signed": "signed values on an arbitrary scale",
}
_SCALING_DESCRIPTIONS = {
    "none": "centred",
    "minmax": "centred and divided by their range",
    "standard": "standardised",
    "damped": "standardised with a damped standard deviation",
}
_LOG_FORMULA = (
    f"transformed as log2(x / m + {LOG_OFFSET:g}), with negative values set to zero and m"
)


def describe_study(study: Study) -> list[str]:
    """State the size of `study`, and every filter on its samples and genes."""
    noun = _get_feature_noun(study)
    features = format_count(len(study.data.genes), noun)
    distribution = get_task_report(study.task).describe_target_distribution(study)
    sentences = [
        f"We analysed {features} in {format_count(len(study.y), 'sample')} ({distribution}).",
        *describe_filters(study.data),
    ]
    if study.allowed_mask is not None:
        sentences.append(
            f"A gene list restricted the candidate predictors to {study.allowed_mask.sum():,} of "
            f"the {features}; it did not restrict normalisation."
        )
    return sentences


def describe_filters(data: Expression) -> list[str]:
    """State the conditions that selected `data`, and what reading it excluded or merged."""
    values_by_column = defaultdict(list)
    for condition in data.where:
        column, _, value = condition.partition("=")
        values_by_column[column.strip()].append(value.strip())
    sentences = []
    if values_by_column:
        conditions = join_with_and(
            f"{column} was {' or '.join(values)}" for column, values in values_by_column.items()
        )
        unit = "cells and samples" if data.preparation.cell_filter else "samples"
        sentences.append(f"Only {unit} for which {conditions} were included.")
    if ct_scale := data.preparation.ct_scale:
        sentences.append(
            f"qPCR cycle thresholds (Ct) were converted to log2 expression as "
            f"{CT_ORIGINS[ct_scale]:g} - Ct, with non-detects at the cycle limit."
        )
    sentences += [
        _FILTER_SENTENCES[note.code].format_map(note.fields)
        for note in data.notes
        if isinstance(note, Message) and note.code in _FILTER_SENTENCES
    ]
    return list(dict.fromkeys(sentences))


def describe_platforms(platform_count: int, normalizations: Sequence[NormalizationSpec]) -> str:
    """Describe the preprocessing of several platforms, which has one of `normalizations` each."""
    log_count = sum(normalization.log != "none" for normalization in normalizations)
    standardized_count = sum(normalization.per_sample != "none" for normalization in normalizations)

    def describe_step(subject: str, step: str, count: int) -> str:
        if not count:
            return f"{subject} were not {step}."
        subset = "every platform" if count == len(normalizations) else f"{count} of the platforms"
        return f"{subject} were {step} on {subset}."

    sentences = [
        f"The batches were clustered into {platform_count} platforms by their genes, scale, "
        "offsets and outcomes, and each platform was preprocessed separately.",
        describe_step("Values", "log2-transformed", log_count),
        describe_step("Samples", "standardised across their genes", standardized_count),
    ]
    return " ".join(sentences)


def describe_preprocessing(
    study: Study, plan: Plan, scale: str, normalization: NormalizationSpec
) -> list[str]:
    """Describe the `normalization` that all the samples of one platform gave."""
    genes = "its genes"
    if normalization.log == "panel":
        is_formula = any(method.name == FORMULA for method in plan.methods)
        uses_housekeeping = plan.reference_genes and not is_formula
        genes = "its housekeeping genes" if uses_housekeeping else "the panel's genes"
    per_sample = {
        "none": "Samples were not standardised.",
        "centre": f"Each sample was centred on the mean of {genes}.",
        "standardise": (
            f"Each sample was standardised by the mean and standard deviation of {genes}."
        ),
    }[normalization.per_sample]
    return [_describe_log_transform(study, plan, scale, normalization), per_sample]


def describe_scaling(study: Study, pipelines: Iterable[Pipeline]) -> list[str]:
    """Describe the imputation and the per-gene scaling of `pipelines`, if there are any."""
    names = {pipeline.scaling for pipeline in pipelines}
    scalings = [text for name, text in _SCALING_DESCRIPTIONS.items() if name in names]
    if not scalings:
        return []
    condition = ", depending on the pipeline" if len(scalings) > 1 else ""
    return [
        "Any missing values were imputed with the training mean, and "
        f"{_get_feature_noun(study)}s were {' or '.join(scalings)}{condition}."
    ]


def _is_clinical_table(study: Study) -> bool:
    return len(study.data.genes) < MIN_ARRAY_GENES


def _get_feature_noun(study: Study) -> str:
    return "feature" if _is_clinical_table(study) else "gene"


def _describe_log_transform(
    study: Study, plan: Plan, scale: str, normalization: NormalizationSpec
) -> str:
    if normalization.log == "panel":
        if not normalization.pseudocount:
            return "Values were inferred to be on a log scale, and were not transformed."
        return (
            f"Values were transformed as log2(x / m + {normalization.pseudocount:.3g}), with x on "
            "a linear scale, negative values set to zero, and m the sample's mean over the genes "
            "that normalise it."
        )
    if len(normalization.levels) > 1 or (
        normalization.log == "fixed" and _is_clinical_table(study)
    ):
        if not any(normalization.levels):
            return "Features were not log-transformed."
        subset = "Non-negative" if plan.config.preprocessing.log is True else "Skewed, non-negative"
        return f"{subset} features were {_LOG_FORMULA} the feature's training mean."
    if normalization.log == "mixed":
        return "Samples that were not yet on a log scale were transformed as log2(x + 1)."
    detection = f"Values were inferred to be {_SCALE_DESCRIPTIONS[scale]}"
    if normalization.log == "none":
        return f"{detection}, and were not transformed."
    size_factor = (
        "the sample's mean" if normalization.log == "sample" else "a constant from training"
    )
    return f"{detection}, and were {_LOG_FORMULA} {size_factor}."
