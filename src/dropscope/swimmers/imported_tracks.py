"""Tracks that come from another program."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from dropscope.core.errors import DropscopeError
from dropscope.core.parallel import map_in_threads
from dropscope.core.progress import track_progress
from dropscope.detect.blobs import BLOB_DTYPE, measure_blobs
from dropscope.io.movie.movie import Movie, MovieSource
from dropscope.io.tables.files import TABLE_SUFFIXES, TableSource, describe_table, read_table
from dropscope.io.tables.tracks import read_tracks
from dropscope.link.sequential.linker import link_sequentially
from dropscope.link.sequential.neighbours import find_nearest_neighbour
from dropscope.link.sequential.online import MAX_GAP_FRAMES
from dropscope.link.settings import LinkSettings
from dropscope.link.table import link_rows
from dropscope.swimmers.recording import PreparedRecording, Recording
from dropscope.swimmers.settings import SwimSettings
from dropscope.swimmers.tracker import SWIMMER_DTYPE, FrameDetections


def is_table(source: MovieSource | TableSource) -> bool:
    """Test whether a source is a table of tracks rather than a movie.

    Parameters
    ----------
    source
        A path, or an object in memory.
    """
    if isinstance(source, Movie | np.ndarray):
        return False
    return isinstance(source, pd.DataFrame) or Path(source).name.lower().endswith((*TABLE_SUFFIXES, ".xml"))


def split_by_position(table: pd.DataFrame) -> dict[int, pd.DataFrame]:
    """Map each position to its rows.

    Parameters
    ----------
    table
        Any table. Without a `position` column, all rows belong to position 0.
    """
    return dict(list(table.groupby("position", dropna=False))) if "position" in table else {0: table}


def load_tracks(
    source: TableSource, settings: SwimSettings, pixel_size_um: float | None
) -> tuple[pd.DataFrame, float | None]:
    """Read tracks, or read points and link them. Return the table in pixels, and the pixel size.

    Parameters
    ----------
    source
        A table or a TrackMate XML file.
    settings
        Gives `unit` and `min_probability`.
    pixel_size_um
        Used if the file states none.
    """
    is_xml = not isinstance(source, pd.DataFrame) and Path(source).suffix.lower() == ".xml"
    is_unlinked = not is_xml and "track" not in (points := read_table(source, optional=("track",), any_unit=True))
    unit = settings.unit
    if is_unlinked:
        unit = points.attrs["units"].get("x") or unit
        source = points[["frame", "x", "y"]].assign(track=points.index)
    table = read_tracks(source, pixel_size_um, unit)
    pixel_size_um = table.attrs["pixel_size_um"]
    if table.empty:
        raise DropscopeError(f"{describe_table(source)} has no rows.")
    if is_unlinked:
        table = points.assign(x=table.x, y=table.y)
        link_settings = LinkSettings(min_probability=settings.min_probability, max_gap=MAX_GAP_FRAMES)
        coordinates = table[table.columns.intersection(["position", "frame", "x", "y"])]
        linked = link_rows(coordinates, link_settings, linker=link_sequentially).columns
        table = table.assign(track=linked.track, link_probability=linked.link_probability)
    return table, pixel_size_um


def load_movie_tracks(movie: Movie, source: TableSource, settings: SwimSettings) -> dict[int, pd.DataFrame]:
    """Load the tracks of each position, and check that they lie within the movie.

    Parameters
    ----------
    movie
        An open movie.
    source
        Its tracks.
    settings
        As for `load_tracks`.
    """
    tables = split_by_position(load_tracks(source, settings, settings.pixel_size or movie.pixel_size_um)[0])
    for position, table in tables.items():
        frame_count = Recording(movie, settings, position).frame_count
        for name, size in (("frame", frame_count), ("x", movie.width), ("y", movie.height)):
            margin = 0 if name == "frame" else 0.02 * size + 1
            if not table[name].between(-margin, size - 1 + margin).all():
                raise DropscopeError(
                    f"{describe_table(source)} does not fit {movie}: {name} runs from {table[name].min():g} to "
                    f"{table[name].max():g}, and the movie's from 0 to {size - 1}. Check the file and its `unit`."
                )
    return tables


def measure_imported_tracks(prepared: PreparedRecording, table: pd.DataFrame) -> Iterator[FrameDetections]:
    """Measure the blob under each row, frame by frame. A row without one has no length, width or heading.

    Parameters
    ----------
    prepared
        The recording.
    table
        Columns frame, x and y, sorted by frame.
    """
    detector = prepared.detector

    def measure_frame(group: tuple[int, pd.DataFrame]) -> FrameDetections:
        frame, rows = group
        image = prepared.read_frame(frame)
        points = (rows[["x", "y"]].to_numpy(float) - prepared.shifts[frame]) @ [1, 1j]
        blobs = detector.rescale_blobs(measure_blobs(detector.segment_frame(image), detector.background.shape))
        swimmers = np.zeros(len(points), SWIMMER_DTYPE)
        swimmers["x"] = points.real
        swimmers["y"] = points.imag
        swimmers[["length", "width", "heading_deg"]] = np.nan
        if len(blobs):
            distance, blob = find_nearest_neighbour(points, blobs["x"] + 1j * blobs["y"])
            is_matched = distance < blobs["length"][blob] / 2
            swimmers[list(BLOB_DTYPE.fields or ())][is_matched] = blobs[blob[is_matched]]
            swimmers["overlapping"] = is_matched & (np.bincount(blob, is_matched)[blob] > 1)
        return FrameDetections(image, swimmers)

    return map_in_threads(measure_frame, track_progress(table.groupby("frame"), "Measuring", table.frame.nunique()))
