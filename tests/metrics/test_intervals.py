import numpy as np

from ray_micro import ExpressionClassifier, evaluate


def test_interval_covers_final_model_accuracy_with_four_samples_per_class():
    """A fold trains on 3 samples per class, so the final model is markedly more accurate."""
    covered_count = 0
    for seed in range(6):
        rng = np.random.default_rng(seed)
        means = rng.normal(8, 2, 300) + rng.normal(0, 0.22, (30, 300))
        y = np.repeat(np.arange(30), 4)
        y_test = np.repeat(np.arange(30), 30)
        X = rng.normal(means[y], 0.7)
        X_test = rng.normal(means[y_test], 0.7)
        low, high = evaluate(X, y, method="ridge", engine="local").balanced_accuracy_interval
        model = ExpressionClassifier("ridge", engine="local").fit(X, y)
        covered_count += low <= model.score(X_test, y_test) <= high
    assert covered_count >= 5


def test_interval_covers_final_model_accuracy_with_three_samples_per_class():
    """The signal is sparse, so a third sample improves gene selection as well as the weights."""
    marker_classes = np.arange(300) // 10
    for seed in range(3):
        rng = np.random.default_rng(seed)
        y = np.repeat(np.arange(20), 3)
        y_test = np.repeat(np.arange(20), 30)
        X = rng.normal(1.8 * (y[:, None] == marker_classes))
        X_test = rng.normal(1.8 * (y_test[:, None] == marker_classes))
        low, high = evaluate(X, y, engine="local").balanced_accuracy_interval
        assert low <= ExpressionClassifier(engine="local").fit(X, y).score(X_test, y_test) <= high
