"""What a report states must be true of the fitted model, for options in combination."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from ray_micro import compare, read_expression, train
from ray_micro.expression import ArrayMatrix, Expression
from ray_micro.inspection.signature import _correlate_within_batches
from ray_micro.inspection.verdict import get_stored_estimate
from ray_micro.messages import Message
from ray_micro.readers.annotations.labels import select_samples
from ray_micro.report.classification.clinical_utility import list_missed_targets
from ray_micro.report.methods_text import describe_training
from ray_micro.report.outputs import build_training_files
from ray_micro.study.finding import StudyFinding
from tests.report.harness import extract_methods, extract_text

OPTIONS = {"folds": 3, "engine": "local"}
ENSEMBLE = {"ensemble": ["ttest+ridge", "ridge"], "inner_folds": 2}


def simulate_cohorts(labels, cohort_count, shift, n_genes=200):
    """Return cohorts with gene offsets of their own, in which class a has 10 raised markers."""
    rng = np.random.default_rng(0)
    y = np.tile(list(labels), cohort_count)
    cohorts = np.repeat(np.arange(cohort_count), len(labels))
    X = rng.normal(8, 1, (len(y), n_genes)) + rng.normal(0, 2, n_genes)
    X += rng.normal(0, 1.5, (cohort_count, n_genes))[cohorts]
    X[y == "a", :10] += shift
    fields = {"label": y.tolist()}
    if cohort_count > 1:
        fields["cohort"] = [f"lab{cohort}" for cohort in cohorts]
    genes = [f"gene{index}" for index in range(n_genes)]
    samples = [f"sample{index}" for index in range(len(y))]
    return Expression(ArrayMatrix(X.astype(np.float32)), genes, samples, fields)


@pytest.fixture(scope="module")
def cohorts():
    return simulate_cohorts("ab" * 15, 3, shift=1.2)


@pytest.fixture(scope="module")
def cohort_results(cohorts):
    target = {"positive": "a", "sensitivity": 0.9, "prevalence": 0.1}
    return train(cohorts, "label", config=ENSEMBLE, **target, **OPTIONS)


def test_methods_name_portable_model_where_it_replaced_ensemble():
    results = train(simulate_cohorts("aaab" * 4, 3, shift=4), "label", config=ENSEMBLE, **OPTIONS)
    assert {member["method"] for member in results.metrics["members"]} == {"portable"}
    assert "was the portable model" in extract_methods(results.files)
    assert "an ensemble of" not in extract_methods(results.files)
    assert "Method: portable, in place of ensemble" in extract_text(results.files)


def test_methods_state_every_filter():
    data = simulate_cohorts("abcdx" * 8, 1, shift=4)
    data = data.add_annotations(
        label=[None, *data.fields["label"][1:]], site=["north"] * 35 + ["south"] * 5
    )
    data = replace(data, genes=[*data.genes[:-1], "ERCC-00002"])
    data = replace(select_samples(data, ["site=north"]), where=("site=north",))
    classes = ["a", "rest=b,c,d"]
    results = train(
        data, "label", classes=classes, genes=data.genes[:40], method="ridge", **OPTIONS
    )
    for phrase in (
        "199 genes in 27 samples",
        "site was north",
        "without a label (n = 1)",
        "labels were excluded: x (7)",
        "b as rest; c as rest; d as rest",
        "control rows (n = 1)",
        "40 of the 199 genes",
        "3-fold nested cross-validation",
    ):
        assert phrase in extract_methods(results.files)
    assert "sample0" not in extract_methods(results.files)


@pytest.mark.parametrize("method", ["ridge", "ttest+ridge", "pca+knn"])
def test_study_without_signal_shows_no_finding(method):
    data = simulate_cohorts("ab" * 30, 1, shift=0, n_genes=1000)
    options = {"method": method, "positive": "a", "prevalence": 0.1, "engine": "local"}
    results = train(data, "label", config={"inner_folds": 2}, **options)
    text = extract_text(results.files)
    assert results.metrics["verdict"].startswith("No better than chance")
    assert not re.search(r"gene\d|stability is|were confident", text)
    assert "figures/heatmap.svg" not in results.files
    assert "an uninformative test gives 10.0% and 90.0%" in text
    if method == "pca+knn":  # its gene list does not depend on the labels
        assert results.metrics["stability"] is None
    else:
        assert results.metrics["stability_details"]["observed"] > 0.25
        assert results.metrics["stability"] < 0.1


def test_stability_is_high_for_strong_markers():
    data = simulate_cohorts("ab" * 15, 1, shift=5)
    config = {"steps": {"ttest": {"n_genes": 10}}}
    results = train(data, "label", method="ttest+ridge", config=config, **OPTIONS)
    assert results.metrics["stability"] == 1


def test_left_out_sensitivity_is_that_of_positive_class(cohorts, cohort_results):
    batch = cohort_results.metrics["batch"]
    point = batch["left_out_operating_point"]
    sensitivities = [entry["sensitivity"] for entry in batch["batches"]]
    assert batch["positive"] == point["positive"] == "a"
    assert np.mean(sensitivities) == pytest.approx(point["sensitivity"])
    assert point["sensitivity"] != pytest.approx(point["specificity"])
    text = extract_text(cohort_results.files)
    assert "For a in the left-out cohorts together" in text
    assert "For a with all samples pooled" in text


def test_missed_target_gives_warnings(make_study, make_run):
    study = make_study({"a": 30, "b": 30}, batches=list("xy" * 30))
    run = make_run(study.with_operating_target("a", 0.9, None, None))
    batch = run.assessment.evaluation.batch
    point = replace(
        batch.left_out_operating_point, sensitivity=0.7, sensitivity_interval=(0.5, 0.8)
    )
    entries = [replace(batch.batches[0], sensitivity=0.4), replace(batch.batches[1], sensitivity=1)]
    batch = replace(batch, batches=entries, left_out_operating_point=point)
    overall, by_cohort = list_missed_targets(replace(run.assessment.evaluation, batch=batch))
    assert "90% was missed: it is 70.0% in the left-out cohorts" in overall
    assert "cohorts: x (40.0%)." in by_cohort


@pytest.mark.parametrize("positive", ["a", "c"])
@pytest.mark.parametrize("metric", ["sensitivity", "specificity"])
def test_threshold_meets_target_when_scores_tie(make_study, positive, metric):
    study = make_study(dict.fromkeys("abc", 30), n_genes=15, shift=6)
    options = {"method": "knn", "positive": positive, metric: 0.9, **OPTIONS}
    results = train(study.data, np.repeat(list("abc"), 30), **options)
    assert results.metrics["operating_point"][metric] >= 0.9


def test_refusals_in_left_out_cohort_are_counted(cohorts):
    values = cohorts.values.copy()
    values[60:, :180] = np.nan
    data = replace(cohorts, matrix=ArrayMatrix(values))
    text = extract_text(train(data, "label", method="ttest+ridge", **OPTIONS).files)
    assert "left out, and counted as errors: lab2 (30 of 30)." in text


def test_page_leads_with_estimate_and_findings_and_folds_details(full_run):
    finding = StudyFinding(Message("An example fault.", code="example"))
    evaluation = replace(full_run.assessment.evaluation, findings=(finding,))
    run = replace(full_run, assessment=replace(full_run.assessment, evaluation=evaluation))
    page = build_training_files(run)["report.html"].decode()
    estimate, second_paragraph, *_ = re.findall(r"<p.*?>(.*?)</p>", page.partition("</h1>")[2])
    assert estimate.startswith("Balanced accuracy in a new cohort")
    assert second_paragraph == finding.message
    folded = "".join(re.findall(r"<details>.*?</details>", page, re.DOTALL))
    assert 'id="swarm"' in folded
    assert "Hyperparameters" in folded


def test_model_stores_primary_estimate(cohort_results):
    estimate = get_stored_estimate(cohort_results.model)
    assert estimate == cohort_results.estimate
    assert estimate.population == "new_cohort"
    assert estimate.value == cohort_results.metrics["batch"]["left_out_balanced_accuracy"]


def test_threshold_is_given_under_both_priors(cohort_results):
    point = cohort_results.metrics["operating_point"]
    threshold = point["threshold"]
    balanced_threshold = point["equal_prior_threshold"]
    odds = balanced_threshold / (1 - balanced_threshold) * 0.1 / 0.9
    assert threshold == pytest.approx(odds / (1 + odds))
    text = extract_text(cohort_results.files)
    assert f"{threshold:.3g} or more" in text
    assert f"That is {balanced_threshold:.3g} under equal priors" in text
    assert (
        f"threshold: {balanced_threshold:.3g}".encode()
        in cohort_results.files["figures/calibration.svg"]
    )
    bins = cohort_results.to_frame("figures/calibration")
    mean_probability = np.average(bins["probability"], weights=bins["calls"])
    assert mean_probability == pytest.approx(cohort_results.to_frame()["p_a"].mean(), abs=1e-4)


def test_gene_list_with_cohorts_has_heaviest_genes_in_order(cohort_results):
    importance = pd.Series(cohort_results.model.importance, cohort_results.model.genes)
    assert list(cohort_results.genes["gene"]) == list(importance.nlargest(50).index)


def test_gene_direction_agrees_with_fold_change_under_batch_effect(make_study, make_run):
    batches = np.repeat(list("xyxy"), [24, 6, 6, 24])
    study = make_study({"a": 30, "b": 30}, n_genes=10, shift=2, batches=batches)
    study.data.matrix.values[batches == "y", 0] += 10
    genes = {gene.gene: gene for gene in make_run(study, "ridge").signature.genes}
    assert (genes["gene0"].direction, genes["gene0"].class_name) == ("up", "a")
    assert genes["gene0"].log2_fold_change > 0


def test_methods_give_pseudocount_of_panel(make_study, make_run):
    study = make_study({"a": 15, "b": 15})
    np.exp2(study.data.matrix.values, out=study.data.matrix.values)
    run = make_run(study, "ensemble", max_genes=4)
    pseudocount = run.model.domains[0].preprocessor.normalization.pseudocount
    assert f"log2(x / m + {pseudocount:.3g})" in describe_training(run)


def test_gene_list_has_markers_of_every_class():
    data = simulate_cohorts("abc" * 20, 1, shift=0, n_genes=300)
    y = np.array(data.fields["label"])
    data.matrix.values[y == "a", :200] += np.resize([6, -6], 200)
    data.matrix.values[y == "b", 200:205] += 1.5
    data.matrix.values[y == "c", 205:210] += 1.5
    genes = train(data, "label", method="shrunken-centroids", **OPTIONS).genes
    assert set(genes["class"]) == {"a", "b", "c"}
    assert genes["weight"].is_monotonic_decreasing


def test_substitute_must_correlate_in_every_cohort():
    rng = np.random.default_rng(0)
    batches = np.repeat([0, 1], [200, 12])
    values = rng.normal(size=(212, 4))
    candidates = values + rng.normal(0, 0.1, values.shape)
    candidates[batches == 1, 1] *= -1
    candidates[batches == 1, 2] = np.nan
    candidates[:, 3] = rng.normal(size=212)
    offsets = 50 * batches[:, None]
    correlations = _correlate_within_batches(values + offsets, candidates + offsets, batches)
    assert correlations[0] > 0.99
    assert max(correlations[1:]) < 0.2


def test_listed_substitutes_correlate_in_every_real_cohort(real_data):
    directories = sorted((real_data / "cohorts/bladder_invasion").iterdir())
    data = read_expression(
        [directory / "expression.tsv.gz" for directory in directories],
        samples=[directory / "samples.tsv" for directory in directories],
    )
    genes = train(data, "label", method="portable", folds=2, engine="local").genes
    by_cohort = data.to_frame().groupby(data.annotations["cohort"])
    correlations = [
        X[gene].corr(X[substitute])
        for gene, substitutes in genes.set_index("gene")["substitutes"].dropna().items()
        for substitute in re.findall(r"(?:^|; )([^\s;]+)", substitutes)
        for _, X in by_cohort
        if X[gene].count()
    ]
    assert min(correlations) > 0


def test_compare_gives_each_method_its_estimate_from_train(cohorts):
    options = {"config": ENSEMBLE, **OPTIONS}
    comparison = compare(cohorts, "label", methods=["pca+knn", "ensemble"], **options)
    first, second = comparison.metrics["methods"]
    for entry in first, second:
        metrics = train(cohorts, "label", method=entry["method"], **options).metrics
        assert entry["primary_estimate"] == metrics["primary_estimate"]
        assert entry["balanced_accuracy"] == metrics["balanced_accuracy"]
    difference = second["primary_estimate"]["value"] - first["primary_estimate"]["value"]
    assert difference < 0
    assert second["difference"]["value"] == pytest.approx(difference)
    table = comparison.to_frame()
    assert list(table["population"]) == ["new_cohort"] * 2
    assert table["difference"][1] == pytest.approx(difference, abs=1e-5)
    assert f"{100 * difference:+.1f} points (95% CI" in extract_text(comparison.files)
