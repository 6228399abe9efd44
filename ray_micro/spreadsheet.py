"""Escape and unescape table cells, to prevent formula injection in spreadsheets."""

import re

# A formula prefix and more text, unless the cell is just a signed number. Text that already starts
# with apostrophes gets one more, so that unescaping is the exact inverse.
_FORMULA = re.compile(r"'*\s*(?![+-]\d+(\.\d*)?\Z)[=+@-].", re.DOTALL)


def escape_formula(text: str) -> str:
    """Prefix `text` with an apostrophe if a spreadsheet would evaluate it as a formula.

    >>> [escape_formula(text) for text in ("=1+1", "ER-", "-", "-1")]
    ["'=1+1", 'ER-', '-', '-1']
    """
    return f"'{text}" if _FORMULA.match(text) else text


def unescape_formula(text: str) -> str:
    """Remove from `text` the apostrophe that `escape_formula` added.

    >>> [unescape_formula(text) for text in ("'=1+1", "'ALL'")]
    ['=1+1', "'ALL'"]
    """
    return text[1:] if text[:1] == "'" and _FORMULA.match(text, 1) else text
