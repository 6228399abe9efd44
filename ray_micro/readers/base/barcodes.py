"""TCGA, TARGET and GTEx barcodes, which encode the patient that a sample came from."""

import re
from typing import NamedTuple

TCGA_SAMPLE_PATTERN = r"TCGA\W\w\w\W\w{4}\W\d\d"


def _build_patient_pattern(separator: str, character: str) -> str:
    """Return the regular expression for the patient prefix of a TCGA or TARGET barcode."""
    return (
        rf"(?i:TCGA{separator}{character}{{2}}{separator}{character}{{4}}"
        rf"|TARGET{separator}\d\d{separator}{character}{{6}})"
    )


# A whole sample id, in which any punctuation separates the fields.
_SAMPLE_BARCODE = re.compile(
    rf"(?P<vial>(?P<sample>(?P<patient>{_build_patient_pattern(r'\W', r'\w')})"
    r"(?:\W(?P<sample_type>\d\d))?)[A-Z]?)(?!\w)",
    re.IGNORECASE,
)
# A barcode inside other text, such as a file name, where an underscore is a separator too.
_EMBEDDED_PATIENT = re.compile(
    rf"{_build_patient_pattern('[-._]', r'[a-z\d]')}(?![A-Za-z\d])"
    r"|GTEX[-._](?:[A-Z\d]{4,5}(?=[-._]\d{4})|(?=[A-Z]*\d)[A-Z\d]{4,5}(?![A-Za-z\d]))"
)


class Barcode(NamedTuple):
    """The prefixes of a TCGA or TARGET barcode, any of which a sample table may use as its id.

    `sample_type` is the two-digit code, or None if the barcode ends after the patient.
    """

    vial: str
    sample: str
    patient: str
    sample_type: str | None

    @property
    def tissue(self) -> str | None:
        """``normal`` for sample types 10 to 19, ``tumour`` for others, or None without a type."""
        if self.sample_type is None:
            return None
        return "normal" if "10" <= self.sample_type < "20" else "tumour"


def parse_barcode(text: str) -> Barcode | None:
    """Parse the TCGA or TARGET barcode that `text` starts with, if any.

    >>> tuple(parse_barcode("TCGA-AA-0001-11A-11R"))
    ('TCGA-AA-0001-11A', 'TCGA-AA-0001-11', 'TCGA-AA-0001', '11')
    """
    match = _SAMPLE_BARCODE.match(text)
    return Barcode(**match.groupdict()) if match else None


def find_patient_barcode(text: str) -> str | None:
    """Return the first patient barcode in `text`, in upper case with hyphens, if any.

    >>> find_patient_barcode("run1/tcga_aa_0001_01A.bam")
    'TCGA-AA-0001'
    """
    match = _EMBEDDED_PATIENT.search(text)
    return re.sub("[._]", "-", match[0]).upper() if match else None
