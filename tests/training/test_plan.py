import numpy as np
import pytest

from ray_micro import ExpressionClassifier, InputError
from ray_micro.study.study import Study
from ray_micro.training.config import load_config
from ray_micro.training.plan import make_plan
from ray_micro.workflow.assessment import CVSettings
from ray_micro.workflow.compare import compare_methods


@pytest.mark.parametrize("max_genes", [3, 7, 12, 33])
@pytest.mark.parametrize("method", ["ensemble", "kmeans-snr+svm", "portable"])
def test_max_genes_limits_gene_list(simulate, method, max_genes):
    X, y = simulate(classes=3, planted=40, shift=0.7)
    classifier = ExpressionClassifier(method, max_genes=max_genes, engine="local").fit(X, y)
    assert 1 <= len(classifier.genes_) <= max_genes


@pytest.mark.parametrize("method", ["ensemble", "pca+knn", "kmeans-snr+svm", "pgso+svm", "svm"])
def test_max_genes_limits_union_of_member_genes(simulate, method):
    classifier = ExpressionClassifier(method, max_genes=4, engine="local")
    members = classifier.fit(*simulate(classes=3)).model_.domains[0].members
    assert 1 <= len(np.unique(np.concatenate([member.genes for member in members]))) <= 4


@pytest.mark.parametrize("method", ["ttest+svm", "pgso+svm"])
def test_max_genes_auto_selects_small_panel(simulate, method):
    X, y = simulate(n=80, planted=3, shift=4)
    classifier = ExpressionClassifier(method, max_genes="auto", engine="local").fit(X, y)
    assert set(classifier.genes_) <= {"x0", "x1", "x2"}


def test_single_gene_panel_works_for_ensemble_and_is_rejected_for_portable(simulate):
    X, y = simulate(shift=5)
    model = ExpressionClassifier(max_genes=1, engine="local").fit(X, y).model_
    assert (model.adapt(X + 1, y).predict(X + 1) == y).mean() > 0.95
    with pytest.raises(InputError, match="3 or more for any"):
        ExpressionClassifier("portable", max_genes=1, engine="local").fit(X, y)


@pytest.mark.parametrize(
    ("methods", "gene_count", "options", "expected"),
    [
        (["ensemble", "portable"], 300, {}, True),
        (["portable"], 300, {"max_genes": 3}, True),
        (["ensemble"], 300, {"max_genes": 3}, False),
        (["ensemble"], 300, {"max_genes": "auto"}, False),
        (["ensemble"], 300, {"max_genes": 10, "reference_genes": 5}, False),
        (["ensemble"], 300, {"config": {"preprocessing": {"per_sample": False}}}, False),
        (["ensemble"], 30, {}, False),
        (["ensemble", "ridge"], 300, {}, True),
    ],
)
def test_platforms_are_separated_only_if_portable_applies(methods, gene_count, options, expected):
    plan = make_plan(methods, n_genes=gene_count, **{"config": None} | options)
    assert plan.separates_platforms is expected


def test_method_result_is_independent_of_other_methods_in_plan(simulate):
    X, y = simulate(shift=0.8)
    X += np.random.default_rng(0).normal(size=(60, 1)) + (y == "B")[:, None]

    def compute_ridge_probabilities(*methods):
        plan = make_plan(methods, None, 300)
        comparison = compare_methods(Study.from_inputs(X, y), plan, CVSettings(5), "local")
        evaluations = (assessment.evaluation for assessment in comparison.assessments)
        return next(result.probabilities for result in evaluations if result.method == "ridge")

    expected = compute_ridge_probabilities("ridge")
    assert np.allclose(expected, compute_ridge_probabilities("knn", "ridge", "ensemble"), atol=1e-9)


def test_config_choice_is_case_insensitive_and_error_lists_choices():
    assert load_config({"preprocessing": {"scaling": "MinMax"}}).preprocessing.scaling == "minmax"
    with pytest.raises(InputError, match=r"(?s)(?=.*minmax)(?=.*standard)(?=.*auto)"):
        load_config({"preprocessing": {"scaling": "robust"}})
