from dataclasses import replace

import numpy as np
import pytest

from ray_micro.cli.summary import (
    print_comparison_summary,
    print_training_summary,
    print_validation_summary,
)
from ray_micro.report.findings import (
    build_comparison_findings,
    build_training_findings,
)
from ray_micro.report.validation.findings import build_validation_findings
from ray_micro.workflow.validate import score_predictions


def test_imbalanced_noise_is_no_better_than_chance_despite_high_accuracy(make_study, make_run):
    run = make_run(make_study({"early": 10, "late": 140}, shift=0), "knn")
    findings = build_training_findings(run)
    assert run.assessment.evaluation.accuracy > 0.7
    assert findings.verdict.headline.startswith("No better than chance")
    assert "93.3%. It is inflated by class imbalance" in findings.evidence[1]
    assert "may be noise" in findings.remarks[0]


def test_perfect_accuracy_on_six_samples_does_not_rule_out_chance(six_sample_run):
    assert six_sample_run.assessment.evaluation.accuracy == 1
    verdict = build_training_findings(six_sample_run).verdict
    assert verdict.headline == "Too few samples to rule out chance"


@pytest.mark.parametrize(
    ("batches", "tone", "headline"),
    [
        ("xy" * 20, "good", "Better than chance"),
        ("x" * 20 + "y" * 20, "bad", "Cannot be judged: batch is confounded with class"),
    ],
)
def test_verdict_depends_on_batch_confounding(make_study, make_run, batches, tone, headline):
    run = make_run(make_study({"a": 20, "b": 20}, batches=list(batches)))
    verdict = build_training_findings(run).verdict
    assert (verdict.tone, verdict.headline) == (tone, headline)
    assert run.model.metadata.verdict == {"headline": headline, "tone": tone}


def test_comparison_reports_significance_of_each_difference(comparison, capsys):
    rows = build_comparison_findings(comparison).table.rows
    assert [row[-1].endswith("worse") for row in rows] == [False, False, True]
    assert rows[2][-1].startswith(f"{100 * comparison.differences[2].value:+.1f} points (95% CI -")
    assert rows[2][1] == "knn"
    print_comparison_summary(comparison, None)
    output = " ".join(capsys.readouterr().out.split())
    assert f"not significantly different from {rows[1][1]}" in output


def test_validation_verdict_reports_refusals_and_single_class(make_study, make_run, capsys):
    model = make_run(make_study({"a": 30, "b": 30})).model
    X = make_study({"a": 30, "b": 30}, seed=1).data.values
    X[::3, 1:] = np.nan  # these count as errors
    labels = ["a"] * 30 + ["b"] * 30
    validation = score_predictions(model, model.classify(X), labels)
    headline = build_validation_findings(validation).verdict.headline
    assert headline.startswith("Only weakly")
    assert headline.endswith("chance, and many samples are refused")
    assert (
        "60 samples evaluated, including 20 refused"
        in build_validation_findings(validation).study_summary
    )
    print_validation_summary(validation, None)
    captured = capsys.readouterr()
    assert captured.out == ""
    assert headline in " ".join(captured.err.split())
    single_class_validation = score_predictions(model, model.classify(X[:30]), labels[:30])
    verdict = build_validation_findings(single_class_validation).verdict
    assert verdict.headline.startswith("One class is not enough")


def test_terminal_summary_escapes_names_and_redacts_credentials(full_run, injection_names, capsys):
    pairs = zip(full_run.signature.genes, injection_names[3:], strict=False)
    genes = [replace(gene, gene=name) for gene, name in pairs]
    run = replace(full_run, signature=replace(full_run.signature, genes=genes))
    print_training_summary(run, "s3://key:secret@bucket/my run")
    output = capsys.readouterr().out
    for text in *injection_names[:4], "[31m&amp;", "Engine: local", "predict 's3://bucket/my run'":
        assert text in output
    assert not any(text in output for text in ("\x1b", "\t", "secret"))


def test_estimate_below_chance_is_explained(make_study, make_run):
    study = make_study({"a": 40, "b": 40}, n_genes=2000, shift=0)
    for class_values in study.data.matrix.values.reshape(2, 40, -1):
        class_values -= class_values.mean(axis=0) - 8
    findings = build_training_findings(make_run(study, "ridge"))
    assert findings.verdict.headline.startswith("No better than chance")
    assert "centred or batch-corrected" in findings.evidence[-1]


def test_validation_verdict_reports_accuracy_drop(make_study, make_run):
    model = make_run(make_study({"a": 30, "b": 30})).model
    X = make_study({"a": 100, "b": 100}, seed=1, shift=0.5).data.values
    validation = score_predictions(model, model.classify(X), sorted("ab" * 100))
    verdict = build_validation_findings(validation).verdict
    assert verdict.tone != "good"
    assert "accuracy fell from 100.0% to" in verdict.headline


@pytest.mark.parametrize(("method", "expects_warning"), [("knn", True), ("ensemble", False)])
def test_model_that_stores_samples_gets_warning(make_study, make_run, method, expects_warning):
    findings = build_training_findings(make_run(make_study({"a": 20, "b": 20}), method))
    assert ("stores the training samples" in " ".join(findings.warnings)) == expects_warning


def test_detection_of_unseen_classes_is_reported_from_three_classes(make_study, make_run):
    run = make_run(make_study({"a": 20, "b": 20, "c": 20}, n_genes=15, shift=5))
    assert list(run.unseen_class.per_class) == ["a", "b", "c"]
    assert run.unseen_class.flagged > 0.9
    assert any("Unseen classes" in remark for remark in build_training_findings(run).remarks)
    assert make_run(make_study({"a": 10, "b": 10})).unseen_class is None
    null_run = make_run(make_study({"a": 20, "b": 20, "c": 20}, shift=0))
    assert null_run.unseen_class.flagged < 0.15
