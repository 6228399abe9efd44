"""Match sample ids that two files spell differently."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence

from ray_micro.readers.base.barcodes import TCGA_SAMPLE_PATTERN
from ray_micro.readers.base.quantifiers import MAX_FILE_NAME_LENGTH, get_sample_stem

_FILE_SUFFIX = re.compile(
    r"([._-]?Aligned.*|([._](sorted|sort|dedup|markdup))*)\.(bam|sam|cram)$"
    r"|\.(cel|txt|counts?|htseq)(\.gz)?$",
    re.IGNORECASE,
)
_ACCESSION = re.compile(rf"(GSM|[SED]RR)\d+(?=[_. ])|{TCGA_SAMPLE_PATTERN}")


def normalize_sample_id(sample_id: str) -> str:
    """Return a key for `sample_id` that ignores letter case, punctuation and R's renaming."""
    return re.sub(r"[\W_]", ".", _to_r_name(sample_id)).casefold()


def _to_r_name(sample_id: str) -> str:
    """Convert `sample_id` as R's ``make.names`` does."""
    has_valid_start = re.match(r"[^\W\d_]|\.(?!\d)", sample_id)
    return re.sub(r"[^\w.]", ".", sample_id if has_valid_start else f"X{sample_id}")


def _normalize_file_name(sample_id: str) -> str:
    """Normalize `sample_id`, reduced to its sample stem or parent directory if it is a path."""
    *directories, file_name = re.split(r"[/\\]", sample_id)
    if "." in file_name:
        stripped_name, suffix_count = _FILE_SUFFIX.subn("", file_name[:MAX_FILE_NAME_LENGTH])
        stem = get_sample_stem(stripped_name if suffix_count else file_name)
        if stem != file_name:
            return normalize_sample_id(stem or "".join(directories[-1:]) or file_name)
    return normalize_sample_id(sample_id)


def _normalize_accession(sample_id: str) -> str:
    """Normalize `sample_id`, truncated after a leading accession or TCGA sample type."""
    match = _ACCESSION.match(sample_id)
    return normalize_sample_id(match[0] if match else sample_id)


_KEY_FUNCTIONS: tuple[Callable[[str], str], ...] = (
    str,
    _to_r_name,
    normalize_sample_id,
    _normalize_file_name,
    _normalize_accession,
)


def pair_ids(left_ids: Sequence[str], right_ids: Sequence[str]) -> dict[str, str]:
    """Map `left_ids` to `right_ids` one to one: exactly, then by increasingly lenient keys.

    >>> pair_ids(["X1A.2", "s3", "/data/S4.bam", "S5"], ["S4", "S3", "1A-2"])
    {'X1A.2': '1A-2', 's3': 'S3', '/data/S4.bam': 'S4'}
    """
    pairs: dict[str, str] = {}
    unmatched_left = dict.fromkeys(filter(None, left_ids))
    unmatched_right = dict.fromkeys(filter(None, right_ids))
    for compute_key in _KEY_FUNCTIONS:
        if not (unmatched_left and unmatched_right):
            break
        right_by_key = _index_by_unique_key(unmatched_right, compute_key)
        for key, left_id in _index_by_unique_key(unmatched_left, compute_key).items():
            if key in right_by_key:
                pairs[left_id] = right_by_key[key]
                del unmatched_left[left_id], unmatched_right[right_by_key[key]]
    return pairs


def _index_by_unique_key(ids: Collection[str], compute_key: Callable[[str], str]) -> dict[str, str]:
    keys = list(map(compute_key, ids))
    counts = Counter(keys)
    return {key: sample_id for key, sample_id in zip(keys, ids, strict=True) if counts[key] == 1}
