"""Find batch correction that was told the labels, such as ComBat with the class as a covariate.

It sets some contrasts between samples to zero in every gene, and those contrasts are exactly
orthogonal to the classes. In an unbalanced design, each sample then carries the class effects
that were estimated from all samples (Nygaard, Rodland and Hovig, 2016).
"""

from collections.abc import Iterator

import numpy as np

from ray_micro.arrays import Floats, Ints
from ray_micro.inspection.checks.confounding import compute_log_sketch
from ray_micro.messages import Message
from ray_micro.methods.preprocessing.normalization import MIN_ARRAY_GENES
from ray_micro.methods.preprocessing.scaling import Scaler
from ray_micro.model_selection.evaluation import Evaluation
from ray_micro.study.finding import StudyFinding
from ray_micro.training.trainer import Trainer

MAX_VARIANCE_RATIO = 0.35  # of a removed contrast, to the others
MAX_EIGENVALUE_RATIO = 0.6  # to the next one, which is itself far below the average
MAX_RELATIVE_OVERLAP = 0.01  # of removed contrasts with the classes, to that of random contrasts
MIN_IMBALANCE = 0.1  # the fraction of the class contrasts' variance that is between batches
MAX_SAMPLES_WITHOUT_BATCHES = 500
GENES_PER_SAMPLE = 3  # with fewer, the smallest eigenvalues are near zero in any matrix
MIN_SAMPLES_PER_CONTRAST = 4
MAX_LEVERAGE = 0.4  # of one sample; in the contrasts between replicates it is at least 0.5


def check_study(trainer: Trainer, evaluation: Evaluation) -> Iterator[StudyFinding]:
    """Yield ``supervised_batch_correction``, whether or not the study names its batches."""
    study = trainer.study
    sketch = trainer.normalized_matrix.sketch
    columns = np.flatnonzero(sketch.raw.min(axis=0) < sketch.raw.max(axis=0))  # false for NaN
    if len(columns) < MIN_ARRAY_GENES:
        return
    values = compute_log_sketch(trainer.normalized_matrix).take(columns, axis=1)
    values -= values.mean(axis=1, keepdims=True)
    features = Scaler.fit(values, np.arange(len(values)), "standard", 0.0).transform(values)
    figures = _test_batches(features, study.y, study.batches) if study.batch else None
    max_samples = min(MAX_SAMPLES_WITHOUT_BATCHES, len(columns) // GENES_PER_SAMPLE)
    if not figures and len(study.y) <= max_samples:
        figures = _test_smallest_components(features, study.y)
    if figures:
        message = Message(
            t"Batch differences appear to have been removed with the class as a covariate: they "
            t"have {figures['variance_ratio']:.0%} of the expected variance. With unbalanced "
            t"batches, that writes the labels into the values. Train on the uncorrected values, "
            t"with the batch in the sample table.",
            code="supervised_batch_correction",
        )
        caveat = "batch correction appears to have used the labels"
        yield StudyFinding(message, figures, caveat, invalidates_estimate=True)


def _test_batches(features: Floats, y: Ints, batches: Ints) -> dict[str, float] | None:
    """Test whether `batches` are unbalanced, and vary less than samples do within classes."""
    class_basis = _compute_basis(_encode_centered(y))
    batch_basis = _compute_basis(_encode_centered(batches))
    overlaps = class_basis.T @ batch_basis
    contrasts = _compute_basis(batch_basis - class_basis @ overlaps)
    imbalance = float(np.square(overlaps).sum() / class_basis.shape[1])
    if imbalance < MIN_IMBALANCE or not contrasts.size:
        return None
    residuals = features - class_basis @ (class_basis.T @ features)
    variances = np.square(residuals).sum(axis=0) / max(len(y) - class_basis.shape[1] - 1, 1)
    adjusted = np.square(contrasts.T @ features).mean(axis=0)
    unadjusted = np.square(batch_basis.T @ features).mean(axis=0)
    variance_ratio = float(np.mean(adjusted / (variances + 1e-12)))
    # Centering each batch without the labels removes the unadjusted differences instead.
    if variance_ratio > MAX_VARIANCE_RATIO or unadjusted.mean() <= adjusted.mean():
        return None
    return {"variance_ratio": variance_ratio, "n_contrasts": contrasts.shape[1]}


def _test_smallest_components(features: Floats, y: Ints) -> dict[str, float] | None:
    """Find removed contrasts as a gap at the low end of the spectrum of the samples."""
    variances, vectors = np.linalg.eigh(features @ features.T + features.size / len(y) ** 2)
    variances = np.maximum(variances, 1e-6 * variances.mean())
    ratios = (variances[:-1] / variances[1:])[: len(y) // MIN_SAMPLES_PER_CONTRAST]
    if not len(ratios) or ratios.min() > MAX_EIGENVALUE_RATIO:
        return None
    contrasts = vectors[:, : ratios.argmin() + 1]
    class_basis = _compute_basis(_encode_centered(y))
    relative_overlap = len(y) * np.square(class_basis.T @ contrasts).mean()
    leverages = np.square(contrasts).sum(axis=1)
    # A contrast that was only shrunk mixes with its neighbors, in proportion to its variance.
    if relative_overlap > MAX_RELATIVE_OVERLAP + ratios.min() or leverages.max() > MAX_LEVERAGE:
        return None
    # In a balanced design, which is harmless, a batch's samples have equal rows in every class.
    distances = leverages[:, None] + leverages - 2 * contrasts @ contrasts.T
    nearest_distances = np.where(y[:, None] == y, np.inf, distances).min(axis=1)
    if nearest_distances.sum() < MIN_IMBALANCE * leverages.sum():
        return None
    variance_ratio = float(variances[: contrasts.shape[1]].mean() / variances.mean())
    return {"variance_ratio": variance_ratio, "n_contrasts": contrasts.shape[1]}


def _encode_centered(indices: Ints) -> Floats:
    indicators = np.eye(indices.max() + 1)[indices]
    centered: Floats = indicators - indicators.mean(axis=0)
    return centered


def _compute_basis(columns: Floats) -> Floats:
    vectors, singular_values, _ = np.linalg.svd(columns, full_matrices=False)
    return np.compress(singular_values > 1e-8, vectors, axis=1)
