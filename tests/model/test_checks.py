"""The registry of quality checks, their flags, and the components of a sample's distance."""

import json
import pkgutil
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ray_micro import load_model
from ray_micro.messages import REDACTED_TEXT, Message
from ray_micro.model import checks
from ray_micro.model.checks import registry
from ray_micro.model.inference import InferencePipeline
from ray_micro.model.stages.context import InferenceContext
from ray_micro.model.stages.distance import measure_distance
from ray_micro.model.stages.harmonization import harmonize_to_domain
from ray_micro.model.stages.quality_control import Flag
from ray_micro.model.stages.status import assign_status

STORED_DIRECTORY = Path(__file__).parent / "stored"
CHECK_SOURCE = """
from ray_micro.messages import Message
from ray_micro.model.stages.quality_control import Flag

def check_sample(argument, context):
    if {sample}.raw_values[0] == {value}:
        yield Flag("{status}", Message("the new check failed", code="new_check"))
"""


def run_pipeline(model, X):
    context = InferenceContext(
        model.domains, model.portable, model.task, model.uncertain_below, model.genes.__getitem__
    )
    return InferencePipeline(context).run(X)


def get_codes(sample_status):
    return [flag.message.code for flag in sample_status.flags]


@pytest.mark.parametrize("status", ["ok", "uncertain", "unfamiliar", "refused"])
@pytest.mark.parametrize(
    ("registry_name", "sample"), [("INPUT_CHECKS", "argument"), ("SCORE_CHECKS", "argument.sample")]
)
def test_new_check_needs_one_module_and_one_registry_entry(
    lab_model, lab_samples, tmp_path, monkeypatch, request, registry_name, sample, status
):
    X = lab_samples(1)[0][:2].astype(np.float32)
    before = lab_model.classify(X)
    assert before.reason == ["", ""]

    name = f"new_{registry_name.lower()}_{status}"
    source = CHECK_SOURCE.format(sample=sample, value=float(X[0, 0]), status=status)
    (tmp_path / f"{name}.py").write_text(source)
    monkeypatch.setattr(checks, "__path__", [*checks.__path__, str(tmp_path)])
    monkeypatch.setattr(registry, registry_name, (*getattr(registry, registry_name), name))
    request.addfinalizer(lambda: sys.modules.pop(f"{checks.__name__}.{name}", None))

    after = lab_model.classify(X, explain=True)
    assert after.status == [status, "ok"]
    assert after.reason == ["the new check failed", ""]
    if status == "refused":
        assert (after.predicted[0], after.why[0]) == (None, None)
        assert np.isnan(after.probabilities[0]).all()
    else:
        assert_array_equal(after.probabilities, before.probabilities)


def test_every_check_module_is_registered_once():
    prefix = f"{checks.__name__}."
    modules = pkgutil.walk_packages(checks.__path__, prefix)
    module_names = [module.name.removeprefix(prefix) for module in modules if not module.ispkg]
    registered_names = [*registry.INPUT_CHECKS, *registry.SCORE_CHECKS]
    assert sorted(module_names) == sorted([*registered_names, "registry"])


def test_status_is_most_severe_and_reason_has_every_message():
    statuses = ["ok", "uncertain", "unfamiliar"]
    flags = [Flag(status, Message(status, code=status)) for status in statuses]
    assert assign_status([])[:2] == ("ok", "")
    assert assign_status(flags)[:2] == ("unfamiliar", "unfamiliar; uncertain; ok")
    refusal = Flag("refused", Message("refused", code="refused"))
    assert assign_status([refusal, flags[0]])[:2] == ("refused", "ok; refused")


def test_each_defect_has_distinct_code(lab_model, lab_samples):
    X = np.tile(lab_samples(1)[0][0], (7, 1))
    X[1] = 3
    X[2, 0] = np.inf
    X[3, lab_model.importance.argmax()] = -99
    X[4, 599] = np.nan
    X[5, :60] = np.nan
    X[6] = lab_samples(2)[0][0]
    codes = [get_codes(status) for status in run_pipeline(lab_model, X).statuses]
    assert codes[:6] == [
        [],
        ["constant_values"],
        ["infinite_values"],
        ["masked_outliers"],
        ["missing_genes"],
        ["missing_genes", "insufficient_evidence"],
    ]
    assert codes[6][0] == "out_of_distribution"


def test_unit_mismatch_is_separate_component_and_values_are_redacted(fit_model, simulate):
    X, y = simulate(genes=30)
    model = fit_model(2**X, y, "ridge")
    batch = harmonize_to_domain(np.array([2 ** X[0], X[0]]), model.domains[0])
    assert batch.unit_mismatch_mask.tolist() == [False, True]
    ((flag,),) = [status.flags for status in run_pipeline(model, X[:1]).statuses]
    assert flag.message.code == "unit_mismatch"
    assert f"from {REDACTED_TEXT} to {REDACTED_TEXT}" in flag.message.to_redacted_text()


def test_distance_separates_novelty_outlier_count_and_gene_count(lab_model):
    domain = lab_model.domains[0]
    values = np.tile(domain.preprocessor.mean, (3, 1))
    values[1, 100:130] += 50
    values[2, 40:] = np.nan
    distance, range_violation_mask = measure_distance(domain, values)
    assert range_violation_mask.tolist() == [False, True, False]
    assert distance[0] < 1
    assert distance[2] == np.inf


def test_version_1_model_masks_no_outliers():
    model = load_model(STORED_DIRECTORY / "version1_ensemble.raymicro")
    values = json.loads((STORED_DIRECTORY / "version1_ensemble.json").read_text())["values"]
    X = np.array(values[:1], float)
    X[0, model.importance.argmax()] = -99
    batch = harmonize_to_domain(X, model.domains[0])
    assert not batch.outlier_mask.any()
    assert np.isfinite(batch.distance).all()
