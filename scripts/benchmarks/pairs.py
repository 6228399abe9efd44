"""The cross-cohort baseline: k top-scoring pairs (Tan et al. 2005), fitted on shared genes."""

from itertools import combinations

import numpy as np
from scipy.stats import rankdata

from ray_micro import Expression
from ray_micro.arrays import Bools, Floats

PAIR_COUNT = 25
CANDIDATE_COUNT = 100  # In each direction, by the Wilcoxon statistic.
TIE_BREAK_WEIGHT = 1e-6
MIN_GENE_COUNT = 300
MAX_MISSING_FRACTION = 0.2


def compute_vote_fractions(X_train: Floats, is_positive: Bools, X_test: Floats) -> Floats:
    """Return, for each row of `X_test`, the fraction of top disjoint pairs that vote positive."""
    gene_order = np.argsort(rankdata(X_train, axis=0)[is_positive].mean(axis=0))
    up_genes = gene_order[-CANDIDATE_COUNT:]
    down_genes = gene_order[:CANDIDATE_COUNT]
    differences = X_train[:, up_genes, None] - X_train[:, None, down_genes]
    positive = differences[is_positive]
    negative = differences[~is_positive]
    pair_scores = (positive > 0).mean(axis=0) - (negative > 0).mean(axis=0)
    pair_scores += TIE_BREAK_WEIGHT * (positive.mean(axis=0) - negative.mean(axis=0))
    vote_counts = np.zeros(len(X_test))
    for _ in range(PAIR_COUNT):
        up_index, down_index = np.unravel_index(pair_scores.argmax(), pair_scores.shape)
        vote_counts += X_test[:, up_genes[up_index]] > X_test[:, down_genes[down_index]]
        pair_scores[up_index] = -np.inf
        pair_scores[:, down_index] = -np.inf
    return vote_counts / PAIR_COUNT


def compute_fractional_ranks(X: Floats) -> Floats:
    """Rank the genes of each sample in (0, 1]. Missing values get 0.5."""
    observed_counts = (~np.isnan(X)).sum(axis=1, keepdims=True)
    return np.nan_to_num(rankdata(X, axis=1, nan_policy="omit") / observed_counts, nan=0.5)


def predict_top_scoring_pairs(train: Expression, test: Expression) -> list[str]:
    """Fit on `train`, and classify `test` by one-versus-one voting."""
    test_column_by_gene = {gene: column for column, gene in enumerate(test.genes)}
    shared = [column for column, gene in enumerate(train.genes) if gene in test_column_by_gene]
    X_train = train.values[:, shared]
    X_test = test.values[:, [test_column_by_gene[train.genes[column]] for column in shared]]
    # With several training cohorts, prefer the genes that most of them measure.
    missing_fractions = np.isnan(X_train).mean(axis=0)
    gene_count = max(MIN_GENE_COUNT, np.count_nonzero(missing_fractions < MAX_MISSING_FRACTION))
    columns = np.argsort(missing_fractions, kind="stable")[:gene_count]
    X_train = compute_fractional_ranks(X_train[:, columns])
    X_test = compute_fractional_ranks(X_test[:, columns])

    classes, y = np.unique(train.fields["label"], return_inverse=True)
    win_counts = np.zeros((len(X_test), len(classes)))
    for positive, negative in combinations(range(len(classes)), 2):
        rows = (y == positive) | (y == negative)
        fractions = compute_vote_fractions(X_train[rows], y[rows] == positive, X_test)
        # The second term breaks ties between classes.
        win_counts[:, positive] += (fractions > 0.5) + fractions / 100
        win_counts[:, negative] += (fractions < 0.5) + (1 - fractions) / 100
    return classes[win_counts.argmax(axis=1)].tolist()
