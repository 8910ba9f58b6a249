"""Removal of the tracks that are not swimmers: debris, and the noise of a movie in which little or nothing swims.

The detector takes its thresholds from the typical moving object. Without swimmers that is noise, and the artefacts of a
video codec persist over many frames. They are faint and stationary, however, and a swimmer travels.
"""

import numpy as np
import pandas as pd

from dropscope.swimmers.detector import BlobDetector
from dropscope.tracks.segments import label_segments

MAX_SPURIOUS_ROWS = 3
MAX_SPURIOUS_FRACTION = 0.4
"""Of the typical swimmer's mass, or of its contrast."""
MAX_NOISE_CONTRAST_THRESHOLDS = 4
"""A stationary object within this multiple of the detector's noise threshold counts as noise."""
MAX_NOISE_FRACTION = 0.5
MIN_LINK_PROBABILITY = 0.5
MIN_TRAVEL_ROWS = 5
MIN_TRAVEL_LENGTHS = 2
MIN_SPEED_LENGTHS_PER_FRAME = 0.05
# Multiples of the noise's median contrast, from which a slow or a stationary object is kept.
MIN_SLOW_CONTRAST_RATIO = 5
MIN_STATIONARY_CONTRAST_RATIO = 10


def drop_spurious_tracks(table: pd.DataFrame, detector: BlobDetector) -> pd.DataFrame:
    """Remove the tracks that are faint, and also short or stationary.

    Parameters
    ----------
    table
        `SWIMMER_DTYPE` columns.
    detector
        Gives the typical swimmer's mass, contrast and length.
    """
    tracks = table.groupby("track")
    is_long = tracks.mass.transform("size") > MAX_SPURIOUS_ROWS
    is_moving = _compute_extent_px(table, table.track) > detector.binning * detector.typical_blob.length
    is_heavy = tracks.mass.transform("max") > MAX_SPURIOUS_FRACTION * detector.typical_blob.mass
    min_contrast = min(
        MAX_SPURIOUS_FRACTION * detector.typical_blob.contrast, MAX_NOISE_CONTRAST_THRESHOLDS * detector.noise_threshold
    )
    is_distinct = tracks.contrast.transform("median") > min_contrast
    return table[(is_heavy & is_distinct) | (is_long & is_moving)]


def find_noise(table: pd.DataFrame, noise_threshold: float) -> pd.Series:
    """Flag the rows that do not stand out from noise, if most rows are noise. Otherwise flag none.

    Parameters
    ----------
    table
        `SWIMMER_DTYPE` columns, with calibrated probabilities and without drift.
    noise_threshold
        The contrast that the detector takes as the limit of noise.
    """
    segment = pd.Series(label_segments(table, MIN_LINK_PROBABILITY), table.index)
    segments = table.groupby(segment)
    row_count = segments.frame.transform("size")
    contrast = segments.contrast.transform("median")
    travel_lengths = _compute_extent_px(table, segment) / segments.length.transform("median")
    travels = (travel_lengths >= MIN_TRAVEL_LENGTHS) & (row_count >= MIN_TRAVEL_ROWS)
    is_noise = ~travels & (contrast < MAX_NOISE_CONTRAST_THRESHOLDS * noise_threshold)
    if not is_noise.mean() > MAX_NOISE_FRACTION:
        return pd.Series(False, table.index)
    contrast_ratio = contrast / contrast[is_noise].median()
    is_fast = travel_lengths / row_count >= MIN_SPEED_LENGTHS_PER_FRAME
    is_swimmer = travels & (is_fast | (contrast_ratio >= MIN_SLOW_CONTRAST_RATIO))
    return ~is_swimmer & (contrast_ratio < MIN_STATIONARY_CONTRAST_RATIO)


def _compute_extent_px(table: pd.DataFrame, labels: pd.Series) -> pd.Series:
    """Compute for each row the diagonal of the bounding box of the rows with its label."""
    coordinates = table[["x", "y"]].groupby(labels)
    sides = coordinates.transform("max") - coordinates.transform("min")
    return np.hypot(sides.x, sides.y)
