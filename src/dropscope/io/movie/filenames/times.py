"""Parsing of the durations and dates in file names."""

import re
from contextlib import suppress
from datetime import UTC, datetime

from dropscope.io.units import convert_to_seconds

_DURATION = re.compile(r"(\d+(?:\.\d+)?) ?([a-z]+)", re.IGNORECASE)


def parse_time_s(text: str) -> float | None:
    """Convert a duration, or a date in Incucyte's format, to seconds. Any other date gives None.

    Parameters
    ----------
    text
        Such as 90min, 01d08h30m or 2025y03m15d_10h30m.
    """
    with suppress(ValueError):
        return datetime.strptime(text, "%Yy%mm%dd_%Hh%Mm").replace(tzinfo=UTC).timestamp()
    terms = [(float(value), convert_to_seconds(1, unit)) for value, unit in _DURATION.findall(text)]
    if _DURATION.sub("", text).strip("-_ ") or not all(factor for _, factor in terms):
        return None
    return sum(value * (factor or 0) for value, factor in terms) if terms else None
