"""Derivation of frame indices, counted from 0, from the columns that other programs write."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from dropscope.io.tables.columns import ColumnHeader

_TIME_ALIASES = ("t", "time")


def convert_to_frames(values: pd.Series, header: ColumnHeader, table: pd.DataFrame) -> tuple[pd.Series, str]:
    """Convert the column that stands for `frame`.

    Parameters
    ----------
    values
        The column's numbers.
    header
        Its header.
    table
        The whole table, whose other headers identify the program that wrote it.

    Returns
    -------
    frames : pandas.Series
        Frame indices.
    method : str
        A clause that describes the conversion, or an empty string if there was none.
    """
    if _is_counted_from_one(header, table.columns) and values.min() >= 1:
        return values - 1, ", less 1"
    # Without a unit, integers are frames under "t", but under "time" only if they count in ones.
    is_counter = (values.dropna() % 1 == 0).all() and (header.name == "t" or _estimate_interval(values) == 1)
    if header.is_time or (header.name in _TIME_ALIASES and not is_counter):
        positions = table.get("position", np.zeros(len(table)))
        return values.groupby(positions, dropna=False).transform(_count_intervals), ", in steps of its typical interval"
    return values, ""


def _is_counted_from_one(header: ColumnHeader, headers: Iterable[str]) -> bool:
    """ImageJ's Slice and CellProfiler's ImageNumber start at 1. FastTrack's imageNumber starts at 0."""
    is_cellprofiler = any(text == "ObjectNumber" or text.startswith("Location_Center") for text in headers)
    return header.name == "slice" or (header.name == "imagenumber" and is_cellprofiler)


def _estimate_interval(times: pd.Series) -> float:
    """Estimate the frame interval as the lower median step, which skipped frames do not lengthen."""
    steps = np.diff(np.unique(times.dropna()))
    return float(np.quantile(steps, 0.5, method="lower")) if len(steps) else 1.0


def _count_intervals(times: pd.Series) -> pd.Series:
    """Assign frames to times. Each step is rounded separately, so that jitter does not accumulate."""
    distinct = np.unique(times.dropna())
    steps = np.round(np.diff(distinct, prepend=distinct[:1]) / _estimate_interval(times))
    steps[1:] = steps[1:].clip(min=1)
    return times.map(dict(zip(distinct, steps.cumsum(), strict=True)))
