"""The options and hints that format readers receive."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ray_micro.expression import CtScale

RowAxis = Literal["genes", "samples"]
Orientation = Literal["auto", "genes", "samples"]
DecimalMark = Literal["auto", "point", "comma"]
ValueScale = Literal["auto", "ct", "expression"]


@dataclass(frozen=True)
class ReadOptions:
    """The arguments of `read_expression` that format readers use.

    Attributes
    ----------
    known_genes, known_samples
        Ids expected in the file, as evidence for its layout.
    model_genes
        The model's genes, if a gene map supplies `known_genes`.
    training_value_column
        The value column that the model was trained on, which is selected if the file has it.
    training_ct_scale
        The kind of qPCR values that the model was trained on.
    """

    orientation: Orientation = "auto"
    known_genes: Sequence[str] = ()
    model_genes: Sequence[str] = ()
    known_samples: Sequence[str] = ()
    gene_column: str | None = None
    annotation_columns: Sequence[str] = ()
    layer: str | None = None
    sheet: str | None = None
    decimal: DecimalMark = "auto"
    value_column: str | None = None
    training_value_column: str | None = None
    scale: ValueScale = "auto"
    training_ct_scale: CtScale | None = None
    where: Sequence[str] = ()

    @property
    def genes_to_keep(self) -> list[str]:
        """The columns that are never moved to the annotations, whatever their names and values."""
        return [*self.known_genes, *self.model_genes]
