"""Movement in each frame interval: by the earth mover's distance, which needs no tracks, and along tracks."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from dropscope.core.parallel import map_in_threads
from dropscope.core.types import FloatArray
from dropscope.tracks.earth_mover import earth_movers_distance
from dropscope.tracks.rows import find_previous_rows, group_rows_by_position

INPUT_COLUMNS = ("position", "frame", "x", "y", "radius", "track")
MEASURED_COLUMNS = ("emd", "linked_share", "median_diameters", "p90_diameters", "median_um", "p90_um")
MAX_EMD_BY_CLASS = {"small": 1, "medium": 2, "large": np.inf}
"""In median radii."""


def compute_movement(table: pd.DataFrame, pixel_size_um: float | None = None) -> pd.DataFrame:
    """Measure the movement in each interval of each position.

    Parameters
    ----------
    table
        Columns frame, x and y, and optionally position, radius and track.
    pixel_size_um
        Micrometres per unit of x and y.

    Returns
    -------
    pd.DataFrame
        One row per position and interval, listed under the later frame. `emd` is in median radii, `movie_emd` is its
        median over the position, and the `_class` columns classify both. The rest describe the tracked steps.
    """
    table = table[[name for name in table if name in INPUT_COLUMNS]]  # Slicing costs time for each column.
    intervals = [
        {"position": position, **interval}
        for position, rows in group_rows_by_position(table).items()
        for interval in _measure_intervals(table.iloc[rows], pixel_size_um or np.nan)
    ]
    result = pd.DataFrame(intervals, columns=["position", "frame", *MEASURED_COLUMNS])
    result = result.astype(dict.fromkeys(MEASURED_COLUMNS, float))
    result.insert(3, "emd_class", _classify_movement(result.emd))
    result.insert(4, "movie_emd", result.groupby("position", dropna=False).emd.transform("median"))
    result.insert(5, "movie_class", _classify_movement(result.movie_emd))
    return result


def _measure_intervals(table: pd.DataFrame, pixel_size_um: float) -> Iterator[dict[str, float]]:
    xy = table[["x", "y"]].to_numpy(float)
    frame = table.frame.to_numpy()
    previous_row = find_previous_rows(table) if "track" in table else np.full(len(table), -1)
    step_lengths = np.linalg.norm(xy - xy[previous_row], axis=1)
    rows_by_frame = list(table.groupby(frame).indices.values())
    radius = _estimate_radius(table, xy[rows_by_frame[0]])
    bounds = np.column_stack([xy.min(axis=0), xy.max(axis=0)])
    frame_pairs = list(pairwise(rows_by_frame))
    distances = map_in_threads(lambda pair: earth_movers_distance(xy[pair[0]], xy[pair[1]], bounds), frame_pairs)
    for (before, after), distance in zip(frame_pairs, distances, strict=True):
        is_linked = (previous_row[after] >= 0) & (frame[previous_row[after]] == frame[before[0]])
        median, p90 = np.quantile(step_lengths[after[is_linked]], [0.5, 0.9]) if is_linked.any() else (np.nan, np.nan)
        yield {
            "frame": frame[after[0]],
            "emd": distance / radius,
            "linked_share": is_linked.mean(),
            "median_diameters": median / (2 * radius),
            "p90_diameters": p90 / (2 * radius),
            "median_um": median * pixel_size_um,
            "p90_um": p90 * pixel_size_um,
        }


def _classify_movement(emd: pd.Series) -> pd.Series:
    return pd.cut(emd, [-1, *MAX_EMD_BY_CLASS.values()], labels=list(MAX_EMD_BY_CLASS)).astype("string")


def _estimate_radius(table: pd.DataFrame, xy: FloatArray) -> float:
    """Take the median radius or, without one, half the median nearest-neighbour distance in `xy`."""
    if "radius" in table and (table.radius > 0).any():
        return float(table.radius[table.radius > 0].median())
    radius = np.median(KDTree(xy).query(xy, [2])[0]) / 2
    return float(radius) if 0 < radius < np.inf else np.nan
