"""A model's formula as text, for the report."""

from typing import NamedTuple

import numpy as np

from ray_micro.genes.catalogue import IdentifierResolver
from ray_micro.methods.preprocessing.normalization import LOG_OFFSET
from ray_micro.model.model import Model
from ray_micro.report.export.formula import Formula, find_nonlinearity
from ray_micro.tasks.classification import ClassificationTask

MAX_PRINTED_GENES = 50
WEIGHT_SUM_TOLERANCE = 1e-6


class FormulaText(NamedTuple):
    """One equation for each score, and the sentences that define their terms."""

    equations: list[str]
    definitions: str


def describe_formula(model: Model) -> FormulaText | None:
    """Return the formula of `model`, with no equations if it is long, or None if it has none."""
    if find_nonlinearity(model):
        return None
    formula = Formula.from_model(model)
    rows = np.flatnonzero(formula.weights.any(axis=1))
    if len(rows) > MAX_PRINTED_GENES:
        return FormulaText([], f"The model is a linear formula of {len(rows):,} genes.")
    genes = formula.genes
    labels = IdentifierResolver.from_ids(genes).format_labels([genes[row] for row in rows])
    coefficients = np.vstack([formula.intercepts, formula.weights[rows]])
    task = model.task
    names = task.output_columns[:1]
    sentences = [_describe_values(formula)]
    if isinstance(task, ClassificationTask):
        if task.threshold:
            coefficients[0] += task.threshold.compute_log_prior(task.score_count)
        names = [f"score of {name}" for name in task.classes]
        if task.score_count == 2:
            names = [f"log odds of {task.classes[1]} against {task.classes[0]}"]
            coefficients = np.diff(coefficients)
        else:
            sentences.append("The probabilities are the softmax of the scores.")
    equations = [
        f"{name} = {intercept:.5g} "
        + " ".join(
            f"{'-' if weight < 0 else '+'} {abs(weight):.5g} \N{MULTIPLICATION SIGN} {label}"
            for weight, label in zip(weights, labels, strict=True)
        )
        for name, (intercept, *weights) in zip(names, coefficients.T.tolist(), strict=True)
    ]
    return FormulaText(equations, " ".join(sentences))


def _describe_values(formula: Formula) -> str:
    preprocessor = formula.domain.preprocessor
    normalization = preprocessor.normalization
    reference_count = len(preprocessor.mean[preprocessor.reference_columns])
    uses_all_genes = reference_count == len(formula.weights)
    genes = f"all {reference_count:,} genes" if uses_all_genes else "the housekeeping genes"
    if normalization.log == "sample" or normalization.pseudocount:
        value = (
            f"log2(x / m + {normalization.pseudocount or LOG_OFFSET:.5g}), where x is its linear "
            f"value (for qPCR, 2^-Ct) and m is the sample's mean of x over {genes}"
        )
    elif normalization.log in ("panel", "mixed"):
        value = "its log2 expression (for qPCR, -Ct)"
    elif any(normalization.levels):
        value = "its value, log2-transformed as the methods describe"
    else:
        value = "its value in the training unit"
    # Centering has no effect on weights that sum to 0.
    is_level_free = np.allclose(formula.weights.sum(axis=0), 0, atol=WEIGHT_SUM_TOLERANCE)
    if normalization.per_sample == "standardise":
        value += f", standardised by the sample's mean and standard deviation over {genes}"
    elif normalization.per_sample == "centre" and not is_level_free:
        value += f", centred on the sample's mean over {genes}"
    return f"Each gene stands for {value}."
