"""Writer of a TrackMate session, for Fiji's Plugins > Tracking > Load a TrackMate file."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from xml.sax.saxutils import XMLGenerator
from xml.sax.xmlreader import AttributesImpl

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dropscope.core.types import FloatArray, IntArray
from dropscope.io.export.shapes import compute_depth_px, get_global_track_ids, list_links, select_numeric_columns
from dropscope.io.movie.info import MovieInfo

_DIMENSIONS = {
    **dict.fromkeys(["POSITION_X", "POSITION_Y", "POSITION_Z"], "POSITION"),
    "POSITION_T": "TIME",
    "RADIUS": "LENGTH",
    "QUALITY": "QUALITY",
    "LINK_COST": "COST",
}
_DEFAULT_RADIUS_PX = 5


class _XmlWriter(XMLGenerator):
    """Streaming XML writer, since a tree of a million spots would not fit in memory."""

    @contextmanager
    def open_element(self, tag: str, **attributes: object) -> Iterator[None]:
        self.startElement(tag, AttributesImpl({name: str(value) for name, value in attributes.items()}))
        yield
        self.endElement(tag)
        self.ignorableWhitespace("\n")

    def write_element(self, tag: str, **attributes: object) -> None:
        with self.open_element(tag, **attributes):
            pass

    def write_lines(self, lines: pa.Array) -> None:
        self.ignorableWhitespace("".join(lines.to_pylist()))


def _format_elements(tag: str, table: pd.DataFrame) -> pa.Array:
    """Format each row as an element, omitting missing values. Numbers and sanitized keys need no escaping."""
    finite = table.replace([np.inf, -np.inf], np.nan)
    texts = {key: pa.array(column, from_pandas=True).cast(pa.string()) for key, column in finite.items()}
    attributes = (pc.binary_join_element_wise(f' {key}="', text, '"', "") for key, text in texts.items())
    return pc.binary_join_element_wise(f"<{tag}", *attributes, "/>\n", "", null_handling="skip")


def _format_spots(spots: pd.DataFrame, contours: Mapping[int, FloatArray], scale: float) -> pa.Array:
    """Format spots. A contour is the element's text: x and y of each vertex from the centre, times `scale`."""
    lines = _format_elements("Spot", spots).to_pylist()
    for index, spot_id in enumerate(spots.ID):
        if (contour := contours.get(spot_id)) is not None:
            text = " ".join(f"{value:.5g}" for value in scale * contour.ravel())
            lines[index] = lines[index].replace("/>", f' ROI_N_POINTS="{len(contour)}">{text}</Spot>')
    return pa.array(lines)


def write_trackmate(
    table: pd.DataFrame,
    path: Path,
    pixel_size_um: float | None,
    movie_info: MovieInfo | None,
    contours: Mapping[int, FloatArray],
) -> None:
    """Write the tracks of one position, in micrometres if the pixel size is known.

    Parameters
    ----------
    table
        Track table with one row per object per frame.
    path
        Output path.
    pixel_size_um
        Pixel size in micrometres, or None if unknown.
    movie_info
        Metadata of the movie. Without it, the image size is inferred from the table.
    contours
        By row index, for the objects that are not circles: vertices (x, y) from the centre in pixels, shape (k, 2).
    """
    spots, names = _build_spots(table, pixel_size_um)
    link_rows = list_links(table)
    track = get_global_track_ids(table)
    edges = pd.DataFrame({"SPOT_SOURCE_ID": link_rows[:, 0], "SPOT_TARGET_ID": link_rows[:, 1]})
    edges["LINK_COST"] = (
        1 - table.link_probability.to_numpy(float)[link_rows[:, 1]] if "link_probability" in table else 0.0
    )
    track_ids, starts, edge_counts = np.unique(track[link_rows[:, 0]], return_index=True, return_counts=True)
    tracks = pd.DataFrame(
        {"TRACK_ID": track_ids, "TRACK_INDEX": np.arange(len(track_ids)), "NUMBER_SPOTS": edge_counts + 1}
    )
    units = {
        "spatialunits": "micron" if pixel_size_um else "pixel",
        "timeunits": "sec" if _has_timestamps(table) else "frame",
    }
    with path.open("w", encoding="utf-8", newline="\n") as stream:
        xml = _XmlWriter(stream, "utf-8", short_empty_elements=True)
        xml.startDocument()
        with xml.open_element("TrackMate", version="7.11.1"):
            with xml.open_element("Model", **units):
                with xml.open_element("FeatureDeclarations"):
                    for kind, features in (("Spot", spots.drop(columns="ID")), ("Edge", edges), ("Track", tracks)):
                        _write_feature_declarations(xml, kind, features, names)
                with xml.open_element("AllSpots", nspots=len(spots)):
                    for frame, rows in spots.groupby("FRAME"):
                        with xml.open_element("SpotsInFrame", frame=frame):
                            xml.write_lines(_format_spots(rows, contours, pixel_size_um or 1.0))
                with xml.open_element("AllTracks"):
                    _write_tracks(xml, _format_elements("Edge", edges), track_ids, starts, edge_counts)
                with xml.open_element("FilteredTracks"):
                    xml.write_lines(_format_elements("TrackID", tracks[["TRACK_ID"]]))
            _write_settings(xml, table, pixel_size_um, movie_info)
            xml.write_element("GUIState", state="ConfigureViews")
            # TrackMate requires this element, and takes the user's defaults if it is empty.
            xml.write_element("DisplaySettings")


def _has_timestamps(table: pd.DataFrame) -> bool:
    return "time_s" in table and bool(table.time_s.notna().all())


def _build_spots(table: pd.DataFrame, pixel_size_um: float | None) -> tuple[pd.DataFrame, dict[str, str]]:
    """Build the spot features under TrackMate's keys, and a map from each extra key to its column name."""
    scale = pixel_size_um or 1.0
    depth = compute_depth_px(table, pixel_size_um)
    radius = table.radius if "radius" in table else pd.Series(np.nan, table.index)
    spots = {
        "ID": np.arange(len(table)),
        "POSITION_X": table.x * scale,
        "POSITION_Y": table.y * scale,
        "POSITION_Z": 0.0 if depth is None else depth * scale,
        "POSITION_T": (table.time_s if _has_timestamps(table) else table.frame).astype(float),
        "FRAME": table.frame,
        "RADIUS": radius.fillna(_DEFAULT_RADIUS_PX) * scale,
        "QUALITY": 1.0,
        "VISIBILITY": 1,
    }
    names = {}
    extra_columns = table.drop(columns=["frame", "x", "y", "z", "radius", "track"], errors="ignore")
    for name, column in select_numeric_columns(extra_columns).items():
        key = "DROPSCOPE_" + re.sub(r"\W", "_", str(name).upper(), flags=re.ASCII)
        while key in spots:
            key += "_"
        spots[key] = column
        names[key] = re.sub(r"[\x00-\x1f]", " ", str(name))
    return pd.DataFrame(spots), names


def _write_feature_declarations(xml: _XmlWriter, kind: str, features: pd.DataFrame, names: Mapping[str, str]) -> None:
    with xml.open_element(f"{kind}Features"):
        for key in features:
            name = names.get(key, key.replace("_", " ").capitalize())
            is_int = features[key].dtype.kind == "i"
            dimension = _DIMENSIONS.get(key, "NONE")
            xml.write_element(
                "Feature", feature=key, name=name, shortname=name, dimension=dimension, isint=str(is_int).lower()
            )


def _write_tracks(
    xml: _XmlWriter, edges: pa.Array, track_ids: IntArray, starts: IntArray, edge_counts: IntArray
) -> None:
    for index, (track, start, count) in enumerate(zip(track_ids, starts, edge_counts, strict=True)):
        with xml.open_element(
            "Track", name=f"Track_{track}", TRACK_ID=track, TRACK_INDEX=index, NUMBER_SPOTS=count + 1
        ):
            xml.write_lines(edges[start : start + count])


def _write_settings(
    xml: _XmlWriter, table: pd.DataFrame, pixel_size_um: float | None, movie_info: MovieInfo | None
) -> None:
    scale = pixel_size_um or 1.0
    if movie_info is None:
        file = Path()
        width = int(table.x.max()) + 1
        height = int(table.y.max()) + 1
        frames = int(table.frame.max()) + 1
    else:
        file = Path(movie_info["path"] or "")
        width = movie_info["width"]
        height = movie_info["height"]
        frames = movie_info["frames"]
    times = table.groupby("frame")["time_s" if _has_timestamps(table) else "frame"].first()
    interval = np.ptp(times.to_numpy()) / max(np.ptp(times.index.to_numpy()), 1)
    with xml.open_element("Settings"):
        xml.write_element(
            "ImageData",
            filename=file.name,
            folder=file.parent,
            width=width,
            height=height,
            nslices=1,
            nframes=frames,
            pixelwidth=scale,
            pixelheight=scale,
            voxeldepth=1.0,
            timeinterval=interval if interval > 0 else 1.0,
        )
        starts = dict.fromkeys(["xstart", "ystart", "zstart", "tstart"], 0)
        xml.write_element("BasicSettings", **starts, xend=width - 1, yend=height - 1, zend=0, tend=frames - 1)
        xml.write_element("DetectorSettings", DETECTOR_NAME="MANUAL_DETECTOR", RADIUS=float(_DEFAULT_RADIUS_PX * scale))
        xml.write_element("InitialSpotFilter", feature="QUALITY", value=0.0, isabove="true")
        xml.write_element("SpotFilterCollection")
        xml.write_element("TrackerSettings", TRACKER_NAME="MANUAL_TRACKER")
        xml.write_element("TrackFilterCollection")
        with xml.open_element("AnalyzerCollection"):
            for kind in ("Spot", "Edge", "Track"):
                xml.write_element(f"{kind}Analyzers")
