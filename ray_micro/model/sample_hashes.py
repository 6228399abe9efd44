"""Recognize the samples that a model was fitted to, without storing their values or ids."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from hashlib import blake2b
from typing import Literal, Self

import numpy as np

from ray_micro.arrays import Bools, Floats, Ints
from ray_micro.methods.moments import Moments
from ray_micro.methods.preprocessing.normalization import MIN_ARRAY_GENES
from ray_micro.model.domain.domain_model import DomainModel

SampleRole = Literal["training", "reference"]
SAMPLE_ROLES: tuple[SampleRole, ...] = ("training", "reference")

# Model files store the hashes, so these must not change.
BAND_COUNT = 4
RANKED_GENE_COUNT = 24  # in each band
DIGEST_BYTES = 6
HASH_BYTES = 4

MIN_RANK_SD = 2  # gives about 2 bits for each gene
MAX_QUANTIZED_GENES = 16
TARGET_BITS = 64  # of the quantized values of one sample
MIN_BITS_PER_GENE = 6  # markers vary much less within a class than overall
MAX_BITS_PER_GENE = 14  # finer steps would not survive six significant digits
# With fewer bits, samples could collide, and a search could invert a hash.
MIN_BITS = 8 * HASH_BYTES + 8
UNUSABLE = -1


@dataclass(frozen=True)
class SampleHashes:
    """Short hashes of a set of samples. A match in any band recognizes a sample.

    A band hashes the rank order of some genes, which no change of unit affects. A panel has too
    few orders, so its bands hash values on offset grids. Rounding seldom changes every band.

    Attributes
    ----------
    genes
        Indices of model genes: (n_bands, n_band_genes). No bands if the values are too few.
    steps
        The grid spacing of each gene of a band, or None for rank orders.
    hashes
        Shape (n_bands, n_samples). Each row is sorted, so no column is one sample.
    """

    role: SampleRole
    n_samples: int
    genes: Ints
    steps: Floats | None
    hashes: Ints

    @classmethod
    def fit(cls, role: SampleRole, raw_values: Floats, genes: Ints) -> Self:
        """Hash `raw_values`, whose columns are the model's `genes`."""
        values = np.ascontiguousarray(raw_values, float)
        moments = Moments.from_columns(values, np.arange(len(values)))
        gaps = np.diff(np.sort(values, axis=0), axis=0)
        distinct_counts = np.count_nonzero(gaps > 0, axis=0)
        usable = np.flatnonzero(distinct_counts >= max(np.median(distinct_counts), 1))
        steps = None
        bands = _choose_ranked_bands(values, usable[np.argsort(moments.mean[usable], stable=True)])
        if bands is None:
            band = np.argsort(-distinct_counts, stable=True)[:MAX_QUANTIZED_GENES]
            band = band[distinct_counts[band] > 0]
            steps, bit_count = _choose_steps(values[:, band], moments.compute_sd()[band])
            bands = np.tile(band, (BAND_COUNT * (bit_count >= MIN_BITS), 1))
        hasher = cls(role, len(values), bands, steps, np.zeros((0, 0), int))
        return replace(hasher, genes=genes[bands], hashes=np.sort(hasher._compute_hashes(values)))

    @classmethod
    def from_fingerprints(cls, fingerprints: Sequence[str], domain: DomainModel) -> Self:
        """Convert a version 2 record: one band of the most variable genes, if they are enough."""
        genes = domain.columns[np.argsort(-domain.preprocessor.sd, stable=True)[:RANKED_GENE_COUNT]]
        hashes = np.array([int(text[: 2 * HASH_BYTES], 16) for text in fingerprints])
        band_count = int(len(genes) == RANKED_GENE_COUNT)
        return cls(
            "reference", len(hashes), genes[None][:band_count], None, hashes[None][:band_count]
        )

    def find_matches(self, raw_values: Floats) -> Bools:
        """Return the mask of the rows of `raw_values` (samples by model genes) that were hashed."""
        match_mask = np.zeros(len(raw_values), bool)
        for hashes, stored in zip(self._compute_hashes(raw_values), self.hashes, strict=True):
            match_mask |= np.isin(hashes, stored) & (hashes != UNUSABLE)
        return match_mask

    def _compute_hashes(self, raw_values: Floats) -> Ints:
        """Return (n_bands, n_samples), with `UNUSABLE` where most values are missing or tied."""
        hashes = np.full((len(self.genes), len(raw_values)), UNUSABLE)
        for band, genes in enumerate(self.genes):
            values = raw_values[:, genes].astype(float)
            if self.steps is None:
                keys = np.argsort(values, axis=1, stable=True).astype(np.uint8)
                informative_counts = np.count_nonzero(np.diff(np.sort(values)) > 0, axis=1)
            else:
                cells = np.floor(values / self.steps + (band + 0.5) / BAND_COUNT)
                keys = np.nan_to_num(cells, nan=np.inf).astype("<f8")
                informative_counts = np.count_nonzero(np.nan_to_num(values), axis=1)
            for row in np.flatnonzero(2 * informative_counts > len(genes)):
                digest = blake2b(keys[row].tobytes(), digest_size=DIGEST_BYTES).digest()
                hashes[band, row] = int.from_bytes(digest[:HASH_BYTES])
        return hashes


def _choose_ranked_bands(values: Floats, genes_by_mean: Ints) -> Ints | None:
    """Return bands of genes with similar means, or None if their order varies too little."""
    if values.shape[1] < MIN_ARRAY_GENES or len(genes_by_mean) < RANKED_GENE_COUNT:
        return None
    starts = np.linspace(0, len(genes_by_mean) - RANKED_GENE_COUNT, BAND_COUNT + 2).astype(int)
    bands = genes_by_mean[starts[1:-1, None] + np.arange(RANKED_GENE_COUNT)]
    ranks = np.argsort(np.argsort(values[:, bands], stable=True))
    return bands if np.median(ranks.std(axis=0), axis=1).min() >= MIN_RANK_SD else None


def _choose_steps(values: Floats, sd: Floats) -> tuple[Floats, float]:
    """Return a grid spacing for each column of `values`, and the bits that a sample then has."""
    widths = np.sqrt(4 * np.pi) * sd  # two normal values share a cell at a rate of step / width
    bits_per_gene = np.clip(TARGET_BITS / max(len(sd), 1), MIN_BITS_PER_GENE, MAX_BITS_PER_GENE)
    steps = widths / 2**bits_per_gene
    # Few samples have wide gaps, so the resolution is found from the decimals of the values.
    resolutions = np.zeros(len(sd))
    for resolution in (0.001, 0.01, 0.1, 1):
        rounded = np.round(values / resolution) * resolution
        is_rounded = np.isclose(values, rounded, rtol=1e-7, atol=0, equal_nan=False)
        resolutions[(is_rounded | np.isnan(values)).all(axis=0)] = resolution
    return steps, float(np.log2(np.maximum(widths / np.maximum(steps, resolutions), 1)).sum())
