"""A sharded matrix with per-sample normalization, and the reductions over its tiles."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from operator import add

import numpy as np

from ray_micro.arrays import Bools, Floats, Ints
from ray_micro.methods.preprocessing.normalization import NormalizationSpec, SampleFactors
from ray_micro.methods.preprocessing.scaling import Scaling
from ray_micro.protocols import Shards

SKETCH_GENE_COUNT = 2048


def select_sketch_genes(n_genes: int) -> Ints:
    """Return up to `SKETCH_GENE_COUNT` evenly spaced column indices, as a sample of `n_genes`."""
    count = min(n_genes, SKETCH_GENE_COUNT)
    return np.arange(count) * n_genes // count


@dataclass(frozen=True)
class Tile:
    """A subset of the matrix's columns, for all samples.

    Attributes
    ----------
    genes
        Column indices in the whole matrix.
    raw, values
        The values before and after normalization: (n_samples, len(genes)).
    allowed_mask
        The columns of the whole matrix that may be features. None allows all.
    """

    genes: Ints
    raw: Floats
    values: Floats
    allowed_mask: Bools | None = None

    @property
    def features(self) -> Floats:
        """`values`, with zeros in the columns that `allowed_mask` excludes."""
        if self.allowed_mask is None:
            return self.values
        return np.where(self.allowed_mask[self.genes], self.values, 0.0)

    def get_eligible_mask(self, rows: Ints) -> Bools:
        """Return a mask of the genes that are allowed, and not constant in `rows`."""
        variable_mask = self.get_variable_mask(rows)
        if self.allowed_mask is None:
            return variable_mask
        return variable_mask & self.allowed_mask[self.genes]

    def get_variable_mask(self, rows: Ints) -> Bools:
        """Return a mask of the genes whose `raw` values are not constant in `rows`.

        `values` would not do: after normalization, an all-zero gene varies with sequencing depth.
        """
        from ray_micro.methods.jit import as_readonly
        from ray_micro.methods.kernels import find_variable_columns

        return find_variable_columns(*as_readonly(self.raw, rows))


@dataclass(frozen=True)
class NormalizedMatrix:
    """A matrix whose samples are normalized independently of each other, of folds and of labels.

    Attributes
    ----------
    sketch
        The tile of `select_sketch_genes`.
    is_complete
        Whether no value is missing.
    mixed_units
        Whether the features have different units, so that no statistic may be pooled across them.
    gram_cache
        Results of `compute_gram_matrix`, by normalization. It is serialized with the matrix, so
        tasks do not recompute them.
    """

    shards: Shards
    n_genes: int
    factors: SampleFactors
    sketch: Tile
    is_complete: bool
    mixed_units: bool
    gram_cache: dict[NormalizationSpec, Floats] = field(default_factory=dict)

    @property
    def n_samples(self) -> int:
        """The number of rows."""
        return len(self.factors.size_factor)

    @property
    def distance_scaling(self) -> Scaling:
        """The per-gene scaling under which distances between samples are meaningful."""
        return "standard" if self.mixed_units else "none"

    def reduce[Result](
        self, function: Callable[[Tile], Result], combine: Callable[[Result, Result], Result]
    ) -> Result:
        """Apply `function` to every tile in one pass, and merge the results with `combine`."""
        map_block = partial(_apply_to_block, self.factors, self.sketch.allowed_mask, function)
        return self.shards.reduce(map_block, combine)

    def reduce_many[Result](
        self,
        functions: Sequence[Callable[[Tile], Result]],
        combine: Callable[[Result, Result], Result],
    ) -> list[Result]:
        """Return the result of `reduce` for each of `functions`, from a single pass."""
        return self.reduce(partial(_apply_functions, functions), partial(_combine_lists, combine))

    def compute_gram_matrix(self) -> Floats:
        """Return the inner products of the uncentered, unscaled samples: (n_samples, n_samples)."""
        normalization = self.factors.normalization
        if normalization not in self.gram_cache:
            self.gram_cache[normalization] = self.reduce(_compute_tile_gram, add)
        return self.gram_cache[normalization]


def _apply_to_block[Result](
    factors: SampleFactors,
    allowed_mask: Bools | None,
    function: Callable[[Tile], Result],
    raw: Floats,
    first_gene: int,
) -> Result:
    genes = np.arange(first_gene, first_gene + raw.shape[1])
    raw = np.ascontiguousarray(raw)
    return function(Tile(genes, raw, factors.normalize_values(raw, genes), allowed_mask))


def _compute_tile_gram(tile: Tile) -> Floats:
    features = tile.features
    return features @ features.T


def _apply_functions[Result](
    functions: Sequence[Callable[[Tile], Result]], tile: Tile
) -> list[Result]:
    return [function(tile) for function in functions]


def _combine_lists[Result](
    combine: Callable[[Result, Result], Result], left: list[Result], right: list[Result]
) -> list[Result]:
    return list(map(combine, left, right, strict=True))
