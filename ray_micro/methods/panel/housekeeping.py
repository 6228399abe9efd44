"""Selection of the housekeeping genes by which a panel model normalizes each sample."""

import numpy as np

from ray_micro.arrays import Ints
from ray_micro.methods.matrix import Tile
from ray_micro.methods.moments import Moments
from ray_micro.methods.preprocessing.normalization import has_gene_levels

MIN_DETECTION_RATE = 0.9
MIN_EXPRESSION_QUANTILE = 0.75  # below it, a gene may be stable only because it is background


def select_housekeeping_genes(sketch: Tile, rows: Ints, platforms: Ints, count: int) -> Ints:
    """Return the `count` genes of `sketch` that are most stable on their least stable platform.

    Genes come first if they are detected and well expressed in the samples at `rows` on every
    platform. Their standard deviation includes the differences between classes.
    """
    failure_counts = np.zeros(len(sketch.genes))
    relative_sd = np.zeros(len(sketch.genes))
    for platform in np.unique(platforms):
        measured_mask = ~np.isnan(sketch.raw[platforms == platform]).all(axis=0)
        failure_counts += ~measured_mask
        platform_rows = rows[platforms[rows] == platform]
        if (
            not len(platform_rows)
            or not (variable_mask := sketch.get_variable_mask(platform_rows)).any()
        ):
            continue
        moments = Moments.from_columns(sketch.values, platform_rows)
        sd = moments.compute_sd()
        raw = sketch.raw[platform_rows]
        # A value at the gene's floor is a non-detect, but one sample is always at the minimum.
        detected_counts = np.count_nonzero(raw > np.fmin.reduce(raw), axis=0) + 1
        failure_counts += detected_counts < MIN_DETECTION_RATE * len(raw)
        if has_gene_levels(moments.mean, sd):
            min_mean = np.quantile(moments.mean[variable_mask], MIN_EXPRESSION_QUANTILE)
            failure_counts += moments.mean < min_mean
        relative_sd = np.maximum(relative_sd, sd / (np.median(sd[variable_mask]) or 1))
    return np.sort(sketch.genes[np.lexsort((relative_sd, failure_counts))[:count]])
