"""Formats numbers for display. None and NaN are shown as ``n/a``."""

import math
from collections.abc import Callable, Iterable

NOT_AVAILABLE = "n/a"
MIN_DISPLAYED_P_VALUE = 1e-99
MIN_FIXED_POINT_P_VALUE = 0.0001


def format_percent(fraction: float | None) -> str:
    """Format `fraction` as a percentage. A value below 1 is never rounded up to 100%.

    >>> format_percent(0.99996), format_percent(1), format_percent(None)
    ('99.9%', '100.0%', 'n/a')
    """
    if fraction is None:
        return NOT_AVAILABLE
    return f"{min(fraction, 0.999) if fraction < 1 else fraction:.1%}"


def format_interval(
    interval: tuple[float, float] | None, format_value: Callable[[float], str] = format_percent
) -> str:
    """Format both limits of `interval` with `format_value`, with at most one percent sign.

    >>> format_interval((0.5, 0.75)), format_interval((0.5, 0.75), format_decimal)
    ('50.0 to 75.0%', '0.500 to 0.750')
    """
    if interval is None:
        return NOT_AVAILABLE
    low, high = interval
    return f"{format_value(low).removesuffix('%')} to {format_value(high)}"


def format_difference(
    value: float, interval: tuple[float, float], format_metric: Callable[[float], str]
) -> str:
    """Format a difference and its CI, in percentage points if `format_metric` gives percentages.

    >>> format_difference(0.05, (-0.01, 0.11), format_percent)
    '+5.0 points (95% CI -1.0 to +11.0)'
    """
    low, high = interval
    if format_metric(1).endswith("%"):
        return f"{100 * value:+z.1f} points (95% CI {100 * low:+.1f} to {100 * high:+.1f})"
    return f"{value:+z.3f} (95% CI {low:+.3f} to {high:+.3f})"


def format_decimal(value: float | None) -> str:
    """Format `value` with three decimals."""
    return NOT_AVAILABLE if value is None else f"{value:.3f}"


def format_signed(value: float) -> str:
    """Format `value` with its sign and two decimals."""
    return NOT_AVAILABLE if math.isnan(value) else f"{value:+.2f}"


def format_mean_count(count: float) -> str:
    """Format a sample `count`, which is fractional if it is a mean over repeats."""
    if count > 0 and round(count, 1) == 0:
        return "<0.1"
    return f"{count:,.1f}".removesuffix(".0")


def format_count(count: int, noun: str) -> str:
    """Format `count` followed by `noun`, which is pluralised unless `count` is 1.

    >>> format_count(1, "gene"), format_count(1200, "gene"), format_count(2, "class")
    ('1 gene', '1,200 genes', '2 classes')
    """
    if count != 1:
        noun += "es" if noun.endswith(("s", "ch")) else "s"
    return f"{count:,} {noun}"


def format_p_value(value: float) -> str:
    """Format a p-value or a false discovery rate for a table cell.

    >>> format_p_value(0.0234), format_p_value(3.1e-9), format_p_value(0.0)
    ('0.023', '3e-09', '<1e-99')
    """
    if math.isnan(value):
        return NOT_AVAILABLE
    if value < MIN_DISPLAYED_P_VALUE:
        return f"<{MIN_DISPLAYED_P_VALUE:g}"
    return f"{value:.2g}" if value >= MIN_FIXED_POINT_P_VALUE else f"{value:.0e}"


def format_significance(p_value: float) -> str:
    """Format `p_value` for a sentence.

    >>> format_significance(0.0234), format_significance(3.1e-9)
    ('p = 0.023', 'p < 0.001')
    """
    limit = 0.001
    return f"p < {limit}" if p_value < limit else f"p = {p_value:.2g}"


def join_with_and(items: Iterable[str]) -> str:
    """Join one or more `items` with commas, and with "and" before the last."""
    *leading, last = items
    return f"{', '.join(leading)} and {last}" if leading else last
