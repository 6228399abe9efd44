"""The TSV files of a result. Their column names are documented in ``docs/report.md``."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ray_micro.report.components.tables import format_tsv

if TYPE_CHECKING:
    from ray_micro.inspection.label_noise import LabelIssue
    from ray_micro.inspection.signature import Signature, SignatureGene
    from ray_micro.model.predictions import Predictions
    from ray_micro.model_selection.evaluation import Evaluation
    from ray_micro.workflow.compare import Comparison


def format_predictions_tsv(result: Predictions | Evaluation) -> bytes:
    """Return ``predictions.tsv`` or ``folds.tsv``: one row per prediction."""
    columns = result.to_columns()
    return format_tsv(list(columns), zip(*columns.values(), strict=True))


def format_genes_tsv(signature: Signature) -> bytes:
    """Return ``genes.tsv``: one row per marker of `signature`, then per housekeeping gene."""
    records = [_serialize_gene(gene) for gene in signature.genes]
    for gene_id, gene in signature.housekeeping_genes.items():
        values = gene._asdict() | {"gene": gene_id, "role": "housekeeping"}
        records.append({column: values.get(column) for column in records[0]})
    return _format_records(records)


def format_label_issues_tsv(issues: Sequence[LabelIssue]) -> bytes:
    """Return ``suspects.tsv``: one row per possibly mislabelled sample."""
    header = ["sample", "label", "predicted", "p_label", "p_predicted"]
    return format_tsv(header, ([getattr(issue, name) for name in header] for issue in issues))


def format_comparison_tsv(comparison: Comparison) -> bytes:
    """Return ``comparison.tsv``: one row per method, in rank order."""
    task = comparison.study.task
    records = []
    for index, assessment in enumerate(comparison.assessments):
        evaluation = assessment.evaluation
        estimate = evaluation.primary_estimate
        difference = comparison.differences[index]
        records.append(
            {
                "method": evaluation.method,
                "rank": index + 1,
                estimate.name: estimate.value,
                "low": estimate.interval[0],
                "high": estimate.interval[1],
                "beats_chance": "yes" if evaluation.beats_chance else "no",
                "clearly_worse": "yes" if comparison.significantly_worse[index] else "no",
                **{name: getattr(evaluation, name) for name in task.comparison_columns},
                "population": estimate.population,
                "difference": difference and difference.value,
                "difference_low": difference and difference.interval[0],
                "difference_high": difference and difference.interval[1],
            }
        )
    return _format_records(records)


def _format_records(records: Sequence[dict[str, object]]) -> bytes:
    return format_tsv(list(records[0]), (list(record.values()) for record in records))


def _serialize_gene(gene: SignatureGene) -> dict[str, object]:
    return {
        "gene": gene.gene,
        "rank": gene.rank,
        "direction": gene.direction,
        "class": gene.class_name,
        "effect_size": gene.effect_size,
        "selected": gene.selection_frequency,
        "weight": gene.weight,
        "substitutes": "; ".join(f"{label} (r = {r:.2f})" for label, r in gene.substitutes),
        "description": gene.description,
        "symbol": gene.symbol,
        "signed_weight": gene.signed_weight,
        "log2_fold_change": gene.log2_fold_change,
        "fdr": gene.fdr,
        "name": gene.name,
        "role": "marker",
    }
