"""The whole training pipeline as one scikit-learn estimator."""

from dataclasses import KW_ONLY, dataclass
from os import PathLike
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from ray_micro.arrays import Floats
from ray_micro.engine import EngineName
from ray_micro.errors import InputError
from ray_micro.inputs import align_to_samples, has_ids, resolve_sample_values, to_expression
from ray_micro.model.predictions import Predictions
from ray_micro.study.study import GeneList, Study
from ray_micro.tasks.scalar import ScalarTask, TargetSpec
from ray_micro.tasks.target_validation import reject_continuous_target, reject_survival_target
from ray_micro.training.config import ConfigLike
from ray_micro.training.plan import MaxGenes, make_plan
from ray_micro.workflow.train import fit_model


def resolve_seed(random_state: Any) -> int:
    """Return `random_state` if it is an integer, and otherwise a seed drawn from it."""
    if isinstance(random_state, int | np.integer):
        return int(random_state)
    return int(check_random_state(random_state).randint(2**31))


@dataclass(eq=False, repr=False)
class PipelineEstimator(BaseEstimator):  # type: ignore[misc]
    """The base class of the estimators that fit a whole `Model`, for any task."""

    method: str = "ensemble"
    _: KW_ONLY
    genes: GeneList = None
    exclude_genes: GeneList = None
    max_genes: MaxGenes = None
    reference_genes: int = 0
    housekeeping: GeneList = None
    config: ConfigLike = None
    engine: EngineName = "auto"
    random_state: Any = 0

    def fit(self, X: Any, y: Any, groups: Any = None, batches: Any = None) -> Self:
        """Tune hyperparameters on inner folds, and fit the final model on all samples.

        Parameters
        ----------
        X
            Shape (n_samples, n_genes).
        y
            The outcomes, of shape (n_samples,), or the name of an `Expression`'s annotation.
        groups, batches
            Patient and batch ids of shape (n_samples,), an annotation's name, or ``"none"``. By
            default they are detected in an `Expression`'s annotations, and replicates in `X`.
        """
        X, y = self._validate_training_data(X, y)
        data = to_expression(X)
        study = Study.from_inputs(data, y, groups, batches).restrict_genes(
            self.genes, self.exclude_genes
        )
        study = study.with_housekeeping_genes(self.housekeeping)
        self.notes_ = list(study.data.notes)
        genes = data.genes
        plan = make_plan(
            [self.method],
            self.config,
            len(study.data.genes),
            max_genes=self.max_genes,
            reference_genes=self.reference_genes,
            housekeeping_columns=study.housekeeping_columns,
            seed=resolve_seed(self.random_state),
            task_type=type(study.task),
        )
        model = fit_model(study, plan, self.engine)
        self.model_ = model
        if model.classes:
            self.classes_ = model.classes_
        ranking = np.argsort(-model.importance, kind="stable")
        self.genes_ = [
            model.genes[index] for index in ranking[: np.count_nonzero(model.importance)]
        ]
        # If the lists are equal, sharing one object lets `classify` skip gene matching.
        self._input_genes = model.genes if genes == model.genes else genes
        self.n_features_in_ = len(genes)
        if has_ids(X):
            self.feature_names_in_ = np.array(genes, dtype=object)
        return self

    def classify(self, X: Any, *, explain: bool = False) -> Predictions:
        """Return the call and status of each row of `X`, with gene contributions if `explain`."""
        check_is_fitted(self, "model_")
        if has_ids(X) and hasattr(self, "feature_names_in_"):
            return self.model_.classify(X, explain=explain)
        X = to_expression(X).values if has_ids(X) and not hasattr(X, "columns") else _to_dense(X)
        # `validate_data` takes longer than the prediction, so a valid float array skips it.
        is_float_array = type(X) is np.ndarray and X.dtype.kind == "f"
        if not is_float_array or X.shape[1:] != (len(self._input_genes),):
            X = validate_data(self, X, reset=False, ensure_all_finite=False)
        genes = None if self._input_genes is self.model_.genes else self._input_genes
        return self.model_.classify(X, genes=genes, explain=explain)

    def predict(self, X: Any) -> NDArray[Any]:
        """Return the predicted classes, numbers or risk scores, of shape (n_samples,).

        A refused sample gets None or NaN, and a warning. Raise `InputError` if all are refused.
        """
        return self.classify(X).check_refusals().calls

    def save(self, path: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Write the model file that `load_model`, ``predict`` and ``serve`` read.

        Parameters
        ----------
        path
            A path or a URI.
        overwrite
            Whether to replace an existing file.
        """
        check_is_fitted(self, "model_")
        self.model_.save(path, overwrite=overwrite)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        return tags

    def _validate_training_data(self, X: Any, y: Any) -> tuple[Any, Any]:
        """Return `X`, and `y` as `Study.from_inputs` takes it."""
        if has_ids(X):
            return X, y
        X, y = validate_data(
            self, _to_dense(X), y, ensure_all_finite="allow-nan", ensure_min_samples=2
        )
        return X, y


class ExpressionClassifier(ClassifierMixin, PipelineEstimator):  # type: ignore[misc]
    """Preprocess, select, tune, classify and calibrate, as ``ray-micro train`` does.

    `X` has shape (n_samples, n_genes), with NaN for missing values. It is an array, a sparse
    matrix, a DataFrame, an AnnData or an `Expression`. If it has gene ids, prediction matches
    genes by id.

    Parameters
    ----------
    method
        ``"ensemble"``, ``"portable"``, or ``[selector+][projection+]classifier``.
    genes, exclude_genes
        The genes to restrict the classifier to, and to exclude from it: ids, or the path of a file
        of ids. All genes still contribute to per-sample normalisation.
    max_genes
        The maximum panel size. ``"auto"`` selects the smallest panel with comparable accuracy. The
        default method is then one linear formula, which needs only the panel's genes.
    reference_genes
        With `max_genes`: the number of housekeeping genes to select, in addition to the panel.
    housekeeping
        Instead of `reference_genes`: their ids, or the path of a file of ids.
    config
        Further settings, as a mapping or the path of a YAML file.
    engine
        ``"local"``, ``"ray"``, or ``"auto"``, which joins a running Ray but starts none.
    random_state
        Seeds the inner folds and every stochastic step.

    Attributes
    ----------
    model_
        The fitted `Model`, as `load_model` returns it.
    genes_
        The genes that the classifier uses, in descending order of importance.
    notes_
        Notes on the input, such as the ids in `genes` that match no column.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(40, 200))
    >>> y = np.repeat(["normal", "tumour"], 20)
    >>> X[y == "tumour", :5] += 3
    >>> model = ExpressionClassifier("ttest+svm", max_genes=5, engine="local").fit(X, y)
    >>> sorted(model.genes_), model.predict(X[-1:]).tolist()
    (['x0', 'x1', 'x2', 'x3', 'x4'], ['tumour'])
    """

    def predict_proba(self, X: Any) -> Floats:
        """Return (n_samples, n_classes) probabilities for equal priors, with NaN if refused."""
        return self.classify(X).check_refusals().probabilities

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy on `X` and `y`. A refused sample counts as misclassified.

        Parameters
        ----------
        X, y
            As for `fit`.
        sample_weight
            Weights of shape (n_samples,).
        """
        calls = self.predict(X)
        if has_ids(X):
            data = to_expression(X)
            y = resolve_sample_values(y, data, "label")
            sample_weight = align_to_samples(sample_weight, data.samples, "weight")
        return float(np.average(calls == np.ravel(y), weights=sample_weight))

    def _validate_training_data(self, X: Any, y: Any) -> tuple[Any, Any]:
        if not has_ids(X):
            reject_survival_target(y)
            X, y = super()._validate_training_data(X, y)
            reject_continuous_target(y, None)
            check_classification_targets(y)
        return X, y


class ExpressionRegressor(RegressorMixin, PipelineEstimator):  # type: ignore[misc]
    """Predict a number, as ``ray-micro train --target`` does. `classify` adds a 90% interval.

    Parameters
    ----------
    method
        ``"ensemble"``, or ``[ttest+][pca+]ridge``.
    genes, exclude_genes, max_genes, reference_genes, housekeeping, config, engine, random_state
        As for `ExpressionClassifier`, whose attributes it also has, except ``classes_``.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(60, 200))
    >>> model = ExpressionRegressor(max_genes=2, engine="local").fit(X, X[:, 0] - X[:, 1])
    >>> sorted(model.genes_)
    ['x0', 'x1']
    """

    def _validate_training_data(self, X: Any, y: Any) -> tuple[Any, Any]:
        X, y = super()._validate_training_data(X, y)
        return X, TargetSpec(target=y)


@dataclass(eq=False, repr=False, kw_only=True)
class ExpressionSurvival(PipelineEstimator):
    """Predict a risk score, as ``ray-micro train --time --event`` does. Higher is worse.

    `y` is scikit-survival's structured array: the event indicator, and then the time. `classify`
    adds the risk group and the event probability.

    Parameters
    ----------
    method
        ``"ensemble"``, or ``[ttest+][pca+]`` and then ``cox`` or ``rank-ridge``.
    horizon
        The time of the event probability. By default, three quarters of the events are by then.
    genes, exclude_genes, max_genes, reference_genes, housekeeping, config, engine, random_state
        As for `ExpressionClassifier`, whose attributes it also has, except ``classes_``.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(60, 200))
    >>> y = np.rec.fromarrays([X[:, 1] < 1, np.exp(-X[:, 0])], names="event,time")
    >>> ExpressionSurvival(max_genes=1, engine="local").fit(X, y).genes_
    ['x0']
    """

    horizon: float | None = None

    def score(self, X: Any, y: Any) -> float:
        """Return Harrell's concordance on `X` and `y`. A refused sample ties with every other."""
        predictions = self.classify(X).check_refusals()
        task = self.model_.task
        assert isinstance(task, ScalarTask)
        target = task.read_target(_to_survival_spec(y), to_expression(X))
        mask = task.get_known_mask(target)
        return task.compute_primary_metric(
            task.take_outputs(predictions.columns, mask), target[mask]
        )

    def _validate_training_data(self, X: Any, y: Any) -> tuple[Any, Any]:
        if not has_ids(X):
            X = validate_data(self, _to_dense(X), ensure_all_finite="allow-nan")
        return X, _to_survival_spec(y, self.horizon)


def _to_survival_spec(y: Any, horizon: float | None = None) -> TargetSpec:
    names: tuple[str, ...] = getattr(getattr(y, "dtype", None), "names", None) or ()
    if len(names) != 2 or y.dtype[0].kind != "b":
        raise InputError(
            "`y` must be a structured array of a boolean event indicator and then a time, as "
            "np.rec.fromarrays([event == 1, time]) returns.",
            code="invalid_survival_target",
        )
    return TargetSpec(time=y[names[1]], event=y[names[0]], horizon=horizon)


def _to_dense(X: Any) -> Any:
    return X.toarray() if hasattr(X, "toarray") else X
