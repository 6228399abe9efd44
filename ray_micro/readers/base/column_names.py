"""Patterns that classify column names and identifier formats."""

import re
from collections.abc import Iterable
from functools import reduce
from operator import or_

from ray_micro.errors import InputError
from ray_micro.readers.base.redaction import format_cells, mark_if_numeric

_PUNCTUATION = re.compile(r"[\W_]+")
_MAX_NAME_LENGTH = 79


class NamePattern:
    """A regular expression that ``in`` matches against names after `normalize_name`."""

    def __init__(self, pattern: str) -> None:
        self.pattern = pattern  # Compiled on first use, as most commands need few patterns.

    def __or__(self, other: NamePattern) -> NamePattern:
        return NamePattern(f"{self.pattern}|{other.pattern}")

    def __contains__(self, name: str) -> bool:
        return (
            len(name) <= _MAX_NAME_LENGTH
            and re.fullmatch(self.pattern, normalize_name(name)) is not None
        )


def normalize_name(name: str) -> str:
    """Return the letters and digits of `name`, case-folded."""
    return _PUNCTUATION.sub("", name.casefold())


def normalize_value(text: str) -> str:
    """Return `text` case-folded and without whitespace."""
    return "".join(text.casefold().split())


def _build_annotation_pattern(pattern: str) -> NamePattern:
    """Extend `pattern` with the prefixes and suffixes that GEO, ArrayExpress and others add."""
    return NamePattern(
        rf"(characteristics|factorvalue|comment|meta(data)?|obs)?(ch\d)?({pattern})(ch\d)?"
    )


_ID = "(ids?|identifier|uuid|no|nr|num|number|code|barcode|name|key)"
_PERSON = "(patient|subject|donor|individual|participant|person|volunteer|case)s?"
_ANIMAL = "(mouse|animal|monkey|macaque)"
_AUTHORITY = "(hugo|hgnc|mgi|entrez|ensembl|ncbi|refseq|external|affy|ilmn)"
_FEATURE = "(genes?|probes?|probeset|transcript|feature|mirna|protein|cpg)"
GENE_ID = NamePattern(
    rf"({_AUTHORITY}{_FEATURE}?|{_FEATURE})(ids?|names?|symbols?|accession(number)?)?"
    r"|symbols?|accessionnumber|idref|trackingid|compositeelementref|targetid|tx(name|id)?"
)
SAMPLE_ID = NamePattern(
    r"(samples?|specimen|array|run|cell)(ids?|names?|barcode)?|geoaccession|barcode"
)
PATIENT = _build_annotation_pattern(
    rf"(sample|study|source|unique)?{_PERSON}|.*({_PERSON}|{_ANIMAL})(submitter|study)?{_ID}"
    rf"|(pt|pat|u?subj|sub|indiv|ind|rat){_ID}|subj|indiv|pid|mrn"
)
# A bare "mouse" may also be the header of a gene column, so it is not evidence for a layout.
PATIENT_OR_ANIMAL = PATIENT | _build_annotation_pattern(f"{_ANIMAL}|rat")
ENDS_IN_ID = _build_annotation_pattern(f".*{_ID}")
COHORT = "cohort"
_PROTOCOL_STEP = (
    "(seq|sequencing|rnaseq|library|extraction|processing|hyb|hybridi[sz]ation|array|sample|pcr)?"
)
_SITE_QUALIFIER = (
    "(study|clinical|trial|medical|recruit(ing|ment)|enroll?ment|seq|sequencing|processing"
    "|source|original|tissuesource)?"
)
SCAN_DATE = _build_annotation_pattern(
    r"(scan|run|hyb|hybridi[sz]ation|sequencing|processing)(date|day)|dateof(scan|run)"
)
BATCH_UNITS = (
    _build_annotation_pattern(
        rf"{_SITE_QUALIFIER}(cohort|study|dataset|series|gse|geoseries|project)({_ID}|accession)?"
    ),
    _build_annotation_pattern(
        rf"{_SITE_QUALIFIER}(site|cent(er|re)|lab|laboratory|institut(e|ion)|hospital|clinic){_ID}?"
        r"|collection(cent(er|re))"
    ),
    _build_annotation_pattern(rf"{_PROTOCOL_STEP}platform{_ID}?"),
    _build_annotation_pattern(rf".*batch({_ID}|date)?"),
    SCAN_DATE,
    _build_annotation_pattern(rf"{_PROTOCOL_STEP}(run|flowcell){_ID}?"),
    _build_annotation_pattern(
        rf"{_PROTOCOL_STEP}(plate|(bead)?chip|slide|lane){_ID}?|sentrix(id|barcode)"
    ),
)
"""Batch column names, from the coarsest unit to the finest."""
BATCH = reduce(or_, BATCH_UNITS)
GENERIC_ID = NamePattern(
    r"|x|ids?|names?|index|rowname?s?|rowid|unnamed0|identifier|accession|indexlevel0"
)
DESCRIPTION = NamePattern(r"(gene|prgene)?(description|desc|title|annotation)")
LABEL = NamePattern(r"labels?|class(es)?|classlabel")
TCGA_TISSUE = "tcga_tissue"
DESIGN = NamePattern(r"(split|fold|replicate)(id|no|number)?|tcgatissue")
CODE_CLASS = NamePattern(r"codeclass|classname")
GENE_ANNOTATION = NamePattern(
    r"chr|chrom|chromosome|seqnames?|(gene|tx|chrom)?(start|end|stop)(pos|position)?|strand"
    r"|(gene|exon|eff|effective|transcript)?(length|width)|pos|position|mapinfo|gc(content)?|gweight"
    r"|(gene)?biotype|genetype|locus|cytoband|basemean"
    r"|log2?(fc|foldchange)|(adj)?pval(ue)?|padj|fdr|total|sum|mean|average|median|sd|notes?"
)
DETECTION_CALL = NamePattern(r"(abs)?call\d*|.*detection(pval(ue)?)?\d*")
_ENDPOINT = (
    "(os|pfs|dfs|rfs|dss|efs|d?mfs|drfs|bcss|pfi|dfi|vital|death|relapse|recurrence|followup"
    "|(overall|.+free|.+specific)?surv(ival)?)"
)
SAMPLE_ANNOTATION = NamePattern(
    r"y|target|outcome|response|status|diagnosis|disease|condition|group|(sub)?type|phenotype"
    r"|treatment|stage|grade|age|sex|gender|time|event|cluster"
    rf"|{_ENDPOINT}(time|status|event|censor(ed)?)|(time|event|status){_ENDPOINT}"
    r"|[te]?(pfs|dfs|rfs|dmfs)|(overall)?survival|followup|ageat.+|.*(days|weeks|months|years|yrs)"
    r"|(days|weeks|months|years|time)(to|from|since|until).+"
)
_ID_COLUMN = GENE_ID | SAMPLE_ID | PATIENT | GENERIC_ID
_ANY_SAMPLE_ANNOTATION = LABEL | SAMPLE_ANNOTATION | DESIGN | BATCH | PATIENT_OR_ANIMAL | SAMPLE_ID
# A fast path: it excludes most gene ids several times faster than the patterns above.
_NUMBERED_GENE_ID = re.compile(r"[\w-]*\d(?<![cC][hH]\d)[A-Z]?|\d\w+_at")

SUMMARY = re.compile(r"(?i:(grand )?totals?|sum|mean|average)")
NON_GENE_ID = re.compile(
    r"|---|__(no_feature|ambiguous|too_low_aQual|not_aligned|alignment_not_unique)"
    rf"|N_(unmapped|multimapping|noFeature|ambiguous)|{SUMMARY.pattern}"
)
ACCESSION_FORMAT = re.compile(
    r"ENS[A-Z]*\d{11}.*|.+_[as]t|ILMN_\d+|cg\d{8}|A_\d\d_P\d+|[NX][MR]_\d+.*|hsa-.+"
)
GENE_ID_FORMAT = re.compile(rf"{ACCESSION_FORMAT.pattern}|(?i:gene|probe)[-_ ]?\d+.?")
SAMPLE_ID_FORMAT = re.compile(
    r"(GSM|[SED]R[RXS])\d+.*|(TCGA|TARGET|GTEX)[-.].+|(?i:.+\.(bam|cel)|(sample|patient)[-_ ]?\d+)"
)


def is_id_name(name: str) -> bool:
    """Return whether `name` is a conventional name for a column of ids."""
    return name in _ID_COLUMN


def is_sample_annotation(name: str) -> bool:
    """Return whether a column called `name` is a sample annotation, even if it is numeric."""
    return not _NUMBERED_GENE_ID.fullmatch(name) and name in _ANY_SAMPLE_ANNOTATION


def resolve_choice(name: str, choices: Iterable[str], option: str, kind: str = "column") -> str:
    """Return the item of `choices` that equals `name`, or else its unique case-insensitive match.

    Otherwise raise an `InputError` that names the `option` and the `kind` of choice.
    """
    choices = list(choices)
    if name in choices:
        return name
    matches = [choice for choice in choices if choice.casefold() == name.strip().casefold()]
    if len(matches) == 1:
        return matches[0]
    choice = mark_if_numeric(name)
    available = format_cells(choices, 30)
    remedy = t"Choose from: {available}." if choices else t"There are none to choose from."
    raise InputError(t"{option}: there is no {kind} '{choice}'. " + remedy, code="unknown_choice")


def deduplicate_names(names: Iterable[str]) -> list[str]:
    """Make `names` unique, using the 1-based position for empty and duplicate names.

    >>> deduplicate_names(["a", "", "a"])
    ['a', 'column 2', 'a (3)']
    """
    unique_names: dict[str, None] = {}
    for position, name in enumerate(names, 1):
        name = name or f"column {position}"
        while name in unique_names:
            name = f"{name} ({position})"
        unique_names[name] = None
    return list(unique_names)
