"""Cross-platform transfer, out-of-distribution detection, and small panels."""

from collections import Counter

import numpy as np
from benchmarks.common import STUDY_NAMES, read_study, read_study_arrays
from sklearn.metrics import balanced_accuracy_score

from ray_micro import Expression, ExpressionClassifier, evaluate
from ray_micro.arrays import Floats

DROPOUT_REPEATS = 20


def flag_out_of_distribution(classifier: ExpressionClassifier, X: Floats) -> list[bool]:
    return [status in ("unfamiliar", "refused") for status in classifier.classify(X).status]


def report_transfer(title: str, source: Expression, target: Expression) -> None:
    """Train on `source` and classify `target`, with all genes and with 10% of them missing."""
    model = ExpressionClassifier().fit(source, "label").model_
    labels = target.fields["label"]
    single_predictions = [model.classify(target.take([row])) for row in range(len(labels))]
    calls = [prediction.predicted[0] for prediction in single_predictions]
    status_counts = Counter(prediction.status[0] for prediction in single_predictions)
    statuses = ", ".join(f"{count} {status}" for status, count in sorted(status_counts.items()))
    gene_count = len(target.genes)
    dropout_scores = []
    for seed in range(DROPOUT_REPEATS):
        columns = np.random.default_rng(seed).permutation(gene_count)[gene_count // 10 :]
        gene_ids = [target.genes[column] for column in columns]
        predictions = model.classify(target.values[:, columns], genes=gene_ids)
        dropout_scores.append(balanced_accuracy_score(labels, predictions.predicted))
    print(
        f"{title}: {balanced_accuracy_score(labels, calls):.3f} one sample at a time ({statuses}); "
        f"with 10% of genes missing {np.mean(dropout_scores):.3f}, "
        f"minimum of {DROPOUT_REPEATS} {min(dropout_scores):.3f}"
    )


def report_flag_rates() -> None:
    print("\nFraction unfamiliar or refused: held-out samples, the same with permuted values")
    rng = np.random.default_rng(0)
    all_flags = []
    for name in STUDY_NAMES:
        X, y = read_study_arrays(name)
        study_flags = []
        for test in np.array_split(rng.permutation(len(y)), 5):
            classifier = ExpressionClassifier().fit(np.delete(X, test, axis=0), np.delete(y, test))
            variants = (X[test], rng.permuted(X[test], axis=1))
            study_flags.append([flag_out_of_distribution(classifier, X) for X in variants])
        all_flags += study_flags
        print(f"{name:17}", np.hstack(study_flags).mean(axis=1).round(3))
    print(f"{'all':17}", np.hstack(all_flags).mean(axis=1).round(3))


def main() -> None:
    report_transfer(
        "breast_vdx to breast_expo", read_study("breast_vdx"), read_study("breast_expo")
    )
    report_transfer(
        "lcl_counts, lab to lab",
        read_study("lcl_counts", "split=train"),
        read_study("lcl_counts", "split=test"),
    )
    report_flag_rates()
    X, y = read_study_arrays("leukemia")
    evaluation = evaluate(X, y, max_genes=15, reference_genes=5, repeats=20)
    print(f"\nleukemia, 15 genes and 5 reference genes: {evaluation.balanced_accuracy:.3f}")
