"""Read expression matrices and annotations from files, without importing Ray or scikit-learn.

Imports follow one order, from the lowest layer: `base`, `tables`, `annotations`, `assembly`,
`formats`, and the top-level modules.
"""

from ray_micro.readers.annotations.labels import choose_labels, get_annotation
from ray_micro.readers.annotations.study_design import SampleGrouping, find_batches, find_patients
from ray_micro.readers.api import read_annotations, read_expression
from ray_micro.readers.formats.parquet import write_parquet
from ray_micro.readers.gene_files import read_gene_list

__all__ = [
    "SampleGrouping",
    "choose_labels",
    "find_batches",
    "find_patients",
    "get_annotation",
    "read_annotations",
    "read_expression",
    "read_gene_list",
    "write_parquet",
]
