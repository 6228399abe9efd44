import io
import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.metrics import cohen_kappa_score

from ray_micro import train
from ray_micro.inspection.stability import compute_stability
from ray_micro.model.serialization import serialize_model
from ray_micro.study.study import Study
from ray_micro.training.config import Config
from ray_micro.training.plan import make_plan
from ray_micro.workflow.assessment import CVSettings
from ray_micro.workflow.compare import compare_methods
from ray_micro.workflow.train import run_training


def train_locally(X, y, method="ensemble", fold_count=5, batches=None, **options):
    study = Study.from_inputs(X, y, batches=batches)
    plan = make_plan([method], None, len(study.data.genes), **options)
    return run_training(study, plan, CVSettings(fold_count), "local")


def test_marker_genes_rank_first_in_signature(simulate):
    signature = train_locally(*simulate(n=80, genes=10_000, shift=1.3)).signature
    markers = [gene for gene in signature.genes[:20] if int(gene.gene[1:]) < 10]
    assert len(markers) >= 9
    assert {(gene.direction, gene.class_name) for gene in markers} == {("up", "B")}
    assert np.mean([gene.effect_size for gene in markers]) == pytest.approx(1.3, abs=0.25)
    assert np.mean([gene.selection_frequency for gene in markers]) > 0.9
    errors = {point.n_genes: point.balanced_error for point in signature.panel_curve}
    assert errors[10] < errors[1] - 0.1


def test_correlated_gene_is_listed_as_substitute(simulate):
    X, y = simulate(planted=1, shift=4)
    X[:, 200] = X[:, 0] + np.random.default_rng(1).normal(0, 0.8, 60)
    (gene,) = train_locally(X, y, "ttest+svm", max_genes=1).signature.genes
    assert [gene.gene, *(name for name, _ in gene.substitutes)] == ["x0", "x200"]


def test_gene_statistics_match_scipy(simulate):
    X, y = simulate(shift=1)
    run = train(X, y, config={"preprocessing": {"per_sample": False}}, folds=3, engine="local")
    genes = run.genes
    columns = [int(gene[1:]) for gene in genes.gene]
    class_a = X[y == "A"].astype(float)
    class_b = X[y == "B"].astype(float)
    p_values = stats.ttest_ind(class_a, class_b).pvalue
    assert_allclose(genes.fdr, stats.false_discovery_control(p_values)[columns], rtol=1e-6)
    differences = (class_b.mean(axis=0) - class_a.mean(axis=0))[columns]
    expected_changes = np.where(genes["class"] == "B", differences, -differences)
    assert_allclose(genes.log2_fold_change, expected_changes, rtol=1e-6)
    assert_allclose(genes.weight, np.sort(run.model.importance)[::-1][:50], rtol=1e-6)
    assert_allclose(genes.signed_weight[:5], genes.weight[:5])


def test_stability_is_corrected_for_chance():
    rng = np.random.default_rng(0)
    gene_sets = [rng.choice(100, 50, replace=False) for _ in range(50)]
    assert compute_stability(gene_sets, 100) == pytest.approx(0, abs=0.02)
    assert compute_stability([gene_sets[0]] * 5, 100) == 1
    # For sets of equal size, Cohen's kappa is Kuncheva's index.
    kappa = cohen_kappa_score(*(np.isin(np.arange(100), genes) for genes in gene_sets[:2]))
    assert compute_stability(gene_sets[:2], 100) == pytest.approx(kappa)


def test_panel_model_needs_only_panel_and_housekeeping_genes(real_set):
    data = real_set("leukemia")
    run = train_locally(data, "label", fold_count=10, max_genes=15, reference_genes=5)
    model = run.model
    panel_genes = {gene.gene for gene in run.signature.genes}
    assert set(model.genes) == panel_genes | set(run.signature.housekeeping_genes)
    assert len(model.genes) <= 20
    assert run.assessment.evaluation.balanced_accuracy >= 0.93
    panel_values = pd.DataFrame(data.values, columns=data.genes)[model.genes]
    assert_allclose(model.predict_proba(panel_values * 4), model.predict_proba(data), atol=1e-9)


def test_mislabeled_samples_rank_first_in_label_issues(real_set):
    data = real_set("srbct")
    y = np.array(data.fields["label"])
    mislabeled_rows = np.unique(y, return_index=True)[1]  # one sample of each class
    y[mislabeled_rows] = np.roll(y[mislabeled_rows], -1)
    issues = train_locally(data, y).assessment.label_issues
    assert {issue.sample for issue in issues[:4]} == {data.samples[row] for row in mislabeled_rows}


def test_batch_confounding_is_detected(simulate):
    X, y = simulate(n=80, shift=0)
    batches = np.where(y == "A", np.arange(80) % 2, 2 + np.arange(80) % 2)
    X += np.random.default_rng(0).normal(size=(4, 300))[batches]
    evaluation = train_locally(X, y, "ttest+ridge", batches=batches).assessment.evaluation
    check = evaluation.batch
    assert evaluation.balanced_accuracy > 0.95
    assert (check.confounded, check.alone, check.cramers_v) == (True, 1, 1)
    assert (check.left_out, evaluation.beats_chance) == (None, False)

    balanced_batches = (np.arange(80) % 4).astype(str)
    evaluation = train_locally(X, y, "ridge", batches=balanced_batches).assessment.evaluation
    assert not evaluation.batch.confounded


def test_permutation_p_values_are_small_on_signal_and_uniform_on_noise(simulate):
    plan = make_plan(["ridge"], Config(inner_folds=2), 40)

    def compute_p_value(seed, shift):
        study = Study.from_inputs(*simulate(n=40, genes=40, shift=shift, seed=seed))
        comparison = compare_methods(study, plan, CVSettings(3, permutations=19), "local")
        return comparison.assessments[0].permutations.p_value

    assert compute_p_value(seed=0, shift=2) == 0.05
    null_p_values = [compute_p_value(seed, shift=0) for seed in range(25)]
    assert stats.kstest(null_p_values, "uniform").pvalue > 0.01


def test_comparison_marks_significantly_worse_method(simulate):
    study = Study.from_inputs(*simulate(n=120, genes=2000, planted=3))
    plan = make_plan(["pca+knn", "ttest+ridge", "ttest+svm"], None, 2000)
    comparison = compare_methods(study, plan, CVSettings(5), "local")
    assert comparison.assessments[-1].evaluation.method == "pca+knn"
    assert comparison.significantly_worse == [False, False, True]


def test_model_metadata_has_metrics_and_verdict(simulate):
    run = train_locally(*simulate(), "ttest+ridge")
    metadata = run.model.metadata
    expected_accuracy = run.assessment.evaluation.balanced_accuracy
    assert metadata.cross_validation["balanced_accuracy"] == expected_accuracy
    assert metadata.verdict == {"headline": "Better than chance", "tone": "good"}


def test_model_file_contains_no_sample_id(simulate):
    X, y = simulate()
    run = train_locally(pd.DataFrame(X, [f"patient-{row}" for row in range(60)]), y)
    with zipfile.ZipFile(io.BytesIO(serialize_model(run.model))) as archive:
        assert b"patient-" not in archive.read("model.json")
