"""Conversion of the lengths and durations in file metadata to micrometres and seconds."""

import math

MILLISECONDS_PER_SECOND = 1000

_MICROMETRES_PER_UNIT = {
    **dict.fromkeys(["nm", "nanometer", "nanometre"], 1e-3),
    **dict.fromkeys(["um", "µm", "μm", "\\u00b5m", "micron", "micrometer", "micrometre"], 1.0),
    **dict.fromkeys(["mm", "millimeter", "millimetre"], 1e3),
    **dict.fromkeys(["cm", "centimeter", "centimetre"], 1e4),
    **dict.fromkeys(["m", "meter", "metre"], 1e6),
}
_SECONDS_PER_UNIT = {
    **dict.fromkeys(["us", "µs", "μs", "microsecond"], 1e-6),
    **dict.fromkeys(["ms", "msec", "millisecond"], 1e-3),
    **dict.fromkeys(["s", "sec", "second"], 1.0),
    **dict.fromkeys(["m", "min", "minute"], 60.0),
    **dict.fromkeys(["h", "hr", "hour"], 3600.0),
    **dict.fromkeys(["d", "day"], 86400.0),
}


def convert_to_micrometres(value: float | str | None, unit: str | None) -> float | None:
    """Convert a length to micrometres; return None if it is missing, not positive or in an unknown unit.

    Parameters
    ----------
    value
        Length, as a number or as text.
    unit
        Name or symbol of the unit, in any case, singular or plural.
    """
    return _convert_unit(value, unit, _MICROMETRES_PER_UNIT)


def convert_to_seconds(value: float | str | None, unit: str | None) -> float | None:
    """Convert a duration to seconds; return None if it is missing, not positive or in an unknown unit.

    Parameters
    ----------
    value
        Duration, as a number or as text.
    unit
        Name or symbol of the unit, in any case, singular or plural.
    """
    return _convert_unit(value, unit, _SECONDS_PER_UNIT)


def _convert_unit(value: float | str | None, unit: str | None, factors: dict[str, float]) -> float | None:
    unit = (unit or "").strip().lower()
    result = float(value or 0) * factors.get(unit, factors.get(unit.removesuffix("s"), 0))
    return result if 0 < result < math.inf else None
