"""Reading of tracks from FastTrack, TrackMate or any table with frame, x, y and track columns."""

from pathlib import Path

import numpy as np
import pandas as pd

from dropscope.core.errors import DropscopeError
from dropscope.core.types import IntArray
from dropscope.io.tables.columns import LENGTH_COLUMNS, LENGTH_UNIT_COLUMN, PIXEL_UNITS
from dropscope.io.tables.files import TableSource, describe_table, read_table
from dropscope.io.tables.trackmate import read_trackmate
from dropscope.io.units import convert_to_micrometres


def read_tracks(source: TableSource, pixel_size_um: float | None = None, unit: str | None = None) -> pd.DataFrame:
    """Read tracks and convert their lengths to pixels.

    Parameters
    ----------
    source
        Path of a table or of a TrackMate XML file, or a DataFrame.
    pixel_size_um
        Pixel size in micrometres, needed if lengths are not in pixels. A TrackMate session's own takes precedence.
    unit
        Unit of x and y if the file states none. The default is pixels.

    Returns
    -------
    pd.DataFrame
        All columns of the table, with frame, x, y and an integer track that has at most one row per frame. A z
        coordinate is also given as `z_um` if the pixel size is known.
        `attrs["pixel_size_um"]` is the pixel size.
    """
    label = describe_table(source)
    if not isinstance(source, pd.DataFrame) and Path(source).suffix.lower() == ".xml":
        source, session_pixel_size_um = read_trackmate(Path(source))
        pixel_size_um = session_pixel_size_um or pixel_size_um
    try:
        table = read_table(source, ("frame", "x", "y", "track"), ("z",), any_unit=True)
    except DropscopeError as error:
        raise DropscopeError(str(error).replace("The table", label)) from None
    unit = table.attrs["units"].get("x") or unit or ""
    if unit.lower() not in PIXEL_UNITS:
        if not (factor := convert_to_micrometres(1, unit)):
            raise DropscopeError(f"{label} gives positions in '{unit}', which is not a known unit of length.")
        if not pixel_size_um:
            raise DropscopeError(
                f"{label} gives positions in {unit}. Give the movie's pixel size with `pixel_size_um`."
            )
        lengths = table.columns.intersection(LENGTH_COLUMNS)
        table[lengths] = table[lengths] * (factor / pixel_size_um)
    table = table.drop(columns=LENGTH_UNIT_COLUMN, errors="ignore")
    if "z" in table and "z_um" not in table and pixel_size_um:
        table["z_um"] = table.z * pixel_size_um
    track_ids = _assign_track_ids(table)
    if "track_name" not in table and table.track.dtype.kind not in "iuf":
        table["track_name"] = table.track
    table["track"] = track_ids
    table.attrs = {"pixel_size_um": pixel_size_um}
    return table


def _assign_track_ids(table: pd.DataFrame) -> IntArray:
    """Assign integer track IDs. A row with no track, or in the same frame as another of its track, gets a new ID.

    A table does not identify the daughters after a division, so the mother's track ends there and these rows are left
    unlinked. Once one daughter remains, it continues under a new ID.
    """
    track = table.track.where(~table.track.isin(["None", "", -1]))
    track_ids = pd.to_numeric(track, errors="coerce")
    if track_ids.count() < track.count() or (track_ids.dropna() % 1).any():
        track_ids = pd.Series(track.factorize()[0]).where(track.notna())
    rows = pd.DataFrame({"position": table.get("position", 0), "track": track_ids, "frame": table.frame})
    is_singleton = track_ids.isna() | rows.duplicated(keep=False)
    rows = rows.assign(is_singleton=is_singleton).sort_values("frame", kind="stable")
    rows["generation"] = rows.groupby(["position", "track"], dropna=False).is_singleton.cumsum()
    rows["singleton_row"] = np.where(rows.is_singleton, rows.index, -1)
    renumbered = rows[rows.generation > 0].sort_index()
    new_ids = renumbered.groupby(
        ["position", "track", "generation", "singleton_row"], dropna=False, sort=False
    ).ngroup()
    unique_ids = track_ids.fillna(-1).to_numpy(np.int64, copy=True)
    unique_ids[new_ids.index] = unique_ids.max(initial=-1) + 1 + new_ids
    return unique_ids
