import numpy as np
import pytest
from sklearn.metrics import recall_score, roc_auc_score

from ray_micro import ExpressionClassifier, InputError, evaluate, train

SITE_SIZE = 60


@pytest.fixture(scope="module")
def simulate_sites(expression):
    def simulate_data(case_fractions, shift, **annotations):
        """Return one site per case fraction, with per-site gene offsets and 10 marker genes."""
        rng = np.random.default_rng(0)
        sites = np.repeat(np.arange(len(case_fractions)), SITE_SIZE)
        case_counts = SITE_SIZE * np.array(case_fractions)
        y = (np.arange(len(sites)) % SITE_SIZE < case_counts[sites]).astype(int)
        X = rng.normal(rng.uniform(4, 12, 300), 0.5, (len(case_fractions), 300))[sites]
        X += rng.normal(size=X.shape)
        X[:, :10] += shift * y[:, None]
        return expression(X, label=y, site=sites, **annotations)

    return simulate_data


def evaluate_ridge(data, **options):
    return evaluate(data, "label", method="ttest+ridge", folds=5, engine="local", **options)


def test_confounded_batch_effect_does_not_beat_chance(simulate_sites):
    data = simulate_sites([0.8, 0.2, 0.8, 0.2], shift=0)
    evaluation = evaluate_ridge(data)
    assert evaluation.balanced_accuracy > 0.65
    assert (evaluation.beats_chance, evaluation.batch.confounded) == (False, True)
    assert evaluation.batch.left_out.balanced_accuracy == pytest.approx(0.5, abs=0.08)
    assert evaluate_ridge(data, batches="none").batch is None


def test_mild_class_imbalance_between_sites_is_not_confounding(simulate_sites):
    evaluation = evaluate_ridge(simulate_sites([0.65, 0.35, 0.6, 0.4], shift=1.5))
    assert (evaluation.beats_chance, evaluation.batch.confounded) == (True, False)


def test_left_out_batch_metrics_match_scikit_learn(simulate_sites):
    data = simulate_sites([0.5, 0.3, 0.6], shift=0.7)
    X = data.values
    y = np.array(data.fields["label"])
    sites = np.array(data.fields["site"])
    for metrics in evaluate_ridge(data).batch.batches:
        is_test = sites == metrics.name
        model = ExpressionClassifier("ttest+ridge", engine="local").fit(X[~is_test], y[~is_test])
        predictions = model.classify(X[is_test])
        expected_recalls = recall_score(y[is_test], predictions.predicted, average=None)
        expected_auc = roc_auc_score(y[is_test], predictions.probabilities[:, 1])
        assert [metrics.specificity, metrics.sensitivity] == pytest.approx(expected_recalls)
        assert metrics.auc == pytest.approx(expected_auc)


def test_batch_column_of_real_study_is_detected_and_checked(real_set):
    batch = evaluate_ridge(real_set("bladder")).batch
    assert batch.name == "batch"
    assert batch.p_value < 0.001
    assert any(metrics.unscored == "it has one class" for metrics in batch.batches)


def test_patients_shared_by_all_batches_give_only_within_batch_estimate(simulate_sites):
    data = simulate_sites([0.5, 0.5], shift=1.5, patient=np.arange(2 * SITE_SIZE) % SITE_SIZE)
    evaluation = evaluate_ridge(data)
    assert (evaluation.batch.left_out, evaluation.beats_chance) == (None, True)
    assert "patients" in evaluation.batch.batches[0].unscored


def test_single_batch_raises_input_error(simulate_sites):
    with pytest.raises(InputError, match="2 to") as error:
        evaluate_ridge(simulate_sites([0.5], shift=1), batches="site")
    assert error.value.code == "batch_count_out_of_range"


def test_prediction_interval_contains_heterogeneous_cohorts(simulate):
    shifts = (0.2, 1.2, 1.3, 1.5)
    cohorts = [simulate(n=80, shift=shift, seed=seed) for seed, shift in enumerate(shifts)]
    X, y = map(np.concatenate, zip(*cohorts, strict=True))
    batches = np.repeat(list("abcd"), 80)
    results = train(X, y, batches=batches, method="ttest+ridge", folds=2, engine="local")
    record = results.metrics["batch"]
    accuracies = [batch["balanced_accuracy"] for batch in record["batches"]]
    low, high = record["prediction_interval"]
    assert low < min(accuracies) < record["left_out_interval"][0] < max(accuracies) <= high
    assert f"prediction interval is {100 * low:.1f} to" in results.files["report.html"].decode()
