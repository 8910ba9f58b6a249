"""Reshaping of a long track table into a wide table, a list of links or napari's arrays."""

from typing import Any

import numpy as np
import pandas as pd

from dropscope.core.errors import DropscopeError
from dropscope.core.types import IntArray

MAX_WIDE_CELLS = 100_000_000


def get_track_keys(table: pd.DataFrame) -> list[str]:
    """Get the names of the columns that identify a track.

    Parameters
    ----------
    table
        Track table with one row per object per frame.
    """
    return [name for name in ("position", "track") if name in table]


def select_numeric_columns(table: pd.DataFrame) -> pd.DataFrame:
    """Select the numeric and Boolean columns, as floats.

    Parameters
    ----------
    table
        Any table.
    """
    return table[[name for name in table if table[name].dtype.kind in "biuf"]].astype(float)


def get_global_track_ids(table: pd.DataFrame) -> IntArray:
    """Get a track ID for each row, renumbering unless the IDs are 32-bit integers and unique across positions.

    Parameters
    ----------
    table
        Track table with one row per object per frame.
    """
    new_ids = table.groupby(get_track_keys(table), dropna=False).ngroup()
    has_int32_ids = table.track.dtype.kind in "iu" and table.track.between(0, np.iinfo(np.int32).max).all()
    return (table.track if has_int32_ids and table.track.nunique() == new_ids.nunique() else new_ids).to_numpy(np.int64)


def list_links(table: pd.DataFrame) -> IntArray:
    """List the links between consecutive rows of each track.

    Parameters
    ----------
    table
        Track table with one row per object per frame.

    Returns
    -------
    IntArray
        Row indices of the earlier and the later object, shape (links, 2), sorted by track and frame.
    """
    track = get_global_track_ids(table)
    order = np.lexsort((table.frame, track))
    link_rows = np.column_stack([order[:-1], order[1:]])
    return link_rows[track[link_rows[:, 0]] == track[link_rows[:, 1]]]


def pivot_wide(table: pd.DataFrame) -> pd.DataFrame:
    """Pivot to one row per track, with a column `<name>_t<frame>` for each measurement in each frame.

    Parameters
    ----------
    table
        Track table with one row per object per frame.
    """
    keys = get_track_keys(table)
    tracks = table.groupby(keys)
    frames, frame_index = np.unique(table.frame, return_inverse=True)
    cell_count = tracks.ngroups * len(frames) * table.shape[1]
    if cell_count > MAX_WIDE_CELLS:
        raise DropscopeError(f"The wide table would have {cell_count:,} cells, nearly all empty. Export the long one.")
    # Column by column, so that the result is the only large allocation.
    rows = np.full((len(frames), tracks.ngroups), -1, np.int32)
    rows[frame_index, tracks.ngroup()] = np.arange(len(table))
    columns = dict(tracks.size().index.to_frame(index=False).items())
    for name in table.columns.drop([*keys, "frame"]):
        values = table[name].convert_dtypes() if table[name].dtype.kind in "biu" else table[name]
        for frame, frame_rows in zip(frames, rows, strict=True):
            columns[f"{name}_t{frame}"] = values.array.take(frame_rows, allow_fill=True)
    return pd.DataFrame(columns, copy=False)


def join_track_results(table: pd.DataFrame, per_track: pd.DataFrame) -> pd.DataFrame:
    """Add each track's results to its rows. A name that `table` already has gets the prefix `track_`.

    Parameters
    ----------
    table
        A long or wide table.
    per_track
        One row per track.
    """
    keys = get_track_keys(table)
    repeated = per_track.columns.intersection(table.columns).drop(keys)
    return table.merge(per_track.rename(columns={name: f"track_{name}" for name in repeated}), "left", keys)


def compute_depth_px(table: pd.DataFrame, pixel_size_um: float | None) -> pd.Series | None:
    """Get the depth in pixels from `z` or `z_um`, or return None if the table has neither.

    Viewers need a coordinate in every row, so missing depths are filled forward, then backward within the track, and
    otherwise with 0.

    Parameters
    ----------
    table
        Track table with one row per object per frame.
    pixel_size_um
        Pixel size in micrometres, or None if unknown.
    """
    if "z" in table and table.z.dtype.kind in "iuf":
        depth = table.z
    elif "z_um" not in table or table.z_um.isna().all():
        return None
    elif pixel_size_um:
        depth = table.z_um / pixel_size_um
    else:
        raise DropscopeError("The table has depths in um and positions in pixels. Set `pixel_size_um` to convert them.")
    depth = depth.iloc[np.argsort(table.frame, kind="stable")]
    track = pd.Series(get_global_track_ids(table), table.index)
    return depth.groupby(track).ffill().groupby(track).bfill().fillna(0).reindex(table.index)


def build_napari_layer(table: pd.DataFrame, pixel_size_um: float | None = None) -> dict[str, Any]:
    """Build the arguments of napari's Tracks layer, sorted by track and frame.

    Parameters
    ----------
    table
        Track table with one row per object per frame.
    pixel_size_um
        Pixel size in micrometres, or None if unknown.

    Returns
    -------
    dict[str, Any]
        `data`, with the columns track, frame, (z,) y and x in pixels, and `features`.
    """
    track = get_global_track_ids(table)
    depth = compute_depth_px(table, pixel_size_um)
    coordinates = [table.y, table.x] if depth is None else [depth, table.y, table.x]
    data = np.column_stack([track, table.frame, *coordinates])
    order = np.lexsort((table.frame, track))
    return {
        "data": data[order].astype(float),
        "features": select_numeric_columns(table).iloc[order].reset_index(drop=True),
    }
