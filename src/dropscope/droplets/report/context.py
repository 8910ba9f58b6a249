"""The tables, units and time axis that the sections of a run's report share."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from dropscope.core.types import FloatArray, IntArray
from dropscope.droplets.store.corrections import resolve_corrections
from dropscope.droplets.store.run_directory import Run
from dropscope.report.display import select_default_position
from dropscope.tracks.graph import TrackGraph
from dropscope.tracks.validity import is_valid_droplet

MIN_DURATION_FOR_MINUTES_S = 300


class ReportContext:
    """The inputs of every report section.

    Parameters
    ----------
    run
        A finished run.

    Attributes
    ----------
    droplets, frames
        The run's tables: one row per detection, and one per position and frame.
    corrections
        The manual corrections, as row indices of `droplets`.
    graph
        The links between the rows of `droplets`.
    is_valid
        Whether each row of `droplets` enters statistics.
    position
        The position that images and the flow map show.
    position_caption
        A sentence to append to their captions. Empty if the movie has one position.
    length_unit, length_per_pixel
        Micrometres if the pixel size is known, otherwise pixels.
    time_axis_title
        Title of an axis whose coordinates come from `get_times`.
    """

    def __init__(self, run: Run) -> None:
        self.run = run
        self.manifest = run.manifest
        self.droplets = run.droplets
        self.frames = run.table("frames")
        self.corrections = resolve_corrections(run.directory, self.droplets)
        self.graph = TrackGraph(
            self.droplets, run.table("candidates"), self.corrections.pinned, self.corrections.forbidden
        )
        self.is_valid = is_valid_droplet(self.droplets)
        self.has_multiple_positions = self.frames.position.nunique() > 1
        self.has_multiple_frames = self.frames.frame.nunique() > 1
        self.first_frame = int(self.frames.frame.min())
        self.position = select_default_position(self.frames)
        self.position_caption = f" Position {self.position} is shown." if self.has_multiple_positions else ""
        self.length_per_pixel = run.manifest.pixel_size_um or 1.0
        self.length_unit = "µm" if run.manifest.pixel_size_um else "px"
        self._times, self.time_axis_title = _build_time_axis(self.frames)

    def read_table(self, name: str) -> pd.DataFrame | None:
        """Read one of the run's tables, or return None if it is absent or empty.

        Parameters
        ----------
        name
            Name of the table.
        """
        table = self.run.table(name) if name in self.run.table_names else None
        return None if table is None or table.empty else table

    def get_times(self, frames: ArrayLike) -> FloatArray | IntArray:
        """Get the coordinates of frames on the time axis.

        Parameters
        ----------
        frames
            Frame indices, shape (n,).
        """
        return self._times[np.asarray(frames, int) - self.first_frame]

    def sample_frames(self, max_count: int) -> IntArray:
        """Sample evenly spaced frame indices, including the first and the last.

        Parameters
        ----------
        max_count
            Maximum number of frames.
        """
        return self.first_frame + np.unique(np.linspace(0, len(self._times) - 1, max_count).round().astype(int))


def _build_time_axis(frames: pd.DataFrame) -> tuple[FloatArray | IntArray, str]:
    """Return each frame's coordinate and the axis title. Without timestamps, the coordinates are frame indices."""
    times_s = frames.groupby("frame").time_s.median().to_numpy()
    if np.isnan(times_s).any():
        return np.unique(frames.frame), "Frame"
    elapsed_s = times_s if frames.frame.min() > 0 else times_s - times_s[0]
    if times_s[-1] < MIN_DURATION_FOR_MINUTES_S:
        return elapsed_s.round(2), "Time (s)"
    return (elapsed_s / 60).round(2), "Time (min)"
