"""Formatting of numbers and lists for messages and reports."""

from collections.abc import Sequence
from decimal import Decimal

MAX_LISTED_ITEMS = 6


def format_list(items: Sequence[str], max_count: int = MAX_LISTED_ITEMS) -> str:
    """Join items as "a, b and c".

    Parameters
    ----------
    items
        Words or phrases, in order.
    max_count
        Of a longer list, the remainder is only counted.
    """
    if len(items) > max_count:
        shown_count = max_count - 1
        items = [*items[:shown_count], f"{len(items) - shown_count:,} more"]
    if len(items) < 2:
        return "".join(items)
    return f"{', '.join(items[:-1])} and {items[-1]}"


def format_number(value: float) -> str:
    """Format a number with three significant digits, or all of its integer digits, and never with an exponent.

    Parameters
    ----------
    value
        A finite number.
    """
    return f"{Decimal(f'{value:.3g}'):f}" if abs(value) < 100 else f"{value:,.0f}"


def format_percent(fraction: float) -> str:
    """Format a fraction as a percentage that reads 0% or 100% only if it is exactly that.

    Parameters
    ----------
    fraction
        From 0 to 1.
    """
    if 0 < fraction < 0.001:
        return "<0.1%"
    if 0.999 < fraction < 1:
        return ">99.9%"
    decimal_count = 0 if 0.1 < fraction < 0.89 else 1
    return f"{fraction:.{decimal_count}%}".replace(".0%", "%")
