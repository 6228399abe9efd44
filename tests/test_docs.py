import inspect
import pkgutil
import re
from importlib import import_module
from pathlib import Path

import pandas as pd
import pytest

import ray_micro
import ray_micro.estimators
from ray_micro.methods.registry import STEPS
from ray_micro.model.model import Model
from ray_micro.model.schema import FORMAT_VERSION, SCHEMAS
from ray_micro.model.serialization import deserialize_model, serialize_model

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in list_anchors(target)


def run_example(page_name):
    """Execute the only Python block of `page_name`, and return its global variables."""
    text = (ROOT / "docs" / page_name).read_text()
    (code,) = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    namespace = {}
    exec(code, namespace)
    return namespace


def test_reference_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = run_example("reference.md")
    assert namespace["result"].balanced_accuracy > 0.9
    assert namespace["calls"].predicted == ["ALL"]


def test_notebook_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = run_example("decisions.md")
    assert namespace["calls"].predicted == ["ALL", "AML"]
    assert {"CST3", "ZYX"} <= set(namespace["run"].genes.symbol[:20])
    assert (tmp_path / "results/report.html").exists()


def test_custom_classifier_example_trains_and_serializes(simulate, monkeypatch):
    step = run_example("architecture.md")["Centroid"]
    monkeypatch.setitem(STEPS, step.name, step)
    X, y = simulate()
    classifier = ray_micro.ExpressionClassifier("ttest+centroid", engine="local")
    classifier.fit(X[:40], y[:40])
    model = deserialize_model(serialize_model(classifier.model_), "file")
    assert (model.predict(X[40:]) == y[40:]).mean() > 0.9


def test_adaptation_example_runs(lab_samples, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    gene_ids = [f"G{column}" for column in range(600)]
    for seed, (name, lab) in enumerate({"a": 0, "b": 1, "reference": 2, "new": 2}.items()):
        X, y = lab_samples(lab, n=20, seed=seed)
        sample_ids = [f"{name}{row}" for row in range(20)]
        pd.DataFrame(X.T, gene_ids, sample_ids).to_csv(f"{name}.tsv", sep="\t")
        pd.DataFrame({"sample": sample_ids, "label": y}).to_csv(f"{name}_samples.tsv", index=False)
    assert run_example("other-labs.md")["calls"].predicted == list(y)


def test_architecture_page_lists_every_top_level_module():
    text = (ROOT / "docs/architecture.md").read_text()
    names = [module_info.name for module_info in pkgutil.iter_modules(ray_micro.__path__)]
    assert [name for name in names if f"`{name}`" not in text and name != "__main__"] == []


def test_models_page_lists_every_schema_key():
    text = (ROOT / "docs/models.md").read_text()
    for tag, schema in SCHEMAS[FORMAT_VERSION].items():
        assert f"| `{tag}` | {', '.join(f'`{key}`' for key in schema.attributes)} |" in text


def iterate_public_definitions(module):
    """Yield (qualified name, object) for the functions, classes and methods of `module`."""
    for name, value in vars(module).items():
        if name.startswith("_") or getattr(value, "__module__", None) != module.__name__:
            continue
        if inspect.isclass(value) or inspect.isfunction(value):
            yield f"{module.__name__}.{name}", value
        if inspect.isclass(value):
            for member_name in vars(value):
                if member_name.startswith("_"):
                    continue
                member = getattr(value, member_name)
                if inspect.isroutine(member) or isinstance(member, property):
                    yield f"{module.__name__}.{name}.{member_name}", member


def test_public_definitions_have_docstring_summary():
    undocumented_names = []
    for module_info in pkgutil.walk_packages(ray_micro.__path__, "ray_micro."):
        if module_info.name.endswith("__main__"):
            continue
        for name, definition in iterate_public_definitions(import_module(module_info.name)):
            docstring = inspect.getdoc(definition)
            if not docstring or docstring.startswith("Attributes"):
                undocumented_names.append(name)
    assert not undocumented_names, undocumented_names


def test_public_api_documents_every_parameter():
    functions = [Model.classify, Model.adapt, Model.save]
    for module in ray_micro, ray_micro.estimators:
        names = [name for name in module.__all__ if name not in ("InputError", "Expression")]
        functions += [getattr(module, name) for name in names]
    for function in functions:
        section = inspect.getdoc(function).partition("Parameters\n---")[2]
        unindented_lines = re.findall(r"^\S.*", section, re.MULTILINE)
        documented_names = set(re.findall(r"\w+", " ".join(unindented_lines)))
        assert set(inspect.signature(function).parameters) - {"self"} <= documented_names, function


def test_result_classes_have_inspectable_signatures():
    from ray_micro.api import TrainingResults
    from ray_micro.expression import Preparation
    from ray_micro.model.predictions import Predictions
    from ray_micro.model_selection.evaluation import Evaluation

    for cls in ray_micro.Expression, Preparation, Model, Predictions, Evaluation, TrainingResults:
        assert inspect.signature(cls).parameters
        for name, method in inspect.getmembers(cls, inspect.isfunction):
            assert name.startswith("_") or "self" in inspect.signature(method).parameters
