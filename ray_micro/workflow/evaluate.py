"""Estimate one method's accuracy, without keeping a model."""

from numbers import Integral
from typing import Any

from ray_micro.engine import EngineName
from ray_micro.errors import InputError
from ray_micro.inputs import to_expression
from ray_micro.model_selection.cross_validation import run_cross_validation
from ray_micro.model_selection.splits import make_outer_splits, validate_folds
from ray_micro.study.study import GeneList, Study
from ray_micro.tasks.registry import choose_target
from ray_micro.tasks.scalar import TargetSpec
from ray_micro.training.config import ConfigLike
from ray_micro.training.plan import MaxGenes, make_plan
from ray_micro.training.trainer import open_trainer
from ray_micro.workflow.assessment import CVSettings, assess_methods


def evaluate(
    X: Any,
    y: Any = None,
    *,
    target: Any = None,
    time: Any = None,
    event: Any = None,
    horizon: float | None = None,
    method: str = "ensemble",
    folds: Any = 10,
    repeats: int = 1,
    groups: Any = None,
    batches: Any = None,
    genes: GeneList = None,
    exclude_genes: GeneList = None,
    max_genes: MaxGenes = None,
    reference_genes: int = 0,
    housekeeping: GeneList = None,
    config: ConfigLike = None,
    engine: EngineName = "auto",
    seed: int = 0,
) -> Any:
    """Estimate a method's accuracy by repeated, stratified, nested cross-validation.

    Everything is learned inside the folds: each fold's predictions are those of an
    `ExpressionClassifier` that is fitted on its training samples.

    Parameters
    ----------
    X
        Samples by genes: an array, a DataFrame or an `Expression`. NaN is missing.
    y
        Each sample's class, or the name of an `Expression`'s annotation.
    target, time, event, horizon
        Instead of `y`: a number, or censored survival, as for `train`.
    groups, batches
        Each sample's patient and batch, or an annotation's name, or ``"none"``. By default they
        are detected from an `Expression`'s annotations, and replicates from the values.
    method
        ``"ensemble"``, ``"portable"``, or ``[selector+][projection+]classifier``.
    folds
        A number, a scikit-learn splitter, or pairs of training and test indices.
    repeats
        The number of times that the folds are drawn.
    genes, exclude_genes, max_genes, reference_genes, housekeeping, config, engine
        As for `ExpressionClassifier`.
    seed
        Fixes the folds and every random step.

    Returns
    -------
    Evaluation
        The metrics, and each held-out prediction. A refused sample counts as wrong, or else as an
        average one. The primary metric is ``balanced_accuracy``, ``r2`` or ``c_index``.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.default_rng(0).normal(size=(40, 200))
    >>> y = np.repeat(["normal", "tumour"], 20)
    >>> X[y == "tumour", :20] += 2
    >>> evaluate(X, y, method="pca+knn", engine="local").balanced_accuracy
    1.0
    """
    y = choose_target(y, TargetSpec(target, time, event, horizon))
    data = to_expression(X)
    study = Study.from_inputs(data, y, groups, batches).restrict_genes(genes, exclude_genes)
    study = study.with_housekeeping_genes(housekeeping)
    if len(study.y) < len(data.samples) and not isinstance(folds, Integral):
        raise InputError(
            "Custom `folds` require an outcome for every sample. Remove those that have none.",
            code="missing_sample_values",
        )
    plan = make_plan(
        [method],
        config,
        len(study.data.genes),
        max_genes=max_genes,
        reference_genes=reference_genes,
        housekeeping_columns=study.housekeeping_columns,
        seed=seed,
        task_type=type(study.task),
    )
    validate_folds(study, folds, repeats)
    # With custom folds, the default count serves only to size the engine.
    cv = CVSettings(folds, repeats) if isinstance(folds, int) else CVSettings(repeats=repeats)
    with open_trainer(
        study, plan, engine, training_set_count=cv.estimate_fit_count(study)
    ) as trainer:
        splits, notes = make_outer_splits(trainer.study, folds, repeats, seed)
        (assessment,) = assess_methods(trainer, cv, run_cross_validation(trainer, splits), notes)
    return assessment.evaluation
