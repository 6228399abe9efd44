"""Find patients that are in several batches, under other ids and with other per-gene offsets."""

from itertools import combinations

import numpy as np

from ray_micro.arrays import Floats, Ints
from ray_micro.methods.matrix import SKETCH_GENE_COUNT, select_sketch_genes
from ray_micro.methods.moments import Moments
from ray_micro.methods.preprocessing.normalization import MIN_ARRAY_GENES
from ray_micro.methods.preprocessing.scaling import center_and_impute
from ray_micro.study.platforms import find_measured_genes, standardize_samples
from ray_micro.study.sample_statistics import SampleStatistics
from ray_micro.study.study import Study

MIN_BATCH_SIZE = 6  # centering fewer samples leaves too little of each
MAD_TO_SD = 1.4826
MIN_Z_SCORE = 5
MIN_Z_MARGIN = 2  # over the second-best match
# Unrelated tumors with a rare subtype reach 0.4, so weaker matches count only if they are common.
CERTAIN_CORRELATION = 0.45
MIN_MATCHED_FRACTION = 0.15  # of the smaller batch
MIN_MATCH_COUNT = 5


def find_shared_patients(study: Study, statistics: SampleStatistics) -> Ints:
    """Return (2, n_pairs) rows of samples in different batches that are from one patient.

    Each batch is centered and whitened. That removes its offsets and the factors that unrelated
    patients have in common, such as a subtype, and leaves what is particular to each patient.
    """
    batches = study.batches
    measured_mask = find_measured_genes(batches, statistics)
    batch_counts = measured_mask.sum(axis=0)
    if statistics.is_complete:
        genes = select_sketch_genes(statistics.n_genes)
        raw = statistics.sketch
    else:  # the genes that most batches measure
        genes = np.sort(np.argsort(-batch_counts, kind="stable")[:SKETCH_GENE_COUNT])
        raw = statistics.shards.gather_genes(genes)
    values, _ = standardize_samples(raw, batches, statistics)
    rows = {
        batch: np.flatnonzero(batches == batch)
        for batch in np.flatnonzero(np.bincount(batches) >= MIN_BATCH_SIZE)
    }
    features = {
        batch: _whiten_batch(values[batch_rows], study.strata[batch_rows])
        for batch, batch_rows in rows.items()
    }
    pairs = [np.empty((2, 0), int)]
    for first, second in combinations(rows, 2):
        shared_mask = measured_mask[first, genes] & measured_mask[second, genes]
        if shared_mask.sum() >= MIN_ARRAY_GENES:
            first_indices, second_indices = _match_samples(
                features[first][:, shared_mask], features[second][:, shared_mask]
            )
            pairs.append(np.array([rows[first][first_indices], rows[second][second_indices]]))
    return np.hstack(pairs)


def _whiten_batch(values: Floats, strata: Ints) -> Floats:
    """Center by `strata`, binarize, and shrink each principal component to the median one.

    Without binarization, two samples with the same contaminating tissue would match.
    """
    centered = center_and_impute(values, Moments.from_labels(values, strata).mean[strata])
    signs = np.sign(centered - np.median(centered, axis=0))
    scores = signs - Moments.from_labels(signs, strata).mean[strata]
    is_wide = len(scores) <= scores.shape[1]
    wide = scores if is_wide else scores.T
    variances, vectors = np.linalg.eigh(wide @ wide.T)
    limit = max(float(np.median(variances)), 1e-9)
    whitened = (vectors * np.sqrt(limit / np.maximum(variances, limit))) @ (vectors.T @ wide)
    return np.asarray(whitened if is_wide else whitened.T, np.float32)


def _match_samples(first: Floats, second: Floats) -> tuple[Ints, ...]:
    """Return the indices of the mutual best matches whose correlation is an outlier."""
    correlations = _normalize_rows(first) @ _normalize_rows(second).T
    null_sd = max(MAD_TO_SD * np.median(np.abs(correlations)), first.shape[1] ** -0.5)
    outlier_mask = correlations > MIN_Z_SCORE * null_sd
    second_best = np.maximum(
        np.partition(correlations, -2, axis=1)[:, -2, None],
        np.partition(correlations, -2, axis=0)[-2],
    )
    unique_mask = outlier_mask & (correlations > second_best + MIN_Z_MARGIN * null_sd)
    min_count = max(MIN_MATCH_COUNT, MIN_MATCHED_FRACTION * min(correlations.shape))
    threshold = -1 if unique_mask.sum() >= min_count else CERTAIN_CORRELATION
    return np.nonzero(outlier_mask & (correlations > np.maximum(second_best, threshold)))


def _normalize_rows(values: Floats) -> Floats:
    normalized: Floats = values / np.maximum(np.linalg.norm(values, axis=1, keepdims=True), 1e-9)
    return normalized
