"""From a movie, or from another program's tracks, to a table of swimmers."""

from __future__ import annotations  # Keeps public signatures readable, though some of their types load late.

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from dropscope.core.errors import DropscopeError
from dropscope.core.parallel import map_in_threads
from dropscope.core.warnings import QualityWarning
from dropscope.io.movie.movie import Movie, MovieSource, open_movie
from dropscope.io.movie.stills import insert_position_names
from dropscope.io.tables.files import TableSource, describe_table
from dropscope.link.sequential.calibration import calibrate_links
from dropscope.swimmers.behaviour import DRIFT_COLUMNS, add_behaviour, find_surfaces, summarise_tracks
from dropscope.swimmers.crossings import drop_crossing_fragments, resolve_crossings
from dropscope.swimmers.depth import PREDICTION_COLUMNS, add_depths, check_model, create_depth_predictor
from dropscope.swimmers.imported_tracks import (
    is_table,
    load_movie_tracks,
    load_tracks,
    measure_imported_tracks,
    split_by_position,
)
from dropscope.swimmers.metrics import compute_depth_metrics, pair_with_truth, read_true_depths
from dropscope.swimmers.noise import drop_spurious_tracks, find_noise
from dropscope.swimmers.quality_control import NOISE_WARNING, SMALL_OBJECTS_WARNING, check_quality
from dropscope.swimmers.recording import PreparedRecording, Recording
from dropscope.swimmers.settings import SwimSettings
from dropscope.swimmers.tracker import FrameDetections, track_swimmers
from dropscope.tracks.filters import split_at_weak_links

if TYPE_CHECKING:
    from dropscope.models.model import Model, ModelSource

logger = logging.getLogger(__name__)

SHAPE_COLUMNS = ["length", "width", "heading_deg", "overlapping", "at_border"]


@dataclass
class SwimResult:
    """The tracks of a movie of swimmers, and their quality warnings."""

    table: pd.DataFrame
    """One row for each swimmer in each frame."""
    warnings: list[QualityWarning]
    settings: SwimSettings
    surfaces: tuple[float, float] | None = None
    """The `z_um` of the two slides, if known."""
    comparison: pd.DataFrame | None = None
    """Estimated and true depths, after `compare`."""
    scores: dict[str, float] | None = None
    """The accuracy of the depths, after `compare`."""

    @property
    def notes(self) -> list[str]:
        """The text of each of the `warnings`."""
        return [warning.text for warning in self.warnings]

    @cached_property
    def tracks(self) -> pd.DataFrame:
        """One row for each track: its speed, its turns, and its time attached and near each slide."""
        return summarise_tracks(self.table.sort_values(["track", "frame"]))

    def compare(self, truth: TableSource) -> dict[str, float]:
        """Score the depths against known ones, and store the result in `comparison` and `scores`.

        Parameters
        ----------
        truth
            Columns frame and z_um, with x and y if the cells of a frame differ in depth.
        """
        pairs = pair_with_truth(self.table, read_true_depths(truth))
        self.comparison = pairs
        self.scores = compute_depth_metrics(pairs.z_um, pairs.true_z_um, pairs.z_std_um)
        return self.scores


def swim(
    source: MovieSource | TableSource,
    settings: SwimSettings | None = None,
    *,
    model: ModelSource = None,
    tracks: TableSource | None = None,
) -> SwimResult:
    """Track swimmers and measure their behaviour, in 3D if there is a depth model.

    Parameters
    ----------
    source
        A movie, or a table of tracks or of unlinked points.
    settings
        Calibration that the file lacks, and thresholds.
    model
        A model from `train_depth`, or its path. It needs a movie.
    tracks
        Another program's tracks of the movie, to use in place of tracking it.
    """
    settings = settings or SwimSettings()
    depth_model = None
    if model is not None:
        from dropscope.models.model import load_model  # ONNX Runtime is slow to import.

        depth_model = load_model(model, "depth")
    warnings: list[QualityWarning] = []
    if not is_table(source):
        with open_movie(source) as movie:
            warnings += [QualityWarning(code="movie_note", message=note, severity="note") for note in movie.notes]
            tables = list(_analyse_movie(movie, settings, depth_model, tracks, warnings))
    elif depth_model or tracks is not None:
        raise DropscopeError(
            f"{describe_table(source)} is not a movie. Give the movie first, and tracks with `tracks`."
        )
    else:
        tables = _analyse_table(source, settings)
    depths = [table.z_um for table in tables if "z_um" in table]
    surfaces = settings.surfaces or (find_surfaces(pd.concat(depths)) if depths else None)
    table = pd.concat([add_behaviour(table, surfaces) for table in tables]).sort_index()
    return SwimResult(table, [*warnings, *check_quality(table)], settings, surfaces)


def _analyse_table(source: TableSource, settings: SwimSettings) -> list[pd.DataFrame]:
    table, pixel_size_um = load_tracks(source, settings, settings.pixel_size)
    if settings.frame_rate:
        table["time_s"] = table.frame / settings.frame_rate
    table = _add_micrometre_columns(table, pixel_size_um)
    return [rows.sort_values(["track", "frame"]) for rows in split_by_position(table).values()]


def _analyse_movie(
    movie: Movie,
    settings: SwimSettings,
    model: Model | None,
    tracks: TableSource | None,
    warnings: list[QualityWarning],
) -> Iterator[pd.DataFrame]:
    """Yield each position's table, indexed by its rows' order in the final table, and append to `warnings`."""
    imported = None if tracks is None else load_movie_tracks(movie, tracks, settings)
    row_count = track_count = 0
    for position in range(movie.positions) if imported is None else imported:
        logger.info("Analysing position %s of %s", position, movie)
        recording = Recording(movie, settings, position)
        if model:
            check_model(model, recording)
        prepared = PreparedRecording(recording)
        if imported is None:
            table, warning = _track_recording(prepared, model, settings.min_probability)
            if warning and warning not in warnings:
                warnings.append(warning)
            table = table.assign(track=track_count + table.track).set_axis(row_count + np.arange(len(table)))
            row_count += len(table)
            track_count += table.track.nunique()
            if movie.positions > 1:
                table.insert(0, "position", position)
                table = insert_position_names(table, movie.position_names)
        else:
            table = imported[position].sort_values("frame", kind="stable")
            measured = _tabulate_frames(measure_imported_tracks(prepared, table), prepared, model).set_axis(table.index)
            table = table.assign(**measured[measured.columns.intersection([*SHAPE_COLUMNS, *PREDICTION_COLUMNS])])
        if prepared.shifts.any():
            table[DRIFT_COLUMNS] = prepared.shifts[table.frame]
        if recording.times_s is not None:
            table["time_s"] = recording.times_s[table.frame]
        table = _add_micrometre_columns(table, recording.pixel_size_um).sort_values(["track", "frame"])
        yield add_depths(table, model, settings.medium_index) if model else table


def _track_recording(
    prepared: PreparedRecording, model: Model | None, min_probability: float
) -> tuple[pd.DataFrame, QualityWarning | None]:
    """Track one position. The warning, if any, says what was left out."""
    detector = prepared.detector
    movie = prepared.recording.movie
    table = _tabulate_frames(track_swimmers(detector, prepared.iterate_frames("Tracking")), prepared, model)
    filmed_x, filmed_y = (table[["x", "y"]].to_numpy() + prepared.shifts[table.frame]).T
    table = table[(filmed_x >= -1) & (filmed_x <= movie.width) & (filmed_y >= -1) & (filmed_y <= movie.height)]
    table = calibrate_links(drop_spurious_tracks(table, detector))
    warning = SMALL_OBJECTS_WARNING if detector.debris_per_frame > detector.swimmers_per_frame else None
    if (is_noise := find_noise(table, detector.noise_threshold)).any():
        table = table[~is_noise]
        table["link_probability"] = table.link_probability.where(table.duplicated("track"))
        warning = NOISE_WARNING
    table = drop_crossing_fragments(split_at_weak_links(resolve_crossings(table), min_probability))
    table[["x", "y"]] += prepared.shifts[table.frame]
    columns = ["frame", "track", "x", "y", "link_probability", *SHAPE_COLUMNS, *(PREDICTION_COLUMNS if model else ())]
    return table[columns], warning


def _tabulate_frames(
    frames: Iterator[FrameDetections], prepared: PreparedRecording, model: Model | None
) -> pd.DataFrame:
    """Collect each frame's records and depth predictions, without retaining its image."""
    if model is None:
        return pd.DataFrame(np.concatenate([frame.swimmers for frame in frames]))
    predict_depths = create_depth_predictor(model, prepared)
    results = map_in_threads(lambda frame: (frame.swimmers, predict_depths(frame.image, frame.swimmers)), frames)
    swimmers, predictions = map(np.concatenate, zip(*results, strict=True))
    return pd.DataFrame(swimmers).join(pd.DataFrame(predictions, columns=PREDICTION_COLUMNS))


def _add_micrometre_columns(table: pd.DataFrame, pixel_size_um: float | None) -> pd.DataFrame:
    if not pixel_size_um:
        return table
    columns = table.select_dtypes("number").columns.intersection(["x", "y", "length", "width"])
    return table.assign(**{f"{name}_um": table[name] * pixel_size_um for name in columns})
