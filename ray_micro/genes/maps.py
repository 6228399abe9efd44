"""A user-supplied translation of gene ids."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ray_micro.genes.matching import match_genes


@dataclass(frozen=True)
class GeneMap:
    """Maps each id in `sources` to its item in `targets`, which is "" if it is ambiguous.

    Attributes
    ----------
    transcripts
        Whether `sources` are transcripts, which are summed by gene instead of averaged.
    """

    sources: list[str]
    targets: list[str]
    transcripts: bool

    @classmethod
    def from_pairs(cls, pairs: Iterable[tuple[str, str]], transcripts: bool) -> GeneMap:
        """Create a map from (source, target) `pairs`, in which a source may repeat."""
        targets: dict[str, str] = {}
        for source, target in pairs:
            targets[source] = target if targets.get(source, target) == target else ""
        return cls(list(targets), list(targets.values()), transcripts)

    def translate_ids(self, genes: Sequence[str]) -> tuple[list[str], int]:
        """Return the targets of `genes`, with unmapped ids unchanged, and the number mapped."""
        indices = match_genes(genes, self.sources).tolist()
        ids = [gene if i < 0 else self.targets[i] for gene, i in zip(genes, indices, strict=True)]
        return ids, len(indices) - indices.count(-1)

    def restrict_targets(self, genes: Iterable[str]) -> GeneMap:
        """Return the map of the entries whose target is in `genes`."""
        allowed_targets = set(genes)
        pairs = zip(self.sources, self.targets, strict=True)
        return self.from_pairs(
            ((source, target) for source, target in pairs if target in allowed_targets),
            self.transcripts,
        )
