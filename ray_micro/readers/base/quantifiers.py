"""File names and column layouts of the quantifiers that write one file per sample."""

import re
from pathlib import PurePosixPath
from typing import NamedTuple

MAX_FILE_NAME_LENGTH = 255


class Quantifier(NamedTuple):
    """The output layout of one quantifier.

    Attributes
    ----------
    file_pattern
        A regular expression for the suffix of its file names. The prefix is the sample id.
    id_column
        The column that identifies its rows.
    value_columns
        Its measure columns, of which the first is the default.
    transcripts
        Whether its rows are transcripts.
    other_id_column
        A column of ids that do not identify its rows.
    """

    name: str
    file_pattern: str
    id_column: str = ""
    value_columns: tuple[str, ...] = ()
    transcripts: bool = False
    other_id_column: str = ""


STRANDS = ("unstranded", "stranded_first", "stranded_second")
_RSEM_COLUMNS = ("TPM", "expected_count", "FPKM")
_GDC_COLUMNS = (*STRANDS, "tpm_unstranded", "fpkm_unstranded", "fpkm_uq_unstranded")

# In order of precedence, for a directory that contains several kinds of file.
QUANTIFIERS = (
    Quantifier("GDC", r"(rna_seq\.)?(augmented_)?star_gene_counts\.tsv", "gene_id", _GDC_COLUMNS),
    Quantifier(
        "RSEM", r"genes\.results", "gene_id", _RSEM_COLUMNS, other_id_column="transcript_id(s)"
    ),
    Quantifier("salmon", r"quant\.sf", "Name", ("TPM", "NumReads"), transcripts=True),
    Quantifier("salmon", r"quant\.genes\.sf"),
    Quantifier("kallisto", r"abundance\.tsv", "target_id", ("tpm", "est_counts"), transcripts=True),
    Quantifier("RSEM", r"isoforms\.results", "transcript_id", _RSEM_COLUMNS, transcripts=True),
    Quantifier("STAR", r"ReadsPerGene\.out\.tab", "gene", STRANDS),
    Quantifier("NanoString", r"\.RCC"),
)
_ANY_QUANTIFIER = "|".join(quantifier.file_pattern for quantifier in QUANTIFIERS)
# Users of HTSeq and featureCounts choose the file names, and append these to the sample id.
_CUSTOM_SUFFIXES = (
    r"htseq|(feature|gene|read|raw)?[._-]?counts?|quant|abundance|results?|out|final|fc"
)
# Extensions that exporting from a spreadsheet, or compressing, appends to a file name.
_APPENDED_EXTENSIONS = r"(?:\.(?:t[sx][vt]|csv|xlsx))?(?:\.(?:gz|bz2|zst|xz))?$"
_FILE_SUFFIX = re.compile(
    rf"(?:[._-]?(?:{_ANY_QUANTIFIER}|matrix\.mtx)|(?:(?:^|[._-])(?:{_CUSTOM_SUFFIXES}))*"
    rf"(?:\.(?:t[sx][vt]|csv|tab|sf|xlsx?|soft|parquet|h5ad|rds))?){_APPENDED_EXTENSIONS}",
    re.IGNORECASE,
)
# The path components and suffixes that Cell Ranger and STARsolo append to the name of a run.
_TENX_SUFFIX = re.compile(
    r"(?:(?:^|/)(?:outs|count|Gene|GeneFull\w*|Velocyto|output(?:/SJ)?)(?=/)|[/._-]?Solo\.out(?:/SJ)?"
    r"|(?:^|[/._-])(?:sample_)?(?:raw|(?:un)?filtered)"
    r"(?:_feature_bc_matrix|_gene_bc_matrices(?:_h5|(?:_mex)?/[^/]+(?=/))?)?){0,8}"
    r"(?:[/._-]?matrix\.mtx(?:\.gz)?|\.h5)$"
)


def strip_tenx_suffix(path: str) -> str:
    """Return the path of the run that wrote the 10x matrix at `path`. Other paths are unchanged.

    >>> paths = "P1/Solo.out/Gene/raw/matrix.mtx", "GSM1_P2_filtered_feature_bc_matrix.h5"
    >>> list(map(strip_tenx_suffix, paths))
    ['P1', 'GSM1_P2']
    """
    return _TENX_SUFFIX.sub("", path, count=1)


def is_written_by(quantifier: Quantifier, file_name: str) -> bool:
    """Return whether `file_name` matches `quantifier`, even if re-exported or compressed."""
    pattern = rf"(?:{quantifier.file_pattern}){_APPENDED_EXTENSIONS}"
    return re.search(pattern, file_name, re.IGNORECASE) is not None


def get_sample_stem(path: str) -> str:
    """Return the part of the file name in `path` that identifies the sample, which may be empty.

    >>> paths = "a/S1.genes.results", "S1_counts.txt.gz", "S1/quant.sf", "P1.2.csv"
    >>> list(map(get_sample_stem, paths))
    ['S1', 'S1', '', 'P1.2']
    """
    return _FILE_SUFFIX.sub("", PurePosixPath(path).name[-MAX_FILE_NAME_LENGTH:], count=1)
