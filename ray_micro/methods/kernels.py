"""Compiled per-gene reductions over a fold's rows of a (n_samples, n_genes) array.

A kernel reads only `rows`, in their order, so no other sample can affect its rounding.
``x == x`` is false only for NaN.
"""

import numpy as np

from ray_micro.arrays import Bools, Floats, Ints
from ray_micro.methods.jit import jit_compile


@jit_compile()
def compute_stratum_moments(
    values: Floats, rows: Ints, strata: Ints, holdout_fold_indices: Ints
) -> Floats:
    """Return the count, mean and ``m2`` of `Moments.from_strata`: (3, n_strata, n_folds * n_genes).

    Sums are taken about the column's first value, so a large offset loses no precision.
    """
    n_genes = values.shape[1]
    n_strata = strata.max() + 1
    n_folds = holdout_fold_indices.max() + 1
    origin = np.zeros(n_genes)
    for gene in range(n_genes):
        for i in rows:
            if values[i, gene] == values[i, gene]:
                origin[gene] = values[i, gene]
                break

    # Accumulate counts, sums and sums of squares over the rows that each fold holds out.
    totals = np.zeros((3, n_strata, n_folds, n_genes))
    row_counts = np.zeros((n_strata, n_folds))
    for i in range(len(rows)):
        row = values[rows[i]]
        sums = totals[1, strata[i], holdout_fold_indices[i]]
        squares = totals[2, strata[i], holdout_fold_indices[i]]
        row_counts[strata[i], holdout_fold_indices[i]] += 1
        missing_count = 0
        for gene in range(n_genes):
            deviation = row[gene] - origin[gene]
            missing_count += deviation != deviation
            deviation = deviation if deviation == deviation else 0.0
            sums[gene] += deviation
            squares[gene] += deviation * deviation
        for gene in range(n_genes if missing_count else 0):
            totals[0, strata[i], holdout_fold_indices[i], gene] -= row[gene] != row[gene]
    for stratum, fold in np.ndindex(n_strata, n_folds):
        for gene in range(n_genes):
            totals[0, stratum, fold, gene] += row_counts[stratum, fold]

    # Fold 0 has all rows. Any other fold's total is that of fold 0 minus its held-out rows'.
    for fold_totals in totals.reshape(-1, n_folds, n_genes):
        for fold in range(1, n_folds):
            for gene in range(n_genes):
                fold_totals[0, gene] += fold_totals[fold, gene]
        for fold in range(1, n_folds):
            for gene in range(n_genes):
                fold_totals[fold, gene] = fold_totals[0, gene] - fold_totals[fold, gene]

    # Convert the sums to means, and center the sums of squares, in place.
    count, mean, m2 = totals.reshape(3, -1, n_genes)
    for k in range(len(count)):
        for gene in range(n_genes):
            shift = mean[k, gene] / max(count[k, gene], 1.0)
            m2[k, gene] = max(m2[k, gene] - shift * mean[k, gene], 0.0) if count[k, gene] else 0.0
            mean[k, gene] = origin[gene] + shift if count[k, gene] else 0.0
    return totals.reshape(3, n_strata, -1)


@jit_compile()
def find_variable_columns(values: Floats, rows: Ints) -> Bools:
    """Return a mask of the columns with two distinct non-missing values in `rows`.

    A column is dropped from the scan once it has varied, which most do within a few rows.
    """
    pending_count = values.shape[1]
    first_values = values[rows[0]].copy()
    is_variable = np.zeros(pending_count, np.bool_)
    pending_genes = np.arange(pending_count)
    for i in rows[1:]:
        row = values[i]
        scan_count = pending_count
        pending_count = 0
        for gene in pending_genes[:scan_count]:
            first_value = first_values[gene]
            first_values[gene] = first_value if first_value == first_value else row[gene]
            is_variable[gene] = (row[gene] < first_values[gene]) | (row[gene] > first_values[gene])
            pending_genes[pending_count] = gene
            pending_count += not is_variable[gene]
    return is_variable


@jit_compile()
def compute_column_ranges(values: Floats, rows: Ints) -> Floats:
    """Return each column's maximum minus its minimum over `rows`, or 0 if all are missing."""
    n_genes = values.shape[1]
    low = np.full(n_genes, np.inf)
    high = np.full(n_genes, -np.inf)
    for i in rows:
        row = values[i]
        for gene in range(n_genes):
            low[gene] = row[gene] if row[gene] < low[gene] else low[gene]
            high[gene] = row[gene] if row[gene] > high[gene] else high[gene]
    for gene in range(n_genes):
        high[gene] = max(high[gene] - low[gene], 0.0)
    return high


@jit_compile()
def scale_rows(values: Floats, rows: Ints, mean: Floats, factor: Floats) -> Floats:
    """Return ``Scaler(mean, factor).transform(values[rows])`` in float32."""
    result = np.empty((len(rows), values.shape[1]), np.float32)
    for i in range(len(rows)):
        row = values[rows[i]]
        result_row = result[i]
        for gene in range(len(row)):
            scaled = (row[gene] - mean[gene]) * factor[gene]
            result_row[gene] = scaled if scaled == scaled else 0.0
    return result
