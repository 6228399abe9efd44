"""Find annotations, such as sex or age, that a model predicts in place of the class."""

from collections.abc import Iterator, Sequence

import numpy as np

from ray_micro.arrays import Ints
from ray_micro.errors import InputError
from ray_micro.inspection.checks.confounding import bin_values, measure_confounding
from ray_micro.messages import format_truncated_list
from ray_micro.model_selection.evaluation import Evaluation
from ray_micro.readers.base.column_names import BATCH, NamePattern
from ray_micro.study.covariates import parse_covariate
from ray_micro.study.finding import StudyFinding
from ray_micro.study.study import Study
from ray_micro.training.trainer import Trainer

# Any other annotation may define the label, as a stage defines "early", or follow from it, so it
# needs more evidence, and does not invalidate the estimate.
NUISANCE_COLUMN = BATCH | NamePattern(
    r"(characteristics|demographic|patient|donor|subject)?"
    r"(sex|gender|age((at|in).+|years|yrs)?|race|ethnicity|ancestry|population|smok.*|bmi"
    r"|rin(score)?|rnaintegrity.*|pmi|postmorteminterval|(is)?ffpe|preservation.*|operator"
    r"|technician|scanner|instrument.*|sequencer|.*kit|library(prep.*|layout|type|selection))"
    r"(ch\d)?"
)
_DEMOGRAPHIC_CLASS = NamePattern(r"(fe)?males?|[mf]|(wo)?m[ae]n|young(er)?|old(er)?|aged|elderly")
_GENERIC_CLASS = NamePattern(r"\d+|[yn]|yes|no|true|false|other|unknown")
MAX_DISCRETE_VALUES = 10  # of a numeric annotation, for each to be a stratum


def check_study(trainer: Trainer, evaluation: Evaluation) -> Iterator[StudyFinding]:
    """Yield ``confounded_annotation`` for each annotation that accounts for the estimate."""
    study = trainer.study
    if not evaluation.beats_chance:
        return
    is_demographic_label = (study.label or "") in NUISANCE_COLUMN or all(
        str(name) in _DEMOGRAPHIC_CLASS for name in study.classes
    )
    class_names = {name for name in map(str, study.classes) if name not in _GENERIC_CLASS}
    design_columns = (study.label, study.group, study.batch and study.batch.name)
    for name, texts in study.data.fields.items():
        is_label_variant = name not in NUISANCE_COLUMN and class_names <= set(texts)
        if name in design_columns or (class_names and is_label_variant):
            continue
        if (strata := _make_strata(study, name, texts)) is None:
            continue
        if not (confounding := measure_confounding(study, evaluation, strata)):
            continue
        is_nuisance = name in NUISANCE_COLUMN and not (
            is_demographic_label and confounding.within is None and name not in BATCH
        )
        evidence = (confounding.explains_estimate, confounding.is_inflated)
        is_sufficient = confounding.alone >= evaluation.balanced_accuracy_interval[0]
        if (is_nuisance and any(evidence)) or (is_sufficient and all(evidence)):
            yield confounding.to_finding(
                "confounded_annotation",
                f"'{format_truncated_list([name])}'",
                "Match the classes on it, or train on the samples that share one value.",
                invalidates=is_nuisance and confounding.explains_estimate,
                annotation=name,
            )


def _make_strata(study: Study, name: str, texts: Sequence[str | None]) -> Ints | None:
    """Return each sample's stratum, or None if the annotation is constant or holds ids."""
    try:
        values, _ = parse_covariate(name, [text or "" for text in texts])
    except InputError:
        return None
    distinct_values, strata = np.unique(values, return_inverse=True)
    if values.dtype.kind == "f" and len(distinct_values) > MAX_DISCRETE_VALUES:
        return bin_values(values, study.y)
    return strata
