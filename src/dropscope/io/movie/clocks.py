"""Times of a movie that has one file for each time point.

A file's timestamps count from the start of its own acquisition. They are comparable between files only if the starts
are known, or if the files come from one acquisition.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from dropscope.core.types import FloatArray
from dropscope.io.movie.source import Source

MIN_UNDATED_INTERVAL_S = 10
MIN_UNDATED_FILE_COUNT = 3
"""The delay of an acquisition's first image does not grow by `MIN_UNDATED_INTERVAL_S` with each of this many files."""

_DAYLIGHT_SAVING_SHIFT_S = 3600
_DAYLIGHT_SAVING_MONTHS = (3, 4, 9, 10, 11)
_SUNDAY = 6
_SPACE_BEFORE_ZONE = re.compile(r" (?=[+-]\d)")
_INTERVAL_TOLERANCE = 0.05


class FileClock(NamedTuple):
    """What one file states about its time."""

    elapsed_s: float
    """NaN if unknown."""
    start: datetime | None
    acquisition_frame: int


def parse_date(text: str | None) -> datetime | None:
    """Parse an ISO 8601 date and time, with its time zone if it has one; return None for any other text.

    Parameters
    ----------
    text
        Such as 2025-01-02T10:30:00+01:00, 2025-01-02 10:30:00 -0700 or 20250102 10:30:00.000.
    """
    with suppress(ValueError):
        return datetime.fromisoformat(_SPACE_BEFORE_ZONE.sub("", (text or "").removesuffix(" -").strip()))
    return None


def get_file_clock(source: Source, position: int) -> FileClock | None:
    """Get the time of a file's first frame, or None if the file states nothing about it.

    Parameters
    ----------
    source
        Open file.
    position
        Index of the stage position within the file.
    """
    elapsed_s = float(next(iter(source.times_s(position)), np.nan))
    if np.isnan(elapsed_s) and source.start_time is None:
        return None
    return FileClock(elapsed_s, source.start_time, source.acquisition_frame)


def align_file_clocks(file_clocks: Sequence[FileClock | None]) -> FloatArray | None:
    """Put the times of consecutive files on one clock.

    Parameters
    ----------
    file_clocks
        One for each frame.

    Returns
    -------
    FloatArray | None
        Seconds from any origin, shape (frames,), or None if the files have no common clock.
    """
    clocks = [clock for clock in file_clocks if clock]
    if not clocks or len(clocks) < len(file_clocks):
        return None
    elapsed_s = np.array([clock.elapsed_s for clock in clocks])
    frames = np.array([clock.acquisition_frame for clock in clocks])
    starts = [clock.start for clock in clocks if clock.start]
    if len(clocks) > 1 and (np.diff(frames) > 0).all():
        times_s = elapsed_s
    elif len(starts) == len(clocks):
        times_s = convert_to_timestamps(starts)
        # A program that splits an acquisition may give each file both its own date and its original elapsed time.
        if not np.allclose(np.diff(elapsed_s), np.diff(times_s), rtol=_INTERVAL_TOLERANCE):
            times_s += np.nan_to_num(elapsed_s)
    elif len(clocks) >= MIN_UNDATED_FILE_COUNT and (np.diff(elapsed_s) >= MIN_UNDATED_INTERVAL_S).all():
        times_s = elapsed_s
    else:
        return None
    return times_s if (np.diff(times_s) > 0).all() else None


def convert_to_timestamps(dates: Sequence[datetime]) -> FloatArray:
    """Convert dates to seconds. Among regular local times, a change of daylight saving time is undone.

    Parameters
    ----------
    dates
        Consecutive times. Those with no time zone are local.
    """
    timestamps = np.array([date.replace(tzinfo=date.tzinfo or UTC).timestamp() for date in dates])
    steps = np.diff(timestamps)
    interval_s = np.median(steps) if len(steps) > 2 else np.nan
    tolerance_s = _INTERVAL_TOLERANCE * min(interval_s, _DAYLIGHT_SAVING_SHIFT_S)
    for index, (earlier, later) in enumerate(pairwise(dates)):
        is_change_day = any(
            date.weekday() == _SUNDAY and date.month in _DAYLIGHT_SAVING_MONTHS for date in (earlier, later)
        )
        excess_s = steps[index] - interval_s
        if later.tzinfo is None and is_change_day and abs(abs(excess_s) - _DAYLIGHT_SAVING_SHIFT_S) < tolerance_s:
            timestamps[index + 1 :] -= np.sign(excess_s) * _DAYLIGHT_SAVING_SHIFT_S
    return timestamps
