"""Resolve method names and options, once, into the plan that the rest of training follows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from numbers import Integral
from typing import Any, Literal

from ray_micro.errors import InputError
from ray_micro.methods.classifiers.portable import MIN_CONTRAST_GENES
from ray_micro.methods.classifiers.ridge import Ridge
from ray_micro.methods.folds import MAX_GRAM_SAMPLES
from ray_micro.methods.panel.balanced import BalancedPanel
from ray_micro.methods.panel.contrast import MAX_PANEL_SIZE, Contrast
from ray_micro.methods.panel.discriminant import Discriminant
from ray_micro.methods.preprocessing.normalization import MIN_ARRAY_GENES
from ray_micro.methods.preprocessing.scaling import Scaling
from ray_micro.methods.selection.ranking import ResidualTest, TTest
from ray_micro.methods.steps import Classifier, Projection, Selector
from ray_micro.study.sample_statistics import has_mixed_units
from ray_micro.tasks.base import Task
from ray_micro.tasks.classification import ClassificationTask
from ray_micro.training.config import Config, ConfigLike, load_config
from ray_micro.training.pipeline import Candidate, Method, Pipeline

MaxGenes = int | Literal["auto"] | None

PANEL_SIZES = (1, 2, 3, 5, 10, 20, 50, 100, 200, 500)
AUTO_FORMULA_SIZES = (2, 3, 5, 10, 20, 50, 100)
DEFAULT_SIGNATURE_SIZE = 50  # for a method without a panel
MIN_REFERENCE_GENES = 3
FORMULA = "formula"  # the default method for classes, with `max_genes`


@dataclass(frozen=True)
class Plan:
    """Methods whose common pipelines are fitted once, and the options that they imply.

    Attributes
    ----------
    max_genes
        The user's option, for the record. Training reads the attributes derived from it.
    reference_genes, housekeeping_columns
        The number of housekeeping genes, and their columns if the user named them.
    signature_size
        The length of the gene list, where no selector determines it.
    separates_platforms
        Batches that differ may be preprocessed separately, for the methods that link them by the
        portable classifier.
    always_fits_portable
        An array's model has the portable classifier even if tuning rejects per-sample
        standardization, which that classifier's ranks imply.
    """

    pipelines: tuple[Pipeline, ...]
    methods: tuple[Method, ...]
    config: Config
    max_genes: MaxGenes
    reference_genes: int
    seed: int
    signature_size: int
    separates_platforms: bool
    always_fits_portable: bool
    housekeeping_columns: tuple[int, ...] = ()

    @property
    def pools_platforms(self) -> bool:
        """Whether genes are selected within the platforms, for one model of them all."""
        return bool(self.reference_genes) or any(method.name == FORMULA for method in self.methods)

    @cached_property
    def candidates(self) -> list[Candidate]:
        """The sorted, distinct candidates of all the methods."""
        return sorted({candidate for method in self.methods for candidate in method.candidates})

    @property
    def active_pipelines(self) -> dict[int, Pipeline]:
        """The pipelines that have a candidate, by index."""
        indices = (candidate.pipeline_index for candidate in self.candidates)
        return {index: self.pipelines[index] for index in indices}

    @property
    def component_count(self) -> int:
        """The most principal components of the whole matrix that a pipeline needs."""
        projections = (pipeline.projection for pipeline in self.pipelines if not pipeline.selector)
        return max((projection.rank for projection in projections if projection), default=0)

    def enable_subspaces(self, n_samples: int, n_genes: int) -> Plan:
        """Fit classifiers of all genes in the sample subspace, if that is smaller."""
        is_smaller = n_samples <= MAX_GRAM_SAMPLES < n_genes
        pipelines = (
            replace(pipeline, uses_subspace=is_smaller)
            if pipeline.reads_all_genes and pipeline.classifier.supports_sample_subspace
            else pipeline
            for pipeline in self.pipelines
        )
        return replace(self, pipelines=tuple(pipelines))

    def to_refit_plan(self) -> Plan:
        """Keep the subspace only for linear classifiers: no other stored model is smaller in it."""
        pipelines = (
            pipeline if pipeline.classifier.is_linear else replace(pipeline, uses_subspace=False)
            for pipeline in self.pipelines
        )
        return replace(self, pipelines=tuple(pipelines))

    def select_methods(self, *methods: Method) -> Plan:
        """Return the plan for `methods` only. Pipeline indices do not change."""
        return replace(self, methods=methods)

    def describe_candidate(self, candidate: Candidate) -> str:
        """Format the settings of `candidate`, as in ``50 genes, c = 0.1``."""
        pipeline = self.pipelines[candidate.pipeline_index]
        genes = f"{candidate.panel_size} genes, " if pipeline.selector else ""
        dimensions = f"{candidate.n_components} dimensions, " if pipeline.projection else ""
        return f"{genes}{dimensions}{pipeline.classifier.tuned} = {candidate.hyperparameter:g}"


def make_plan(
    methods: Sequence[str],
    config: ConfigLike,
    n_genes: int,
    *,
    max_genes: MaxGenes = None,
    reference_genes: int = 0,
    housekeeping_columns: Sequence[int] = (),
    seed: int = 0,
    task_type: type[Task] = ClassificationTask,
) -> Plan:
    """Validate the options, and list the candidates of `methods` for a matrix of `n_genes`.

    With an `n_genes` of 1, only the checks that need no data can fail.
    """
    config = load_config(config, task_type.steps)
    has_classes = task_type is ClassificationTask
    _validate_options(max_genes, reference_genes, seed)
    if housekeeping_columns and (max_genes is None or reference_genes):
        raise InputError(
            "`housekeeping` needs `max_genes`, and replaces `reference_genes`.",
            code="invalid_housekeeping",
        )
    if reference_genes := reference_genes or len(housekeeping_columns):
        config = _require_per_sample_normalization(config)
    pipeline_indices: dict[Pipeline, int] = {}
    planned_methods = []
    names = ["".join(method.lower().split()) for method in methods]
    if has_classes and max_genes is not None and not config.ensemble:
        names = [FORMULA if name == "ensemble" else name for name in names]
    for name in dict.fromkeys(names):
        if name == FORMULA and has_classes:
            pipelines = _build_formula_pipelines(max_genes, n_genes, reference_genes)
        else:
            pipelines = _build_pipelines(name, config, n_genes, task_type)
            if pipelines and max_genes is not None:
                pipelines = list(
                    _limit_panels(pipelines, config, max_genes, n_genes, reference_genes)
                )
        for pipeline in pipelines:
            pipeline_indices.setdefault(pipeline, len(pipeline_indices))
        is_ensemble = name == "ensemble"
        has_selector = any(pipeline.selector for pipeline in pipelines)
        planned_methods.append(
            Method(
                name,
                _list_candidates(pipelines, pipeline_indices),
                is_ensemble=is_ensemble,
                has_panel=max_genes is not None or (has_selector and not is_ensemble),
                minimizes_panel=max_genes == "auto",
                includes_portable=has_classes and (is_ensemble or name == "portable"),
            )
        )

    # Whether the portable classifier can select genes and classify without any other method.
    allows_portable_alone = not reference_genes and (
        max_genes is None or (max_genes != "auto" and max_genes >= MIN_CONTRAST_GENES)
    )
    is_small_table = has_mixed_units(n_genes)
    requires_portable = any(not method.candidates for method in planned_methods)
    if requires_portable and (not allows_portable_alone or (is_small_table and n_genes > 1)):
        raise InputError(
            t"The method portable compares a sample's genes with each other, so it requires at "
            t"least {MIN_ARRAY_GENES} genes, no `reference_genes`, and {MIN_CONTRAST_GENES} or "
            t"more for any `max_genes`.",
            code="portable_unsupported",
        )
    if not has_classes and (requires_portable or config.uncertain_below is not None):
        feature = "The method portable" if requires_portable else "`uncertain_below`"
        raise InputError(
            t"{feature} applies only to classification, not to {task_type.name}.",
            code="requires_classification",
        )
    per_sample = config.preprocessing.per_sample
    return Plan(
        pipelines=tuple(pipeline_indices),
        methods=tuple(planned_methods),
        config=config,
        max_genes=max_genes,
        reference_genes=reference_genes,
        seed=seed,
        signature_size=DEFAULT_SIGNATURE_SIZE
        if max_genes is None or max_genes == "auto"
        else max_genes,
        separates_platforms=(
            allows_portable_alone
            and not is_small_table
            and per_sample is not False
            and any(method.includes_portable for method in planned_methods)
        ),
        always_fits_portable=per_sample == "auto" and max_genes is None,
        housekeeping_columns=tuple(housekeeping_columns),
    )


def make_panel_curve_plan(plan: Plan, n_genes: int) -> Plan:
    """Plan a ridge classifier on the top genes by moderated t, at each of `PANEL_SIZES`."""
    sizes = _clip_sizes(PANEL_SIZES, n_genes)
    scaling = _choose_scaling(plan.config, n_genes)
    pipeline = Pipeline(TTest(), None, Ridge(alpha=(1.0,)), sizes, scaling)
    method = Method(pipeline.name, _list_candidates([pipeline], {pipeline: 0}), has_panel=True)
    return replace(plan, pipelines=(pipeline,), methods=(method,))


def _validate_options(max_genes: object, reference_genes: int, seed: object) -> None:
    is_positive_integer = isinstance(max_genes, Integral) and int(max_genes) > 0
    if max_genes not in (None, "auto") and not is_positive_integer:
        raise InputError(
            t"`max_genes` must be auto or at least 1, not {max_genes!r}.", code="invalid_max_genes"
        )
    if reference_genes and (max_genes is None or reference_genes < MIN_REFERENCE_GENES):
        raise InputError(
            t"`reference_genes` must be at least {MIN_REFERENCE_GENES}, and needs `max_genes`.",
            code="invalid_reference_genes",
        )
    if not (isinstance(seed, Integral) and 0 <= int(seed) < 2**32):
        raise InputError(
            t"The seed must be an integer from 0 to 2**32 - 1, not {seed!r}.", code="invalid_seed"
        )


def _require_per_sample_normalization(config: Config) -> Config:
    """Housekeeping genes normalize even a small table, and whatever the inner folds prefer."""
    if config.preprocessing.per_sample is False:
        raise InputError(
            "Housekeeping genes normalise each sample, so `per_sample` cannot be false.",
            code="invalid_reference_genes",
        )
    preprocessing = config.preprocessing.model_copy(update={"per_sample": True})
    return config.model_copy(update={"preprocessing": preprocessing})


def _build_formula_pipelines(
    max_genes: MaxGenes, n_genes: int, housekeeping_count: int
) -> list[Pipeline]:
    """Return one pipeline for each panel size, as each size has its own normalization."""
    if max_genes is None:
        raise InputError(t"The method {FORMULA} needs `max_genes`.", code="invalid_max_genes")
    sizes: Sequence[int] = [max_genes] if max_genes != "auto" else AUTO_FORMULA_SIZES
    if max_genes == "auto" and (housekeeping_count or has_mixed_units(n_genes)):
        sizes = (1, *sizes)  # otherwise one gene depends on the sample's unit
    selector = Contrast()
    classifier = Discriminant(shrinkage=(selector.shrinkage,))
    max_size = min(max(n_genes - housekeeping_count, 1), MAX_PANEL_SIZE)
    return [
        Pipeline(selector, None, classifier, (size,), "none")
        for size in _clip_sizes(sizes, max_size)
    ]


def _build_pipelines(
    method: str, config: Config, n_genes: int, task_type: type[Task]
) -> list[Pipeline]:
    if method == "portable":
        return []
    if method != "ensemble":
        return [_parse_pipeline(method, config, {}, n_genes, task_type)]
    if config.ensemble:
        members = dict.fromkeys(config.ensemble)
        return [_parse_pipeline(member, config, {}, n_genes, task_type) for member in members]
    return [
        replace(_parse_pipeline(member, config, defaults, n_genes, task_type), is_anonymized=True)
        for member, defaults in task_type.default_ensemble.items()
    ]


def _parse_pipeline(
    text: str, config: Config, defaults: Mapping[str, Any], n_genes: int, task_type: type[Task]
) -> Pipeline:
    steps = [config.build_step(name, defaults.get(name)) for name in text.split("+")]
    selector = steps.pop(0) if isinstance(steps[0], Selector) else None
    projection = steps.pop(0) if steps and isinstance(steps[0], Projection) else None
    if len(steps) != 1 or not isinstance(steps[0], Classifier):
        raise InputError(
            t"{text!r} is not a method. Use ensemble or portable, or join with + an optional "
            t"selector, an optional projection and one classifier, in that order: "
            t"ttest+svm, pca+knn, ridge.",
            code="invalid_method",
        )
    assert isinstance(selector, Selector | None)
    assert isinstance(projection, Projection | None)
    sizes = _clip_sizes(selector.sizes if selector else (n_genes,), n_genes)
    uses_components = selector is None and projection is not None
    scaling = _choose_scaling(config, n_genes, "none" if uses_components else "damped")
    return Pipeline(selector, projection, steps[0], sizes, scaling)


def _limit_panels(
    pipelines: Sequence[Pipeline],
    config: Config,
    max_genes: int | Literal["auto"],
    n_genes: int,
    housekeeping_count: int,
) -> Iterator[Pipeline]:
    """Give all `pipelines` one selector, so that `max_genes` limits the union of their genes."""
    selector = pipelines[0].selector or config.build_step("ttest")
    assert isinstance(selector, Selector)
    if isinstance(selector, ResidualTest) and not housekeeping_count:
        max_size = MAX_PANEL_SIZE if max_genes == "auto" else max_genes
        selector = BalancedPanel(n_genes=(max_size,), moderation=selector.moderation)
    is_nested = selector.has_nested_panels
    scaling = _choose_scaling(config, n_genes)
    for pipeline in pipelines:
        if pipeline.selector and pipeline.selector.name != selector.name:
            continue
        if max_genes == "auto":
            if pipeline.projection and not pipelines[0].projection:
                continue  # projecting each of many small panels is slow, and gains little
            max_size = n_genes if is_nested else min(n_genes, max(selector.sizes))
            sizes = _clip_sizes(PANEL_SIZES, max_size)
        else:  # the union of independently searched panels would exceed the limit
            grid = pipeline.panel_sizes if is_nested else selector.sizes
            sizes = _clip_sizes(grid, min(max_genes, n_genes))
        for panel_sizes in [sizes] if is_nested else [(size,) for size in sizes]:
            yield replace(pipeline, selector=selector, panel_sizes=panel_sizes, scaling=scaling)


def _list_candidates(
    pipelines: Sequence[Pipeline], pipeline_indices: Mapping[Pipeline, int]
) -> tuple[Candidate, ...]:
    candidates = {
        Candidate(pipeline_indices[pipeline], panel_size, n_components, hyperparameter)
        for pipeline in pipelines
        for panel_size, n_components, hyperparameter in product(
            pipeline.panel_sizes,
            pipeline.projection.sizes if pipeline.projection else (0,),
            pipeline.classifier.grid,
        )
    }
    return tuple(sorted(candidates))


def _clip_sizes(sizes: Sequence[int], max_size: int) -> tuple[int, ...]:
    return tuple(sorted({int(min(size, max_size)) for size in sizes}))


def _choose_scaling(config: Config, n_genes: int, default: Scaling = "damped") -> Scaling:
    if config.preprocessing.scaling != "auto":
        return config.preprocessing.scaling
    if has_mixed_units(n_genes):
        return "standard"
    return default
