"""Finding tracks: by number, and in a list that is sorted by a measurement."""

from typing import Any

import numpy as np
import pandas as pd
from pydantic import BaseModel, Field

from dropscope.core.errors import DropscopeError
from dropscope.core.types import IntArray
from dropscope.droplets.gates.rules import reads_droplet_column
from dropscope.review.snapshot import Snapshot

MAX_LISTED_TRACKS = 2000


class TrackListRequest(BaseModel):
    """A request for the first tracks of a sorted list."""

    gate: str | None = None
    column: str
    """The measurement to show."""
    frame: int
    """The frame in which a droplet column is read."""
    sort_by: str = Field("value", pattern="^(track|value|cells|frame_count)$")
    descending: bool = False
    limit: int = Field(ge=1, le=MAX_LISTED_TRACKS)


def find_track(snapshot: Snapshot, track: int, frame: int) -> int:
    """Find the ID of a track's droplet that is nearest in time to a frame.

    Parameters
    ----------
    snapshot
        The current state of the run.
    track
        The track's number.
    frame
        Index of the frame.
    """
    rows = _select_nearest_rows(snapshot, pd.Index([track]), frame)
    if len(rows) == 0:
        raise DropscopeError(f"This run has no track {track}.")
    return int(snapshot.tables.ids[rows[0]])


def list_tracks(snapshot: Snapshot, tracks: pd.Index, request: TrackListRequest) -> dict[str, Any]:
    """Sort tracks, with missing values last, and describe the first of them.

    Parameters
    ----------
    snapshot
        The current state of the run.
    tracks
        The numbers of the tracks to list.
    request
        The measurement and the order.

    Returns
    -------
    dict
        The "total" number of tracks, and the listed "items": track, id, value, cells and frame_count.
    """
    droplets = snapshot.droplets
    rows = _select_nearest_rows(snapshot, tracks, request.frame)
    values = snapshot.get_values(request.column)[rows]
    if reads_droplet_column([request.column]):
        values[droplets.frame.to_numpy()[rows] != request.frame] = np.nan
    items = pd.DataFrame({"track": droplets.track.to_numpy()[rows], "id": snapshot.tables.ids[rows], "value": values})
    items["cells"] = snapshot.get_values("track: cells")[rows]
    items["frame_count"] = items.track.map(droplets.track.value_counts())
    items = items.sort_values("track").sort_values(request.sort_by, ascending=not request.descending, kind="stable")
    return {"total": len(items), "items": items.head(request.limit).to_dict("records")}


def _select_nearest_rows(snapshot: Snapshot, tracks: pd.Index, frame: int) -> IntArray:
    droplets = snapshot.droplets.loc[snapshot.droplets.track.isin(tracks) & ~snapshot.is_removed, ["track", "frame"]]
    return (droplets.frame - frame).abs().groupby(droplets.track).idxmin().to_numpy(int)
