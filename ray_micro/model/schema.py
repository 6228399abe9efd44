"""The tags and keys of each model file version, and the attributes that they map to.

The tags and keys of a released version never change. To store anything else, add a version.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ray_micro.expression import Preparation
from ray_micro.genes.maps import GeneMap
from ray_micro.methods.classifiers.bayes import GaussianPredictor
from ray_micro.methods.classifiers.hybrid import HybridPredictor
from ray_micro.methods.classifiers.linear import Linear
from ray_micro.methods.classifiers.mlp import MlpPredictor
from ray_micro.methods.classifiers.neighbors import FuzzyKnnPredictor, KnnPredictor
from ray_micro.methods.classifiers.portable import PortableClassifier
from ray_micro.methods.preprocessing.normalization import NormalizationSpec
from ray_micro.methods.preprocessing.scaling import Scaler
from ray_micro.model.conformity.detector import ConformityDetector
from ray_micro.model.conformity.profiles import ClassProfiles
from ray_micro.model.domain.domain_model import ClassRanges, DomainModel
from ray_micro.model.domain.members import Member
from ray_micro.model.domain.novelty import NoveltyDetector
from ray_micro.model.domain.preprocessor import Preprocessor
from ray_micro.model.domain.ranges import GeneRanges, UnboundedRanges
from ray_micro.model.domain.scale import ScaleCheck
from ray_micro.model.sample_hashes import SampleHashes
from ray_micro.tasks.classification import ClassificationTask
from ray_micro.tasks.operating_target import OperatingTarget
from ray_micro.tasks.regression import RegressionTask
from ray_micro.tasks.survival import SurvivalTask
from ray_micro.tasks.threshold import DecisionThreshold

ROOT_TAG = "Model"

type Arguments = dict[str, Any]


class TagSchema(NamedTuple):
    """How the node of one tag is decoded.

    Attributes
    ----------
    constructor
        For `ROOT_TAG` it is `dict`: `Model` imports this module to save itself, so the loader
        constructs the model from the arguments.
    attributes
        The constructor argument, and attribute, for each stored key.
    migrate
        Converts the decoded arguments to those of the current constructor.
    """

    constructor: Callable[..., Any]
    attributes: Mapping[str, str]
    migrate: Callable[[Arguments], Arguments] = dict


def _define_tag(
    constructor: Callable[..., Any],
    keys: str,
    migrate: Callable[[Arguments], Arguments] = dict,
    /,
    **attribute_names: str,
) -> TagSchema:
    """Map each of the space-separated `keys` to its entry in `attribute_names`, or to itself."""
    attributes = {key: attribute_names.get(key, key) for key in keys.split()}
    return TagSchema(constructor, attributes, migrate)


def _add_keys(schema: TagSchema, *keys: str) -> TagSchema:
    """Return `schema` with further `keys`, each named as its attribute."""
    return schema._replace(attributes={**schema.attributes, **{key: key for key in keys}})


def _migrate_domain(arguments: Arguments) -> Arguments:
    """Supply ranges for a version 1 domain, which has null for them when saved as version 2."""
    ranges = arguments.get("ranges") or UnboundedRanges.from_gene_count(len(arguments["columns"]))
    return arguments | {"ranges": ranges}


def _migrate_version_1_model(arguments: Arguments) -> Arguments:
    """Move the fitted state to a single domain. There is no portable classifier."""
    model_keys = ("genes", "classes", "uncertain_below", "metadata")
    domain_arguments = {key: value for key, value in arguments.items() if key not in model_keys}
    domain_arguments |= {"name": "", "columns": np.arange(len(arguments["genes"]))}
    domain = DomainModel(**_migrate_domain(domain_arguments))
    model_arguments = {key: arguments[key] for key in model_keys}
    return _migrate_task(model_arguments | {"domains": (domain,), "portable": None})


def _migrate_task(arguments: Arguments) -> Arguments:
    """Move the classes and any decision threshold to a `ClassificationTask`."""
    task = ClassificationTask(arguments.pop("classes"), arguments.pop("decision", None))
    return arguments | {"task": task}


def _migrate_version_2_model(arguments: Arguments) -> Arguments:
    """Convert the fingerprints of the adaptations, whose domains are the last."""
    records = arguments["metadata"].get("adapted", [])
    sample_hashes = [
        SampleHashes.from_fingerprints(record["fingerprints"], domain)
        for record, domain in zip(records[::-1], arguments["domains"][::-1], strict=False)
    ]
    return _migrate_task(arguments | {"sample_hashes": tuple(sample_hashes)})


_PREPROCESSOR_ATTRIBUTES = {
    "recipe": "normalization",
    "references": "reference_genes",
    "usual_missing": "typical_missing_fraction",
}

_VERSION_1 = {
    ROOT_TAG: _define_tag(
        dict,
        "genes classes preprocessor members bias importance screened scale likeness "
        "uncertain_below about",
        _migrate_version_1_model,
        screened="checked_genes",
        likeness="novelty",
        about="metadata",
    ),
    "Preprocessor": _define_tag(
        Preprocessor,
        "recipe mean sd abundance references usual_missing",
        **_PREPROCESSOR_ATTRIBUTES,
    ),
    "Recipe": _define_tag(NormalizationSpec, "log per_sample levels"),
    "Scaler": _define_tag(Scaler, "mean factor"),
    "ScaleCheck": _define_tag(
        ScaleCheck,
        "lows highs linear_share",
        lows="minimum_range",
        highs="maximum_range",
        linear_share="linear_fraction",
    ),
    "Likeness": _define_tag(NoveltyDetector, "scaler basis limits"),
    "Member": _define_tag(Member, "genes mapping predictor weights"),
    "Linear": _define_tag(Linear, "weights bias"),
    "Neighbours": _define_tag(KnnPredictor, "train votes k", train="train_samples"),
    "FuzzyNeighbours": _define_tag(
        FuzzyKnnPredictor, "train memberships k power", train="train_samples"
    ),
    "Hybrid": _define_tag(
        HybridPredictor, "train y k svm pruned", train="train_samples", pruned="pruned_indices"
    ),
    "Gaussians": _define_tag(GaussianPredictor, "means variances"),
    "Network": _define_tag(MlpPredictor, "hidden output"),
}

_VERSION_2 = {
    **{tag: schema for tag, schema in _VERSION_1.items() if tag != "Likeness"},
    ROOT_TAG: _define_tag(
        dict,
        "genes classes labs portable uncertain_below about preparation decision",
        _migrate_version_2_model,
        labs="domains",
        about="metadata",
    ),
    "Decision": _define_tag(
        DecisionThreshold,
        "positive cut prevalence",
        positive="positive_index",
        cut="log_odds_cutoff",
    ),
    "Preparation": _define_tag(Preparation, "value_column pseudobulk gene_map"),
    "GeneMap": _define_tag(GeneMap, "sources targets transcripts"),
    "Lab": _define_tag(
        DomainModel,
        "name columns preprocessor members bias importance checked_genes scale novelty ranges say "
        "classes",
        _migrate_domain,
        say="blend_weight",
        classes="class_ranges",
    ),
    "Preprocessor": _define_tag(
        Preprocessor,
        "recipe mean sd abundance references usual_missing conversion quantiles",
        **_PREPROCESSOR_ATTRIBUTES,
    ),
    "Novelty": _define_tag(NoveltyDetector, "scaler basis limits"),
    "Ranges": _define_tag(GeneRanges, "low high margin"),
    "Classes": _define_tag(ClassRanges, "mean sd"),
    "Portable": _define_tag(
        PortableClassifier, "effects noise profile skill luck", luck="relative_standard_error"
    ),
}

# An attribute that a version adds needs a default, which objects from older files take.
_VERSION_3 = {
    **_VERSION_2,
    "Preparation": _add_keys(_VERSION_2["Preparation"], "cell_filter", "ct_scale"),
    "Recipe": _add_keys(_VERSION_2["Recipe"], "pseudocount", "linear_threshold"),
    "Lab": _add_keys(_VERSION_2["Lab"], "conformity"),
    "Conformity": _define_tag(ConformityDetector, "genes classes profiles weights spread limits"),
    "Profiles": _define_tag(ClassProfiles, "mean sd markers basis"),
    ROOT_TAG: _define_tag(
        dict,
        "genes task labs portable uncertain_below about preparation sample_hashes",
        labs="domains",
        about="metadata",
    ),
    "Classification": _define_tag(ClassificationTask, "classes threshold operating_target"),
    "Regression": _define_tag(RegressionTask, "column mean interval_offsets"),
    "Survival": _define_tag(
        SurvivalTask, "time_column event_column horizon score_mean score_sd cutoffs baselines"
    ),
    "OperatingTarget": _define_tag(
        OperatingTarget, "positive_index sensitivity specificity prevalence"
    ),
    "SampleHashes": _define_tag(SampleHashes, "role n_samples genes steps hashes"),
}

SCHEMAS: Mapping[int, Mapping[str, TagSchema]] = {1: _VERSION_1, 2: _VERSION_2, 3: _VERSION_3}
FORMAT_VERSION = max(SCHEMAS)
