"""Detection of a file's format from its contents, regardless of its name."""

import re
from contextlib import closing
from importlib import import_module
from itertools import islice
from typing import Protocol, cast

from ray_micro.expression import Expression
from ray_micro.readers.base.options import ReadOptions
from ray_micro.readers.base.source import Source
from ray_micro.readers.tables.table import SampleTable

_SNIFF_LINES = 12
_SNIFF_LINE_LENGTH = 200
_BINARY_SIGNATURES = {
    "parquet": rb"PAR1",
    "hdf5": rb"\x89HDF",
    "excel": rb"PK\x03\x04|\xd0\xcf\x11",
    "r_objects": rb"RD[AX][23]\n|X\n\0\0\0[\x02\x03]|A\n[23]\n",
    "tenx": rb"%%MatrixMarket",
}
_TEXT_SIGNATURES = {
    "gct": r'"?#1\.[23]\b',
    "cls": r"[0-9]{1,9}[ \t]+[0-9]{1,9}[ \t]+1\s*\n#",
    "soft": r'(?s)"?\^(SAMPLE =|PLATFORM =|Annotation|SERIES =)|"?\^DATABASE =.*\n"?\^S[EA]',
    "geo": r'"?(!Series_|!Sample_|!series_matrix|\^(DATABASE|DATASET) =)',
    "rcc": r'"?<Header>',
    "arff": r"(?i)\s*(%|@relation\s)",
}
_EXPORT_HINT = "Ask for the expression values as a table, such as CSV."
_QUANTIFY_HINT = "Quantify them first, with a program such as salmon or featureCounts."
_UNSUPPORTED_SIGNATURES = {
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|II\*\0|MM\0\*": f"this is a picture. {_EXPORT_HINT}",
    rb"%PDF": f"this is a PDF document. {_EXPORT_HINT}",
    rb"(?i)\s*<(!doctype html|html)": "this is a web page. Download the file that it links to.",
    rb"BAM\x01|CRAM[\x01-\x04]|@(HD\t|[SED]RR\d)": f"these are sequencing reads. {_QUANTIFY_HINT}",
    rb"\[CEL\]|@\0\0\0\x04\0\0\0|;\x01\0\0|IDAT": "this is a raw array scan. Normalise it first.",
}
_UNSUPPORTED_SCAN_SIGNATURES = {
    r'"?TYPE\b.*\n"?FEPARAMS\b': "an Agilent Feature Extraction",
    r'(?s)"?ATF\b.*Type=GenePix (Results|Export)': "a GenePix",
}


class FormatReader(Protocol):
    """The functions that each format module defines."""

    def read_expression(self, source: Source, options: ReadOptions) -> Expression:
        """Read the matrix as written, or raise `NoValuesError`. Ids may be blank or repeated."""

    def read_sample_table(self, source: Source, options: ReadOptions) -> SampleTable:
        """Read the sample annotations."""


def detect_format(source: Source) -> str:
    """Return the name of the module that reads `source`. Raise `InputError` if none does."""
    magic_bytes = source.read_magic_bytes()
    for signature, problem in _UNSUPPORTED_SIGNATURES.items():
        if re.match(signature, magic_bytes):
            raise source.create_error(problem, code="unsupported_format")
    for name, signature in _BINARY_SIGNATURES.items():
        if re.match(signature, magic_bytes):
            return name
    with closing(source.iter_lines()) as lines:
        head = "\n".join(line[:_SNIFF_LINE_LENGTH] for _, line in islice(lines, _SNIFF_LINES))
    for pattern, scanner in _UNSUPPORTED_SCAN_SIGNATURES.items():
        if re.match(pattern, head):
            raise source.create_error(
                t"this is {scanner} file, the raw scan of one array. Normalise the scans first, "
                t"for example with limma's read.maimages, and pass the matrix.",
                code="unsupported_format",
            )
    matches = (name for name, pattern in _TEXT_SIGNATURES.items() if re.match(pattern, head))
    return next(matches, "delimited")


def load_format_reader(source: Source) -> FormatReader:
    """Import and return only the module that reads `source`."""
    return cast(FormatReader, import_module(f"{__name__}.{detect_format(source)}"))
