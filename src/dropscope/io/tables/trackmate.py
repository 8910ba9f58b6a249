"""Reader of TrackMate XML files."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd

from dropscope.core.errors import DropscopeError, describe_error
from dropscope.io.tables.columns import LENGTH_UNIT_COLUMN
from dropscope.io.units import convert_to_micrometres, convert_to_seconds

_LENGTH_FEATURES = {"x": "POSITION_X", "y": "POSITION_Y", "z": "POSITION_Z", "radius": "RADIUS"}


def read_trackmate(path: Path) -> tuple[pd.DataFrame, float | None]:
    """Read a saved session, or the output of TrackMate's 'Export tracks to XML'.

    Parameters
    ----------
    path
        Path of the file.

    Returns
    -------
    tuple[pd.DataFrame, float | None]
        The spots with their track, and the session's pixel size in micrometres.
    """
    try:
        root = ElementTree.parse(path).getroot()
        if root.tag == "Tracks":
            spots = [spot.attrib | {"track": track_index} for track_index, track in enumerate(root) for spot in track]
            table = pd.DataFrame(spots, columns=["t", "x", "y", "z", "track"]).apply(pd.to_numeric)
            table = table.rename(columns={"t": "frame"}).drop(columns=[] if table.z.any() else ["z"])
            return table.assign(**{LENGTH_UNIT_COLUMN: root.get("spaceUnits")}), None
        if (model := root.find("Model")) is None:
            raise ValueError("it is not a TrackMate file")
        pixel_width = next((image.get("pixelwidth") for image in root.iterfind("Settings/ImageData")), None)
        length_unit = model.get("spatialunits")
        table = _parse_session_spots(model).assign(**{LENGTH_UNIT_COLUMN: length_unit})
        for name, feature in _LENGTH_FEATURES.items():
            if feature in table and (name != "z" or table[feature].any()):
                table[name] = table[feature]
        if "POSITION_T" in table and (seconds_per_unit := convert_to_seconds(1, model.get("timeunits"))):
            table["time_s"] = table.POSITION_T * seconds_per_unit
        return table, convert_to_micrometres(pixel_width, length_unit)
    except (OSError, ValueError, LookupError, ElementTree.ParseError) as error:
        raise DropscopeError(f"Cannot read {path}: {describe_error(error)}.") from error


def _parse_session_spots(model: ElementTree.Element) -> pd.DataFrame:
    """Parse the spots of the tracks that pass the session's filters, ending a track at each split or merge."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    spots = pd.DataFrame([spot.attrib for spot in model.iterfind("AllSpots/SpotsInFrame/Spot")])
    if spots.empty:
        raise ValueError("it holds no spots")
    features = spots.columns.drop("name", errors="ignore")
    spots[features] = spots[features].apply(pd.to_numeric, errors="coerce")
    visible_ids = {track.get("TRACK_ID") for track in model.iterfind("FilteredTracks/TrackID")}
    tracks = [track for track in model.iterfind("AllTracks/Track") if track.get("TRACK_ID") in visible_ids]
    edges = [int(edge.attrib[f"SPOT_{end}_ID"]) for track in tracks for edge in track for end in ("SOURCE", "TARGET")]
    if not edges:
        raise ValueError("it holds spots but no tracks")
    spots = spots[spots.ID.isin(edges)].sort_values(["FRAME", "ID"], ignore_index=True)
    earlier, later = np.sort(pd.Index(spots.ID).get_indexer(edges).reshape(-1, 2)).T
    is_unbranched = (np.bincount(earlier)[earlier] == 1) & (np.bincount(later)[later] == 1)
    adjacency = coo_array(
        (np.ones(is_unbranched.sum()), (earlier[is_unbranched], later[is_unbranched])), shape=(len(spots),) * 2
    )
    return spots.assign(track=connected_components(adjacency, directed=False)[1])
