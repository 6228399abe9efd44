"""Training on several cohorts in one run."""

from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import balanced_accuracy_score

from ray_micro import ExpressionClassifier, InputError, evaluate
from ray_micro.model.serialization import deserialize_model
from ray_micro.report.outputs import build_training_files
from ray_micro.study.study import Study
from ray_micro.training.plan import make_plan
from ray_micro.workflow.assessment import CVSettings
from ray_micro.workflow.train import run_training


def merge_cohorts(expression, cohorts):
    """Return one `Expression` from `cohorts`, a list of (X, y) pairs."""
    matrices, labels = zip(*cohorts, strict=True)
    names = [f"lab{index}" for index, X in enumerate(matrices) for _ in X]
    return expression(np.concatenate(matrices), label=np.concatenate(labels), cohort=names)


def fit_model(data, **options):
    return ExpressionClassifier(engine="local", **options).fit(data, "label").model_


def score_model(model, expression, X, y):
    return balanced_accuracy_score(y, model.predict(expression(X)))


@pytest.mark.parametrize("options", [{}, {"method": "portable"}, {"max_genes": 20}], ids=str)
def test_cohorts_may_differ_in_scale_and_have_no_common_gene(lab_samples, expression, options):
    cohorts = [lab_samples(lab) for lab in (1, 2, 3)]
    for index, (X, _) in enumerate(cohorts):
        X[:, index::3] = np.nan
    np.exp2(cohorts[1][0], out=cohorts[1][0])
    model = fit_model(merge_cohorts(expression, cohorts), **options)
    assert len(model.domains) == (1 if "max_genes" in options else 3)
    assert score_model(model, expression, *lab_samples(4, offsets=0.7)) > 0.9
    first_lab_samples, _ = lab_samples(1, seed=1)
    first_lab_samples[:, ::3] = np.nan
    assert model.classify(expression(first_lab_samples)).status.count("ok") >= 34


@pytest.mark.parametrize("options", [{}, {"max_genes": 20}], ids=str)
def test_batch_effect_of_single_class_cohort_is_not_learned(lab_samples, expression, options):
    cohorts = [lab_samples(1), lab_samples(2), lab_samples(3, labels="B", n=60)]
    model = fit_model(merge_cohorts(expression, cohorts), **options)
    assert score_model(model, expression, *lab_samples(3, seed=1)) > 0.9


def test_single_class_cohort_does_not_raise_accuracy_on_noise(lab_samples, expression):
    cohorts = [
        lab_samples(lab, shift=0, labels=labels) for lab, labels in enumerate(["AB", "AB", "B"])
    ]
    result = evaluate(merge_cohorts(expression, cohorts), "label", folds=3, engine="local")
    assert not result.beats_chance
    assert result.batch.batches[2].unscored == "it has one class"


def test_cohort_specific_effects_rank_below_shared_effects(lab_samples, expression):
    cohorts = [lab_samples(lab, shift=0.8) for lab in (1, 2, 3)]
    X, y = cohorts[0]
    X[y == "B", 100:130] += 2
    ranking = fit_model(merge_cohorts(expression, cohorts)).portable.rank_genes(np.ones(600))
    assert np.mean(ranking[:30] < 60) > 0.9


def test_similar_batches_are_pooled(lab_samples, expression):
    cohorts = [lab_samples(lab, offsets=0.1) for lab in (1, 2, 3)]
    assert len(fit_model(merge_cohorts(expression, cohorts)).domains) == 1


def test_left_out_accuracy_matches_manual_leave_one_cohort_out(real_cohort):
    scores = []
    for index in range(3):
        model = fit_model(real_cohort("colorectal_msi", *{0, 1, 2} - {index}))
        test_data = real_cohort("colorectal_msi", index)
        scores.append(balanced_accuracy_score(test_data.fields["label"], model.predict(test_data)))
    batch = evaluate(real_cohort("colorectal_msi", 0, 1, 2), "label", folds=3, engine="local").batch
    assert batch.left_out.balanced_accuracy == pytest.approx(np.mean(scores))
    assert min(batch.left_out.balanced_accuracy, batch.within.balanced_accuracy) > 0.85


def test_panel_prefers_genes_measured_in_every_cohort(lab_samples, expression):
    cohorts = [lab_samples(lab) for lab in (1, 2, 3)]
    X, y = cohorts[0]
    X[y == "B", 100:130] += 2.5
    for X, _ in cohorts[1:]:
        X[:, 100:130] = np.nan
    model = fit_model(merge_cohorts(expression, cohorts), max_genes=10)
    assert np.flatnonzero(model.importance).max() < 60


@settings(max_examples=25)
@given(st.integers(0, 10**6))
def test_random_cohort_designs_produce_report_and_model(expression, seed):
    """Cohorts may be tiny, lack classes or most genes, and have any scale."""
    rng = np.random.default_rng(seed)
    gene_means = rng.uniform(4, 11, 120)
    class_effects = rng.normal(size=(4, 120))

    def generate_cohort(sample_count, classes):
        y = np.resize(classes, sample_count)
        X = rng.normal(gene_means + rng.normal(size=120) + class_effects[y], 0.6)
        X = [X, 2**X, np.rint(2 ** (X - 5)), X - gene_means][rng.integers(4)]
        X[:, rng.random(120) < rng.choice([0, 0.1, 0.6])] = np.nan
        return X, y

    small_cohorts = [
        generate_cohort(rng.choice([1, 3, 8, 16]), rng.choice(4, 3))
        for _ in range(rng.integers(1, 4))
    ]
    data = merge_cohorts(expression, [generate_cohort(24, range(4)), *small_cohorts])
    method = str(rng.choice(["ensemble", "portable"]))
    plan = make_plan([method], {"inner_folds": 2}, 120, max_genes=rng.choice([None, 8]))
    run = run_training(Study.from_inputs(data, "label"), plan, CVSettings(2), "local")
    model = deserialize_model(build_training_files(run)["model.raymicro"], "file")
    X, y = generate_cohort(5, range(4))
    with suppress(InputError):
        model = model.adapt(expression(X), y)
    predictions = model.classify(expression(X))
    refused_mask = [status == "refused" for status in predictions.status]
    assert np.isnan(predictions.probabilities[:, 0]).tolist() == refused_mask


def test_cohort_is_unscored_if_all_others_have_one_class(lab_samples, expression):
    cohorts = [lab_samples(lab, labels=labels) for lab, labels in enumerate(["AB", "A", "B"])]
    batch = evaluate(merge_cohorts(expression, cohorts), "label", folds=3, engine="local").batch
    assert (
        batch.batches[0].unscored == "no other patients are available for training on its classes"
    )
    assert (batch.left_out, batch.within.beats_chance) == (None, True)
