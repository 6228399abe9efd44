"""Each study check finds its fault in a simulated study, and is silent on a similar sound one."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy.stats import ttest_ind

from ray_micro import ExpressionClassifier, InputError, compare, evaluate, read_expression, train
from ray_micro.readers.annotations.labels import extract_annotations
from ray_micro.study.control_rows import drop_control_rows

OPTIONS = {"folds": 3, "engine": "local", "config": {"inner_folds": 2}}
Y = np.repeat([0, 1], 30)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def simulate_noise(rng, gene_count=600, noise_sd=1.0):
    return rng.normal(rng.normal(8, 2, gene_count), noise_sd, (len(Y), gene_count))


def simulate_counts(rng, depth_ratio, fold_change=1):
    means = rng.lognormal(3, 2, 600) * rng.lognormal(-np.log(depth_ratio) * Y, 0.2)[:, None]
    means[Y == 1, :60] *= fold_change
    return rng.poisson(means * rng.gamma(10, 0.1, means.shape))


def swap_labels(count):
    """Return `Y` with `count` samples of each class moved to the other."""
    return np.where(np.arange(len(Y)) % 30 < count, 1 - Y, Y)


def run_checks(X, y=Y, **options):
    """Return the finding codes and `beats_chance`."""
    evaluation = evaluate(X, y, method="ridge", **OPTIONS, **options)
    return [finding.message.code for finding in evaluation.findings], evaluation.beats_chance


@pytest.mark.parametrize("is_linear", [False, True])
def test_patients_shared_between_cohorts_are_grouped(rng, is_linear):
    patients = np.r_[0:45, 15:60]
    cohorts = np.repeat([0, 1], 45)
    X = simulate_noise(rng)[patients] + rng.normal(0, 1.5, (2, 600))[cohorts]
    X += rng.normal(0, 0.5, X.shape)
    if is_linear:
        X[45:] = 2 ** X[45:]
        X[45:, :100] = np.nan
    y = rng.permutation(Y)[patients]
    evaluation = evaluate(X, y, batches=cohorts, method="ridge", **OPTIONS)
    (finding,) = evaluation.findings
    assert finding.figures["samples"] == [[str(row), str(row + 30)] for row in range(15, 45)]
    assert evaluation.batch.left_out.balanced_accuracy < 0.7
    assert not evaluation.beats_chance


def test_samples_of_one_class_in_different_batches_are_not_shared_patients(rng):
    y = np.arange(60) % 10
    X = simulate_noise(rng) + rng.normal(0, 3, (10, 600))[y]
    assert run_checks(X, y, batches=np.arange(60) // 10) == ([], True)


def test_shared_patients_are_found_in_public_cohorts(real_data):
    directories = [real_data / "cohorts/breast_er/veer", real_data / "sets/breast_nki"]
    data = read_expression(
        [directory / "expression.tsv.gz" for directory in directories],
        samples=[directory / "samples.tsv" for directory in directories],
    )
    y = np.arange(len(data.samples)) % 2
    (finding,) = evaluate(data, y, method="portable", **OPTIONS).findings
    assert 30 <= finding.figures["n_patients"] <= 40


@pytest.mark.parametrize("unit", ["counts", "log CPM"])
def test_depth_alone_does_not_beat_chance(rng, unit):
    X = simulate_counts(rng, depth_ratio=20)
    if unit == "log CPM":
        X = np.log2(1 + 1e6 * X / X.sum(axis=1, keepdims=True))
    assert run_checks(X) == (["confounded_depth"], False)


def test_signal_in_highly_expressed_genes_beats_chance_despite_depth(rng):
    assert run_checks(simulate_counts(rng, 20, fold_change=4)) == (["confounded_depth"], True)
    assert run_checks(simulate_counts(rng, 1.2, fold_change=4)) == ([], True)


def test_spike_ins_do_not_affect_predictions(rng):
    genes = pd.DataFrame(simulate_noise(rng)).add_prefix("g")
    spike_ins = pd.DataFrame(simulate_noise(rng, 20) + 3 * Y[:, None])
    spike_ins.columns = [f"ERCC-{index:05}" for index in range(20)]
    X = pd.concat([spike_ins, genes], axis=1)
    actual = ExpressionClassifier("ridge", engine="local").fit(X, Y)
    expected = ExpressionClassifier("ridge", engine="local").fit(genes, Y).predict_proba(genes)
    assert_array_equal(actual.predict_proba(X), expected)
    assert_array_equal(actual.predict_proba(X.to_numpy()), expected)
    assert "Excluded 20 spike-in or control rows" in actual.notes_[0]


def test_control_ids_are_distinguished_from_similar_gene_ids(expression):
    controls = ["ERCC.00002", "AFFX-BioB-5_at", "SIRV101", "NEG_A", "DarkCorner", "(+)E1A_r60_1"]
    genes = ["ERCC1", "ERCC-1", "ERCC6L2", "AFF1", "Affx-1234", "POSTN", "NEGR1", "SIRT1"]
    data = replace(expression(np.ones((2, 14))), genes=controls + genes)
    assert drop_control_rows(data).genes == genes


@pytest.mark.parametrize("transform", [np.round, lambda X: np.log2(X + 1)], ids=["rounded", "log2"])
def test_interpolated_samples_are_listed(rng, transform):
    X = simulate_counts(rng, 1).astype(float)
    first_rows = rng.integers(10, size=20)
    second_rows = (first_rows + rng.integers(1, 10, 20)) % 10
    X[10:30] = X[first_rows] + rng.uniform(0.1, 0.9, (20, 1)) * (X[second_rows] - X[first_rows])
    evaluation = evaluate(transform(X), Y, method="ridge", **OPTIONS)
    assert evaluation.findings[0].figures["samples"] == list(map(str, range(10, 30)))
    assert not evaluation.beats_chance


@pytest.mark.parametrize("gene_count", [20, 300])
def test_genes_selected_on_all_labels_do_not_beat_chance(rng, gene_count):
    X = pd.DataFrame(simulate_noise(rng, 3000)).add_prefix("g")
    genes = list(X.columns[np.argsort(ttest_ind(X[Y == 0], X[Y == 1]).pvalue)[:gene_count]])
    assert run_checks(X[genes]) == (["prefiltered_genes"], False)
    assert run_checks(X, genes=genes) == (["prefiltered_genes"], False)


@pytest.mark.parametrize("effect", [0.7, 1, 4])
def test_panel_of_true_markers_is_not_reported(rng, effect):
    X = simulate_noise(rng, 40) + np.outer(Y, rng.choice([-effect, effect], 40))
    assert run_checks(X) == ([], True)


@pytest.mark.parametrize("name", ["breast_vdx", "breast_nki", "breast_subtype"])
def test_curated_panel_is_not_reported(real_set, name):
    assert run_checks(real_set(name), "label")[0] == []


@pytest.mark.parametrize(
    ("name", "swap_count", "effect", "expected"),
    [
        ("sex", 3, 0, (["confounded_annotation"], False)),
        ("sex", 0, 0, (["confounded_annotation"], False)),
        ("medication", 3, 0, (["confounded_annotation"], True)),
        ("sex", 6, 3, ([], True)),
        ("stage", 0, 0, ([], True)),  # it may define the label
    ],
)
def test_annotation_is_reported_if_it_explains_estimate(
    rng, expression, name, swap_count, effect, expected
):
    annotation = swap_labels(swap_count)
    X = simulate_noise(rng)
    X[annotation == 1, :10] += 4
    X[Y == 1, 10:40] += effect
    assert run_checks(expression(X, **{name: annotation})) == expected


def test_numeric_annotation_is_reported(rng, expression):
    ages = rng.normal(50 + 20 * Y, 7).round()
    X = simulate_noise(rng)
    X[:, :50] += (ages[:, None] - 60) / 8
    assert run_checks(expression(X, age=ages)) == (["confounded_annotation"], False)


def test_annotation_that_restates_label_is_not_reported(simulate, expression):
    X, y = simulate()
    assert run_checks(expression(X, gender=y), np.where(y == "A", "F", "M")) == ([], True)
    revised_labels = np.concatenate([np.where(y[:5] == "A", "B", "A"), y[5:]])
    assert run_checks(expression(X, first_diagnosis=y), revised_labels) == ([], True)


@pytest.mark.parametrize("effect", [0, 1])
def test_genes_missing_in_one_class_are_reported(rng, effect):
    X = simulate_noise(rng, noise_sd=0.3)
    X[Y == 1, 100:130] += effect
    X[:, :10] = np.where(Y[:, None], 3, np.nan)
    assert run_checks(X) == (["informative_missingness"], bool(effect))


def test_genes_missing_at_random_or_in_one_batch_are_not_reported(rng):
    X = simulate_noise(rng)
    X[Y == 1, 100:130] += 3
    X[rng.random(X.shape) < 0.05] = np.nan
    batches = swap_labels(6)
    X[batches == 1, :50] = np.nan
    assert run_checks(X, batches=batches) == ([], True)


@pytest.mark.parametrize("declares_batches", [False, True])
@pytest.mark.parametrize(
    ("uses_labels", "swap_count", "expected"),
    [(True, 6, ["supervised_batch_correction"]), (False, 6, []), (True, 15, [])],
)
def test_supervised_correction_of_unbalanced_batches_is_reported(
    rng, declares_batches, uses_labels, swap_count, expected
):
    batches = swap_labels(swap_count)
    X = simulate_noise(rng) + rng.normal(size=(2, 600))[batches]
    design = np.column_stack([batches, np.ones(len(Y)), Y * uses_labels])
    X -= np.outer(batches, np.linalg.lstsq(design, X)[0][0])
    assert run_checks(X, batches=batches if declares_batches else None) == (expected, False)


def test_finding_reaches_every_output(rng, expression):
    X = simulate_noise(rng)
    X[swap_labels(3) == 1, :10] += 4
    data = expression(X, label=Y, **{"<sex>": swap_labels(3)})
    training = train(data, "label", method="ridge", **OPTIONS)
    comparison = compare(data, "label", methods=["ridge"], **OPTIONS)
    headline = "Cannot be judged: '<sex>' is confounded with class"
    assert training.model.metadata.verdict == {"headline": headline, "tone": "bad"}
    assert not training.metrics["beats_chance"]
    assert not comparison.metrics["methods"][0]["beats_chance"]
    for results in training, comparison:
        (record,) = results.metrics["findings"]
        assert results.metrics["verdict"] == headline
        assert (record["code"], record["annotation"]) == ("confounded_annotation", "<sex>")
        assert record["alone"] == pytest.approx(0.9)
        header = results.files["report.html"].decode().partition("</header>")[0]
        assert "predicted from &#39;&lt;sex&gt;&#39; alone" in header


@pytest.mark.parametrize(
    ("event", "time"),
    [("event", "time"), ("status", "futime"), ("OS", "OS.time"), ("vital_status", "OS_MONTHS")],
)
def test_event_label_beside_follow_up_time_is_refused(rng, expression, event, time):
    data = expression(simulate_noise(rng), **{event: Y, time: rng.exponential(30, len(Y))})
    with pytest.raises(InputError, match=f"'{event}' is an event indicator .* '{time}'"):
        train(data, event)
    assert run_checks(extract_annotations(data, [f"outcome={event}:.+"]), "outcome") == ([], False)


@pytest.mark.parametrize(
    "times", [100 - np.arange(60), np.arange(60) % 3], ids=["landmark", "course"]
)
def test_event_label_without_early_censoring_is_accepted(rng, expression, times):
    assert run_checks(expression(simulate_noise(rng), event=Y, time=times), "event") == ([], False)
