"""The sequential linker as a `Linker`, for tables of points."""

import numpy as np
import pandas as pd

from dropscope.core.types import BoolArray, IntArray
from dropscope.link.objects import LinkConstraints, Links, Objects
from dropscope.link.protocol import LinkerOutput
from dropscope.link.sequential.calibration import calibrate_point_links
from dropscope.link.sequential.motion import APPEARANCE_SIZE
from dropscope.link.sequential.online import WARM_UP_FRAMES, Observations, OnlineLinker
from dropscope.link.settings import LinkSettings
from dropscope.tracks.rows import find_previous_rows


def link_sequentially(
    objects: Objects, constraints: LinkConstraints, pinned: Links, settings: LinkSettings
) -> LinkerOutput:
    """Link points frame by frame, by their motion alone, and then calibrate the probabilities.

    Parameters
    ----------
    objects, constraints, pinned, settings
        See `Linker`.
    """
    table = calibrate_point_links(_track_points(objects, constraints, settings.max_gap))
    previous_row = find_previous_rows(table)
    target = np.flatnonzero(previous_row >= 0)
    links = Links(previous_row[target], target, table.link_probability.to_numpy()[target])
    return LinkerOutput(Links.join([pinned, links]))


def _track_points(objects: Objects, constraints: LinkConstraints, max_gap: int) -> pd.DataFrame:
    """Tabulate each row's frame, x, y, best track and uncalibrated link probability."""
    x, y = objects.xy.T
    points = x + 1j * y
    appearance = np.zeros((len(points), APPEARANCE_SIZE))
    frames = [
        Observations(objects.frame_numbers[rows.start], points[rows], appearance[rows]) for rows in objects.frames
    ]
    linker = OnlineLinker(frames[:WARM_UP_FRAMES], (np.ptp(x) + 1) * (np.ptp(y) + 1), max_gap)
    track = np.zeros(len(points), int)
    probability = np.zeros(len(points))
    last_row_by_track = np.zeros(len(points), int)
    for rows, observations in zip(objects.frames, frames, strict=True):

        def is_allowed(tracks: IntArray, detections: IntArray, first_row: int = rows.start) -> BoolArray:
            return constraints.get_allowed_mask(last_row_by_track[tracks], first_row + detections)

        track[rows], probability[rows] = linker.link_frame(observations, is_allowed=is_allowed)
        last_row_by_track[track[rows]] = np.arange(rows.start, rows.stop)
    return pd.DataFrame(
        {"frame": objects.frame_numbers, "x": x, "y": y, "track": track, "link_probability": probability}
    )
