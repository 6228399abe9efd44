"""The methods paragraph: a description of the analysis for a manuscript."""

import platform
from collections import Counter
from collections.abc import Iterable, Sequence

from ray_micro.inspection.stability import NULL_PERMUTATION_COUNT
from ray_micro.model.model import Model
from ray_micro.report import data_text
from ray_micro.report.components.formatting import format_count, format_percent, join_with_and
from ray_micro.report.task_report import get_task_report
from ray_micro.report.validation.methods_text import describe_analyses
from ray_micro.study.study import Study
from ray_micro.tasks.base import POPULATION_LABELS, Task
from ray_micro.training.model_builder import get_library_versions
from ray_micro.training.pipeline import Method
from ray_micro.training.plan import FORMULA, Plan
from ray_micro.training.trainer import MIN_PLATFORM_STRATUM_SIZE
from ray_micro.workflow.assessment import Assessment
from ray_micro.workflow.compare import Comparison
from ray_micro.workflow.train import TrainingRun
from ray_micro.workflow.validate import Validation

_PORTABLE_DEFINITION = (
    "The portable model is a linear contrast of up- against down-regulated genes, whose effects "
    "are estimated within batches, pooled and shrunken."
)


def get_versions() -> dict[str, str]:
    """Return the versions of Python, ray-micro and its libraries, by name."""
    return {"python": platform.python_version(), **get_library_versions()}


def sum_pipeline_weights(model: Model) -> dict[str, float]:
    """Return the positive weight of each pipeline in `model`, by name and in descending order."""
    weights: Counter[str] = Counter()
    for member in model.metadata.members:
        weights.update({member["method"]: member["weight"]})
    return dict((+weights).most_common())


def name_fitted_method(model: Model) -> str:
    """Return the method's name, with the platforms on which the portable model replaced it."""
    method = model.metadata.method
    portable_fraction = sum_pipeline_weights(model).get("portable", 0)
    if method == "portable" or not portable_fraction:
        return method
    if len(sum_pipeline_weights(model)) == 1:
        return f"portable, in place of {method}"
    platform_count = len(model.domains) - len(model.metadata.adapted)
    portable_count = sum(domain.blend_weight == 1 for domain in model.domains[:platform_count])
    return f"{method}, but portable on {portable_count} of {platform_count} platforms"


def describe_training(run: TrainingRun) -> str:
    """Return the methods paragraph of ``train``."""
    study = run.study
    plan = run.plan
    model = run.model
    report = get_task_report(study.task)
    normalizations = [domain.preprocessor.normalization for domain in model.domains]
    weights = sum_pipeline_weights(model)
    sentences = data_text.describe_study(study)
    if run.assessment.n_platforms > 1:
        sentences.append(data_text.describe_platforms(run.assessment.n_platforms, normalizations))
    else:
        scale = model.metadata.scale
        sentences += data_text.describe_preprocessing(study, plan, scale, normalizations[0])
    pipelines = (pipeline for pipeline in plan.pipelines if pipeline.name in weights)
    sentences += data_text.describe_scaling(study, pipelines)
    sentences += _describe_final_model(run)
    sentences += _describe_panel(plan)
    if run.signature.is_panel and model.metadata.method != FORMULA:
        panel = format_count(len(run.signature.genes), "gene")
        sentences.append(f"The final panel had {panel}.")
    sentences += _describe_cross_validation(study, plan, run.assessment)
    sentences.append("The final model was fitted to all samples by the same procedure.")
    if run.signature.stability is not None:
        sentences.append(
            "The stability of gene selection across folds (Nogueira, Sechidis and Brown, 2018) was "
            f"rescaled so that 0 is its mean over {NULL_PERMUTATION_COUNT} permutations of the "
            "outcome, with univariate selection of the same fraction of a subset of the genes."
        )
    sentences += report.describe_gene_methods(run)
    sentences.append(f"The analysis used {_describe_software()}, with seed {plan.seed}.")
    return " ".join(sentences)


def describe_comparison(comparison: Comparison) -> str:
    """Return the methods paragraph of ``compare``."""
    study = comparison.study
    plan = comparison.plan
    best = comparison.assessments[0]
    estimate = best.evaluation.primary_estimate
    metric = get_task_report(study.task).METRIC_LABELS[estimate.name]
    population = f" {POPULATION_LABELS[estimate.population]}" if study.batch else ""
    methods = join_with_and(_describe_method(study.task, plan, method) for method in plan.methods)
    sentences = data_text.describe_study(study)
    separating = [entry for entry in comparison.assessments if entry.n_platforms > 1]
    if separating:
        names = join_with_and(entry.evaluation.method for entry in separating)
        sentences.append(
            f"For {names}, the batches were clustered into {separating[0].n_platforms} platforms, "
            "which were preprocessed separately and linked by the portable model."
        )
    if len(separating) < len(comparison.assessments):
        if separating:
            sentences.append("For the other methods, all samples were preprocessed together.")
        normalization = comparison.normalization
        sentences += data_text.describe_preprocessing(study, plan, comparison.scale, normalization)
    if plan.pools_platforms:
        sentences.append(
            "After gene selection, a formula or a model with housekeeping genes instead centred "
            "each sample on its panel or on those genes."
        )
    sentences += [
        *data_text.describe_scaling(study, plan.active_pipelines.values()),
        f"These methods were evaluated on the same folds: {methods}.",
        *_define_steps(plan, [pipeline.name for pipeline in plan.active_pipelines.values()]),
        *_describe_panel(plan),
        *_describe_cross_validation(study, plan, best),
        f"{metric}{population} ranked the methods. Each was compared with the first by the "
        "jackknife 95% CI of their paired difference, without correction for multiple comparisons.",
        f"The analysis used {_describe_software()}, with seed {plan.seed}.",
    ]
    return " ".join(sentences)


def describe_validation(validation: Validation) -> str:
    """Return the methods paragraph of an external validation."""
    metadata = validation.model.metadata
    report = get_task_report(validation.model.task)
    sentences = [
        f"A {report.MODEL_NOUN} ({name_fitted_method(validation.model)}) that had been trained on "
        f"{format_count(metadata.n_samples, 'sample')} with ray-micro "
        f"{metadata.versions['ray-micro']} and seed {metadata.seed} was applied to "
        f"{format_count(len(validation.predictions.samples), 'sample')}.",
        *(
            f"It had been adapted to a lab on {format_count(record['n_samples'], 'sample')}."
            for record in metadata.adapted
        ),
        "Its preprocessing, genes and weights were frozen, and each sample was predicted "
        "independently.",
        *report.describe_validation_methods(validation),
        *describe_analyses(validation),
        f"The analysis used {_describe_software()}.",
    ]
    return " ".join(sentences)


def _describe_software() -> str:
    versions = get_versions()
    package_version = versions.pop("ray-micro")
    libraries = ", ".join(f"{name} {version}" for name, version in versions.items())
    return f"ray-micro {package_version} ({libraries})"


def _list_pipeline_names(plan: Plan, method: Method) -> list[str]:
    names = (plan.pipelines[candidate.pipeline_index].name for candidate in method.candidates)
    return list(dict.fromkeys(names))


def _describe_weighting(task: Task) -> str:
    if task.name == "survival":
        return "with fixed weights, scaled to a log hazard ratio on the inner folds"
    return "weighted by performance on the inner folds"


def _describe_method(task: Task, plan: Plan, method: Method) -> str:
    if not method.is_ensemble:
        return method.name
    members = join_with_and(_list_pipeline_names(plan, method))
    return f"an ensemble (of {members}, {_describe_weighting(task)})"


def _define_steps(plan: Plan, pipeline_names: Iterable[str]) -> list[str]:
    steps = dict.fromkeys(step for name in pipeline_names for step in name.split("+"))
    titles = {step.name: step.title for pipeline in plan.pipelines for step in pipeline.steps}
    definitions = "; ".join(f"{step} is {titles[step]}" for step in steps)
    return [f"Here {definitions}."] if steps else []


def _describe_final_model(run: TrainingRun) -> list[str]:
    """Describe the pipelines that have weight in the final model, and the portable model's role."""
    model = run.model
    (method,) = run.plan.methods
    subject = f"The final {get_task_report(model.task).MODEL_NOUN}"
    weights = sum_pipeline_weights(model)
    portable_fraction = weights.pop("portable", 0)
    if not weights:
        cause = ""
        if method.candidates:
            cause = f", because {method.name} could not be tuned on any single platform"
        return [f"{subject} was the portable model{cause}.", _PORTABLE_DEFINITION]
    sentences = []
    if len(model.domains) > 1:
        tuned_count = sum(domain.blend_weight < 1 for domain in model.domains)
        sentences.append(f"{subject} had a component for each of {len(model.domains)} platforms.")
        subject = "With weights averaged over the platforms, a component"
        if portable_fraction:
            subject = f"For the other {tuned_count}, with weights averaged, the component"
            sentences.append(
                f"For {len(model.domains) - tuned_count} of them, with fewer than "
                f"{MIN_PLATFORM_STRATUM_SIZE} patients in some class, it was the portable model."
            )
    if method.is_ensemble:
        names = _list_pipeline_names(run.plan, method)
        sentences += [
            _describe_ensemble(model.task, subject, weights, names),
            *_define_steps(run.plan, names),
        ]
    elif method.name == FORMULA:
        genes = format_count(len(run.signature.genes), "gene")
        if housekeeping_count := len(run.signature.housekeeping_genes):
            genes += f" and {format_count(housekeeping_count, 'housekeeping gene')}"
        sentences.append(
            f"{subject} was one linear formula of {genes}: a linear discriminant with a "
            "shrunken covariance, whose genes were selected by backward elimination."
        )
        if model.domains[0].preprocessor.normalization.log == "panel":
            sentences.append(
                "Both steps allowed for a random offset of each gene on another platform, and the "
                "weights summed to zero, so that a sample's overall level does not affect its call."
            )
        if any(getattr(note, "code", "") == "multiple_platforms" for note in run.study.notes):
            sentences.append("Classes were contrasted within platforms (sets of similar batches).")
    else:
        settings = max(model.metadata.members, key=lambda member: member["weight"])["settings"]
        sentences += [
            f"{subject} was {method.name} ({settings}).",
            *_define_steps(run.plan, weights),
        ]
    if len(model.domains) > 1:
        sentences.append(
            "Each sample was scored by the component of the nearest platform; an ensemble's score "
            "was averaged with those of all components and of the portable model."
        )
    if model.portable:
        sentences += [
            "Out-of-distribution samples were transferred by the portable model.",
            _PORTABLE_DEFINITION,
        ]
    return sentences


def _describe_ensemble(
    task: Task, subject: str, weights: dict[str, float], candidate_names: Sequence[str]
) -> str:
    total = sum(weights.values())
    members = join_with_and(
        f"{name} ({format_percent(weight / total)})" for name, weight in weights.items()
    )
    sentence = f"{subject} was an ensemble of {members}, {_describe_weighting(task)}"
    if unused_names := [name for name in candidate_names if name not in weights]:
        sentence += f"; {join_with_and(unused_names)} got no weight"
    return f"{sentence}."


def _describe_panel(plan: Plan) -> list[str]:
    if plan.max_genes is None:
        return []
    if plan.max_genes == "auto":
        sentences = [
            "The number of genes was the smallest whose inner-fold error lay within one standard "
            "error of the lowest."
        ]
    else:
        sentences = [f"At most {format_count(plan.max_genes, 'gene')} could be selected."]
    genes = format_count(plan.reference_genes, "housekeeping gene")
    if plan.housekeeping_columns:
        sentences.append(f"The user named {genes}.")
    elif plan.reference_genes:
        sentences.append(f"Each fold selected up to {genes}, by expression level and stability.")
    return sentences


def _describe_cross_validation(study: Study, plan: Plan, assessment: Assessment) -> list[str]:
    evaluation = assessment.evaluation
    fold_count = int(evaluation.fold.max()) + 1
    repeat_count = int(evaluation.repeat.max()) + 1
    repeats = f", repeated {repeat_count} times" if repeat_count > 1 else ""
    sentences = [
        f"Performance was estimated by stratified {fold_count}-fold nested "
        f"cross-validation{repeats}."
    ]
    grouping_criteria = []
    if study.declared_groups.max() + 1 < len(study.y):
        grouping_criteria.append("of one group")
    if study.near_duplicates:
        grouping_criteria.append("found to be near-duplicates")
    if grouping_criteria:
        sentences.append(
            f"Samples {' or '.join(grouping_criteria)} shared a fold "
            f"({int(study.groups.max()) + 1:,} independent groups)."
        )
    sentences.append(
        "Preprocessing, selection, tuning and calibration used each fold's training samples only, "
        f"with up to {plan.config.inner_folds} inner folds."
    )
    if settings := plan.config.model_dump_json(exclude_defaults=True).removeprefix("{}"):
        sentences.append(f"These settings differed from the defaults: {settings}.")
    sentences += get_task_report(study.task).describe_assessment_methods(study, assessment)
    if test := assessment.permutations:
        permutations = format_count(len(test.scores), "label permutation")
        restriction = ", which preserved the groups" if grouping_criteria else ""
        if study.batch:
            permutations += " within batches"
        sentences.append(f"The whole procedure was rerun on {permutations}{restriction}.")
    return sentences
