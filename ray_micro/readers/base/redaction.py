"""Mark file contents that an error quotes as `Sensitive` if they may be expression values."""

import re
from collections.abc import Iterable

from ray_micro.messages import Sensitive, format_truncated_list

# A decimal number anywhere, a number after a delimiter that was not split, or only a number.
_NUMERIC = re.compile(r"(?<![\w.])\d+\.\d+|[;\t][+-]?\d|^[+-]?[\d.,]*\d([eE][+-]?\d+)?$")


def mark_if_numeric(text: str) -> str | Sensitive:
    """Return `text`, wrapped in `Sensitive` if it may be or contain a measurement."""
    return Sensitive(text) if _NUMERIC.search(text) else text


def format_cells(texts: Iterable[str], limit: int = 5) -> str | Sensitive:
    """List the first `limit` of `texts`, as `Sensitive` if any listed text is numeric.

    A row of values that was parsed as identifiers is thus redacted, and real identifiers are not.

    >>> format_cells(["S1", "S1.2"]), format_cells(["S1", "7.25"])
    ('S1, S1.2', Sensitive(value='S1, 7.25'))
    """
    cells = list(texts)
    listing = format_truncated_list(cells, limit)
    return Sensitive(listing) if any(map(_NUMERIC.search, cells[:limit])) else listing
