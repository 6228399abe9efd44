"""The stability of a gene list across folds, relative to that for a permuted target.

Training sets share most of their samples, so they agree on many genes even without a signal.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ray_micro.arrays import Floats, Ints
from ray_micro.methods.moments import Moments
from ray_micro.methods.preprocessing.scaling import center_and_impute
from ray_micro.model_selection.splits import Split, permute_target
from ray_micro.study.study import Study
from ray_micro.training.trainer import Trainer

NULL_PERMUTATION_COUNT = 20
MAX_NULL_FOLDS = 10


@dataclass(frozen=True)
class Stability:
    """The `observed` value of `compute_stability`, and its mean for a permuted target (`null`).

    `null_selection_frequency` is the fraction of folds that then select a gene of the final list.
    """

    observed: float
    null: float
    null_selection_frequency: float

    @property
    def adjusted(self) -> float:
        """1 for the same list in every fold, and 0 for no more agreement than `null`."""
        return (self.observed - self.null) / (1 - self.null) if self.observed > self.null else 0.0


def compute_selection_frequencies(signatures: Sequence[Ints], n_genes: int) -> Floats:
    """Return the fraction of `signatures` that have each of `n_genes` columns."""
    return np.bincount(np.concatenate(signatures), minlength=n_genes) / len(signatures)


def compute_stability(signatures: Sequence[Ints], n_genes: int) -> float | None:
    """Return the stability of Nogueira, Sechidis and Brown (2018), or None if it is undefined.

    `signatures` has each fold's selected columns, out of `n_genes` candidates. Sizes may differ.
    """
    fold_count = len(signatures)
    frequencies = compute_selection_frequencies(signatures, n_genes)
    mean_frequency = frequencies.sum() / n_genes
    if fold_count < 2 or not 0 < mean_frequency < 1:
        return None
    variance = frequencies @ (1 - frequencies) / n_genes * fold_count / (fold_count - 1)
    return float(1 - variance / (mean_frequency * (1 - mean_frequency)))


def measure_stability(
    trainer: Trainer, splits: Sequence[Split], signatures: Sequence[Ints]
) -> Stability | None:
    """Compare the `signatures` of `splits` with univariate selection for permuted targets.

    The null selects the same fraction of the sketch genes, so it needs no pass over the matrix.
    Return None if a list has over half of the candidate genes, as it then hardly selects, or if the
    lists come from a projection or from distances, which favour the same genes for any target.
    """
    study = trainer.study
    mask = study.allowed_mask
    gene_count = len(study.data.genes) if mask is None else int(mask.sum())
    fraction = np.mean(list(map(len, signatures))) / gene_count
    observed = compute_stability(signatures, gene_count)
    pipelines = trainer.plan.active_pipelines.values()
    is_supervised = not pipelines or any(
        pipeline.selector or (pipeline.classifier.is_linear and not pipeline.projection)
        for pipeline in pipelines
    )
    if observed is None or 2 * fraction > 1 or not is_supervised:
        return None
    values = standardize_within_batches(trainer.normalized_matrix.sketch.values, study.batches)
    sketch_size = values.shape[1]
    list_size = max(round(fraction * sketch_size), 1)
    training_rows = [split.train.rows for split in splits[:MAX_NULL_FOLDS]]
    stabilities = []
    frequencies = []
    rng = np.random.default_rng(trainer.plan.seed)
    for _ in range(NULL_PERMUTATION_COUNT):
        scores = _score_genes(permute_target(study, rng), values, training_rows, rng)
        *fold_lists, final_list = np.argpartition(-scores, list_size - 1)[:, :list_size]
        stabilities.append(compute_stability(fold_lists, sketch_size) or 0)
        frequencies.append(compute_selection_frequencies(fold_lists, sketch_size)[final_list])
    return Stability(observed, float(np.mean(stabilities)), float(np.mean(frequencies)))


def standardize_within_batches(values: Floats, batches: Ints) -> Floats:
    """Return the z-scores of the columns of `values` in each batch, with 0 where undefined."""
    moments = Moments.from_labels(values, batches)
    sd = moments.compute_sd()
    return center_and_impute(values, moments.mean[batches]) / np.where(sd > 0, sd, np.inf)[batches]


def _score_genes(
    study: Study, values: Floats, training_rows: Sequence[Ints], rng: np.random.Generator
) -> Floats:
    """Return each gene's absolute covariance with a random contrast of the strata.

    There is a row for each of `training_rows`, then one for all samples.
    """
    strata = study.strata
    contrast = rng.standard_normal(int(strata.max()) + 1)[strata]
    weights = np.zeros((len(training_rows) + 1, len(strata)))
    for row_weights, rows in zip(weights, [*training_rows, np.arange(len(strata))], strict=True):
        row_weights[rows] = contrast[rows] - contrast[rows].mean()
    return np.abs(weights @ values)
